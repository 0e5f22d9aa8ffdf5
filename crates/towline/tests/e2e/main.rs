//! Runs the real binary against real clusters, clients and proxies, in one test program.
//!
//! Tests that need root, for a node or for Debian's programs, are listed as ignored without it.
//! With `CI` set they always run. Conformance tests run only with `--ignored`.
#![allow(clippy::unwrap_used)]

/// Lists a module's tests under their [`harness::Class`].
macro_rules! suite {
    ($($class:ident: [$($test:ident),* $(,)?]),* $(,)?) => {
        pub(crate) const TESTS: &[crate::harness::Test] = &[$($(crate::harness::Test {
            name: concat!(module_path!(), "::", stringify!($test)),
            class: crate::harness::Class::$class,
            run: $test,
        },)*)*];
    };
}

/// Like `ensure!`, but evaluates to `Ok(())`, so that it can be the last line of a retried check.
macro_rules! holds {
    ($($condition:tt)*) => {{
        anyhow::ensure!($($condition)*);
        Ok(())
    }};
}

mod access;
mod addon;
mod agent;
mod audit;
mod backup;
mod balancer;
mod chat;
mod cluster_identity;
mod comparison;
mod doctor;
mod edge;
mod enrolment;
mod faults;
mod fleet;
mod formats;
mod gateway;
mod gitops;
mod grants;
mod harness;
mod hostile;
mod hub;
mod id_tokens;
mod identity;
mod informer;
mod install;
mod jobs;
mod kubeconfigs;
mod link_savings;
mod link_tls;
mod login;
mod manifests;
mod manual;
mod monitoring;
mod objects;
mod observability;
mod outages;
mod page;
mod plane;
mod postgres;
mod private;
mod replicas;
mod rogue;
mod roles;
mod rotation;
mod s3;
mod space;
mod streams;
mod throttling;
mod transparency;
mod upgrades;
mod wait;
mod waits;
mod watches;
mod world;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use self::world::{World, namespace};

