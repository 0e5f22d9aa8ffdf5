//! Reading the files that hold a hub's own objects.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use towline_api::objects::Object;
use towline_fetch::Checkout;
use towline_kube::manifest::{self, Document, MAX_FILE_MIB, Reader};
use towline_runtime::{Failure, files};
use towline_sops::{Format, MARKER};

use super::embed::within_checkout;
use super::kind::SourceKind;
use super::kustomize::KUSTOMIZATIONS;
use super::loader::{Loader, Usage};
use super::{MAX_DEPTH, MAX_FILES, entries};

/// Lists the plain manifests in a directory and below it, but for those in charts.
fn manifest_files(path: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), Failure> {
    if depth > MAX_DEPTH || found.len() > MAX_FILES {
        return Err(Failure::input(format!(
            "at {}, it has over {MAX_FILES} files or {MAX_DEPTH} directories in each other",
            path.display()
        )));
    }
    match SourceKind::of_path(path)? {
        Some(SourceKind::Manifests) => found.push(path.to_owned()),
        Some(_) if depth == 0 => {
            return Err(Failure::input(format!(
                "{} is a chart, a kustomization or a template, and not a directory of the hub's objects; name it in an Addon's source.path",
                path.display()
            )));
        }
        None | Some(SourceKind::Kustomization) => {
            let entries = entries(path)?;
            let mut manifests = entries
                .iter()
                .filter(|entry| !KUSTOMIZATIONS.iter().any(|name| entry.ends_with(name)));
            manifests.try_for_each(|entry| manifest_files(entry, depth + 1, found))?
        }
        Some(_) => {}
    }
    Ok(())
}

/// Refuses encrypted values where the hub would show them to every viewer.
fn check_encrypted_fields(encrypted: &Value, decrypted: &Value) -> Result<(), Failure> {
    let is_encrypted = |value: &Value| value.to_string().contains(MARKER);
    let overrides = encrypted["spec"]["overrides"].as_array().into_iter().flatten();
    let is_shown = |layer: &Value| {
        let mut patches = layer["patches"].as_array().into_iter().flatten();
        is_encrypted(&layer["values"])
            || patches.any(|patch| patch["kind"] != "Secret" && is_encrypted(patch))
    };
    if decrypted["kind"] == "Addon" && overrides.chain([&encrypted["spec"]]).any(is_shown) {
        return Err(Failure::input(
            "sops has encrypted its values or patches, which the hub shows to viewers; put secrets in secretValues, and encrypt with: --encrypted-regex '^secretValues$'",
        ));
    }
    Ok(())
}

impl Loader {
    /// Decrypts one of the hub's objects, unless it is left for the hub. Errors call it `name`.
    pub fn decrypt_object(&self, name: &str, object: &mut Value) -> Result<(), Failure> {
        if object.get("sops").is_none() {
            return Ok(());
        }
        if let Some(content) =
            self.pass(false).decrypt(name, &object.to_string(), Format::Json, Usage::Reordered)?
        {
            let decrypted = serde_json::from_slice(&content).map_err(Failure::failed)?;
            check_encrypted_fields(object, &decrypted)
                .map_err(|failure| Failure::input(format!("{name}: {failure}")))?;
            *object = decrypted;
        }
        Ok(())
    }

    /// Parses a file. Its documents are decrypted one by one, so that they keep their lines.
    fn read_objects_in(
        &self,
        reader: &mut Reader,
        file: &Path,
        name: &str,
    ) -> Result<Vec<Document>, Failure> {
        let text = files::read_input(file, MAX_FILE_MIB)?;
        let mut documents = reader.parse(name, &text)?;
        // Only the whole text shows the order of the keys, on which the MAC depends.
        self.pass(false).decrypt(name, &text, Format::Yaml, Usage::PassedOn)?;
        documents
            .iter_mut()
            .try_for_each(|document| self.decrypt_object(name, &mut document.value))?;
        Ok(documents)
    }

