//! Refusing a change that would delete an object from a cluster before the Addon to which it moves gets there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::StatusCode;
use towline_addon::ObjectId;
use towline_addon::render::RenderStep;
use towline_api::link::addon::DeletionPolicy;
use towline_api::objects::{Addon, Kind, Object, ObjectReference};
use towline_api::{AddonName, Status};

use super::AddonController;
use super::masked::masked;
use super::render::{matching_overrides, render_input};
use super::target::TargetCluster;
use crate::registry::Admitted;

/// The most distinct sets of overrides for which one Addon is compared with its next revision.
const MAX_VARIANTS: usize = 16;

/// An Addon whose revision may reach some of its clusters late.
struct Latecomer<'a> {
    name: AddonName,
    addon: Arc<Addon>,
    clusters: Vec<&'a TargetCluster>,
}

/// Returns whether a new revision may be held back from one of the Addon's clusters.
fn may_wait(addon: &Addon, targets: &[TargetCluster]) -> bool {
    let has_waves = match &addon.waves {
        Some(waves) => !waves.is_empty(),
        None => targets.iter().filter(|target| target.is_selected_by(addon)).count() > 1,
    };
    has_waves || !addon.depends_on.is_empty() || addon.suspend
}

impl AddonController {
    /// Returns the objects that an Addon has for a cluster, or `None` if it cannot be rendered just now.
    async fn objects_for(
        &self,
        name: &AddonName,
        addon: &Addon,
        target: &TargetCluster,
    ) -> Option<BTreeSet<ObjectId>> {
        if target.is_connected
            && (addon.has_chart() || !addon.values_from.is_empty())
            && let Ok(release) = self.render_masked_in(name, addon, target, self.move_key).await
        {
            let namespace = release.namespace.as_str();
            return Some(
                release.manifests.iter().map(|manifest| manifest.key(namespace)).collect(),
            );
        }
        let overrides = matching_overrides(addon, &target.name, &target.labels);
        let facts = super::admission::trial_facts(Some(target));
        let input = render_input(name, &masked(addon, &self.move_key), &overrides, facts);
        let manifests = self.sandbox.run(&input, RenderStep::Offline).await.ok()?;
        Some(manifests.iter().map(|manifest| manifest.key(input.namespace.as_str())).collect())
    }

    /// Returns the objects that a cluster would lose from an Addon. `after` is `None` if the Addon is deleted.
    async fn dropped_objects(
        &self,
        name: &AddonName,
        (before, after): (&Addon, Option<&Addon>),
        target: &TargetCluster,
    ) -> Option<BTreeSet<ObjectId>> {
        let kept = match after.filter(|after| target.is_selected_by(after)) {
            Some(after) if after.source.revision == before.source.revision => return None,
            Some(after) => self.objects_for(name, after, target).await?,
            None if after.unwrap_or(before).when_unselected == DeletionPolicy::Keep => return None,
            None => BTreeSet::new(),
        };
        Some(&self.objects_for(name, before, target).await? - &kept)
    }

    /// Lists the Addons that, after the changes, may keep a cluster waiting for their revision.
    async fn latecomers<'a>(
        &self,
        changes: &BTreeMap<AddonName, Option<Arc<Addon>>>,
        targets: &'a [TargetCluster],
    ) -> Result<Vec<Latecomer<'a>>, Status> {
        let stored = self.parts.objects.snapshot();
        let lacking = |name: &AddonName, addon: &Addon| {
            let lacks_it = |target: &&TargetCluster| {
                target.is_selected_by(addon) && target.state(name, addon).is_none()
            };
            Some(Vec::from_iter(targets.iter().filter(lacks_it)))
                .filter(|clusters| !clusters.is_empty() && may_wait(addon, targets))
        };
        let mut all = Vec::from_iter(changes.iter().filter_map(|(name, addon)| {
            let addon = addon.clone()?;
            Some(Latecomer { name: name.clone(), clusters: lacking(name, &addon)?, addon })
        }));
        let unchanged = Vec::from_iter(
            stored
                .iter()
                .filter_map(Object::as_addon)
                .filter(|(name, _)| !changes.contains_key(name)),
        );
        for (name, shown) in unchanged {
            if let Some(clusters) = lacking(&name, shown)
                && let Some(addon) = self.decrypt_addon(&name, shown.source.revision).await?
            {
                all.push(Latecomer { name, addon, clusters });
            }
        }
        Ok(all)
    }

    /// Fails if an object leaves one Addon for another that may reach one of its clusters later.
    pub(crate) async fn check_moves(
        &self,
        admitted: &Admitted,
        deleted: &[ObjectReference],
    ) -> Result<(), Status> {
        let mut changes = BTreeMap::from_iter(
            deleted
                .iter()
                .filter(|object| object.kind == Kind::Addon)
                .filter_map(|object| Some((object.name.as_str().parse().ok()?, None))),
        );
        for (object, admission) in admitted.objects.iter().zip(&admitted.admissions) {
            if let Some(((name, _), sealed)) = object.as_addon().zip(admission.sealed_spec.as_ref())
            {
                let addon = Arc::new(self.unseal(&name, sealed)?);
                changes.insert(name, Some(addon));
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        let targets = self.targets();
        let latecomers = self.latecomers(&changes, &targets).await?;
        for (name, after) in &changes {
            let others = Vec::from_iter(latecomers.iter().filter(|other| other.name != *name));
            if others.is_empty() {
                continue;
            }
            let Some(before) = self.decrypt_addon(name, None).await? else { continue };
            let mut dropped = BTreeMap::new();
            for other in others {
                let mut compared = BTreeSet::new();
                for target in &other.clusters {
                    if target.report(name).is_none() {
                        continue;
                    }
                    let overrides = |addon: &Addon| {
                        target
                            .is_selected_by(addon)
                            .then(|| matching_overrides(addon, &target.name, &target.labels))
                    };
                    let variant = (overrides(&before), after.as_deref().and_then(overrides));
                    if !dropped.contains_key(&variant) && dropped.len() < MAX_VARIANTS {
                        let objects =
                            self.dropped_objects(name, (&before, after.as_deref()), target).await;
                        dropped
                            .insert(variant.clone(), objects.filter(|objects| !objects.is_empty()));
                    }
                    let Some(Some(objects)) = dropped.get(&variant) else { continue };
                    if !compared.insert((variant, overrides(&other.addon))) {
                        continue;
                    }
                    let taken = self
                        .objects_for(&other.name, &other.addon, target)
                        .await
                        .unwrap_or_default();
                    if let Some(object) = objects.intersection(&taken).next() {
                        let message = format!(
                            "{object} would be deleted from cluster {} before addon \"{new}\" takes it over from addon \"{name}\"; keep it in both until \"{new}\", with adopt: true, has reached all its clusters",
                            target.name,
                            new = other.name,
                        );
                        return Err(Status::new(
                            StatusCode::UNPROCESSABLE_ENTITY,
                            towline_sops::hide_stand_ins(&message),
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}
