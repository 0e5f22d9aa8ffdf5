//! What a plane's flows need from the hub.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use towline_api::objects::Extension;
use towline_api::v1::ExtensionReport;
use towline_api::{ClusterName, JoinToken, ObjectName};
use towline_kube::Client;
use towline_runtime::Io;

use crate::error::StepError;
use crate::state::{PlaneSecrets, PlaneStatus};

/// The hub, as one plane's flow needs it.
#[async_trait(?Send)]
pub trait HubHandle {
    /// It fails for good once another replica has taken the flow over.
    async fn save(&self, status: &PlaneStatus, secrets: &PlaneSecrets) -> Result<(), StepError>;

    fn is_linked(&self) -> bool;

    /// Revokes the plane's agent, and returns a token for the next.
    async fn enrol(&self) -> Result<JoinToken, StepError>;

    async fn revoke(&self) -> Result<(), StepError>;

    /// Passes a request through the plane's tunnel.
    async fn probe(&self) -> Result<(), StepError>;

    /// For the plane itself, or for its host.
    async fn client(&self, cluster: &ClusterName) -> Result<Arc<Client>, StepError>;

    /// A connection to the plane's etcd, through its agent.
    async fn etcd(&self) -> Result<Box<dyn Io>, StepError>;

    fn extension(&self, name: &ObjectName) -> Option<Extension>;

    /// Its last, with when that came.
    async fn report(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(ExtensionReport, Timestamp)>, StepError>;
}
