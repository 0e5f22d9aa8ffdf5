//! A reverse proxy, which is the edge's data plane.
//!
//! A [`Listener`] serves a [`RouteTable`] of [`VirtualHost`]s. Each host has an ordered list of
//! [`Rule`]s, and a rule has a [`RequestMatch`], an ordered list of [`filter`]s and weighted
//! [`Backends`]. A translator builds the table and swaps it in whole, and a [`Proxy`] serves it.
//!
//! A listener may instead serve a [`PortTable`], which divides a port by host name. Each part has its own
//! route table, or [`StreamRule`]s that relay TCP, TLS or UDP.
//!
//! This crate does not know Kubernetes or annotations.

mod access_log;
mod awaited;
mod backend;
mod clock;
mod exchange;
pub mod filter;
mod headers;
mod host;
mod limits;
mod matcher;
mod metrics;
mod networks;
mod passwords;
pub mod path;
mod reply;
pub mod reputation;
mod request;
mod route;
pub mod script;
mod server;
mod span;
mod table;
mod template;
mod termination;
mod upstream;
mod waf;
mod worker;

pub use crate::access_log::AccessLog;
pub use crate::awaited::Awaited;
pub use crate::backend::{Backend, Protocol, Target};
pub use crate::headers::{FORWARDED_FOR, FORWARDED_HOST, HeaderEdits};
pub use crate::host::{Host, InvalidHost};
pub use crate::limits::{
    Ban, BanPolicy, BanQuery, InvalidRedisUrl, LimitScope, Rate, RedisUrl, SharedBansError,
};
pub use crate::matcher::{HeaderMatch, PathMatch, QueryMatch, RequestMatch, ValueMatch};
pub use crate::metrics::{Metrics, RouteStats};
pub use crate::networks::{InvalidNetwork, Networks};
pub use crate::passwords::{HashError, HtpasswdError, Passwords};
pub use crate::request::PortPair;
pub use crate::route::{Protection, Route, RouteId};
pub use crate::server::{
    ExplainedRequest, ExplainedStep, Explanation, Listener, Proxy, Served, explain,
};
pub use crate::span::{Attribute, Span, SpanQueue};
pub use crate::table::{
    BackendOptions, Backends, CanarySelector, HostMap, HostRules, ListenerRoutes, PortListener,
    PortProtocol, PortTable, ProxyProtocol, RouteTable, Rule, RuleKind, ServerCertificate,
    StreamRule, VirtualHost, WeightedBackend,
};
pub use crate::template::{TemplateError, UrlTemplate};
pub use crate::termination::{ClientValidation, TlsTermination};
pub use crate::upstream::{BackendTls, CallPolicy, RetryPolicy, UpstreamOptions};
pub use crate::waf::WafPolicy;
pub use crate::worker::ProxyOptions;