/// Suites with long tests come first, so that no thread is left with one at the end.
const SUITES: &[&[harness::Test]] = &[
    faults::TESTS,
    private::TESTS,
    link_savings::TESTS,
    link_tls::TESTS,
    fleet::requests::TESTS,
    fleet::sessions::TESTS,
    fleet::apps::TESTS,
    fleet::forwards::TESTS,
    fleet::clients::TESTS,
    fleet::environments::TESTS,
    fleet::queries::TESTS,
    fleet::sinks::TESTS,
    install::domains::TESTS,
    install::agents::TESTS,
    install::hubs::TESTS,
    install::s3::TESTS,
    install::chart::TESTS,
    install::network::TESTS,
    install::openshift::TESTS,
    plane::crashes::TESTS,
    plane::availability::TESTS,
    plane::hosted::TESTS,
    plane::history::TESTS,
    plane::rotation::TESTS,
    plane::settings::TESTS,
    plane::workers::TESTS,
    plane::machines::TESTS,
    plane::pools::TESTS,
    plane::default_addons::TESTS,
    plane::lifecycle::TESTS,
    plane::backups::TESTS,
    plane::slow_store::TESTS,
    plane::storage::TESTS,
    plane::tenants::TESTS,
    plane::extensions::TESTS,
    plane::refusals::TESTS,
    balancer::nodes::TESTS,
    balancer::speakers::TESTS,
    balancer::bgp::TESTS,
    balancer::objects::TESTS,
    balancer::addresses::TESTS,
    edge::churn::TESTS,
    edge::specification::TESTS,
    edge::certificates::TESTS,
    edge::protection::bans::TESTS,
    edge::protection::challenge::TESTS,
    edge::protection::lists::TESTS,
    edge::protection::reputation::TESTS,
    edge::protection::settings::TESTS,
    edge::protocols::TESTS,
    edge::traces::TESTS,
    edge::wildcards::TESTS,
    edge::settings::TESTS,
    edge::access::TESTS,
    edge::input::TESTS,
    edge::abuse::TESTS,
    edge::check::TESTS,
    edge::faults::TESTS,
    edge::gateways::churn::TESTS,
    edge::gateways::convert::TESTS,
    edge::gateways::definitions::TESTS,
    edge::gateways::policies::TESTS,
    edge::gateways::protection::TESTS,
    edge::gateways::retries::TESTS,
    edge::gateways::routing::TESTS,
    edge::gateways::status::TESTS,
    edge::gateways::streams::TESTS,
    edge::migration::bunkerweb::TESTS,
    edge::migration::comparison::TESTS,
    edge::migration::configmap::TESTS,
    edge::migration::nginx::TESTS,
    edge::migration::oauth2_proxy::TESTS,
    edge::migration::annotations::TESTS,
    edge::migration::handshakes::TESTS,
    edge::migration::snippet_comparison::TESTS,
    edge::migration::snippets::TESTS,
    edge::explain::TESTS,
    edge::http3::TESTS,
    edge::firewall::check::TESTS,
    edge::firewall::serving::TESTS,
    edge::firewall::rules::TESTS,
    edge::firewall::comparison::TESTS,
    s3::faults::TESTS,
    s3::model::TESTS,
    s3::clients::TESTS,
    s3::claims::TESTS,
    s3::recovery::TESTS,
    s3::stores::TESTS,
    s3::clouds::TESTS,
    s3::access::TESTS,
    s3::input::TESTS,
    gateway::official::TESTS,
    gateway::installed::TESTS,
    doctor::TESTS,
    page::TESTS,
    wait::causes::TESTS,
    wait::conditions::TESTS,
    wait::output::TESTS,
    wait::faults::TESTS,
    addon::charts::TESTS,
    gitops::rollouts::TESTS,
    gitops::charts::TESTS,
    gitops::diffs::TESTS,
    gitops::faults::TESTS,
    gitops::forges::TESTS,
    gitops::git::TESTS,
    gitops::repositories::TESTS,
    gitops::sops::TESTS,
    addon::crashes::TESTS,
    addon::fleet::TESTS,
    addon::cluster_values::TESTS,
    addon::rollbacks::TESTS,
    addon::reconciling::TESTS,
    addon::conflicts::TESTS,
    addon::ownership::TESTS,
    addon::inspecting::TESTS,
    addon::sources::TESTS,
    addon::pruning::TESTS,
    addon::waiting::TESTS,
    addon::webhooks::TESTS,
    addon::workloads::TESTS,
    hub::TESTS,
    enrolment::TESTS,
    cluster_identity::TESTS,
    kubeconfigs::TESTS,
    throttling::TESTS,
    postgres::TESTS,
    agent::TESTS,
    identity::TESTS,
    manifests::TESTS,
    objects::TESTS,
    id_tokens::TESTS,
    grants::TESTS,
    jobs::TESTS,
    login::TESTS,
    roles::TESTS,
    audit::TESTS,
    rogue::TESTS,
    hostile::TESTS,
    streams::TESTS,
    transparency::TESTS,
    upgrades::TESTS,
    watches::TESTS,
    informer::TESTS,
    outages::TESTS,
    replicas::TESTS,
    backup::TESTS,
    formats::hubs::TESTS,
    formats::planes::TESTS,
    formats::addons::TESTS,
    formats::buckets::TESTS,
    rotation::TESTS,
    observability::TESTS,
    monitoring::TESTS,
    manual::guides::TESTS,
    manual::links::TESTS,
    manual::reference::TESTS,
];

fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_towline"))
}

/// Returns a path in the checkout. Cargo runs this program in its package's folder.
fn repository(path: &str) -> PathBuf {
    Path::new("../..").join(path)
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

fn main() -> ExitCode {
    if let Ok(name) = std::env::var(edge::echo::VARIABLE) {
        edge::echo::in_a_pod(name).unwrap();
        return ExitCode::SUCCESS;
    }
    harness::run(SUITES.iter().copied().flatten().collect())
}
