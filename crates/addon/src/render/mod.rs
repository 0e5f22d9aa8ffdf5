//! Turning files, values and patches into objects. The only I/O is running helm for a chart.

mod patch;

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::link::addon::ClusterFacts;
use towline_api::objects::{Values, is_values_file};
use towline_api::{AddonName, Namespace};
use towline_kube::manifest::{Document, Reader};
use towline_runtime::Failure;

use crate::hint::Audience;
use crate::manifest::annotations::check_annotations;
use crate::manifest::validate::validate_object;
use crate::manifest::{Manifest, ObjectId, ownership};
use crate::source::context::{HelmTarget, RenderContext};
use crate::source::file::MAX_MIB;
use crate::source::kind::{Section, SourceKind, SourceRenderer};
use crate::source::overrides::merge_file;

#[cfg(test)]
mod tests;
mod values;

pub use self::values::SetValue;
pub use crate::source::file::SourceFile;
pub use crate::source::overrides::{Patch, merge_values};
pub use crate::source::template::{check_syntax, unread_values};

const MAX_OBJECTS: usize = 50_000;

/// Everything that an addon's objects are made from. It may hold secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderInput {
    /// The addon's name, which is also the Helm release's name.
    pub name: AddonName,
    /// The namespace for objects whose manifests name none.
    pub namespace: Namespace,
    /// The sources, in the order in which they are rendered.
    pub files: Vec<SourceFile>,
    /// The merged values, which all templates and charts share.
    pub values: Values,
    /// The keys of the values that `--set` gave. Helm reads whole numbers there as integers.
    pub typed_keys: Vec<Vec<String>>,
    /// The patches, which are applied in order to the rendered objects.
    pub patches: Vec<Patch>,
    /// The facts that templates read as `cluster`.
    pub facts: ClusterFacts,
    /// The cluster that charts may read. With `None`, charts are rendered as by `helm template`.
    #[serde(rename = "installation")]
    pub helm_target: Option<HelmTarget>,
    /// The objects that [`RenderStep::Crds`] returned.
    #[serde(rename = "definitions")]
    pub crds: Vec<Value>,
    /// The reader of the errors, whose advice names that reader's switches. The rendering process sets it.
    #[serde(skip)]
    pub audience: Audience,
}

/// The part of a render to carry out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RenderStep {
    /// Returns the objects in the charts' `crds/` folders, which the charts must see before they are rendered.
    Crds,
    /// Returns all objects. There is at least one, and there are no duplicates.
    Objects,
    /// Runs both steps, for a render with no cluster.
    Offline,
}

fn into_manifests(documents: Vec<Document>) -> Result<Vec<Manifest>, Failure> {
    let one = |document: Document| {
        // Read as kubectl reads it, the first of two objects would be dropped, and then pruned.
        if let Some((place, key)) = document
            .repeated_key()
            .filter(|(_, key)| matches!(*key, "apiVersion" | "kind" | "metadata"))
        {
            return Err(Failure::input(format!(
                "{place}: {key} is given twice; is a --- missing before it?"
            )));
        }
        validate_object(&document.value).map_err(|error| {
            Failure::input(format!("{}: {error}", document.location(&error.path())))
        })?;
        let place = Some(document.location(&[""; 0]).to_string());
        Ok(Manifest { value: document.value, place })
    };
    documents.into_iter().map(one).collect()
}

impl RenderInput {
    /// Creates an input with no values, patches or facts.
    pub fn new(name: AddonName, namespace: Namespace, files: Vec<SourceFile>) -> Self {
        Self {
            name,
            namespace,
            files,
            values: Values::new(),
            typed_keys: Vec::new(),
            patches: Vec::new(),
            facts: ClusterFacts::default(),
            helm_target: None,
            crds: Vec::new(),
            audience: Audience::default(),
        }
    }

    /// Whether any source is a Helm chart, so that rendering runs helm.
    pub fn has_chart(&self) -> bool {
        self.files.iter().any(|file| SourceKind::of_file(file) == SourceKind::Chart)
    }

