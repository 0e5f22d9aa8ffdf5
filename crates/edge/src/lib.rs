//! The ingress controller.
//!
//! Annotations become settings, and Ingresses a route table for `towline-proxy`, with no I/O. [`run()`]
//! keeps that table up to date and has the proxy serve it. [`check_files`] and [`check_cluster`] return
//! its [`Finding`]s without serving. This crate does not know the hub, and handles no request.

mod check;
mod controller;
mod endpoints;
mod finding;
mod firewall;
mod ingress;
mod metrics;
mod nginx_defaults;
mod objects;
mod report;
mod run;
mod secret;
mod settings;
mod snapshot;
#[cfg(test)]
mod translation_tests;
mod watches;

pub use towline_proxy::path::resolved_target;
pub use towline_proxy::{Networks, ProxyOptions, RedisUrl};

pub use crate::check::{CheckedObject, check_cluster, check_files};
pub use crate::controller::{AcmeOptions, Publish};
pub use crate::finding::{Finding, Reason};
pub use crate::firewall::{InstalledRules, rules_failure};
pub use crate::nginx_defaults::{
    InvalidNginxChoice, NginxConfigMapChoice, nginx_configmap_queries, undecided_nginx_configmap,
};
pub use crate::objects::{Address, InvalidAddress};
pub use crate::run::{Options, lease_and_secret_name, run};
pub use crate::settings::{ValueError, email};
pub use crate::snapshot::{CONTROLLER, DEFAULT_CLASS_ANNOTATION, Selection};
