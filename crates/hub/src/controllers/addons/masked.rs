//! Rendering an Addon with stand-ins for its secrets, so that the result or the error can be shown.

use serde_json::Value;
use towline_addon::{Masking, RenderInput, SecretTexts, WITHHELD, mask_values, without_stand_ins};
use towline_api::link::addon::ContentVersion;
use towline_api::objects::Addon;
use towline_api::{AddonName, Fingerprint};
use towline_runtime::{Failure, FailureKind};

use super::session::AgentSession;
use super::values_from::MaskKey;

fn mask_patches(patches: &mut [Value], key: &MaskKey) {
    for patch in patches
        .iter_mut()
        .filter(|patch| patch["kind"] == "Secret")
        .filter_map(Value::as_object_mut)
    {
        for (field, value) in patch {
            match (field.as_str(), value) {
                ("data" | "stringData", Value::Object(data)) => mask_values(data, key),
                ("jsonPatch", Value::Array(operations)) => {
                    for operation in operations.iter_mut().filter_map(Value::as_object_mut) {
                        let mut given = serde_json::Map::from_iter(operation.remove_entry("value"));
                        mask_values(&mut given, key);
                        operation.extend(given);
                    }
                }
                _ => {}
            }
        }
    }
}

/// Returns the Addon with a stand-in for each of its secrets.
pub(super) fn masked(addon: &Addon, key: &MaskKey) -> Addon {
    let mut addon = addon.clone();
    let parts = std::mem::take(&mut addon.source.decrypted);
    addon.source.files.extend(parts.masked_files);
    let overrides =
        addon.overrides.iter_mut().map(|one| (&mut one.secret_values, &mut one.patches));
    for (values, patches) in overrides.chain([(&mut addon.secret_values, &mut addon.patches)]) {
        mask_values(values, key);
        mask_patches(patches, key);
    }
    addon
}

/// Returns what may be shown of a render's failure, given how the render with stand-ins has ended.
pub(super) fn shown_failure(real: Failure, with_stand_ins: Option<Failure>) -> Failure {
    match with_stand_ins {
        // A failure of the hub or of the link quotes no value.
        _ if real.kind != FailureKind::Input => real,
        Some(failure) => without_stand_ins(failure),
        None => Failure::input(WITHHELD),
    }
}

/// One cluster's render of one revision, both ways.
pub(super) struct RenderInputs {
    pub(super) real: RenderInput,
    /// This is `None` for an Addon that has no secrets.
    pub(super) masked: Option<RenderInput>,
}

impl AgentSession<'_> {
    pub(super) async fn explain_failure(
        &self,
        failure: Failure,
        masked: Option<RenderInput>,
        revision: Fingerprint,
    ) -> Failure {
        let Some(input) = masked.filter(|_| failure.kind == FailureKind::Input) else {
            return failure;
        };
        let rendered =
            self.controller.render_for(&self.cluster.record.name, input, revision, false).await;
        shown_failure(failure, rendered.err())
    }

    /// Finds the values that templates have made from secrets, since the cluster's error may quote them.
    /// Returns false if it has to be tried again.
    pub(super) async fn note_derived_secrets(
        &mut self,
        name: &AddonName,
        inputs: RenderInputs,
        version: ContentVersion,
    ) -> bool {
        let Some(masked) = inputs.masked else { return true };
        let render = async |input| {
            self.controller
                .render_for(&self.cluster.record.name, input, version.revision, false)
                .await
        };
        let (real, masked) = match (render(inputs.real).await, render(masked).await) {
            (Ok(Some(real)), Ok(Some(masked))) => (real.manifests, masked.manifests),
            // Without a render to compare with, every value may come from a secret.
            (Ok(Some(real)), Err(_)) => (real.manifests, Vec::new()),
            _ => return false,
        };
        let (_, secrets) = self.secrets.entry(name.clone()).or_default();
        Masking::between(&real, &masked, SecretTexts::default()).add_derived_to(secrets);
        true
    }
}
