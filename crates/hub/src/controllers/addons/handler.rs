//! The registry's handler for Addons.

use async_trait::async_trait;
use serde_json::Value;
use towline_api::link::addon::DeletionPolicy;
use towline_api::objects::{Addon, Kind, Object, Selector, Spec, ValidationError};
use towline_api::{AddonName, Fingerprint, Status};
use towline_store::ObjectEdit;

use super::AddonController;
use super::admission::admit_addon;
use super::history::add_entries;
use super::target::TargetCluster;
use crate::registry::{Admission, AdmissionError, KindHandler, Purpose, StoredState};

#[async_trait]
impl KindHandler for AddonController {
    fn kind(&self) -> Kind {
        Kind::Addon
    }

    async fn admit(
        &self,
        object: &mut Object,
        purpose: Purpose,
    ) -> Result<Admission, AdmissionError> {
        match (object.as_addon().map(|(name, _)| name), &mut object.spec) {
            (Some(name), Spec::Addon(addon)) => admit_addon(self, &name, addon, purpose).await,
            _ => Ok(Admission::default()),
        }
    }

    fn on_put(
        &self,
        stored: &StoredState,
        edit: &mut ObjectEdit,
        author: Option<&str>,
    ) -> Result<(), ValidationError> {
        add_entries(stored, edit, author);
        Ok(())
    }

    fn revision(&self, object: &Object) -> Option<Fingerprint> {
        object.spec_as::<Addon>()?.source.revision
    }

    fn warnings(&self, object: &Object, _applied: &[Object]) -> Vec<String> {
        object
            .as_addon()
            .map(|(name, addon)| self.rollout_warnings(&name, addon))
            .unwrap_or_default()
    }

    async fn show(&self, objects: &[&Object]) -> Result<Vec<Value>, Status> {
        let described = self.describe_rollouts(objects.iter().copied());
        Ok(described
            .iter()
            .map(|(object, rollout)| object.to_json_with_status::<Addon>(rollout))
            .collect())
    }
}

impl AddonController {
    /// Lists the effects of an Addon's waves, overrides and selector that its author probably did not intend.
    fn rollout_warnings(&self, name: &AddonName, addon: &Addon) -> Vec<String> {
        let targets = self.targets();
        let (selected, others): (Vec<&TargetCluster>, _) =
            targets.iter().partition(|target| target.is_selected_by(addon));
        let is_empty = |some: &Selector| {
            !selected.is_empty()
                && !selected.iter().any(|target| some.selects(&target.name, &target.labels))
        };
        let waves = addon
            .waves
            .iter()
            .flatten()
            .zip(1..)
            .filter(|(wave, _)| wave.clusters.as_ref().is_some_and(is_empty));
        let overrides = addon.overrides.iter().filter(|one| is_empty(&one.clusters));
        let mut warnings: Vec<String> = waves
            .map(|(_, number)| {
                format!("its wave {number} has no cluster, and so holds nothing back")
            })
            .collect();
        warnings.extend(
            overrides.map(|one| format!("its override for {} is for no cluster yet", one.clusters)),
        );
        let mut left: Vec<&str> = others
            .iter()
            .filter(|target| target.reports.iter().any(|report| report.addon == *name))
            .map(|target| target.name.as_str())
            .collect();
        left.sort_unstable();
        if !left.is_empty() {
            let consequence = if addon.when_unselected == DeletionPolicy::Delete {
                "ARE DELETED"
            } else {
                "stay, and are no longer mended"
            };
            let more = if left.len() > 10 {
                format!(" and {} more", left.len() - 10)
            } else {
                String::new()
            };
            warnings.push(format!(
                "it no longer selects {}{more}, where its objects {consequence}",
                left[..left.len().min(10)].join(", ")
            ));
        }
        warnings
    }
}
