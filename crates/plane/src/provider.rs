//! Where a plane's programs run.

use std::collections::BTreeMap;

use async_trait::async_trait;
use towline_api::JoinToken;
use towline_api::objects::KubernetesVersion;

use crate::flow::Tell;
use crate::{Blueprint, Part, Plane, Ports, Setback};

/// What a plane's etcd is expected to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Data {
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
    async fn prepare(&self, plane: &Plane, data: Data, tell: Tell<'_>) -> Result<Ports, Setback>;

    /// Waits for where workers can reach its API server, if anywhere. The first is an IP address.
    async fn addresses(&self, plane: &Plane, tell: Tell<'_>) -> Result<Vec<String>, Setback>;

    fn blueprint(
        &self,
        plane: &Plane,
        version: KubernetesVersion,
        ports: Ports,
        token: JoinToken,
    ) -> Blueprint;

    /// Returns once it serves.
    async fn start(
        &self,
        plane: &Plane,
        part: Part,
        with: (&Blueprint, BTreeMap<String, String>),
        tell: Tell<'_>,
    ) -> Result<(), Setback>;

    /// Returns once nothing of it runs.
    async fn stop(&self, plane: &Plane, part: Part, tell: Tell<'_>) -> Result<(), Setback>;

    async fn erase(&self, plane: &Plane, tell: Tell<'_>) -> Result<(), Setback>;
}

/// Starting afresh would look like a plane that has lost every object.
pub(crate) fn data_is_gone(plane: &Plane, place: &dyn std::fmt::Display) -> Setback {
    Setback::stop(format!(
        "its data is gone from {place}; put that back, or run: towline plane restore {}",
        plane.name
    ))
}
