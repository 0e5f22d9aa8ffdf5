//! Rendering an addon for one cluster, so that its charts see what they would see under Helm.
//!
//! This module decides which revision the charts are rendered as, and lets helm read the cluster.

mod discovery;
mod helm_release;
mod proxy;
mod random;

use std::collections::HashSet;

use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use std::sync::Arc;
use towline_api::link::addon::ChartRevision;
use towline_runtime::Failure;

use self::helm_release::HelmRelease;
use self::proxy::ReadOnlyProxy;
use self::random::keep_random_values;
use crate::addon::Addon;
use crate::api::ApiSession;
use crate::change::{ApplyEvent, EventSink};
use crate::error::Error;
use crate::inventory::store::{InventoryRecord, InventoryStore};
use crate::manifest::crd::resources_of_crds;
use crate::manifest::hook::Hook;
use crate::manifest::{Manifest, text};
use crate::release::{Release, Trigger};
use crate::render::{RenderInput, RenderStep, empty_render};
use crate::source::context::HelmTarget;

/// Runs [`RenderInput::render`], in this process or in one with resource limits.
pub trait Renderer {
    /// Returns the objects of one step of the render.
    fn render<'a>(
        &'a self,
        input: &'a RenderInput,
        step: RenderStep,
    ) -> LocalBoxFuture<'a, Result<Vec<Manifest>, Failure>>;
}

/// An addon's sources, ready to be rendered for a cluster.
pub struct ClusterRender {
    /// The files, values, patches and facts to render.
    pub input: RenderInput,
    /// The cause of the apply, which the release records.
    pub trigger: Trigger,
    /// The [`Renderer`] that runs each step of the render.
    pub renderer: Arc<dyn Renderer>,
    /// If this is set, charts that look up a Secret get stand-ins for its values, made with this key.
    pub mask_key: Option<Vec<u8>>,
}

/// Returns the parts of a release whose change restarts pods, runs a Job or replaces a secret.
fn disruptive_fields(release: &Release) -> Vec<&Value> {
    let objects = release.manifests.iter().filter(|one| Hook::of(one).is_ok_and(|it| it.is_none()));
    let parts = objects.map(|one| &one.value).flat_map(|object| match text(&object["kind"]) {
        "Secret" => vec![&object["data"], &object["stringData"]],
        "Job" | "Pod" => vec![object],
        _ => vec![&object["spec"]["template"]],
    });
    parts.collect()
}

/// Lists what would surprise someone who migrates from Helm. `again` is a second render of the same input.
fn helm_migration_warnings(
    release: &Release,
    again: &Release,
    helm_manifests: &[Manifest],
) -> Vec<String> {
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
    let left =
        helm_manifests.iter().filter(is_no_hook).map(key).filter(|key| !rendered.contains(key));
    let left = left.map(|key| {
        format!("{key} is in Helm's release and not in this addon, so it is left as it is; are these the release's values?")
    });
    random.chain(left).collect()
}

impl ClusterRender {
    /// Renders a release without its test hooks, which are never run and often have random names.
    async fn release(&self, input: &RenderInput, emit: EventSink<'_>) -> Result<Release, Error> {
        let (tests, manifests): (Vec<_>, Vec<_>) =
            self.renderer.render(input, RenderStep::Objects).await?.into_iter().partition(
                |manifest| {
                    Hook::of(manifest).is_ok_and(|hook| hook.is_some_and(|it| it.is_only_a_test()))
                },
            );
        if manifests.is_empty() {
            return Err(empty_render().into());
        }
        for test in tests {
            let key = test.key(input.namespace.as_str());
            emit(ApplyEvent::Warning(format!("the hook {key} is not run: it is for helm test")));
        }
        Ok(Release {
            manifests,
            namespace: input.namespace.clone(),
            trigger: self.trigger,
            chart: input.helm_target.as_ref().map(|helm_target| helm_target.revision),
        })
    }

