//! What a proposed Addon would change on each of its clusters, from the API servers' dry runs.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use towline_addon::render::SourceFile;
use towline_addon::{
    ApplyOptions, Audience, Chart, ClusterRender, Masking, ObjectDiff, ProposedSecrets, Release,
    SecretTexts, Trigger, UnknownSecrets, gather_facts, without_stand_ins,
};
use towline_api::link::addon::{ClusterFacts, DriftPolicy};
use towline_api::objects::{Addon, is_chart};
use towline_api::v1::{ClusterDiff, ClusterGroup, ClusterObjectDiff};
use towline_api::{AddonName, ClusterName, Fingerprint, Labels, Status};
use towline_runtime::{Failure, FailureKind};

use super::AddonController;
use super::masked::masked;
use super::render::{matching_overrides, may_read, relevant_facts, render_input};
use super::sandbox::Sandbox;
use super::target::TargetCluster;
use super::values_from::{MaskKey, ReadError, read_all};
use crate::database::store_call;
use crate::limits;

/// One cluster's comparison, with all that it needs on a thread of its own.
struct Comparison {
    cluster: ClusterName,
    labels: Labels,
    proposed: Arc<Addon>,
    /// The revisions that the cluster's objects may come from, the likeliest first.
    deployed: Vec<Arc<Addon>>,
    key: MaskKey,
    sandbox: Arc<Sandbox>,
}

/// Returns whether a render of the Addon may hold a secret.
fn may_hold_secrets(addon: &Addon) -> bool {
    let mut charts = addon.source.files.iter().filter(|(name, _)| is_chart(name));
    let file =
        |(name, text): (&String, &String)| SourceFile { name: name.clone(), text: text.clone() };
    addon.has_secrets()
        || charts
            .any(|entry| Chart::from_file(&file(entry)).is_ok_and(|chart| chart.mentions("lookup")))
}

impl Comparison {
    async fn render(
        &self,
        live: &towline_addon::Addon,
        addon: &Addon,
        is_masked: bool,
        secrets: &mut SecretTexts,
    ) -> Result<Release, Failure> {
        let reported = match may_read(addon, "cluster") {
            true => gather_facts(&live.client, None, live.timeout, &drop).await?.facts,
            false => ClusterFacts::default(),
        };
        let facts = relevant_facts(addon, &self.cluster, self.labels.clone(), &reported);
        let overrides = matching_overrides(addon, &self.cluster, &self.labels);
        let mut input = match is_masked {
            true => render_input(&live.name, &masked(addon, &self.key), &overrides, facts),
            false => render_input(&live.name, addon, &overrides, facts),
        };
        let values = read_all(&live.client, addon, secrets).await.map_err(|error| match error {
            ReadError::Invalid(_) => Failure::input(error),
            ReadError::Unanswered(_) => Failure::access(error),
        })?;
        values.merge_into(&mut input, is_masked.then_some(&self.key));
        let revision =
            addon.source.revision.ok_or_else(|| Failure::failed("it has no revision"))?;
        let mask_key = is_masked.then(|| self.key.to_vec());
        let rendering = ClusterRender {
            input,
            trigger: Trigger::Hub(revision),
            renderer: self.sandbox.clone(),
            mask_key,
        };
        rendering.for_cluster(live, &drop).await
    }

    /// Finds the values in the cluster that come from secrets.
    async fn masking(&self, live: &towline_addon::Addon) -> Result<Masking, Failure> {
        let mut secrets = SecretTexts::default();
        self.deployed.iter().for_each(|addon| secrets.add_addon(addon));
        for addon in self.deployed.iter().take_while(|addon| may_hold_secrets(addon)) {
            let real = match self.render(live, addon, false, &mut secrets).await {
                // A revision that cannot be rendered has never reached the cluster.
                Err(failure) if failure.kind == FailureKind::Input => continue,
                rendered => rendered?,
            };
            let masked = self.render(live, addon, true, &mut secrets).await.map_err(|failure| {
                Failure::failed(format!(
                    "its current revision does not render with stand-ins for its secrets: {failure}"
                ))
            })?;
            return Ok(Masking::between(&real.manifests, &masked.manifests, secrets));
        }
        Ok(Masking::between(&[], &[], secrets))
    }

    async fn run(&self, live: &towline_addon::Addon) -> Result<Vec<ObjectDiff>, Failure> {
        let mut release =
            self.render(live, &self.proposed, true, &mut SecretTexts::default()).await?;
        let proposed = ProposedSecrets::between(&self.proposed, &masked(&self.proposed, &self.key));
        let masking = self.masking(live).await?.with(
            proposed,
            match self.deployed.is_empty() {
                true => UnknownSecrets::OfAllAddons,
                false => UnknownSecrets::OfOtherAddons,
            },
        );
        masking.unmask(&mut release.manifests);
        let policy = self.proposed.sync_policy();
        let options = ApplyOptions {
            audience: Audience::AddonObject,
            adopt: policy.adopt,
            recreate: policy.recreate,
            also_delete: policy.also_delete,
            report_drift_only: policy.drift == DriftPolicy::Report,
            may_move: true,
            ..ApplyOptions::default()
        };
        let compared = live.diff(&release, &options, &masking, &drop).await;
        compared.map_err(|failure| Failure::new(failure.kind, masking.hider()(&failure.message)))
    }
}

