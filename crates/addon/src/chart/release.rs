//! From a recipe to a release for one cluster: which revision its charts are rendered as.

use std::collections::HashSet;

use serde_json::Value;
use towline_api::addon::ChartRevision;
use towline_runtime::Failure;

use super::Installation;
use super::discovery::served_by;
use super::predecessor::Predecessor;
use super::proxy::Proxy;
use super::random::keep_random_values;
use crate::api::{Api, Tell};
use crate::hook::Hook;
use crate::manifest::text;
use crate::render::{Output, empty_render};
use crate::shelf::{Record, Shelf};
use crate::{Addon, Manifest, Note, Occasion, Recipe, Release};

/// A way to call [`Recipe::render`]: in this process, or in one with limits.
pub trait Renderer: AsyncFn(&Recipe, Output) -> Result<Vec<Manifest>, Failure> {}

impl<F: AsyncFn(&Recipe, Output) -> Result<Vec<Manifest>, Failure>> Renderer for F {}

/// A recipe that is to be rendered for a cluster.
pub struct Rendering<R> {
    pub recipe: Recipe,
    pub occasion: Occasion,
    pub run: R,
}

/// The parts of a release whose change restarts pods, runs a Job or replaces a secret.
fn disruptive(release: &Release) -> Vec<&Value> {
    let objects = release.manifests.iter().filter(|one| Hook::of(one).is_ok_and(|it| it.is_none()));
    let parts = objects.map(|one| &one.value).flat_map(|object| match text(&object["kind"]) {
        "Secret" => vec![&object["data"], &object["stringData"]],
        "Job" | "Pod" => vec![object],
        _ => vec![&object["spec"]["template"]],
    });
    parts.collect()
}

/// Lists what would surprise someone who moves in from Helm. `again` is a second rendering.
fn on_moving_in(release: &Release, again: &Release, helms: &[Manifest]) -> Vec<String> {
    let key = |manifest: &Manifest| manifest.key(release.namespace.as_str());
    let is_no_hook = |manifest: &&Manifest| Hook::of(manifest).is_ok_and(|hook| hook.is_none());
    let pairs = release.manifests.iter().zip(&again.manifests);
    let random =
        pairs.filter(|(one, other)| one.value["kind"] == "Secret" && one.value != other.value);
    let random = random.map(|(secret, _)| secret).filter(is_no_hook).map(|secret| {
        format!(
            "{} keeps its values now, but the chart makes them up anew at every later apply, as at every helm upgrade; set them in the values",
            key(secret)
        )
    });
    let rendered: HashSet<_> = release.manifests.iter().map(key).collect();
    let left = helms.iter().filter(is_no_hook).map(key).filter(|key| !rendered.contains(key));
    let left = left.map(|key| {
        format!("{key} is in Helm's release and not in this addon, so it is left as it is; are these the release's values?")
    });
    random.chain(left).collect()
}

impl<R: Renderer> Rendering<R> {
    /// Test hooks are never run, and often have random names, so they are no part of a release.
    async fn release(&self, recipe: &Recipe, tell: Tell<'_>) -> Result<Release, Failure> {
        let (tests, manifests): (Vec<_>, Vec<_>) =
            (self.run)(recipe, Output::Objects).await?.into_iter().partition(|manifest| {
                Hook::of(manifest).is_ok_and(|hook| hook.is_some_and(|it| it.is_only_a_test()))
            });
        if manifests.is_empty() {
            return Err(empty_render());
        }
        for test in tests {
            let key = test.key(recipe.namespace.as_str());
            tell(Note::Warning(format!("the hook {key} is not run: it is for helm test")));
        }
        Ok(Release {
            manifests,
            namespace: recipe.namespace.clone(),
            occasion: self.occasion,
            chart: recipe.installation.as_ref().map(|installation| installation.revision),
        })
    }

