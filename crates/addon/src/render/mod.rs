//! From files, values and patches to objects. It does no I/O.

mod check;
mod patch;
mod template;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::addon::Facts;
use towline_api::objects::{Values, is_template};
use towline_api::{AddonName, Namespace};
use towline_kube::manifest;
use towline_runtime::Failure;

pub use self::patch::Patch;
pub use self::template::check_syntax;
pub(crate) use self::values::split_path;
pub use self::values::{Setting, merge_values};
use crate::Manifest;

pub const MAX_OBJECTS: usize = 50_000;
/// Of all its objects, as JSON.
pub const MAX_MIB: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub text: String,
}

/// All that an addon's objects are made from. It holds secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub name: AddonName,
    /// For objects that name none.
    pub namespace: Namespace,
    pub files: Vec<File>,
    pub values: Values,
    pub patches: Vec<Patch>,
    pub facts: Facts,
}

impl Recipe {
    /// At least one object, and none twice.
    pub fn render(&self) -> Result<Vec<Manifest>, Failure> {
        let addon = json!({"name": self.name, "namespace": self.namespace});
        let mut templates = template::Engine::new(
            &json!({"values": self.values, "cluster": self.facts, "addon": addon}),
        );
        let mut manifests = Vec::new();
        for File { name, text } in &self.files {
            let documents = match is_template(name) {
                true => templates.expand(name, text)?,
                false => manifest::parse(name, text)?,
            };
            for document in documents {
                let place = Some(document.place(&[""; 0]).to_string());
                let flaw = |(path, problem): check::Flaw| {
                    Failure::input(format!("{}: {problem}", document.place(&path)))
                };
                // Read as kubectl reads it, the first of two objects would be dropped, and then pruned.
                if let Some((place, key)) = document
                    .repeated_key()
                    .filter(|(_, key)| matches!(*key, "apiVersion" | "kind" | "metadata"))
                {
                    return Err(Failure::input(format!(
                        "{place}: {key} is given twice; is a --- missing before it?"
                    )));
                }
                check::object(&document.value).map_err(flaw)?;
                manifests.push(Manifest { value: document.value, place });
            }
            if manifests.len() > MAX_OBJECTS {
                return Err(Failure::input(format!(
                    "{name}: an addon has at most {MAX_OBJECTS} objects"
                )));
            }
        }
        for patch in &self.patches {
            patch.apply(&mut manifests, self.namespace.as_str())?;
        }
        check_together(&manifests, self.namespace.as_str())?;
        Ok(manifests)
    }
}

fn check_together(manifests: &[Manifest], namespace: &str) -> Result<(), Failure> {
    if manifests.is_empty() {
        return Err(Failure::input(
            "the render is empty, so nothing is applied or deleted; to remove an addon, use: towline addon delete",
        ));
    }
    let mut seen = HashMap::new();
    for manifest in manifests {
        if let Some(first) = seen.insert(manifest.key(namespace), manifest) {
            return Err(manifest.twice(first));
        }
        crate::want::check_annotations(manifest)?;
    }
    let size = |value: &Value| value.to_string().len();
    if manifests.iter().map(|manifest| size(&manifest.value)).sum::<usize>() > MAX_MIB << 20 {
        return Err(Failure::input(format!("an addon's objects take at most {MAX_MIB} MiB")));
    }
    Ok(())
}
