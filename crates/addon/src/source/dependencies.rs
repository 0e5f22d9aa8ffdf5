//! Packing a chart's directory together with its dependencies, as `helm dependency build` and `helm package` do.

use std::path::Path;

use serde_json::Value;
use towline_api::VersionRange;
use towline_fetch::{Checkout, Remote};
use towline_kube::manifest;
use towline_runtime::{Failure, files};

use super::chart::{Chart, MAX_DEPTH};
use super::loader::Pass;
use super::stage::Stage;
use super::tools::local_path;

const MAX_DEPENDENCIES: usize = 100;

struct Dependency {
    name: String,
    repository: String,
    version: String,
}

/// Reads the dependencies from the first of these files in `folder` that lists any.
fn listed(folder: &Path, names: [&str; 2]) -> Result<Vec<Dependency>, Failure> {
    for file in names.map(|name| folder.join(name)) {
        let text = files::read_optional(&file)?.unwrap_or_default();
        let documents = manifest::values(&file.to_string_lossy(), &text)?;
        let Some(items) =
            documents.first().and_then(|document| document["dependencies"].as_array())
        else {
            continue;
        };
        let one = |item: &Value| {
            let field = |name: &str| match &item[name] {
                Value::Number(number) => number.to_string(),
                other => other.as_str().unwrap_or_default().to_owned(),
            };
            Dependency {
                name: field("name"),
                repository: field("repository"),
                version: field("version"),
            }
        };
        return Ok(items.iter().map(one).collect());
    }
    Ok(Vec::new())
}

impl Dependency {
    /// Returns whether the chart's own `charts` directory holds it.
    fn is_vendored(&self, folder: &Path) -> bool {
        let is_archive = |file: &str| {
            let version = file
                .strip_prefix(&self.name)
                .and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".tgz"));
            version.is_some_and(|version| version.parse::<VersionRange>().is_ok())
        };
        let mut entries = folder.join("charts").read_dir().into_iter().flatten().flatten();
        entries.any(|entry| {
            entry.file_name() == *self.name || is_archive(&entry.file_name().to_string_lossy())
        })
    }

    /// Returns the version in the lock file if the range still admits it, and otherwise the range.
    fn range(&self, locked: &[Self]) -> Result<VersionRange, Failure> {
        let range = if self.version.is_empty() {
            VersionRange::any()
        } else {
            self.version.parse().map_err(Failure::input)?
        };
        let same = locked
            .iter()
            .filter(|other| (&other.name, &other.repository) == (&self.name, &self.repository));
        let pinned = range
            .highest(same, |other| &other.version)
            .and_then(|other| other.version.parse().ok());
        Ok(pinned.unwrap_or(range))
    }
}

/// Packs one chart and those that it depends on.
struct Packer<'a> {
    pass: &'a Pass<'a>,
    checkout: Option<&'a Checkout>,
    fetched: usize,
}

impl Packer<'_> {
    fn fetch(
        &mut self,
        dependency: &Dependency,
        folder: &Path,
        locked: &[Dependency],
        depth: usize,
    ) -> Result<Vec<u8>, Failure> {
        self.fetched += 1;
        if self.fetched > MAX_DEPENDENCIES || depth == MAX_DEPTH {
            return Err(Failure::input(format!(
                "a chart may have {MAX_DEPENDENCIES} dependencies, up to {MAX_DEPTH} deep"
            )));
        }
        let Dependency { name, repository, .. } = dependency;
        if let Some(path) = repository.strip_prefix("file://") {
            return self.pack(&self.pass.find(self.checkout, folder, path)?, depth + 1);
        }
        if repository.starts_with('@') || repository.starts_with("alias:") {
            return Err(Failure::input(format!(
                "{repository} is an alias that only one machine's helm knows; write its URL"
            )));
        }
        let remote = Remote::chart(
            &repository.parse().map_err(Failure::input)?,
            name,
            Some(dependency.range(locked)?),
        )?;
        let remote = self.checkout.iter().fold(remote, |remote, own| remote.referred_to_by(own));
        let archive = self.pass.loader.fetcher.checkout(&remote)?.single_file();
        std::fs::read(archive.ok_or_else(|| Failure::input("it is no chart"))?)
            .map_err(Failure::failed)
    }

    fn pack(&mut self, folder: &Path, depth: usize) -> Result<Vec<u8>, Failure> {
        let name = folder.to_string_lossy();
        let mut missing = listed(folder, ["Chart.yaml", "requirements.yaml"])?;
        missing.retain(|dependency| {
            !dependency.repository.is_empty() && !dependency.is_vendored(folder)
        });
        if missing.is_empty() {
            return self.pass.loader.package(&local_path(folder), &name);
        }
        let absolute = self.pass.find(None, folder, ".")?;
        let locked = listed(folder, ["Chart.lock", "requirements.lock"])?;
        let mut stage = Stage::new()?;
        stage.copy(&absolute)?;
        // A chart that is listed under two aliases is staged once.
        let mut staged = Vec::new();
        for dependency in &missing {
            let within = |failure: Failure| Failure {
                message: format!("{name}: its dependency {}: {failure}", dependency.name),
                ..failure
            };
            let archive = self.fetch(dependency, &absolute, &locked, depth).map_err(within)?;
            let digest = towline_pki::fingerprint(&archive);
            if !staged.contains(&digest) {
                staged.push(digest);
                stage.write(&absolute.join(format!("charts/{digest}.tgz")), &archive)?;
            }
        }
        self.pass
            .loader
            .package(&stage.place(&absolute), &name)
            .map_err(|failure| stage.explain(failure))
    }
}

/// Reads a chart's archive, or packs its directory.
pub(super) fn load_chart(
    pass: &Pass<'_>,
    path: &Path,
    checkout: Option<&Checkout>,
) -> Result<Chart, Failure> {
    let name = path.to_string_lossy();
    if path.is_dir() {
        return Chart::unpack(&name, &Packer { pass, checkout, fetched: 0 }.pack(path, 0)?[..]);
    }
    let file = std::fs::File::open(path)
        .map_err(|error| Failure::input(format!("cannot read {name}: {error}")))?;
    Chart::unpack(&name, file)
}
