//! The flags that say what an addon is made from.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use towline_addon::render::{Patch, RenderStep, SetValue, merge_values, unread_values};
use towline_addon::source::{Sources, read_patches, read_values};
use towline_addon::{
    Addon, ApplyEvent, ClusterRender, GatheredFacts, Manifest, RenderInput, Renderer, Trigger,
    gather_facts,
};
use towline_api::link::addon::ClusterFacts;
use towline_api::objects::Values;
use towline_api::{AddonName, Domain, Namespace};
use towline_runtime::{Failure, yaml};

use super::event::print_event;
use super::flags::ClusterArgs;
use crate::flag_value::FlagError;
use crate::{connection, output};

#[derive(clap::Args)]
pub(crate) struct SourceArgs {
    /// The addon's source: a manifest file, a directory, a kustomize directory, a Helm chart, or - for
    /// stdin; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// Treat every file as a template, not only the files whose names end in .j2
    #[arg(long)]
    template: bool,
    /// A YAML file of values for templates and charts; may be repeated
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Set one value, overriding --values; true, false, null and whole numbers get those types, and
    /// anything else is a string; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Set one value as a string, overriding --values; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,
    /// Set one value that is written as JSON, overriding --values; may be repeated
    #[arg(long, value_name = "KEY=JSON")]
    set_json: Vec<String>,
    /// A file or a directory of patches to apply to the rendered objects; may be repeated
    #[arg(long, value_name = "PATH")]
    patch: Vec<PathBuf>,
    /// Set a fact about the cluster, for templates to read: name, labels.KEY, version, architecture, nodes
    /// or domain; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    fact: Vec<String>,
    /// The cluster's DNS domain, for templates to read [default: detected in the cluster]
    #[arg(long, env = "TOWLINE_CLUSTER_DOMAIN", value_name = "DOMAIN")]
    cluster_domain: Option<Domain>,
}

/// The inputs of an addon that can be read without a cluster.
pub(super) struct LoadedSource {
    sources: Sources,
    values: Values,
    typed_keys: Vec<Vec<String>>,
    patches: Vec<Patch>,
    facts: Vec<String>,
    domain: Option<Domain>,
}

fn set_fact(facts: &mut ClusterFacts, given: &str) -> Result<(), FlagError> {
    let (key, value) = given.split_once('=').ok_or(FlagError::NotKeyValue)?;
    match (key, key.strip_prefix("labels.")) {
        (_, Some(label)) => drop(facts.labels.insert(label.parse()?, value.parse()?)),
        ("name", _) => facts.name = Some(value.to_owned()),
        ("version", _) => facts.version = Some(value.to_owned()),
        ("architecture", _) => facts.architecture = Some(value.to_owned()),
        ("nodes", _) => facts.nodes = Some(value.parse().map_err(|_| FlagError::NodeCount)?),
        ("domain", _) => facts.domain = Some(value.parse::<Domain>()?.to_string()),
        _ => {
            return Err(FlagError::UnknownFact);
        }
    }
    Ok(())
}

impl SourceArgs {
    pub(super) fn read(self) -> Result<LoadedSource, Failure> {
        if self
            .files
            .iter()
            .chain(&self.values)
            .chain(&self.patch)
            .filter(|path| *path == "-")
            .count()
            > 1
        {
            return Err(Failure::input("stdin can be read only once"));
        }
        let sources = Sources::find(&self.files, self.template)?;
        let mut values = read_values(&self.values)?;
        // The values are parsed here, because clap's error would print an invalid value, which may be a
        // secret.
        for (flag, given, parse) in [
            ("--set-json", &self.set_json, SetValue::json as fn(&str) -> _),
            ("--set", &self.set, SetValue::typed),
            ("--set-string", &self.set_string, SetValue::text),
        ] {
            for setting in given {
                merge_values(
                    &mut values,
                    &parse(setting)
                        .map_err(|problem| Failure::input(format!("in {flag}: {problem}")))?
                        .0,
                );
            }
        }
        if !values.is_empty() && !sources.has_chart() && !sources.has_template_with("") {
            return Err(Failure::input(
                "values are given, but there is no chart and no template to read them; name a template FILE.yaml.j2, or give --template",
            ));
        }
        let read = LoadedSource {
            sources,
            values,
            typed_keys: self.set.iter().map(|setting| SetValue::keys(setting)).collect(),
            patches: read_patches(&self.patch)?,
            facts: self.fact,
            domain: self.cluster_domain,
        };
        read.facts(ClusterFacts::default()).map(|_| read)
    }
}

