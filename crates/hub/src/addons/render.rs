//! Rendering an Addon for one cluster.

use std::sync::Arc;

use towline_addon::render::{File, Output, Patch, merge_values};
use towline_addon::{INVENTORY_NAMESPACE, Occasion, Recipe, Release, Rendering};
use towline_api::addon::Facts;
use towline_api::objects::Addon;
use towline_api::{AddonName, ClusterName, Fingerprint, Labels};
use towline_kube::Client;
use towline_runtime::Failure;

use crate::access::OwnUser;
use crate::{Hub, limits, own_client};

/// Which of its overrides are for a cluster.
pub(super) fn overrides(addon: &Addon, name: &ClusterName, labels: &Labels) -> Vec<usize> {
    (0..addon.overrides.len())
        .filter(|index| addon.overrides[*index].clusters.selects(name, labels))
        .collect()
}

pub(super) fn recipe(name: &AddonName, addon: &Addon, overrides: &[usize], facts: Facts) -> Recipe {
    let layers = overrides
        .iter()
        .map(|index| (format!("overrides.{index}."), &addon.overrides[*index]))
        .map(|(place, one)| (place, &one.values, &one.secret_values, &one.patches));
    let (mut values, mut patches) = Default::default();
    for (place, plain, secret, more) in
        [(String::new(), &addon.values, &addon.secret_values, &addon.patches)]
            .into_iter()
            .chain(layers)
    {
        merge_values(&mut values, plain);
        merge_values(&mut values, secret);
        Vec::extend(
            &mut patches,
            more.iter().enumerate().map(|(index, value)| Patch {
                place: format!("spec.{place}patches.{index}"),
                value: value.clone(),
            }),
        );
    }
    let files = addon.source.files.iter().map(|(name, text)| File {
        name: name.clone(),
        text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
    });
    let namespace =
        addon.namespace.clone().unwrap_or_else(|| "default".parse().expect("it is a namespace"));
    Recipe { values, patches, facts, ..Recipe::new(name.clone(), namespace, files.collect()) }
}

/// Returns none while a run in the cluster is changing an addon that has a chart.
pub(super) async fn render_for(
    hub: &Hub,
    cluster: &ClusterName,
    recipe: Recipe,
    revision: Fingerprint,
) -> Result<Option<Release>, Failure> {
    let occasion = Occasion::Hub(revision);
    let sandbox = hub.addons.sandbox.clone();
    if !recipe.has_chart() {
        let manifests = sandbox.render(&recipe, Output::Objects).await?;
        return Ok(Some(Release::new(manifests, recipe.namespace, occasion)));
    }
    let source = own_client::source(hub, cluster, OwnUser::Addons)?;
    let (_is_wanted, abandoned) = tokio::sync::oneshot::channel::<()>();
    let work = async move || {
        let addon = towline_addon::Addon {
            client: Arc::new(Client::as_its_user(source).await?),
            name: recipe.name.clone(),
            home: INVENTORY_NAMESPACE.parse().map_err(Failure::failed)?,
            timeout: limits::CHART_TIME,
        };
        let run = async |recipe: &Recipe, output| sandbox.render(recipe, output).await;
        let rendering = Rendering { recipe, occasion, run };
        tokio::select! {
            release = rendering.unless_busy(&addon) => release,
            _ = abandoned => Ok(None),
        }
    };
    // An addon's futures stay on one thread, and parsing a large chart must delay no request.
    let on_its_own_thread = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(Failure::failed)?.block_on(work())
    });
    on_its_own_thread.await.map_err(Failure::failed)?
}