    /// Reads the objects in a directory and below it, but for the files that are its Addons' sources.
    fn read_tree(&self, top: &Path, checkout: Option<&Checkout>) -> Result<Vec<Document>, Failure> {
        let mut found = Vec::new();
        manifest_files(top, 0, &mut found)?;
        let mut reader = Reader::default();
        let name = |file: &Path| {
            checkout.map_or_else(
                || file.to_string_lossy().into_owned(),
                |checkout| checkout.name_of(file),
            )
        };
        let read = Vec::from_iter(
            found.iter().map(|file| self.read_objects_in(&mut reader, file, &name(file))),
        );
        let mut sources = Vec::new();
        for (file, documents) in found.iter().zip(&read) {
            for source in documents
                .iter()
                .flatten()
                .filter(|it| it.value["kind"] == "Addon")
                .map(|it| &it.value["spec"]["source"])
            {
                let Some(root) = source["path"].as_str().map(|path| file.with_file_name(path))
                else {
                    continue;
                };
                let values = source["valuesFiles"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str);
                let folder = if root.is_dir() { root.clone() } else { root.with_file_name("") };
                let paths = values.map(|path| folder.join(path)).chain([root]);
                let is_inside = |path: &PathBuf| {
                    checkout.is_none_or(|checkout| path.starts_with(checkout.root()))
                };
                sources.extend(paths.filter_map(|path| path.canonicalize().ok()).filter(is_inside));
            }
        }
        let mut all = Vec::new();
        for (file, documents) in found.iter().zip(read) {
            let folders = file
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != top && folder.starts_with(top));
            let kustomization = folders
                .flat_map(|folder| KUSTOMIZATIONS.map(|name| folder.join(name)))
                .find(|file| file.is_file());
            let is_source = file
                .canonicalize()
                .is_ok_and(|file| sources.iter().any(|source| file.starts_with(source)));
            let is_ours = |document: &Document| {
                document.value["apiVersion"] == towline_api::objects::API_VERSION
            };
            match documents {
                Ok(documents) if is_source && documents.iter().any(is_ours) => {
                    return Err(Failure::input(format!(
                        "{} holds one of the hub's objects, and is also within an Addon's source.path",
                        name(file)
                    )));
                }
                Ok(documents)
                    if documents.iter().any(is_ours)
                        && let Some(kustomization) = &kustomization =>
                {
                    return Err(Failure::input(format!(
                        "{} holds one of the hub's objects, which no kustomization may hold; remove {}",
                        name(file),
                        name(kustomization)
                    )));
                }
                _ if is_source || kustomization.is_some() => {}
                documents => all.extend(documents?),
            }
        }
        Ok(all)
    }

    /// Reads the hub's objects from files, directories or `-`, each Addon with its files. With `is_recursive`,
    /// a directory is read as a Repository's is.
    pub fn read_objects(
        &self,
        paths: &[PathBuf],
        is_recursive: bool,
    ) -> Result<Vec<Document>, Failure> {
        let mut reader = Reader::default();
        let mut all = Vec::new();
        for path in paths {
            if is_recursive && path.is_dir() {
                all.extend(self.read_tree(path, None)?);
                continue;
            }
            for file in if path.is_dir() { manifest::files_in(path)? } else { vec![path.clone()] } {
                let name =
                    if file == Path::new("-") { "stdin".into() } else { file.to_string_lossy() };
                all.extend(self.read_objects_in(&mut reader, &file, &name)?);
            }
        }
        all.iter_mut().try_for_each(|document| self.embed_path(document, None))?;
        Ok(all)
    }

    /// Reads the hub's objects at `path` in a checkout, each Addon with the files at its own `path`.
    pub fn read_repository(
        &self,
        checkout: &Arc<Checkout>,
        path: &str,
    ) -> Result<Vec<Document>, Failure> {
        let top = checkout.open(checkout.root(), path.trim_start_matches('/'))?;
        let mut all = self
            .read_tree(&top, Some(checkout))
            .map_err(|failure| within_checkout(checkout, failure))?;
        for document in &mut all {
            let place = document.location(&[""; 0]);
            if let Some(error) =
                Object::read(&document.value).err().filter(|error| error.path == ["apiVersion"])
            {
                return Err(Failure::input(format!(
                    "{place}: {error}, or named in an Addon's source.path"
                )));
            }
            document.check_spelling().map_err(Failure::input)?;
            self.embed_path(document, Some(checkout))?;
        }
        Ok(all)
    }
}
