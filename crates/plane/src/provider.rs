//! The interface through which flows run a plane's programs, as processes or as pods.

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
    /// The plane has never served, so any data may be discarded.
    Nothing,
    /// A restore is under way, and continues with or without the earlier data.
    Optional,
    /// The plane has served, so missing data is an error.
    Required,
}

/// Runs the components of planes. Every method is idempotent: a repeated call changes only what differs.
#[async_trait(?Send)]
pub(crate) trait Provider {
    /// Creates the plane's storage and any Services, and returns its ports.
    async fn prepare(
        &self,
        plane: &Plane,
        data: ExpectedData,
        reporter: Reporter<'_>,
    ) -> Result<Ports, StepError>;

    /// Waits for the hosts at which workers can reach the API server, if there are any. The first is an IP
    /// address.
    async fn addresses(
        &self,
        plane: &Plane,
        reporter: Reporter<'_>,
    ) -> Result<Vec<String>, StepError>;

    async fn config(
        &self,
        plane: &Plane,
        version: KubernetesVersion,
        ports: Ports,
        token: JoinToken,
    ) -> Result<ControlPlaneConfig, StepError>;

    /// Starts or updates a component, and returns once it serves.
    async fn start(
        &self,
        plane: &Plane,
        component: Component,
        config: &ControlPlaneConfig,
        files: BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError>;

    /// Starts a throwaway control plane with the version and settings of `config`, and removes it again. Fails
    /// if it does not become ready.
    async fn try_settings(
        &self,
        plane: &Plane,
        config: &ControlPlaneConfig,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError>;

    /// Stops a component, and returns once none of its programs runs.
    async fn stop(
        &self,
        plane: &Plane,
        component: Component,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError>;

    async fn erase(&self, plane: &Plane, reporter: Reporter<'_>) -> Result<(), StepError>;
}

/// Returns the error for missing data. Starting afresh would look like a plane that has lost every object.
pub(crate) fn data_is_gone(plane: &Plane, place: &dyn std::fmt::Display) -> StepError {
    StepError::permanent(format!(
        "its data is gone from {place}; put that back, or run: towline plane restore {}",
        plane.name
    ))
}
