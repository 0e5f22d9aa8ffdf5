//! Runs the demo as a user would, and checks that it leaves nothing behind.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use towline_testkit::{Cluster, KubeEnv, Run, Signal, signal};

use crate::cargo::build_debug_towline;

pub(crate) fn run() -> Result<()> {
    // Build first, so that the demo's own build has nothing to do.
    build_debug_towline()?;
    run_demo(None).context("the demo failed")?;

    let cluster = Cluster::start()?;
    let objects = || cluster.direct.kubectl("get clusterrolebindings,configmaps -o name").ok();
    let before = objects()?;
    run_demo(Some(cluster.plane.admin_kubeconfig()))
        .context("the demo failed with --kubeconfig")?;
    ensure!(objects()? == before, "the demo left objects in the user's cluster");
    eprintln!("The demo works, with its own cluster and with a given one.");
    Ok(())
}

fn run_demo(kubeconfig: Option<&Path>) -> Result<()> {
    let temp = tempfile::tempdir()?;
    let mut demo = Command::new(std::env::current_exe()?);
    demo.arg("demo").args(kubeconfig.iter().flat_map(|file| [Path::new("--kubeconfig"), file]));
    let mut demo = demo.env("TMPDIR", temp.path()).start()?;
    let line = demo.line()?;
    let file = line.trim().strip_prefix("export KUBECONFIG=").with_context(|| line.clone())?;
    let env = KubeEnv::new(&std::fs::read_to_string(file.trim_matches('\''))?)?;
    env.kubectl("get namespace default").ok()?;

    signal(demo.id(), Signal::INT)?;
    let end = demo.finish()?;
    ensure!(
        end.stderr.contains("SIGKILL") && end.stderr.contains("condition met"),
        "{}",
        end.stderr
    );
    end.ok()?;
    ensure!(env.kubectl("get namespace default").ok().is_err(), "its hub is still running");
    ensure!(temp.path().read_dir()?.next().is_none(), "it left files");
    Ok(())
}
