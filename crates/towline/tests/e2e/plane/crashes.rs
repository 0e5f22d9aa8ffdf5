//! Kills the hub at every step of every flow, after the step's work is done and before that is stored.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Hub, Run, eventually};

use super::lifecycle::{minor_version, two_versions};
use super::{PROGRAMS, contents, fill, programs_of};
use crate::access::json_of;
use crate::{World, binary};

suite! {
    Conformance: [
        every_flow_converges_after_a_kill_at_each_step,
        a_new_plane_converges_after_a_kill_at_each_step,
    ],
}

/// A hub with one plane. The hub crashes once at each step of a flow.
pub(super) struct CrashingHub {
    pub(super) hub: Hub,
    flags: Vec<String>,
    /// The folder in which the hub leaves a file for each step at which it has crashed.
    crashes: tempfile::TempDir,
}

impl CrashingHub {
    pub(super) fn new(hub: Hub, flags: Vec<String>) -> Result<Self> {
        let mut crashing = Self { hub, flags, crashes: tempfile::tempdir()? };
        crashing
            .hub
            .variables
            .push(("TOWLINE_TEST_CRASHES", crashing.crashes.path().display().to_string()));
        crashing.restart().map(|()| crashing)
    }

    /// Returns, for each of these flows, the number of steps at which the hub has crashed.
    pub(super) fn crashes<const N: usize>(&self, flows: [&str; N]) -> [usize; N] {
        let steps = || {
            self.crashes
                .path()
                .read_dir()
                .unwrap()
                .flatten()
                .map(|file| file.file_name().display().to_string())
        };
        flows.map(|doing| steps().filter(|step| step.starts_with(doing)).count())
    }

    fn restart(&mut self) -> Result<()> {
        self.hub.process.kill();
        eventually("no process is left", || {
            ensure!(programs_of(&self.hub).is_empty(), "{:?}", programs_of(&self.hub));
            Ok(())
        })?;
        // The hub may crash again before it is seen to listen.
        let started = self.hub.restart(&Vec::from_iter(self.flags.iter().map(String::as_str)));
        started.or_else(
            |error| if error.to_string().contains("SIGKILL") { Ok(()) } else { Err(error) },
        )
    }

    pub(super) fn order(&mut self, arguments: &str, state: Option<&str>) -> Result<()> {
        // The hub may crash before it has answered.
        self.hub.cli(&format!("plane {arguments} --no-wait")).run()?;
        self.settle(state).with_context(|| format!("after plane {arguments}"))
    }

    /// Restarts the hub after each crash until the plane is in `state`, or is gone if `state` is `None`.
    pub(super) fn settle(&mut self, state: Option<&str>) -> Result<()> {
        self.settle_at(state, || Ok(true))
    }

    /// Like [`Self::settle`], for a flow that the hub starts by itself, and whose effect `is_done` sees.
    pub(super) fn settle_when(&mut self, is_done: impl Fn() -> Result<bool>) -> Result<()> {
        self.settle_at(Some("ready"), is_done)
    }

    fn settle_at(&mut self, state: Option<&str>, is_done: impl Fn() -> Result<bool>) -> Result<()> {
        loop {
            let planes = eventually("it has settled", || {
                if self.hub.process.exit_status().is_some() {
                    return Ok(None);
                }
                let is_done = is_done()?;
                let planes = json_of(&mut self.hub.cli("plane list -o json"))?;
                let plane = &planes[0];
                ensure!(
                    plane["state"] == "failed"
                        || is_done
                            && plane["state"] == json!(state)
                            && plane["asked"] == plane["settled"],
                    "{planes:#}"
                );
                Ok(Some(planes))
            })?;
            match planes {
                None => self.restart()?,
                Some(planes) => return self.check(&planes[0]),
            }
        }
    }

    fn check(&self, plane: &Value) -> Result<()> {
        ensure!(plane["state"] != "failed", "{plane:#}");
        let expected: &[&str] =
            if plane["state"] == "ready" && plane["host"].is_null() { &PROGRAMS } else { &[] };
        // A process that has just been started shows as towline for a moment.
        eventually("each of its programs runs once", || {
            ensure!(programs_of(&self.hub) == expected, "{:?}", programs_of(&self.hub));
            Ok(())
        })
    }
}

fn a_new_plane_converges_after_a_kill_at_each_step(_: &World) -> Result<()> {
    let mut crashing = CrashingHub::new(Hub::start(binary(), &[])?, Vec::new())?;
    crashing.order("create dev", Some("ready"))?;
    fill(&crashing.hub.kube_env("dev")?)?;
    assert_eq!(crashing.crashes(["creating"]), [9]);
    Ok(())
}

fn every_flow_converges_after_a_kill_at_each_step(_: &World) -> Result<()> {
    let mut crashing = CrashingHub::new(Hub::start(binary(), &[])?, two_versions()?)?;
    crashing.order("create dev --version 1.33", Some("ready"))?;
    let env = crashing.hub.kube_env("dev")?;
    let written = fill(&env)?;
    crashing.order("hibernate dev", Some("hibernated"))?;
    for order in ["wake dev", "reconcile dev", "upgrade dev --version 1.34", "backup dev"] {
        crashing.order(order, Some("ready"))?;
        assert_eq!(contents(&env)?, written, "after {order}");
    }
    assert_eq!(minor_version(&env)?, "34");
    env.kubectl("delete -n shop secret/login").ok()?;
    crashing.order("restore dev --yes", Some("ready"))?;
    assert_eq!(contents(&env)?, written);
    crashing.order("delete dev --yes", None)?;
    assert_eq!(std::fs::read_dir(crashing.hub.file("planes"))?.count(), 0);

    let flows = [
        "creating",
        "hibernating",
        "waking",
        "reconciling",
        "upgrading",
        "backing up",
        "restoring",
        "deleting",
    ];
    assert_eq!(crashing.crashes(flows), [9, 10, 7, 10, 10, 3, 6, 4]);
    Ok(())
}
