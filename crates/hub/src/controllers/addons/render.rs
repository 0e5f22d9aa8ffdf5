//! Rendering an Addon for one cluster.

use std::sync::Arc;

use towline_addon::render::{Patch, RenderStep, SourceFile, merge_values};
use towline_addon::{ClusterRender, INVENTORY_NAMESPACE, Release, RenderInput, Trigger};
use towline_api::link::addon::ClusterFacts;
use towline_api::objects::{Addon, is_template};
use towline_api::{AddonName, ClusterName, Fingerprint, Labels};
use towline_kube::Client;
use towline_runtime::Failure;

use super::AddonController;
use crate::auth::SystemUser;
use crate::limits;

/// Returns the indexes of the Addon's overrides that select a cluster.
pub(super) fn matching_overrides(addon: &Addon, name: &ClusterName, labels: &Labels) -> Vec<usize> {
    (0..addon.overrides.len())
        .filter(|index| addon.overrides[*index].clusters.selects(name, labels))
        .collect()
}

pub(super) fn render_input(
    name: &AddonName,
    addon: &Addon,
    overrides: &[usize],
    facts: ClusterFacts,
) -> RenderInput {
    let layers = overrides
        .iter()
        .map(|index| (format!("overrides.{index}."), &addon.overrides[*index]))
        .map(|(place, one)| (place, &one.values, &one.secret_values, &one.patches));
    let mut values = Default::default();
    let mut patches = Vec::new();
    for (place, plain, secret, more) in
        [(String::new(), &addon.values, &addon.secret_values, &addon.patches)]
            .into_iter()
            .chain(layers)
    {
        merge_values(&mut values, plain);
        merge_values(&mut values, secret);
        patches.extend(more.iter().enumerate().map(|(index, value)| Patch {
            place: format!("spec.{place}patches.{index}"),
            value: value.clone(),
        }));
    }
    let files = addon.source.files.iter().map(|(name, text)| SourceFile {
        name: name.clone(),
        text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
    });
    RenderInput {
        values,
        patches,
        facts,
        ..RenderInput::new(name.clone(), addon.default_namespace(), files.collect())
    }
}

/// Returns whether a template may read the variable `name`. Any mention counts, which errs on the safe side.
pub(super) fn may_read(addon: &Addon, name: &str) -> bool {
    addon.source.files.iter().any(|(file, text)| is_template(file) && text.contains(name))
}

/// Keeps only the facts that can affect the rendering, so that nothing is sent when another fact changes.
pub(super) fn relevant_facts(
    addon: &Addon,
    cluster: &ClusterName,
    labels: Labels,
    reported: &ClusterFacts,
) -> ClusterFacts {
    if may_read(addon, "cluster") {
        // Nodes come and go, so only the addons that may count them are rendered again.
        let nodes = reported.nodes.filter(|_| may_read(addon, "nodes"));
        ClusterFacts { name: Some(cluster.to_string()), labels, nodes, ..reported.clone() }
    } else if addon.has_chart() {
        ClusterFacts { version: reported.version.clone(), ..ClusterFacts::default() }
    } else {
        ClusterFacts::default()
    }
}

impl AddonController {
    /// Renders an Addon for a cluster. With `is_for_sending`, returns `None` if the addon has a chart and is being
    /// applied in that cluster.
    pub(super) async fn render_for(
        &self,
        cluster: &ClusterName,
        input: RenderInput,
        revision: Fingerprint,
        is_for_sending: bool,
    ) -> Result<Option<Release>, Failure> {
        let trigger = Trigger::Hub(revision);
        let sandbox = self.sandbox.clone();
        if !input.has_chart() {
            let manifests = sandbox.run(&input, RenderStep::Objects).await?;
            return Ok(Some(Release::new(manifests, input.namespace, trigger)));
        }
        let name = input.name.clone();
        let render = async move |addon: &towline_addon::Addon| {
            let rendering = ClusterRender { input, trigger, renderer: sandbox, mask_key: None };
            match is_for_sending {
                true => rendering.for_cluster_unless_busy(addon).await,
                false => rendering.for_cluster(addon, &drop).await.map(Some),
            }
        };
        self.in_cluster(cluster, name, render).await
    }

    /// Runs `work` on one addon of one cluster, until it ends or the returned future is dropped.
    pub(super) async fn in_cluster<T: Send + 'static>(
        &self,
        cluster: &ClusterName,
        name: AddonName,
        work: impl AsyncFnOnce(&towline_addon::Addon) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let source = self.parts.loopback.source(cluster, SystemUser::Addons)?;
        let (_is_wanted, abandoned) = tokio::sync::oneshot::channel::<()>();
        let work = async move || {
            let addon = towline_addon::Addon {
                client: Arc::new(Client::as_kubeconfig_user(source).await?),
                name,
                inventory_namespace: INVENTORY_NAMESPACE.parse().map_err(Failure::failed)?,
                timeout: limits::CHART_TIME,
            };
            tokio::select! {
                result = work(&addon) => result,
                _ = abandoned => Err(Failure::failed("nobody waits for it")),
            }
        };
        // An addon's futures stay on one thread, and parsing a large chart must delay no request.
        let on_its_own_thread = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(Failure::failed)?.block_on(work())
        });
        on_its_own_thread.await.map_err(Failure::failed)?
    }
}
