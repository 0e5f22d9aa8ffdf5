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

/// The operations that the hub provides to the flows of one plane.
#[async_trait(?Send)]
pub trait HubHandle {
    /// Stores the plane's status and secrets. Fails permanently once another replica has taken the flow over.
    async fn save(&self, status: &PlaneStatus, secrets: &PlaneSecrets) -> Result<(), StepError>;

    /// Whether the plane's agent has a link to the hub.
    fn is_linked(&self) -> bool;

    /// Revokes the plane's agent, and returns a join token for its successor.
    async fn enrol(&self) -> Result<JoinToken, StepError>;

    /// Revokes the plane's agent.
    async fn revoke(&self) -> Result<(), StepError>;

    /// Sends a request through the plane's tunnel, to check that the tunnel works.
    async fn probe(&self) -> Result<(), StepError>;

    /// Returns a Kubernetes client for the plane itself, or for its host.
    async fn client(&self, cluster: &ClusterName) -> Result<Arc<Client>, StepError>;

    /// Opens a connection to a member of the plane's etcd, through the plane's agent.
    async fn etcd(&self, member: usize) -> Result<Box<dyn Io>, StepError>;

    /// Returns the Extension with this name, if the hub has one.
    fn extension(&self, name: &ObjectName) -> Option<Extension>;

    /// Returns an extension's latest report and when it arrived, or `None` if the extension has never
    /// reported.
    async fn report(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(ExtensionReport, Timestamp)>, StepError>;
}
