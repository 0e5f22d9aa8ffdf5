//! The values and the patches that users give beside their sources.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::objects::Values;
use towline_kube::manifest::{Document, Reader};
use towline_runtime::Failure;

use super::entries;
use super::file::SourceFile;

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

/// Reads and merges values files. Later files override earlier ones.
pub fn read_values(paths: &[PathBuf]) -> Result<Values, Failure> {
    let mut all = Values::new();
    let mut reader = Reader::default();
    for path in paths {
        let SourceFile { name, text } = SourceFile::read(path)?;
        for document in reader.values(&name, &text)? {
            let Value::Object(values) = document else {
                return Err(Failure::input(format!(
                    "{name}: values must be a map of keys and values"
                )));
            };
            merge_values(&mut all, &values);
        }
    }
    Ok(all)
}

/// Reads the patches in these files and folders, in order. Each YAML document is one patch.
pub fn read_patches(paths: &[PathBuf]) -> Result<Vec<Patch>, Failure> {
    let patch = |document: Document| Patch {
        place: document.location(&[""; 0]).to_string(),
        value: document.value,
    };
    let mut patches = Vec::new();
    let mut reader = Reader::default();
    for path in paths {
        for file in if path.is_dir() { entries(path)? } else { vec![path.clone()] } {
            let SourceFile { name, text } = SourceFile::read(&file)?;
            patches.extend(reader.parse(&name, &text)?.into_iter().map(patch));
        }
    }
    Ok(patches)
}