    async fn with_charts(
        &self,
        api: &Api<'_>,
        addon: &Addon,
        record: &Record,
        proxy: &Proxy<'_>,
    ) -> Result<Release, Failure> {
        let installed_as = |revision| Some(Installation { server: proxy.url.clone(), revision });
        let first = ChartRevision { number: 1, is_upgrade: false };
        let mut recipe = Recipe { installation: installed_as(first), ..self.recipe.clone() };
        let definitions = (self.run)(&recipe, Output::Crds).await?;
        recipe.definitions = definitions.into_iter().map(|manifest| manifest.value).collect();
        proxy.defined.replace(served_by(&recipe.definitions));

        // When only the cluster has changed, nobody has asked for new passwords.
        let is_unasked = record
            .head
            .steward
            .as_ref()
            .is_some_and(|steward| self.occasion == Occasion::Hub(steward.edition.revision));
        let (stored, helms_number) = match record.head.latest() {
            Some(latest) if is_unasked => {
                (Some(Shelf::new(api, addon).manifests(latest).await?), None)
            }
            Some(_) => (None, None),
            // Nor has anybody who only moves in from Helm.
            None => {
                Predecessor::find(api, &recipe).await?.map(|it| (it.manifests, it.revision)).unzip()
            }
        };
        let render_as = async |revision, tell: Tell<'_>| {
            let recipe = Recipe { installation: installed_as(revision), ..recipe.clone() };
            let mut release = self.release(&recipe, tell).await?;
            if let Some(stored) = &stored {
                let again = self.release(&recipe, &drop).await?;
                if helms_number.is_some() {
                    let warnings = on_moving_in(&release, &again, stored);
                    warnings.into_iter().for_each(|warning| tell(Note::Warning(warning)));
                }
                keep_random_values(&mut release.manifests, &again.manifests, stored);
            }
            Ok::<_, Failure>(release)
        };

        if let Some(latest) = record.head.latest() {
            // A chart that prints its revision must not change for that reason alone.
            let number = latest.revision.number;
            let same =
                render_as(ChartRevision { number, is_upgrade: latest.is_upgrade }, &drop).await;
            if let Some(same) = same.ok().filter(|same| same.digest() == latest.digest) {
                return Ok(same);
            }
            let next = ChartRevision { number: number + 1, is_upgrade: record.head.was_deployed() };
            return render_as(next, api.tell).await;
        }
        let Some(number) = helms_number else {
            return render_as(first, api.tell).await;
        };
        // Moving in is Helm's next upgrade, unless the new number alone would restart something.
        let next =
            render_as(ChartRevision { number: number + 1, is_upgrade: true }, api.tell).await?;
        let same = render_as(ChartRevision { number, is_upgrade: true }, &drop).await?;
        Ok(if disruptive(&same) == disruptive(&next) { next } else { same })
    }

    /// Renders the recipe as the change that follows `record`.
    pub(crate) async fn after(
        &self,
        api: &Api<'_>,
        addon: &Addon,
        record: &Record,
    ) -> Result<Release, Failure> {
        if !self.recipe.has_chart() {
            return self.release(&self.recipe, api.tell).await;
        }
        let proxy = Proxy::open(api).await?;
        tokio::select! {
            release = self.with_charts(api, addon, record, &proxy) => release,
            never = proxy.serve() => match never {},
        }
    }

    /// Renders the recipe for the addon's cluster as that is now, and writes nothing.
    pub async fn for_cluster(&self, addon: &Addon, tell: Tell<'_>) -> Result<Release, Failure> {
        let api = Api::of(addon, tell);
        self.after(&api, addon, &Shelf::new(&api, addon).read().await?).await
    }

    /// Likewise, but returns none if a run is changing the addon, whose Secrets `lookup` might miss.
    pub async fn unless_busy(&self, addon: &Addon) -> Result<Option<Release>, Failure> {
        let api = Api::of(addon, &drop);
        let shelf = Shelf::new(&api, addon);
        let Some(record) = shelf.read_unless_busy().await? else { return Ok(None) };
        let release = self.after(&api, addon, &record).await?;
        let is_current = Shelf::new(&Api::of(addon, &drop), addon).is_unchanged(&record).await?;
        Ok(is_current.then_some(release))
    }
}