fn shown(ObjectDiff { change, diff }: ObjectDiff) -> ClusterObjectDiff {
    ClusterObjectDiff {
        object: change.object.to_string(),
        action: change.action.to_string(),
        reason: change.reason,
        diff,
    }
}

impl AddonController {
    /// Returns the current revision or one from the history, if the hub still has it.
    async fn revision_of(
        &self,
        name: &AddonName,
        revision: Fingerprint,
    ) -> Result<Option<Arc<Addon>>, Status> {
        let current = self.decrypt_addon(name, Some(revision)).await?;
        if current.as_ref().is_some_and(|addon| addon.source.revision == Some(revision)) {
            return Ok(current);
        }
        let sealed = store_call(self.parts.store.addon_revision(name, revision)).await?;
        sealed.map(|sealed| self.unseal(name, &sealed).map(Arc::new)).transpose()
    }

    /// Renders an Addon with stand-ins, and with what its chart and its `valuesFrom` find in a cluster.
    pub(super) async fn render_masked_in(
        &self,
        name: &AddonName,
        addon: &Addon,
        target: &TargetCluster,
        key: MaskKey,
    ) -> Result<Release, Failure> {
        let comparison = Comparison {
            cluster: target.name.clone(),
            labels: target.labels.clone(),
            proposed: Arc::new(addon.clone()),
            deployed: Vec::new(),
            key,
            sandbox: self.sandbox.clone(),
        };
        let render = async move |live: &towline_addon::Addon| {
            comparison.render(live, &comparison.proposed, true, &mut SecretTexts::default()).await
        };
        self.in_cluster(&target.name, name.clone(), render).await
    }

    async fn compare(
        &self,
        name: &AddonName,
        proposed: Arc<Addon>,
        target: &TargetCluster,
        key: MaskKey,
    ) -> Result<ClusterDiff, Status> {
        if !target.is_connected {
            return Ok(ClusterDiff::Unknown { message: "it has no agent just now".to_owned() });
        }
        let history = self.history(name.as_str()).unwrap_or_default();
        let reported = target.report(name).map(|report| report.version.revision);
        let mut deployed = Vec::new();
        for revision in
            [reported, history.last_good(), history.current().map(|entry| entry.revision)]
                .into_iter()
                .flatten()
        {
            deployed.extend(self.revision_of(name, revision).await?);
        }
        let comparison = Comparison {
            cluster: target.name.clone(),
            labels: target.labels.clone(),
            proposed,
            deployed,
            key,
            sandbox: self.sandbox.clone(),
        };
        let compared = self
            .in_cluster(&target.name, name.clone(), async move |live| comparison.run(live).await)
            .await;
        Ok(match compared.map_err(without_stand_ins) {
            Ok(objects) => {
                ClusterDiff::Compared { objects: objects.into_iter().map(shown).collect() }
            }
            Err(Failure { kind: FailureKind::Input, message, .. }) => {
                ClusterDiff::Failed { message }
            }
            Err(Failure { message, .. }) => ClusterDiff::Unknown { message },
        })
    }

    /// Compares an admitted Addon with those of its clusters that `may_see` allows. Also returns how many
    /// others it selects.
    pub(crate) async fn diff(
        &self,
        name: &AddonName,
        sealed: &str,
        may_see: &(dyn Fn(&ClusterName) -> bool + Sync),
    ) -> Result<(Vec<ClusterGroup>, usize), Status> {
        let proposed = Arc::new(self.unseal(name, sealed)?);
        let selected = self.targets().into_iter().filter(|target| target.is_selected_by(&proposed));
        let (mut targets, unseen): (Vec<_>, Vec<_>) =
            selected.partition(|target| may_see(&target.name));
        targets.sort_by(|one, other| one.name.cmp(&other.name));
        let key = towline_pki::random();
        let comparisons = Vec::from_iter(
            targets.iter().map(|target| self.compare(name, proposed.clone(), target, key)),
        );
        let mut results = stream::iter(comparisons).buffered(limits::DIFFS);
        let mut groups: HashMap<ClusterDiff, Vec<ClusterName>> = HashMap::new();
        for target in &targets {
            let Some(result) = results.next().await else { break };
            groups.entry(result?).or_default().push(target.name.clone());
        }
        let mut groups = Vec::from_iter(
            groups.into_iter().map(|(result, clusters)| ClusterGroup { clusters, result }),
        );
        groups.sort_by(|one, other| one.clusters.cmp(&other.clusters));
        Ok((groups, unseen.len()))
    }
}
