//! Where a plane's programs run.

use std::collections::BTreeMap;

use async_trait::async_trait;
use towline_api::JoinToken;
use towline_api::objects::KubernetesVersion;

use crate::config::{Component, ControlPlaneConfig, Ports};
use crate::error::StepError;
use crate::flow::Reporter;
use crate::state::Plane;

/// What a plane's etcd is expected to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExpectedData {
    /// Nothing that was ever promised to anyone.
    Nothing,
    /// A restore goes on with or without what was there.
    Perhaps,
    Needed,
}

/// Every call may be made again, and then changes only what differs.
#[async_trait(?Send)]
pub(crate) trait Provider {
    /// Makes room for it.
    async fn prepare(
        &self,
        plane: &Plane,
        data: ExpectedData,
        reporter: Reporter<'_>,
    ) -> Result<Ports, StepError>;

    /// Waits for where workers can reach its API server, if anywhere. The first is an IP address.
    async fn addresses(
        &self,
        plane: &Plane,
        reporter: Reporter<'_>,
    ) -> Result<Vec<String>, StepError>;

    fn config(
        &self,
        plane: &Plane,
        version: KubernetesVersion,
        ports: Ports,
        token: JoinToken,
    ) -> ControlPlaneConfig;

    /// Returns once it serves.
    async fn start(
        &self,
        plane: &Plane,
        component: Component,
        config: &ControlPlaneConfig,
        files: BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError>;

    /// Returns once nothing of it runs.
    async fn stop(
        &self,
        plane: &Plane,
        component: Component,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError>;

    async fn erase(&self, plane: &Plane, reporter: Reporter<'_>) -> Result<(), StepError>;
}

/// Starting afresh would look like a plane that has lost every object.
pub(crate) fn data_is_gone(plane: &Plane, place: &dyn std::fmt::Display) -> StepError {
    StepError::permanent(format!(
        "its data is gone from {place}; put that back, or run: towline plane restore {}",
        plane.name
    ))
}
