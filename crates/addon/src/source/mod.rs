//! An addon's sources: plain manifests, templates, kustomize folders and Helm charts.
//!
//! [`Sources`] finds them, on this machine or in a checkout, and a [`Loader`] turns each into a [`SourceFile`].
//! `kind` holds all that differs between the kinds of source.

pub(crate) mod chart;
pub(crate) mod context;
mod dependencies;
mod embed;
pub(crate) mod file;
pub(crate) mod helm;
mod hub_objects;
pub(crate) mod kind;
mod kustomize;
mod loader;
pub(crate) mod overrides;
mod programs;
mod stage;
pub(crate) mod template;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use towline_api::objects::is_template;
use towline_fetch::{Checkout, Remote};
use towline_kube::manifest::EXTENSIONS;
use towline_runtime::Failure;

use self::embed::within_checkout;
use self::file::{MAX_MIB, SourceFile};
use self::kind::SourceKind;
pub use self::loader::{Host, Loader};
use self::loader::{Pass, Usage, twice};
pub use self::overrides::{read_patches, read_values};
pub use self::programs::{hub_program, missing_on_hub};

const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 10_000;

enum Content {
    Read(SourceFile),
    /// A tool has to load this source, which is put off until all other input has been checked.
    Pending(SourceKind, PathBuf),
}

struct Source {
    content: Content,
    checkout: Option<Arc<Checkout>>,
}

/// A file that is ready to be rendered.
pub struct LoadedFile {
    /// The file, decrypted.
    pub file: SourceFile,
    /// The file's text with a stand-in for each secret, if sops had encrypted any of it.
    pub masked_text: Option<String>,
    /// The values that were encrypted.
    pub secrets: Vec<String>,
}

impl LoadedFile {
    fn of(
        loader: &Loader,
        load: impl Fn(&Pass<'_>) -> Result<SourceFile, Failure>,
    ) -> Result<Self, Failure> {
        let (file, masked, secrets) = twice(loader, load)?;
        Ok(Self { file, masked_text: masked.map(|file| file.text), secrets })
    }
}

impl Source {
    fn load(&self, pass: &Pass<'_>) -> Result<SourceFile, Failure> {
        let checkout = self.checkout.as_deref();
        match &self.content {
            Content::Read(file) => pass.decrypt_file(file, Usage::PassedOn),
            Content::Pending(SourceKind::Chart, path) => {
                dependencies::load_chart(pass, path, checkout)?.into_file()
            }
            Content::Pending(_, path) => kustomize::build(pass, path, checkout),
        }
    }
}

/// Files that have been read, and folders that a tool has yet to expand.
#[derive(Default)]
pub struct Sources {
    found: Vec<Source>,
    bytes: usize,
}

impl Sources {
    /// Adds the sources at a path and in its subfolders.
    pub fn add_path(
        &mut self,
        path: &Path,
        checkout: Option<&Arc<Checkout>>,
    ) -> Result<(), Failure> {
        let before = self.found.len();
        self.add(path, checkout, 0)?;
        match self.found.len() == before {
            true => Err(Failure::input(format!(
                "{} has no .yaml, .yml, .json or .j2 file",
                path.display()
            ))),
            false => Ok(()),
        }
    }

    /// Fetches a remote source, and adds what is at its path. Returns the checkout.
    pub fn add_remote(
        &mut self,
        loader: &Loader,
        remote: &Remote,
    ) -> Result<Arc<Checkout>, Failure> {
        let checkout = loader.fetcher.checkout(remote)?;
        let path = checkout.open(checkout.root(), &remote.path)?;
        self.add_path(&path, Some(&checkout))
            .map_err(|failure| within_checkout(&checkout, failure))?;
        Ok(checkout)
    }

    /// Makes every file a template, whatever its name.
    pub fn treat_all_as_templates(&mut self) {
        for source in &mut self.found {
            match &mut source.content {
                Content::Read(file) if !is_template(&file.name) => file.name.push_str(".j2"),
                _ => {}
            }
        }
    }

    fn add(
        &mut self,
        path: &Path,
        checkout: Option<&Arc<Checkout>>,
        depth: usize,
    ) -> Result<(), Failure> {
        let over = |limit: String| {
            Failure::input(format!(
                "at {}, the source is over its limit of {limit}",
                path.display()
            ))
        };
        if self.found.len() == MAX_FILES {
            return Err(over(format!("{MAX_FILES} files")));
        }
        if path.to_string_lossy().contains("://") {
            return Err(Failure::input(
                "a path cannot be a URL; give the source as git, oci or chart",
            ));
        }
        let content = match SourceKind::of_path(path)? {
            Some(kind) if kind.needs_tool() => Content::Pending(kind, path.to_owned()),
            Some(_) => {
                let file = SourceFile::read(path)?;
                self.bytes += file.text.len();
                if self.bytes > MAX_MIB << 20 {
                    return Err(over(format!("{MAX_MIB} MiB")));
                }
                Content::Read(file)
            }
            None if depth == MAX_DEPTH => {
                return Err(over(format!("{MAX_DEPTH} folders in each other")));
            }
            None => {
                return entries(path)?
                    .iter()
                    .try_for_each(|entry| self.add(entry, checkout, depth + 1));
            }
        };
        self.found.push(Source { content, checkout: checkout.cloned() });
        Ok(())
    }

    /// Whether any source is a Helm chart.
    pub fn has_chart(&self) -> bool {
        self.found
            .iter()
            .any(|source| matches!(source.content, Content::Pending(SourceKind::Chart, _)))
    }

    /// Whether the text of any template contains `word`.
    pub fn has_template_with(&self, word: &str) -> bool {
        self.found.iter().any(|source| matches!(&source.content, Content::Read(file) if is_template(&file.name) && file.text.contains(word)))
    }

    fn load(&self, loader: &Loader) -> Result<Vec<LoadedFile>, Failure> {
        self.found.iter().map(|source| LoadedFile::of(loader, |pass| source.load(pass))).collect()
    }

    /// Decrypts the files, has kustomize build its folders, and has helm pack charts.
    pub fn into_files(self, loader: &Loader) -> Result<Vec<LoadedFile>, Failure> {
        let one = |source: &Source| {
            let loaded = LoadedFile::of(loader, |pass| source.load(pass));
            let Some(checkout) = &source.checkout else { return loaded };
            let mut loaded = loaded.map_err(|failure| within_checkout(checkout, failure))?;
            loaded.file.name = checkout.name_of(loaded.file.name.as_ref());
            Ok(loaded)
        };
        self.found.iter().map(one).collect()
    }
}

/// Lists a folder's subfolders and source files, sorted by name. Hidden entries are skipped.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let listed =
        folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut found: Vec<PathBuf> = listed
        .map_err(|error| Failure::input(format!("cannot read {}: {error}", folder.display())))?;
    found.retain(|path| {
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_known = |end: &std::ffi::OsStr| {
            EXTENSIONS.iter().chain(&["j2", "tgz"]).any(|known| end.eq_ignore_ascii_case(known))
        };
        !is_hidden && (path.is_dir() || path.extension().is_some_and(is_known))
    });
    found.sort();
    Ok(found)
}