    async fn with_charts(
        &self,
        api: &ApiSession<'_>,
        addon: &Addon,
        record: &InventoryRecord,
        proxy: &ReadOnlyProxy<'_>,
    ) -> Result<Release, Error> {
        let installed_as = |revision| Some(HelmTarget { server: proxy.url.clone(), revision });
        let first = ChartRevision { number: 1, is_upgrade: false };
        let mut input = RenderInput { helm_target: installed_as(first), ..self.input.clone() };
        let crds = self.renderer.render(&input, RenderStep::Crds).await?;
        input.crds = crds.into_iter().map(|manifest| manifest.value).collect();
        proxy.defined.replace(resources_of_crds(&input.crds));

        // If only the cluster has changed, random values such as passwords keep their stored values.
        let is_same_addon_revision = record
            .head
            .hub_owner
            .as_ref()
            .is_some_and(|hub_owner| self.trigger == Trigger::Hub(hub_owner.version.revision));
        let (stored, helm_revision) = match record.head.latest() {
            Some(latest) if is_same_addon_revision => {
                (Some(InventoryStore::new(api, addon).manifests(latest).await?), None)
            }
            Some(_) => (None, None),
            // A migration from Helm keeps the Helm release's random values too.
            None => {
                HelmRelease::find(api, &input).await?.map(|it| (it.manifests, it.revision)).unzip()
            }
        };
        let render_as = async |revision, emit: EventSink<'_>| {
            let input = RenderInput { helm_target: installed_as(revision), ..input.clone() };
            let mut release = self.release(&input, emit).await?;
            if let Some(stored) = &stored {
                let again = self.release(&input, &drop).await?;
                if helm_revision.is_some() {
                    let warnings = helm_migration_warnings(&release, &again, stored);
                    warnings.into_iter().for_each(|warning| emit(ApplyEvent::Warning(warning)));
                }
                keep_random_values(&mut release.manifests, &again.manifests, stored);
            }
            Ok::<_, Error>(release)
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
            return render_as(next, api.emit).await;
        }
        let Some(number) = helm_revision else {
            return render_as(first, api.emit).await;
        };
        // A migration counts as Helm's next upgrade, unless the new revision number alone would restart
        // something.
        let next =
            render_as(ChartRevision { number: number + 1, is_upgrade: true }, api.emit).await?;
        let same = render_as(ChartRevision { number, is_upgrade: true }, &drop).await?;
        Ok(if disruptive_fields(&same) == disruptive_fields(&next) { next } else { same })
    }

    /// Renders the release that follows the state in `record`.
    pub(crate) async fn after(
        &self,
        api: &ApiSession<'_>,
        addon: &Addon,
        record: &InventoryRecord,
    ) -> Result<Release, Error> {
        if !self.input.has_chart() {
            return self.release(&self.input, api.emit).await;
        }
        let proxy = ReadOnlyProxy::open(api, self.mask_key.as_deref()).await?;
        tokio::select! {
            release = self.with_charts(api, addon, record, &proxy) => release,
            never = proxy.serve() => match never {},
        }
    }

    /// Renders a release for the current state of the addon's cluster, and writes nothing.
    pub fn for_cluster<'a>(
        &'a self,
        addon: &'a Addon,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<Release, Failure>> {
        Box::pin(async move {
            let api = ApiSession::of(addon, emit);
            Ok(self.after(&api, addon, &InventoryStore::new(&api, addon).read().await?).await?)
        })
    }

    /// Like [`Self::for_cluster`], but returns `None` if a run is changing the addon, because a chart's
    /// `lookup` might miss the Secrets that the run is writing.
    pub fn for_cluster_unless_busy<'a>(
        &'a self,
        addon: &'a Addon,
    ) -> LocalBoxFuture<'a, Result<Option<Release>, Failure>> {
        Box::pin(async move {
            let api = ApiSession::of(addon, &drop);
            let store = InventoryStore::new(&api, addon);
            let Some(record) = store.read_unless_busy().await? else { return Ok(None) };
            let release = self.after(&api, addon, &record).await?;
            let is_current = InventoryStore::new(&ApiSession::of(addon, &drop), addon)
                .is_unchanged(&record)
                .await?;
            Ok(is_current.then_some(release))
        })
    }
}
