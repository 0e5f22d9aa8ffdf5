//! `towline balancer status`

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;
use towline_api::{Namespace, Period};
use towline_balancer::{
    ClassFilter, ClassName, NodeReport, SessionReport, StoredReport, allocated_addresses,
    node_reports,
};
use towline_runtime::Failure;

use crate::connection::Connection;
use crate::output::{self, Format};

/// A longer list of nodes is shown as its count.
const MAX_NAMED_NODES: usize = 4;

const NO_PODS: &str = "it has no ready pod";
const UNANNOUNCED: &str = "no node announces it; check its Events, the sessions and the selectors";

const HELP: &str = "\
Examples:
  towline balancer status
  towline balancer status -o json | jq '.sessions[] | select(.established | not)'

It exits with 1 if a BGP session is down, an address that has pods is not announced, a node's report is out
of date, or MetalLB's objects are refused.";

/// Show the balancer's BGP sessions, and which nodes announce each address
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(super) struct Args {
    /// The namespace in which the balancer runs [default: wherever it is found]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// The balancer's loadBalancerClass [default: the balancer that has none]
    #[arg(long, value_name = "NAME")]
    class: Option<ClassName>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Session<'a> {
    node: &'a str,
    #[serde(flatten)]
    report: &'a SessionReport,
}

/// An address, with the nodes that announce it in each way.
#[derive(Serialize)]
struct Address<'a> {
    address: IpAddr,
    services: Vec<String>,
    layer2: Vec<&'a str>,
    bgp: Vec<&'a str>,
    /// Why no node announces the address.
    reason: Option<&'static str>,
}

#[derive(Serialize)]
struct Summary<'a> {
    sessions: Vec<Session<'a>>,
    addresses: Vec<Address<'a>>,
    /// What is worth knowing, and no fault.
    notes: Vec<String>,
    problems: BTreeSet<String>,
}

fn age(time: Timestamp) -> Period {
    Period::rounded_between(time, Timestamp::now())
}

fn holds(networks: &[IpNet], address: IpAddr) -> bool {
    let position = networks.partition_point(|network| network.broadcast() < address);
    networks.get(position).is_some_and(|network| network.contains(&address))
}

impl<'a> Summary<'a> {
    fn new(reports: &'a [StoredReport], services: BTreeMap<IpAddr, Vec<String>>) -> Self {
        let mut summary = Self {
            sessions: Vec::new(),
            addresses: Vec::new(),
            notes: Vec::new(),
            problems: BTreeSet::new(),
        };
        let mut current = Vec::new();
        for StoredReport { report, stale_since, .. } in reports {
            let node = &report.node;
            if let Some(time) = stale_since {
                summary.problems.insert(format!(
                    "the node {node} has not reported for {}, so it is left out",
                    age(*time)
                ));
                continue;
            }
            current.push(report);
            summary.sessions.extend(report.sessions.iter().map(|report| Session { node, report }));
            summary.problems.extend(report.problems.iter().cloned());
            summary.notes.extend(report.warnings.iter().cloned());
            summary.notes.extend(
                report
                    .unfit
                    .iter()
                    .map(|cause| format!("the node {node} announces nothing, since {cause}")),
            );
            if report.is_cut {
                summary
                    .notes
                    .push(format!("the node {node} announces more addresses than it can list"));
            }
        }
        let listing = |address, networks: fn(&NodeReport) -> &[IpNet]| {
            let reports = current.iter().filter(|report| holds(networks(report), address));
            Vec::from_iter(reports.map(|report| report.node.as_str()))
        };
        let is_complete = current.iter().all(|report| !report.is_cut);
        for (address, services) in services {
            let layer2 = listing(address, |report| &report.layer2);
            let bgp = listing(address, |report| &report.bgp);
            let reason = (is_complete && layer2.is_empty() && bgp.is_empty()).then(|| {
                if listing(address, |report| &report.without_pods).is_empty() {
                    UNANNOUNCED
                } else {
                    NO_PODS
                }
            });
            summary.addresses.push(Address { address, services, layer2, bgp, reason });
        }
        match summary.addresses.iter().filter(|address| address.reason == Some(UNANNOUNCED)).count()
        {
            0 => {}
            count => {
                _ = summary.problems.insert(format!("addresses that no node announces: {count}"))
            }
        }
        summary
    }

    fn print(&self) -> Result<(), Failure> {
        if !self.sessions.is_empty() {
            output::table(
                &self.sessions,
                ["NODE", "PEER", "STATE", "AGE", "BFD", "ROUTES", "REASON"],
                session_row,
            )?;
            output::result("\n")?;
        }
        output::table(
            &self.addresses,
            ["ADDRESS", "SERVICES", "LAYER 2", "BGP", "REASON"],
            address_row,
        )?;
        self.notes.iter().for_each(output::note);
        self.problems.iter().for_each(output::warning);
        Ok(())
    }
}

fn session_row(Session { node, report }: &Session<'_>) -> [String; 7] {
    let SessionReport { peer, address, .. } = report;
    let state = |is_up| if is_up { "up" } else { "down" };
    [
        (*node).to_owned(),
        if peer.starts_with(&address.to_string()) {
            peer.clone()
        } else {
            format!("{peer} ({address})")
        },
        state(report.is_established).to_owned(),
        age(report.since).to_string(),
        report.is_bfd_up.map_or("-", state).to_owned(),
        report.routes.to_string(),
        report.reason.clone().unwrap_or_default(),
    ]
}

fn address_row(Address { address, services, layer2, bgp, reason }: &Address<'_>) -> [String; 5] {
    let nodes = |names: &[&str]| match names.len() {
        0 => "-".to_owned(),
        1..=MAX_NAMED_NODES => names.join(","),
        count => format!("{count} nodes"),
    };
    [
        address.to_string(),
        services.join(","),
        nodes(layer2),
        nodes(bgp),
        reason.unwrap_or_default().to_owned(),
    ]
}

/// Returns the one namespace that `reports` come from.
fn namespace_of(reports: &[StoredReport]) -> Result<Namespace, Failure> {
    let namespaces: BTreeSet<_> = reports.iter().map(|report| report.namespace.as_str()).collect();
    match Vec::from_iter(namespaces).as_slice() {
        [] => Err(Failure::failed(
            "no balancer reports from any node; check that it runs, and -n and --class",
        )),
        [namespace] => namespace.parse().map_err(Failure::failed),
        several => Err(Failure::input(format!(
            "balancers run in {}; choose one with -n",
            several.join(" and ")
        ))),
    }
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let client = args.connection.client().await?;
    let classes = ClassFilter { own: args.class, is_default: false };
    let reports = node_reports(&client, args.namespace.as_ref(), &classes).await?;
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for (address, service) in
        allocated_addresses(&client, &namespace_of(&reports)?, &classes).await?
    {
        services.entry(address).or_default().push(service.to_string());
    }
    let summary = Summary::new(&reports, services);
    if args.format.is_json() { output::json(&summary) } else { summary.print() }?;
    match summary.sessions.iter().filter(|session| !session.report.is_established).count() {
        0 if summary.problems.is_empty() => Ok(()),
        0 => Err(Failure::failed("the balancer has a problem")),
        down => Err(Failure::failed(format!(
            "BGP sessions that are down: {down} of {}",
            summary.sessions.len()
        ))),
    }
}
