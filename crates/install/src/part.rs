//! The parts of towline that can be installed in a cluster.

use std::fmt;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use towline_api::Namespace;
use towline_kube::Resource;

const DEFAULT_NAMESPACE: &str = "towline";

/// A component of towline that `towline install` deploys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// The server that agents dial and clients call.
    Hub,
    /// The process that links its cluster to a hub.
    Agent,
    /// The ingress controller.
    Edge,
    /// The component that gives addresses to LoadBalancer Services.
    Balancer,
    /// The S3 service.
    S3,
}

impl Part {
    /// Every part, in the order in which `status` lists them.
    pub const ALL: [Self; 5] = [Self::Hub, Self::Agent, Self::Edge, Self::Balancer, Self::S3];

    /// Returns the name of the part's addon, its workload and most of its other objects.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hub => "towline-hub",
            Self::Agent => "towline-agent",
            Self::Edge => "towline-edge",
            Self::Balancer => "towline-balancer",
            Self::S3 => "towline-s3",
        }
    }

    /// Returns the default namespace. The balancer has its own, because its pods need a laxer Pod Security
    /// level than the other parts' namespace allows.
    pub fn default_namespace(self) -> Namespace {
        let name = if self == Self::Balancer { self.name() } else { DEFAULT_NAMESPACE };
        name.parse().expect("it is a namespace")
    }

    /// Returns the kind of workload that runs the part's pods.
    pub(crate) fn workload(self) -> Resource {
        if self == Self::Balancer {
            Resource::of::<DaemonSet>()
        } else {
            Resource::of::<Deployment>()
        }
    }

    /// Returns the name of one of the part's other objects.
    pub(crate) fn object_name(self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name())
    }

    pub(crate) fn selector(self) -> String {
        format!("app.kubernetes.io/name={}", self.name())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name().trim_start_matches("towline-"))
    }
}
