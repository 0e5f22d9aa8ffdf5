//! A version of a source as a temporary directory, from which no path or link leads out.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use towline_api::objects::Origin;

use crate::access::{Access, Client, Settings};
use crate::error::Error;
use crate::limits;

/// A part of a checkout that is fetched only when something needs it.
pub(crate) trait Submodule: Send + Sync {
    /// Returns its directory within the checkout.
    fn path(&self) -> &Path;

    fn fetch_into(&self, access: &Access<'_>, writer: &mut Writer) -> Result<(), Error>;
}

/// Fills a checkout, within its limits.
pub(crate) struct Writer {
    root: PathBuf,
    entries: usize,
    bytes: u64,
    /// The links that have yet to be made. They come last, so that nothing is written through one.
    new_links: Vec<(PathBuf, PathBuf)>,
    /// Every link, with where it leads. A link that leaves the checkout or leads nowhere was not kept.
    links: Vec<(PathBuf, Option<PathBuf>)>,
    /// The submodules that have not been fetched, since nothing has needed them.
    pub(crate) submodules: Vec<Arc<dyn Submodule>>,
    fetched_submodules: usize,
}

/// The files of one version of a source. They are deleted when this is dropped.
pub struct Checkout {
    /// The version.
    pub origin: Origin,
    /// The commit's parents.
    pub(crate) parents: Vec<String>,
    pub(crate) settings: Settings,
    client: Arc<Client>,
    root: PathBuf,
    writer: Mutex<Writer>,
    _folder: TempDir,
}

impl Writer {
    /// Makes a checkout of what `fill` writes.
    pub(crate) fn checkout(
        origin: Origin,
        access: &Access<'_>,
        fill: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<Checkout, Error> {
        let folder = TempDir::with_prefix("towline-source-")?;
        fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        // The root's name is always the same, since it is the name of a source that is the whole checkout.
        let root = folder.path().canonicalize()?.join("source");
        fs::create_dir(&root)?;
        let mut writer = Self {
            root: root.clone(),
            entries: 0,
            bytes: 0,
            new_links: Vec::new(),
            links: Vec::new(),
            submodules: Vec::new(),
            fetched_submodules: 0,
        };
        fill(&mut writer)?;
        writer.make_links()?;
        let settings = access.settings.clone();
        Ok(Checkout {
            origin,
            parents: Vec::new(),
            settings,
            client: access.client.clone(),
            root,
            writer: writer.into(),
            _folder: folder,
        })
    }

    pub(crate) fn single_file(
        name: &str,
        content: &[u8],
        origin: Origin,
        access: &Access<'_>,
    ) -> Result<Checkout, Error> {
        Self::checkout(origin, access, |writer| {
            writer.file(name.as_ref(), content.len() as u64, content)
        })
    }

    /// Counts an entry, and returns where it goes.
    fn place(&mut self, path: &Path, bytes: u64) -> Result<PathBuf, Error> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        let is_inside =
            path.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
        Err(Error::invalid(match () {
            () if !is_inside => format!("its path {} leads out of it", path.display()),
            () if self.entries > limits::ENTRIES => {
                format!("it is over the limit of {} files", limits::ENTRIES)
            }
            () if self.bytes > limits::CHECKOUT_BYTES => {
                format!("it is over the limit of {} MiB", limits::CHECKOUT_BYTES >> 20)
            }
            () if path.components().count() > limits::DEPTH => {
                format!("it has over {} directories in each other", limits::DEPTH)
            }
            () => return Ok(self.root.join(path)),
        }))
    }

    /// Makes a directory, and those that lead to it. Each counts against the limit.
    pub(crate) fn directory(&mut self, path: &Path) -> Result<(), Error> {
        let place = self.place(path, 0)?;
        self.entries += place.ancestors().skip(1).take_while(|above| !above.exists()).count();
        fs::create_dir_all(place).map_err(|error| unwritable(path, error))
    }

    /// Empties a submodule's directory. A crafted tree may have put links there, which must not be written
    /// through.
    pub(crate) fn empty_directory(&mut self, path: &Path) -> Result<(), Error> {
        let place = self.place(path, 0)?;
        Ok(fs::remove_dir_all(&place).and_then(|()| fs::create_dir(&place))?)
    }

    fn parent_of(&mut self, path: &Path) -> Result<(), Error> {
        let missing = path.parent().filter(|parent| !self.root.join(parent).is_dir());
        missing.map_or(Ok(()), |parent| self.directory(parent))
    }

    pub(crate) fn file(
        &mut self,
        path: &Path,
        bytes: u64,
        content: impl Read,
    ) -> Result<(), Error> {
        let place = self.place(path, bytes)?;
        self.parent_of(path)?;
        let written =
            File::create(place).and_then(|mut file| io::copy(&mut content.take(bytes), &mut file));
        written.map(drop).map_err(|error| unwritable(path, error))
    }

