//! What each node does. A replica keeps its report in a Lease, where `towline balancer status` reads it.

mod live;

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use serde::{Deserialize, Serialize};
use towline_api::Namespace;
use towline_kube::{Api, Client, Error, object_meta};

pub(crate) use self::live::{BfdStatus, LiveStatus, SessionState, SharedSessionState, Status};
use crate::class::ClassFilter;

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
/// A report that is older than this is from a replica that has died, or cannot reach the API server.
const LIFETIME_SECONDS: i32 = 45;
/// The label whose value is the balancer's record name.
const LABEL: &str = "towline.dev/balancer";
const ANNOTATION: &str = "towline.dev/balancer-report";

/// One node's BGP session with one router.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionReport {
    /// The name of the BGPPeer, or the address of a peer that a flag gives.
    pub peer: String,
    /// The router's address.
    pub address: IpAddr,
    /// Whether routes are being sent.
    #[serde(rename = "established")]
    pub is_established: bool,
    /// When the session last came up or went down.
    pub since: Timestamp,
    /// Whether BFD is up. It is `None` for a peer without BFD.
    #[serde(rename = "bfdUp")]
    pub is_bfd_up: Option<bool>,
    /// The number of routes that are advertised.
    pub routes: usize,
    /// How often the session has gone down.
    pub failures: u64,
    /// Why the session is down, or what it lacks.
    pub reason: Option<String>,
}

/// What one node does.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeReport {
    /// The node's name.
    pub node: String,
    /// Why the node announces nothing.
    pub unfit: Option<String>,
    /// The node's BGP sessions.
    pub sessions: Vec<SessionReport>,
    /// The addresses that the node answers for on layer 2, in order.
    pub layer2: Vec<IpNet>,
    /// The addresses that the node announces to some router, in order.
    pub bgp: Vec<IpNet>,
    /// The addresses that no pod serves on any node, in order.
    pub without_pods: Vec<IpNet>,
    /// What is wrong with the configuration.
    pub problems: Vec<String>,
    /// The parts of the configuration that have no effect.
    pub warnings: Vec<String>,
    /// Whether a list of addresses was too long to report in full.
    pub is_cut: bool,
}

/// A report as it was found.
pub struct StoredReport {
    /// The namespace of the balancer.
    pub namespace: String,
    /// When the report was last renewed, if that is too long ago to trust it.
    pub stale_since: Option<Timestamp>,
    /// The report.
    pub report: NodeReport,
}

pub(crate) fn lease_name(record_name: &str, node: &str) -> String {
    format!("{record_name}-node-{:.16}", towline_pki::digest(node.as_bytes()).to_string())
}

impl NodeReport {
    /// Returns the Lease that holds this report. It goes when the Node with `node_uid` does.
    pub(crate) fn lease(&self, record_name: &str, node_uid: Option<String>) -> Lease {
        let mut metadata = object_meta(None, &lease_name(record_name, &self.node));
        metadata.labels = Some([(LABEL.to_owned(), record_name.to_owned())].into());
        metadata.annotations =
            Some([(ANNOTATION.to_owned(), serde_json::json!(self).to_string())].into());
        metadata.owner_references = node_uid.map(|uid| {
            let (api_version, kind) = ("v1".to_owned(), "Node".to_owned());
            vec![OwnerReference {
                api_version,
                kind,
                name: self.node.clone(),
                uid,
                ..Default::default()
            }]
        });
        let spec = LeaseSpec {
            holder_identity: Some(self.node.clone()),
            lease_duration_seconds: Some(LIFETIME_SECONDS),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        Lease { metadata, spec: Some(spec) }
    }
}

/// Reads the reports of the balancer that has `classes`, in the order of the nodes' names. With no
/// `namespace`, it looks in all.
pub fn node_reports<'a>(
    client: &'a Client,
    namespace: Option<&'a Namespace>,
    classes: &'a ClassFilter,
) -> BoxFuture<'a, Result<Vec<StoredReport>, Error>> {
    let stored = |Lease { metadata, spec }: Lease| {
        let MicroTime(renewed) = spec?.renew_time?;
        let is_stale = Timestamp::now().duration_since(renewed).as_secs() > LIFETIME_SECONDS.into();
        let report = serde_json::from_str(metadata.annotations?.get(ANNOTATION)?).ok()?;
        Some(StoredReport {
            namespace: metadata.namespace?,
            stale_since: is_stale.then_some(renewed),
            report,
        })
    };
    Box::pin(async move {
        let leases = namespace.map_or_else(
            || Api::<Lease>::all(client),
            |name| Api::namespaced(client, name.as_str()),
        );
        let leases =
            leases.with_labels(&format!("{LABEL}={}", classes.record_name())).list().await?;
        let mut reports: Vec<_> = leases.into_iter().filter_map(stored).collect();
        reports.sort_by(|one, other| one.report.node.cmp(&other.report.node));
        Ok(reports)
    })
}
