//! The values and the patches that users give beside their sources.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::objects::Values;
use towline_kube::manifest::{Document, Reader};
use towline_runtime::Failure;

use super::entries;
use super::file::SourceFile;
use super::loader::{Loader, Usage};
use crate::secrets::SecretTexts;

/// A change to a rendered object.
#[derive(Clone, Serialize, Deserialize)]
pub struct Patch {
    /// The location of the patch, which errors name.
    pub place: String,
    /// The fields to merge, together with the kind and the name of the object to patch.
    pub value: Value,
}

/// Merges `over` into `base`. Maps are merged recursively, and all other values are replaced.
pub fn merge_values(base: &mut Values, over: &Values) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(more)) => merge_values(inner, more),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

/// Merges the maps in a file of values into `all`.
pub(crate) fn merge_file(
    all: &mut Values,
    reader: &mut Reader,
    SourceFile { name, text }: &SourceFile,
) -> Result<(), Failure> {
    for document in reader.values(name, text)? {
        let Value::Object(values) = document else {
            return Err(Failure::input(format!("{name}: values must be a map of keys and values")));
        };
        merge_values(all, &values);
    }
    Ok(())
}

fn read_decrypted(
    path: &Path,
    loader: &Loader,
    secrets: &mut SecretTexts,
) -> Result<SourceFile, Failure> {
    let pass = loader.pass(false);
    let file = pass.decrypt_file(&SourceFile::read(path)?, Usage::ReadHere)?;
    pass.secrets.into_inner().iter().for_each(|text| secrets.add_text(text));
    Ok(file)
}

/// Reads and merges values files. Later files override earlier ones. What sops had encrypted is added to
/// `secrets`.
pub fn read_values(
    paths: &[PathBuf],
    loader: &Loader,
    secrets: &mut SecretTexts,
) -> Result<Values, Failure> {
    let mut all = Values::new();
    let mut reader = Reader::default();
    for path in paths {
        merge_file(&mut all, &mut reader, &read_decrypted(path, loader, secrets)?)?;
    }
    Ok(all)
}

/// Reads the patches in these files and folders, in order. Each YAML document is one patch.
pub fn read_patches(
    paths: &[PathBuf],
    loader: &Loader,
    secrets: &mut SecretTexts,
) -> Result<Vec<Patch>, Failure> {
    let patch = |document: Document| Patch {
        place: document.location(&[""; 0]).to_string(),
        value: document.value,
    };
    let mut patches = Vec::new();
    let mut reader = Reader::default();
    for path in paths {
        for file in if path.is_dir() { entries(path)? } else { vec![path.clone()] } {
            let SourceFile { name, text } = read_decrypted(&file, loader, secrets)?;
            patches.extend(reader.parse(&name, &text)?.into_iter().map(patch));
        }
    }
    Ok(patches)
}
