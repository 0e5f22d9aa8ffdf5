//! Putting an Addon's files into the Addon: those at its `path`, those of what it follows, and those that
//! arrive encrypted.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use towline_api::objects::{AddonSource, Object, decode, is_chart};
use towline_fetch::{Checkout, Remote};
use towline_kube::manifest::Document;
use towline_runtime::Failure;

use super::chart::Chart;
use super::file::{MAX_MIB, SourceFile};
use super::kustomize::BUILT;
use super::loader::{Loader, Usage, twice};
use super::stage::replace_in;
use super::{LoadedFile, Sources};

/// Rewrites the paths in a failure as the users of a checkout know them.
pub(super) fn within_checkout(checkout: &Checkout, failure: Failure) -> Failure {
    let root = checkout.root().to_string_lossy();
    replace_in(replace_in(failure, &format!("{root}/"), ""), &root, ".")
}

fn insert(source: &mut AddonSource, name: String, loaded: LoadedFile) {
    source.decrypted.values.extend(loaded.secrets);
    source.decrypted.masked_files.extend(loaded.masked_text.map(|text| (name.clone(), text)));
    source.files.insert(name, loaded.file.text);
}

impl Loader {
    /// Reads one of `valuesFiles`, which is relative to the chart at `root`, or is inside its archive.
    fn values_file(
        &self,
        source: &AddonSource,
        root: &Path,
        checkout: Option<&Checkout>,
        path: &str,
    ) -> Result<SourceFile, Failure> {
        let folder = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
        let beside = self
            .pass(false)
            .find(checkout, folder, path)
            .and_then(|found| SourceFile::read(&found));
        let in_chart = |(name, text): (&String, &String)| {
            Chart::from_file(&SourceFile { name: name.clone(), text: text.clone() })
                .ok()?
                .text_of(path)
        };
        let text = beside.map(|file| file.text).or_else(|failure| {
            source.files.iter().filter(|(name, _)| is_chart(name)).find_map(in_chart).ok_or(failure)
        })?;
        Ok(SourceFile { name: path.to_owned(), text })
    }

    /// Replaces the files of `source` by those at `root`. Their names are relative to it, so that the revision is
    /// the same from any checkout.
    fn embed(
        &self,
        source: &mut AddonSource,
        root: &Path,
        checkout: Option<&Arc<Checkout>>,
    ) -> Result<(), Failure> {
        let mut sources = Sources::default();
        sources.add_path(root, checkout)?;
        let whole = root.to_string_lossy();
        let whole = whole.trim_end_matches('/');
        let last = root.file_name().map_or("source".into(), |last| last.to_string_lossy());
        let short = |name: &str| match name.strip_prefix(whole).unwrap_or(name) {
            rest @ ("" | ".tgz" | BUILT) => format!("{last}{rest}"),
            rest => rest.trim_start_matches('/').to_owned(),
        };
        source.take_files_of(AddonSource {
            origin: checkout.map(|checkout| checkout.origin.clone()),
            ..AddonSource::default()
        });
        for loaded in sources.load(self)? {
            insert(source, short(&loaded.file.name), loaded);
        }
        for (index, path) in source.values_files.clone().iter().enumerate() {
            let file = self.values_file(source, root, checkout.map(|checkout| &**checkout), path);
            let advice = match source.chart.is_some() || source.oci.is_some() {
                true => {
                    "; the file must be in the chart, so put your own values in values and secretValues"
                }
                false => "",
            };
            let file = file.map_err(|failure| Failure {
                message: format!("in valuesFiles: {failure}{advice}"),
                ..failure
            })?;
            let loaded = LoadedFile::of(self, |pass| pass.decrypt_file(&file, Usage::PassedOn))?;
            insert(source, format!("valuesFiles[{index:02}] {path}"), loaded);
        }
        match source.files.values().map(String::len).sum::<usize>() > MAX_MIB << 20 {
            true => Err(Failure::input(format!("the source is over its limit of {MAX_MIB} MiB"))),
            false => Ok(()),
        }
    }

    /// Replaces the files of `source` by those of the version that `remote` has now.
    pub fn embed_remote(&self, source: &mut AddonSource, remote: &Remote) -> Result<(), Failure> {
        let checkout = self.fetcher.checkout(remote)?;
        let root = checkout.open(checkout.root(), remote.path.trim_start_matches('/'))?;
        self.embed(source, &root, Some(&checkout))
            .map_err(|failure| within_checkout(&checkout, failure))
    }

    /// Replaces an Addon's `spec.source.path` by the files there. Any other object is left as it is.
    pub fn embed_path(
        &self,
        document: &mut Document,
        checkout: Option<&Arc<Checkout>>,
    ) -> Result<(), Failure> {
        let value = &document.value;
        let place = document.location(&["spec", "source", "path"]);
        let Some(path) =
            value["spec"]["source"]["path"].as_str().filter(|_| value["kind"] == "Addon")
        else {
            return Ok(());
        };
        let given =
            value["spec"]["source"].as_object().into_iter().flat_map(|source| source.keys());
        if given.into_iter().any(|key| ["files", "git", "oci", "chart"].contains(&key.as_str()))
            || matches!(path, "" | "-")
        {
            let advice = if value["spec"]["source"].get("git").is_some() {
                "; a path in Git goes under git"
            } else {
                ""
            };
            return Err(Failure::input(format!(
                "{place}: a source has either the path of a file or a folder, or files, git, oci or chart{advice}"
            )));
        }
        // A stub source lets the rest of the Addon be validated before any tool is run.
        let mut trial = value.clone();
        trial["spec"]["source"]["path"].take();
        trial["spec"]["source"]["files"] = json!({"a.j2": ""});
        trial.as_object_mut().map(|fields| fields.remove("sops"));
        let read =
            Object::read(&trial).and_then(|_| decode::<AddonSource>(&trial["spec"]["source"]));
        let mut source = read.map_err(|invalid| {
            Failure::input(format!("{}: {invalid}", document.location(&invalid.path)))
        })?;
        let folder = Path::new(place.file()).with_file_name("");
        let embedded = match checkout {
            None => self.embed(&mut source, &folder.join(path), None),
            Some(checkout) => {
                (checkout.open(&checkout.root().join(folder), path).map_err(Failure::from))
                    .and_then(|root| self.embed(&mut source, &root, Some(checkout)))
                    .map_err(|failure| within_checkout(checkout, failure))
            }
        };
        embedded
            .map_err(|failure| Failure { message: format!("{place}: {failure}"), ..failure })?;
        document.value["spec"]["source"] = json!(source);
        Ok(())
    }

    /// Decrypts the files that were uploaded by someone who had no key for them.
    pub fn decrypt_uploaded(&self, source: &mut AddonSource) -> Result<(), Failure> {
        for (name, text) in
            source.files.iter_mut().filter(|(_, text)| towline_sops::is_encrypted(text))
        {
            let usage = if name.ends_with(BUILT) { Usage::Reordered } else { Usage::PassedOn };
            let file = |text: &str| SourceFile { name: name.clone(), text: text.to_owned() };
            let (real, _, secrets) = twice(self, |pass| pass.decrypt_file(&file(text), usage))?;
            let partly_masked = source.decrypted.masked_files.get(name).unwrap_or(text);
            let masked = self.pass(true).decrypt_file(&file(partly_masked), usage)?;
            source.decrypted.masked_files.insert(name.clone(), masked.text);
            source.decrypted.values.extend(secrets);
            *text = real.text;
        }
        Ok(())
    }
}
