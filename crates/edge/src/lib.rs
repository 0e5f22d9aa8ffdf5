//! The controller for Ingresses and Gateways.
//!
//! Two translators turn Ingresses and Gateway API's objects into tables for `towline-proxy`, with no I/O.
//! [`run()`] keeps those tables up to date and has the proxy serve them. An [`Inventory`] gives their
//! [`Finding`]s without serving, and converts Ingresses to routes.
//!
//! This crate does not know the hub, and handles no request.

mod bans;
mod check;
mod cluster;
mod condition;
mod controller;
mod convert;
mod dns_zones;
mod endpoint_url;
mod endpoints;
mod explain;
mod filters;
mod finding;
mod firewall;
mod gateway;
mod ingress;
mod inventory;
mod metrics;
mod nginx_defaults;
mod objects;
mod order;
mod outbound;
mod report;
mod run;
mod script_filters;
mod secret;
mod settings;
mod snapshot;
mod sources;
mod stream_services;
#[cfg(test)]
mod translation_tests;
mod watches;

pub use towline_proxy::path::resolved_target;
pub use towline_proxy::{Ban, BanQuery, Networks, ProxyOptions, RedisUrl};

pub use crate::bans::{BanReport, bans_secret_name, query_bans};
pub use crate::check::CheckedObject;
pub use crate::condition::ConditionReason;
pub use crate::controller::{
    AcmeOptions, Collector, CrowdSec, DnsOptions, DnsProviderUrl, GeoFiles, InvalidCollector,
    InvalidDnsProvider, ProtectionOptions, Publish, TraceOptions, otlp_headers,
};
pub use crate::convert::{Conversion, ConvertOptions};
pub use crate::dns_zones::{InvalidZoneGrant, ZoneGrant};
pub use crate::endpoint_url::{EndpointUrl, InvalidEndpointUrl};
pub use crate::explain::{ExplainOptions, ExplainedStep, Explanation, Outcome};
pub use crate::finding::{Finding, Reason};
pub use crate::firewall::{InstalledRules, rules_failure};
pub use crate::gateway::policy::{
    DEFINITION_NAME as POLICY_DEFINITION, definition as policy_definition,
};
pub use crate::inventory::Inventory;
pub use crate::nginx_defaults::{
    InvalidNginxChoice, NginxConfigMapChoice, nginx_configmap_queries, undecided_nginx_configmap,
};
pub use crate::objects::{Address, CONTROLLER, InvalidAddress};
pub use crate::run::{Options, lease_and_secret_name, run};
pub use crate::settings::snippet::{SnippetError, SnippetPlace, check_snippet};
pub use crate::settings::{ValueError, email};
pub use crate::snapshot::{DEFAULT_CLASS_ANNOTATION, Selection};
pub use crate::stream_services::{InvalidStreamEntry, StreamConfigMaps, check_stream_entry};
