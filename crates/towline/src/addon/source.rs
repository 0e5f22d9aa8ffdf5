//! The flags that say what an addon is made from.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use towline_addon::render::{Patch, RenderStep, SetValue, merge_values, unread_values};
use towline_addon::source::{Host, Loader, Sources, read_patches, read_values};
use towline_addon::{
    Addon, ApplyEvent, ClusterRender, GatheredFacts, Manifest, RenderInput, Renderer, SecretTexts,
    Trigger, gather_facts,
};
use towline_api::link::addon::ClusterFacts;
use towline_api::objects::Values;
use towline_api::{AddonName, Domain, Namespace, VersionRange};
use towline_fetch::Remote;
use towline_runtime::{Failure, yaml};

use super::event::print_event;
use super::flags::ClusterArgs;
use crate::flag_value::FlagError;
use crate::{connection, output};

#[derive(clap::Args)]
pub(crate) struct SourceArgs {
    /// The addon's source: a manifest file, a directory, a kustomize directory, a Helm chart, - for stdin,
    /// REPOSITORY//PATH?ref=REF for Git, or oci://HOST/NAME[:TAG]; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// The chart repository that holds the chart which -f names
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// The version, or a range of versions, of a chart in --repo or at oci:// [default: the highest]
    #[arg(long, value_name = "RANGE")]
    version: Option<VersionRange>,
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
    loader: Loader,
    sources: Sources,
    secrets: SecretTexts,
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
    /// Returns the remote source that a value of -f names, or `None` if it is a path.
    fn remote(&self, path: &Path) -> Result<Option<Remote>, Failure> {
        let text = path.to_string_lossy();
        Ok(match &self.repo {
            _ if Remote::is_address(&text) && !path.exists() => {
                Some(Remote::parse(&text, self.version.as_ref())?)
            }
            Some(repository) if *path == self.files[0] => {
                let repository = repository
                    .parse()
                    .map_err(|error| Failure::input(format!("in --repo: {error}")))?;
                Some(Remote::chart(&repository, &text, self.version.clone())?)
            }
            _ => None,
        })
    }

    fn find(&self, loader: &Loader) -> Result<Sources, Failure> {
        let is_oci = |path: &PathBuf| path.to_string_lossy().starts_with("oci://");
        if self.version.is_some() && self.repo.is_none() && !self.files.iter().any(is_oci) {
            return Err(Failure::input("--version is for a chart in --repo or at oci://"));
        }
        let mut sources = Sources::default();
        for path in &self.files {
            match self.remote(path)? {
                Some(remote) => {
                    let origin = sources.add_remote(loader, &remote)?.origin.to_string();
                    Some(origin).filter(|origin| !origin.is_empty()).into_iter().for_each(
                        |origin| output::note(format_args!("{} is at {origin}", remote.url())),
                    );
                }
                None => sources.add_path(path, None)?,
            }
        }
        if self.template {
            sources.treat_all_as_templates();
        }
        Ok(sources)
    }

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
        let loader = Loader::local(Host::Local, |warning| output::warning(warning))?;
        let sources = self.find(&loader)?;
        let mut secrets = SecretTexts::default();
        let mut values = read_values(&self.values, &loader, &mut secrets)?;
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
        let patches = read_patches(&self.patch, &loader, &mut secrets)?;
        let read = LoadedSource {
            loader,
            sources,
            secrets,
            values,
            typed_keys: self.set.iter().map(|setting| SetValue::keys(setting)).collect(),
            patches,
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
        let Self { loader, sources, mut secrets, values, typed_keys, patches, .. } = self;
        let loaded = sources.into_files(&loader)?;
        loaded.iter().flat_map(|one| &one.secrets).for_each(|text| secrets.add_text(text));
        output::hide_from_now_on(secrets);
        let files = Vec::from_iter(loaded.into_iter().map(|one| one.file));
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
            ClusterRender {
                input: recipe,
                trigger: Trigger::Apply,
                renderer: Arc::new(InProcess),
                mask_key: None,
            },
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
