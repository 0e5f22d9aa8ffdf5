//! Loads the databases of `--geoip`, and loads them again when their files change.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use towline_proxy::Proxy;
use towline_proxy::reputation::GeoDatabase;
use towline_runtime::files::Error;

use crate::controller::Controller;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FILES: usize = 8;
const MAX_FILE_MIB: u64 = 512;

/// Tells one version of a file from another.
#[derive(Clone, PartialEq)]
struct FileVersion {
    path: PathBuf,
    inode: u64,
    bytes: u64,
    modified: Option<SystemTime>,
}

/// The databases of countries and ASNs, as they were last loaded.
#[derive(Clone)]
pub struct GeoFiles {
    paths: Vec<PathBuf>,
    loaded: Vec<(FileVersion, Arc<GeoDatabase>)>,
}

fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files: Vec<_> =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "mmdb"));
    files.sort();
    Ok(files)
}

fn versions(paths: &[PathBuf]) -> Result<Vec<FileVersion>, Error> {
    let mut all = Vec::new();
    for given in paths {
        for path in files_at(given).map_err(|error| Error::content(given, error))? {
            let found = fs::metadata(&path).map_err(|error| Error::content(&path, error))?;
            if !found.is_file() || found.len() > MAX_FILE_MIB << 20 {
                return Err(Error::content(
                    &path,
                    format!("it is not a file of up to {MAX_FILE_MIB} MiB"),
                ));
            }
            if all.len() == MAX_FILES {
                return Err(Error::content(&path, format!("the limit is {MAX_FILES} databases")));
            }
            all.push(FileVersion {
                path,
                inode: found.ino(),
                bytes: found.len(),
                modified: found.modified().ok(),
            });
        }
    }
    Ok(all)
}

impl GeoFiles {
    /// Loads each of `paths`, which is a database or a directory of `.mmdb` files.
    pub fn load(paths: Vec<PathBuf>) -> Result<Self, Error> {
        let current = versions(&paths)?;
        Self { paths, loaded: Vec::new() }.with_versions(current)
    }

    /// Reads the files whose versions are new.
    fn with_versions(&self, versions: Vec<FileVersion>) -> Result<Self, Error> {
        let load = |version: FileVersion| {
            if let Some(known) = self.loaded.iter().find(|(known, _)| *known == version) {
                return Ok(known.clone());
            }
            let path = &version.path;
            let bytes = fs::read(path).map_err(|error| Error::content(path, error))?;
            let database = GeoDatabase::new(bytes).map_err(|error| Error::content(path, error))?;
            Ok((version, Arc::new(database)))
        };
        let loaded = versions.into_iter().map(load).collect::<Result<_, _>>()?;
        Ok(Self { paths: self.paths.clone(), loaded })
    }

    /// Returns the databases that are on disk now, unless their files are those in `tried`.
    fn reloaded(&self, tried: &mut Vec<FileVersion>) -> Result<Option<Self>, Error> {
        let current = versions(&self.paths).inspect_err(|_| tried.clear())?;
        // A database that is being replaced may be missing for a moment, which must not close its routes.
        let is_gone =
            |(known, _): &&(FileVersion, _)| current.iter().all(|new| new.path != known.path);
        if let Some((gone, _)) =
            self.loaded.iter().find(is_gone).filter(|_| current.len() < self.loaded.len())
        {
            tried.clear();
            return Err(Error::content(&gone.path, "it has been removed"));
        }
        if current == *tried {
            return Ok(None);
        }
        tried.clone_from(&current);
        self.with_versions(current).map(Some)
    }

    pub(super) fn install(&self, controller: &Controller, proxy: &Proxy) {
        let databases = Vec::from_iter(self.loaded.iter().map(|(_, database)| database.clone()));
        let has_countries = databases.iter().any(|database| database.has_countries);
        let has_asns = databases.iter().any(|database| database.has_asns);
        proxy.reputation().databases.store(Arc::new(databases));
        controller.watches.snapshot.lock().set_geo_facts(has_countries, has_asns);
        controller.watches.snapshot.notify();
    }

    pub(super) async fn follow(mut self, controller: &Controller, proxy: &Proxy) -> Infallible {
        if self.paths.is_empty() {
            return std::future::pending().await;
        }
        let mut tried = Vec::from_iter(self.loaded.iter().map(|(version, _)| version.clone()));
        let mut logged = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let (last, mut versions) = (self.clone(), tried.clone());
            let reloading =
                tokio::task::spawn_blocking(move || (last.reloaded(&mut versions), versions));
            let Ok((outcome, versions)) = reloading.await else { continue };
            tried = versions;
            match outcome.map_err(|error| error.to_string()) {
                Ok(None) => {}
                Ok(Some(new)) => {
                    self = new;
                    self.install(controller, proxy);
                    logged = None;
                    tracing::info!("the databases of --geoip have been loaded again");
                }
                Err(cause) if logged.as_ref() == Some(&cause) => {}
                Err(cause) => {
                    tracing::warn!("the last good databases of --geoip stay in use: {cause}");
                    logged = Some(cause);
                }
            }
            controller.metrics.has_bad_geoip.set(logged.is_some().into());
        }
    }
}