impl LoadedSource {
    fn facts(&self, mut facts: ClusterFacts) -> Result<ClusterFacts, Failure> {
        facts.domain = self.domain.as_ref().map(Domain::to_string).or(facts.domain);
        for given in &self.facts {
            set_fact(&mut facts, given)
                .map_err(|problem| Failure::input(format!("in --fact: {problem}")))?;
        }
        Ok(facts)
    }

    fn into_render_input(
        self,
        name: AddonName,
        namespace: Namespace,
        found: ClusterFacts,
    ) -> Result<RenderInput, Failure> {
        let facts = self.facts(found)?;
        let Self { sources, values, typed_keys, patches, .. } = self;
        let files = sources.into_files(&|warning| output::warning(warning))?;
        unread_values(&files, &values).iter().for_each(output::warning);
        Ok(RenderInput {
            values,
            typed_keys,
            patches,
            facts,
            ..RenderInput::new(name, namespace, files)
        })
    }

    pub(super) async fn rendering(
        self,
        name: AddonName,
        cluster: &ClusterArgs,
    ) -> Result<(Addon, ClusterRender), Failure> {
        let addon = cluster.addon(name).await?;
        // The addon's namespace comes before the context's. Otherwise a context with another namespace
        // would move every object, and prune the old objects.
        let namespace = match &cluster.namespace {
            Some(given) => given.clone(),
            None => addon
                .namespace(&print_event)
                .await?
                .map_or_else(|| connection::namespace_of(&addon.client), Ok)?,
        };
        let mut found = GatheredFacts::default();
        if self.sources.has_template_with("cluster") {
            found = gather_facts(&addon.client, self.domain.as_ref(), addon.timeout, &print_event)
                .await?;
            found.facts.name = cluster.connection.source()?.context();
        }
        if self.sources.has_template_with("cluster.domain")
            && !self.facts.iter().any(|fact| fact.starts_with("domain="))
        {
            output::note(format_args!(
                "the cluster's domain is {}",
                found.domain.as_ref().map_or("unknown".to_owned(), ToString::to_string)
            ));
        }
        let recipe = self.into_render_input(addon.name.clone(), namespace, found.facts)?;
        Ok((
            addon,
            ClusterRender { input: recipe, trigger: Trigger::Apply, renderer: Arc::new(InProcess) },
        ))
    }
}

/// Renders in this process.
struct InProcess;

impl Renderer for InProcess {
    fn render<'a>(
        &'a self,
        input: &'a RenderInput,
        step: RenderStep,
    ) -> LocalBoxFuture<'a, Result<Vec<Manifest>, Failure>> {
        Box::pin(render_here(input, step))
    }
}

/// A chart is rendered on another thread, because helm asks this thread for the cluster's objects.
async fn render_here(recipe: &RenderInput, step: RenderStep) -> Result<Vec<Manifest>, Failure> {
    if !recipe.has_chart() {
        return recipe.render(step, &|_| ());
    }
    let recipe = recipe.clone();
    let rendering = tokio::task::spawn_blocking(move || {
        let warnings = RefCell::new(Vec::new());
        let rendered = recipe.render(step, &|line| warnings.borrow_mut().push(line.to_owned()));
        (rendered, warnings.into_inner())
    });
    let (rendered, warnings) = rendering.await.map_err(Failure::failed)?;
    warnings.into_iter().map(ApplyEvent::Warning).for_each(print_event);
    rendered
}

pub(super) fn render(
    name: AddonName,
    source: SourceArgs,
    namespace: Option<Namespace>,
    as_json: bool,
) -> Result<(), Failure> {
    let namespace = namespace.map_or_else(|| "default".parse(), Ok).map_err(Failure::input)?;
    let objects: Vec<_> = source
        .read()?
        .into_render_input(name, namespace, ClusterFacts::default())?
        .render(RenderStep::Offline, &|warning| output::warning(warning))?
        .into_iter()
        .map(|manifest| manifest.value)
        .collect();
    output::protect_secrets_in(&objects);
    match as_json {
        true => output::json(&objects),
        false => output::result(
            &objects.iter().map(yaml::write_for_kubectl).collect::<Vec<_>>().join("---\n"),
        ),
    }
}