    /// Returns the values from `--set` that are whole numbers, and that nothing has replaced since.
    fn integer_values(&self) -> impl Iterator<Item = (&[String], i64)> {
        self.typed_keys.iter().filter_map(|keys| {
            let (first, rest) = keys.split_first()?;
            let value =
                rest.iter().try_fold(self.values.get(first)?, |inner, key| inner.get(key))?;
            Some((&keys[..], value.as_i64()?))
        })
    }

    fn with_values_files_merged(&self) -> Result<Self, Failure> {
        let mut merged = self.clone();
        let mut values = Values::new();
        let mut reader = Reader::default();
        for file in merged.files.extract_if(.., |file| is_values_file(&file.name)) {
            merge_file(&mut values, &mut reader, &file)?;
        }
        merge_values(&mut values, &self.values);
        Ok(Self { values, ..merged })
    }

    /// Runs one step of the render, and blocks while helm runs. `warn` receives helm's warnings.
    pub fn render(&self, step: RenderStep, warn: &dyn Fn(&str)) -> Result<Vec<Manifest>, Failure> {
        if self.files.iter().any(|file| is_values_file(&file.name)) {
            return self.with_values_files_merged()?.render(step, warn);
        }
        match step {
            RenderStep::Crds => self.chart_crds(),
            RenderStep::Objects => self.objects(warn),
            RenderStep::Offline => {
                let crds = self.chart_crds()?.into_iter().map(|manifest| manifest.value).collect();
                Self { crds, ..self.clone() }.objects(warn)
            }
        }
    }

    fn sources<'a>(&'a self, warn: &'a dyn Fn(&str)) -> SourceRenderer<'a> {
        SourceRenderer::new(RenderContext {
            name: &self.name,
            namespace: &self.namespace,
            values: &self.values,
            integer_values: self.integer_values().collect(),
            facts: &self.facts,
            helm_target: self.helm_target.as_ref(),
            crds: &self.crds,
            audience: self.audience,
            warn,
        })
    }

    fn chart_crds(&self) -> Result<Vec<Manifest>, Failure> {
        let mut sources = self.sources(&|_| ());
        let mut manifests = Vec::new();
        for file in &self.files {
            manifests.extend(into_manifests(sources.render(file, Section::Crds)?)?);
        }
        Ok(manifests)
    }

    /// Puts the charts' CRDs first. As in Helm, a CRD that is printed twice is included once.
    fn with_crds(&self, manifests: Vec<Manifest>) -> Vec<Manifest> {
        if self.crds.is_empty() {
            return manifests;
        }
        let key = |object: &Value| match Manifest::key_of(object, self.namespace.as_str()) {
            key if key.is_crd() => ObjectId { namespace: None, ..key },
            key => key,
        };
        let mut seen: HashSet<_> = manifests.iter().map(|manifest| key(&manifest.value)).collect();
        let shared = self.crds.iter().filter(|object| seen.insert(key(object))).map(|object| {
            let mut object = object.clone();
            object["metadata"]["annotations"][ownership::SHARED] = "true".into();
            Manifest::from(object)
        });
        shared.chain(manifests).collect()
    }

    fn objects(&self, warn: &dyn Fn(&str)) -> Result<Vec<Manifest>, Failure> {
        let mut sources = self.sources(warn);
        let mut manifests = Vec::new();
        for file in &self.files {
            manifests.extend(into_manifests(sources.render(file, Section::Objects)?)?);
            if manifests.len() > MAX_OBJECTS {
                return Err(Failure::input(format!(
                    "{}: an addon has at most {MAX_OBJECTS} objects",
                    file.name
                )));
            }
        }
        let mut manifests = self.with_crds(manifests);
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
            return Err(manifest.duplicate_of(first));
        }
        check_annotations(manifest)?;
    }
    let size = |value: &Value| value.to_string().len();
    if manifests.iter().map(|manifest| size(&manifest.value)).sum::<usize>() > MAX_MIB << 20 {
        return Err(Failure::input(format!("an addon's objects take at most {MAX_MIB} MiB")));
    }
    Ok(())
}
