//! The real binary against real clusters, clients and proxies, in one test program.
//!
//! Tests that need root, for a node or for Debian's programs, are listed as ignored without it.
//! With `CI` set they always run.
#![allow(clippy::unwrap_used)]

/// Lists a module's tests under what they need.
macro_rules! suite {
    ($($needs:ident: [$($test:ident),* $(,)?]),* $(,)?) => {
        pub(crate) const TESTS: &[crate::Test] = &[$($(crate::Test {
            name: concat!(module_path!(), "::", stringify!($test)),
            needs: crate::Needs::$needs,
            run: $test,
        },)*)*];
    };
}

mod access;
mod addon;
mod agent;
mod audit;
mod backup;
mod balancer;
mod cluster_identity;
mod comparison;
mod doctor;
mod edge;
mod enrolment;
mod faults;
mod formats;
mod grants;
mod hostile;
mod hub;
mod id_tokens;
mod identity;
mod informer;
mod insight;
mod install;
mod jobs;
mod kubeconfigs;
mod login;
mod manifests;
mod monitoring;
mod objects;
mod outages;
mod page;
mod plane;
mod postgres;
mod private;
mod replicas;
mod rogue;
mod roles;
mod rotation;
mod space;
mod streams;
mod throttling;
mod transparency;
mod upgrades;
mod wait;
mod waits;
mod watches;

use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use anyhow::{Result, anyhow};
use libtest_mimic::{Arguments, Trial};
use towline_testkit::{Agent, Cluster, Hub, Postgres, Run, Site, Via, is_root, programs};

struct Test {
    name: &'static str,
    needs: Needs,
    run: fn(&World) -> Result<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    Root,
    /// Root, and no other test running: pods must start within a real deadline.
    TheMachine,
}

/// What tests share. Each part starts when it is first asked for.
#[derive(Default)]
struct World {
    cluster: OnceLock<Result<Cluster>>,
    site: OnceLock<Result<Site>>,
    postgres: OnceLock<Result<Postgres>>,
    machine: RwLock<()>,
}

fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_towline"))
}

fn shared<T>(cell: &OnceLock<Result<T>>, start: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(start)
        .as_ref()
        .map_err(|error| anyhow!("a shared part did not start: {error:#}"))
}

impl World {
    /// A control plane with no node.
    fn cluster(&self) -> Result<&Cluster> {
        shared(&self.cluster, Cluster::start)
    }

    fn kubeconfig(&self) -> Result<&Path> {
        Ok(self.cluster()?.plane.admin_kubeconfig())
    }

    fn site(&self) -> Result<&Site> {
        shared(&self.site, || Site::start(binary()))
    }

    fn postgres(&self) -> Result<&Postgres> {
        shared(&self.postgres, Postgres::start)
    }

    /// The URL of a new, empty one.
    fn database(&self) -> Result<String> {
        self.postgres()?.database()
    }

    /// A new hub that knows the shared control plane as `one`.
    fn linked(&self, hub_flags: &[&str], agent_flags: &[&str]) -> Result<(Hub, Agent)> {
        let hub = Hub::start(binary(), hub_flags)?;
        let agent = hub.connect("one", self.kubeconfig()?, agent_flags)?;
        Ok((hub, agent))
    }
}

/// Makes a namespace in which pods can be created. All such names have the same length.
fn namespace(via: &Via) -> Result<String> {
    static NEXT: AtomicU32 = AtomicU32::new(100);
    let name = format!("space{}", NEXT.fetch_add(1, Ordering::Relaxed));
    via.kubectl(&format!("create namespace {name}")).ok()?;
    via.kubectl(&format!(
        "wait -n {name} --for create serviceaccount/default configmap/kube-root-ca.crt"
    ))
    .ok()?;
    Ok(name)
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
    let mut arguments = Arguments::from_args();
    // Most tests wait on other processes, so two cores carry more than two.
    arguments.test_threads.get_or_insert(3);
    if !arguments.list {
        programs::fetch(programs::ALL).unwrap();
    }
    let everything = is_root() || std::env::var_os("CI").is_some();
    let world = Arc::new(World::default());
    let suites = [
        private::TESTS,
        install::domains::TESTS,
        install::agents::TESTS,
        install::hubs::TESTS,
        install::chart::TESTS,
        install::network::TESTS,
        install::openshift::TESTS,
        plane::crashes::TESTS,
        plane::hosted::TESTS,
        plane::workers::TESTS,
        plane::lives::TESTS,
        plane::backups::TESTS,
        plane::slow_store::TESTS,
        plane::storage::TESTS,
        plane::tenants::TESTS,
        plane::extensions::TESTS,
        plane::refusals::TESTS,
        balancer::nodes::TESTS,
        balancer::speakers::TESTS,
        balancer::addresses::TESTS,
        edge::churn::TESTS,
        edge::specification::TESTS,
        edge::certificates::TESTS,
        edge::protocols::TESTS,
        edge::settings::TESTS,
        edge::access::TESTS,
        edge::input::TESTS,
        edge::abuse::TESTS,
        edge::check::TESTS,
        edge::faults::TESTS,
        edge::migration::bunkerweb::TESTS,
        edge::migration::comparison::TESTS,
        edge::migration::configmap::TESTS,
        edge::migration::nginx::TESTS,
        edge::migration::oauth2_proxy::TESTS,
        edge::firewall::check::TESTS,
        edge::firewall::serving::TESTS,
        edge::firewall::rules::TESTS,
        edge::firewall::comparison::TESTS,
        doctor::TESTS,
        page::TESTS,
        wait::causes::TESTS,
        wait::conditions::TESTS,
        wait::output::TESTS,
        wait::ways::TESTS,
        addon::charts::TESTS,
        addon::crashes::TESTS,
        addon::fleet::TESTS,
        addon::keeping::TESTS,
        addon::mending::TESTS,
        addon::ownership::TESTS,
        addon::seeing::TESTS,
        addon::sources::TESTS,
        addon::traps::TESTS,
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
        formats::installations::TESTS,
        rotation::TESTS,
        insight::TESTS,
        monitoring::TESTS,
        // Last, since it restarts the shared node's API server.
        faults::TESTS,
    ];
    let trials = suites.into_iter().flatten().map(|test| {
        let world = Arc::downgrade(&world);
        let run = move || {
            let world = world.upgrade().unwrap();
            let alone = test.needs == Needs::TheMachine;
            let _alone =
                alone.then(|| world.machine.write().unwrap_or_else(PoisonError::into_inner));
            let _together =
                (!alone).then(|| world.machine.read().unwrap_or_else(PoisonError::into_inner));
            (test.run)(&world).map_err(|error| format!("{error:#}").into())
        };
        let trial = Trial::test(test.name.trim_start_matches("e2e::"), run);
        if test.needs == Needs::Nothing || everything {
            trial
        } else {
            trial.with_kind("not run: needs root").with_ignored_flag(true)
        }
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