    pub(crate) fn link(&mut self, path: &Path, target: &Path) -> Result<(), Error> {
        let place = self.place(path, target.as_os_str().len() as u64)?;
        self.parent_of(path)?;
        self.new_links.push((place, target.to_owned()));
        Ok(())
    }

    fn make_links(&mut self) -> Result<(), Error> {
        let new_links = std::mem::take(&mut self.new_links);
        // Every link's directory exists already, so no link can take the place of another's directory.
        let made: Vec<bool> = new_links
            .iter()
            .map(|(place, target)| std::os::unix::fs::symlink(target, place).is_ok())
            .collect();
        let start = self.links.len();
        for ((place, target), is_made) in new_links.into_iter().zip(&made) {
            let end = place
                .canonicalize()
                .ok()
                .filter(|end| *is_made && target.is_relative() && end.starts_with(&self.root));
            self.links.push((place, end));
        }
        let bad = self.links[start..]
            .iter()
            .zip(made)
            .filter(|((_, end), is_made)| *is_made && end.is_none());
        Ok(bad.into_iter().try_for_each(|((place, _), _)| fs::remove_file(place))?)
    }
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => error.into(),
        _ => Error::invalid(format!("cannot unpack {}: {error}", path.display())),
    }
}

impl Checkout {
    /// Returns the directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the one file of a source that is a chart or a single file.
    pub fn single_file(&self) -> Option<PathBuf> {
        let entries = Vec::from_iter(self.root.read_dir().ok()?.flatten().take(2));
        let [only] = &entries[..] else { return None };
        Some(only.path()).filter(|path| path.is_file() && self.origin.commit.is_none())
    }

    /// Returns a path within the checkout as its users know it.
    pub fn name_of(&self, path: &Path) -> String {
        match path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy() {
            name if name.is_empty() => ".".to_owned(),
            name => name.into_owned(),
        }
    }

    /// Resolves `path`, which is relative to `from`, a directory in the checkout. Any submodule that holds
    /// it or that it holds is fetched. Fails if it is missing, or leads out of the checkout.
    pub fn find(&self, from: &Path, path: &str) -> Result<PathBuf, Error> {
        let mut place = from.to_owned();
        for step in Path::new(path).components() {
            match step {
                Component::Normal(name) => place.push(name),
                Component::ParentDir if place != self.root => drop(place.pop()),
                Component::CurDir => {}
                _ => {
                    return Err(Error::invalid(format!("the path {path} leads out of the source")));
                }
            }
        }
        let mut writer = self.writer.lock();
        let overlaps = |module: &Arc<dyn Submodule>| {
            let folder = self.root.join(module.path());
            folder.starts_with(&place) || place.starts_with(folder)
        };
        while let Some(index) = writer.submodules.iter().position(overlaps) {
            let module = writer.submodules[index].clone();
            writer.fetched_submodules += 1;
            if writer.fetched_submodules > limits::SUBMODULES {
                return Err(Error::invalid(format!(
                    "it needs over {} submodules",
                    limits::SUBMODULES
                )));
            }
            module.fetch_into(
                &Access { client: &self.client, settings: &self.settings },
                &mut writer,
            )?;
            writer.submodules.remove(index);
            writer.make_links()?;
        }
        let name = self.name_of(&place);
        match place.canonicalize().ok().filter(|found| found.starts_with(&self.root)) {
            Some(found) => Ok(found),
            None if writer.links.iter().any(|(link, _)| place.starts_with(link)) => {
                Err(Error::invalid(format!(
                    "{name} is a link that leads out of the source, or to nothing"
                )))
            }
            None => Err(Error::invalid(format!("the source has no {name}"))),
        }
    }

    /// Like [`Self::find`], for a path that is read whole. Fails if any link in it leads out of it.
    pub fn open(&self, from: &Path, path: &str) -> Result<PathBuf, Error> {
        let folder = self.find(from, path)?;
        let writer = self.writer.lock();
        // A hidden link is never read, unless it is named.
        let is_read = |link: &Path| {
            link.strip_prefix(&folder).is_ok_and(|rest| {
                !rest.iter().any(|step| step.as_encoded_bytes().starts_with(b"."))
            })
        };
        let leaves = |(link, end): &&(PathBuf, Option<PathBuf>)| {
            is_read(link) && !end.as_ref().is_some_and(|end| end.starts_with(&folder))
        };
        match writer.links.iter().find(leaves) {
            Some((link, _)) => Err(Error::invalid(format!(
                "{} is a link that leads out of the directory {}, or to nothing",
                self.name_of(link),
                self.name_of(&folder)
            ))),
            None => Ok(folder),
        }
    }
}
