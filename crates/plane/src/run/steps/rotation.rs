//! Replaces a plane's keys. Every component first accepts the new keys, then uses them, and last drops the old
//! ones. Each stage reaches all components before the next begins, so any two of them can always talk.

use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use serde_json::json;
use towline_api::v1::{FlowKind, NODE_CA_ANNOTATION, RotationPhase};
use towline_kube::{Api, PartialObject};
use towline_pki::Certificate;

use crate::error::StepError;
use crate::flow::Reporter;
use crate::keys::Keys;
use crate::run::FlowRun;

/// The ConfigMap in `kube-system` from which aggregated API servers read the CAs of their callers.
const AGGREGATION_CAS: &str = "extension-apiserver-authentication";
const MAX_NAMED_NODES: usize = 5;

impl FlowRun<'_> {
    fn change_keys<R>(&self, change: impl FnOnce(&mut Keys) -> R) -> Result<R, StepError> {
        let secrets = &mut *self.secrets.borrow_mut();
        let keys = secrets.keys.as_mut().ok_or_else(|| StepError::permanent("it has no keys"))?;
        let generation = keys.generation;
        let result = change(keys);
        if keys.generation != generation {
            // The certificates are then issued again.
            secrets.hosts.clear();
        }
        Ok(result)
    }

    pub(crate) fn generate_keys(&self) -> Result<(), StepError> {
        self.change_keys(Keys::add_successor)??;
        self.update(|status| status.rotation = status.rotation.or(Some(RotationPhase::Preparing)));
        Ok(())
    }

    /// Stores the keys, and then gives them to every component.
    pub(crate) async fn roll_out_keys(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        self.ensure_running(reporter).await?;
        self.complete_etcd(reporter).await
    }

    pub(crate) async fn use_new_keys(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        self.change_keys(Keys::activate_successor)?;
        self.roll_out_keys(reporter).await?;
        self.update(|status| status.rotation = Some(RotationPhase::Prepared));
        Ok(())
    }

    /// Fails until each node's worker has reported a certificate from the new CA.
    pub(crate) async fn check_node_certificates(&self) -> Result<(), StepError> {
        let ca = Certificate::from_pem(&self.keys()?.cluster.certificate)?.digest().to_string();
        let name = self.plane().name;
        let client = self.hub.client(&name).await?;
        let nodes = Api::<Node>::all(&client).view::<PartialObject>().list().await?;
        let behind = nodes
            .iter()
            .filter(|node| node.metadata.annotations.get(NODE_CA_ANNOTATION) != Some(&ca));
        let behind = Vec::from_iter(behind.map(|node| &*node.metadata.name).take(MAX_NAMED_NODES));
        if behind.is_empty() {
            return Ok(());
        }
        Err(StepError::transient(format!(
            "these nodes have no certificate from the new CA: {}; see the log of towline worker there, or run: towline plane leave {name} --node NAME",
            behind.join(", ")
        )))
    }

    pub(crate) async fn drop_old_keys(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        self.change_keys(Keys::drop_predecessor)?;
        self.update(|status| status.rotation = Some(RotationPhase::Finishing));
        self.roll_out_keys(reporter).await
    }

    /// Removes what the plane's objects hold of the old keys, which ends a rotation. The controller manager signs
    /// another token for each Secret that has lost its own. The API server only ever adds to
    /// [`AGGREGATION_CAS`], and writes that ConfigMap again if it is deleted.
    pub(crate) async fn renew_stored_credentials(&self) -> Result<(), StepError> {
        let client = self.hub.client(&self.plane().name).await?;
        let tokens =
            Api::<Secret>::all(&client).with_field("type", "kubernetes.io/service-account-token");
        for PartialObject { metadata } in tokens.view::<PartialObject>().list().await? {
            let secrets = Api::<Secret>::namespaced(
                &client,
                metadata.namespace.as_deref().unwrap_or_default(),
            );
            let patched = secrets.patch(&metadata.name, &json!({"data": {"token": null}})).await;
            towline_kube::optional(patched)?;
        }
        Api::<ConfigMap>::namespaced(&client, "kube-system").delete(AGGREGATION_CAS).await?;
        if self.kind == FlowKind::Rotate {
            self.update(|status| {
                status.rotation = None;
                status.rotated = Some(jiff::Timestamp::now());
            });
        }
        Ok(())
    }
}
