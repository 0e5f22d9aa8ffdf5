//! Builds each part's Kubernetes objects from its options, with no I/O.
//!
//! This is the only definition of those objects. The module `chart` generates the Helm chart's
//! templates from it.

pub(crate) mod agent;
pub(crate) mod balancer;
mod builder;
#[cfg(test)]
mod chart;
pub(crate) mod edge;
pub(crate) mod hub;
mod pod;
pub(crate) mod s3;

pub(crate) use builder::{OPTIONS_KEY, OPTIONS_LABEL, POD_SECURITY_LABEL, namespace};
