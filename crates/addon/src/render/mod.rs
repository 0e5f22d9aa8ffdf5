//! From files, values and patches to objects. Its only I/O is running helm for a chart.

mod check;
mod patch;
mod template;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::addon::Facts;
use towline_api::objects::{Values, is_chart, is_template};
use towline_api::{AddonName, Namespace};
use towline_kube::manifest;
use towline_runtime::Failure;

pub use self::patch::Patch;
pub use self::template::{check_syntax, unread_values};
pub(crate) use self::values::split_path;
pub use self::values::{Setting, merge_values};
use crate::chart::{Chart, Installation};
use crate::{Manifest, marks};

pub const MAX_OBJECTS: usize = 50_000;
/// Of all its objects, as JSON.
pub const MAX_MIB: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    /// For a name that ends in `.tgz`, this is a chart's archive in base64.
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
    /// The keys of the values that `--set` gave. Helm reads whole numbers there as integers.
    pub typed_keys: Vec<Vec<String>>,
    pub patches: Vec<Patch>,
    pub facts: Facts,
    /// With none, charts are rendered as by `helm template`.
    pub installation: Option<Installation>,
    /// What [`Output::Crds`] gave.
    pub definitions: Vec<Value>,
}

/// What is asked of a recipe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    /// The objects in its charts' `crds/` folders, which the charts must see before they are rendered.
    Crds,
    /// All its objects: at least one, and none twice.
    Objects,
    /// Both steps at once, for a recipe with no cluster.
    Offline,
}

fn read(documents: Vec<manifest::Document>) -> Result<Vec<Manifest>, Failure> {
    let one = |document: manifest::Document| {
        // Read as kubectl reads it, the first of two objects would be dropped, and then pruned.
        if let Some((place, key)) = document
            .repeated_key()
            .filter(|(_, key)| matches!(*key, "apiVersion" | "kind" | "metadata"))
        {
            return Err(Failure::input(format!(
                "{place}: {key} is given twice; is a --- missing before it?"
            )));
        }
        check::object(&document.value).map_err(|(path, problem)| {
            Failure::input(format!("{}: {problem}", document.place(&path)))
        })?;
        let place = Some(document.place(&[""; 0]).to_string());
        Ok(Manifest { value: document.value, place })
    };
    documents.into_iter().map(one).collect()
}

impl Recipe {
    /// A recipe with no values, patches or facts.
    pub fn new(name: AddonName, namespace: Namespace, files: Vec<File>) -> Self {
        Self {
            name,
            namespace,
            files,
            values: Values::new(),
            typed_keys: Vec::new(),
            patches: Vec::new(),
            facts: Facts::default(),
            installation: None,
            definitions: Vec::new(),
        }
    }

    pub fn has_chart(&self) -> bool {
        self.files.iter().any(|file| is_chart(&file.name))
    }

    /// The values from `--set` that are whole numbers, and that nothing has replaced since.
    pub(crate) fn integer_values(&self) -> impl Iterator<Item = (&[String], i64)> {
        self.typed_keys.iter().filter_map(|keys| {
            let (first, rest) = keys.split_first()?;
            let value =
                rest.iter().try_fold(self.values.get(first)?, |inner, key| inner.get(key))?;
            Some((&keys[..], value.as_i64()?))
        })
    }

    /// `warn` gets what helm says beside its output.
    pub fn render(&self, output: Output, warn: &dyn Fn(&str)) -> Result<Vec<Manifest>, Failure> {
        match output {
            Output::Crds => self.crds(),
            Output::Objects => self.objects(warn),
            Output::Offline => {
                let definitions = self.crds()?.into_iter().map(|manifest| manifest.value).collect();
                Self { definitions, ..self.clone() }.objects(warn)
            }
        }
    }

    fn crds(&self) -> Result<Vec<Manifest>, Failure> {
        let (mut manifests, mut reader) = (Vec::new(), manifest::Reader::default());
        for file in self.files.iter().filter(|file| is_chart(&file.name)) {
            if let Some(File { name, text }) = Chart::from_file(file)?.crds(self)? {
                manifests.extend(read(reader.parse(&name, &text)?)?);
            }
        }
        Ok(manifests)
    }

    /// Puts the charts' CRDs first. Like Helm, it takes one that is printed twice only once.
    fn with_definitions(&self, manifests: Vec<Manifest>) -> Vec<Manifest> {
        if self.definitions.is_empty() {
            return manifests;
        }
        let key = |object: &Value| match Manifest::key_of(object, self.namespace.as_str()) {
            key if key.is_definition() => crate::Key { namespace: None, ..key },
            key => key,
        };
        let mut seen: HashSet<_> = manifests.iter().map(|manifest| key(&manifest.value)).collect();
        let shared =
            self.definitions.iter().filter(|object| seen.insert(key(object))).map(|object| {
                let mut object = object.clone();
                object["metadata"]["annotations"][marks::SHARED] = "true".into();
                Manifest::from(object)
            });
        shared.chain(manifests).collect()
    }

    fn objects(&self, warn: &dyn Fn(&str)) -> Result<Vec<Manifest>, Failure> {
        let addon = json!({"name": self.name, "namespace": self.namespace});
        let mut templates = template::Engine::new(
            &json!({"values": self.values, "cluster": self.facts, "addon": addon}),
        );
        let (mut manifests, mut reader) = (Vec::new(), manifest::Reader::default());
        for file @ File { name, text } in &self.files {
            manifests.extend(read(if is_chart(name) {
                let File { name, text } = Chart::from_file(file)?.render(self, warn)?;
                reader.parse(&name, &text)?
            } else if is_template(name) {
                templates.expand(name, text, &mut reader)?
            } else {
                reader.parse(name, text)?
            })?);
            if manifests.len() > MAX_OBJECTS {
                return Err(Failure::input(format!(
                    "{name}: an addon has at most {MAX_OBJECTS} objects"
                )));
            }
        }
        let mut manifests = self.with_definitions(manifests);
        for patch in &self.patches {
            patch.apply(&mut manifests, self.namespace.as_str())?;
        }
        check_together(&manifests, self.namespace.as_str())?;
        Ok(manifests)
    }
}

pub(crate) fn empty_render() -> Failure {
    Failure::input(
        "the render is empty, so nothing is applied or deleted; to remove an addon, use: towline addon delete",
    )
}

fn check_together(manifests: &[Manifest], namespace: &str) -> Result<(), Failure> {
    if manifests.is_empty() {
        return Err(empty_render());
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
