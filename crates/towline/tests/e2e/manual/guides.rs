//! Runs the commands in the guides.
//!
//! The blocks of a page that open with `sh test` run as one script, in the environment that the demo exports.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use towline_testkit::{Cluster, Hub, Run, command, programs, scratch};

use super::pages_in;
use crate::{World, binary, repository};

suite! {
    Root: [the_examples_run],
}

fn script(page: &str) -> String {
    let mut script = String::new();
    let mut is_in_a_test = false;
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                is_in_a_test = &*info == "sh test"
            }
            Event::Text(text) if is_in_a_test => script.push_str(&text),
            _ => is_in_a_test = false,
        }
    }
    script
}

fn run(script: &str, cluster: &Cluster) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let _agent = hub.connect("demo", cluster.plane.admin_kubeconfig(), &[])?;
    let via = hub.kube_env("demo")?;
    let folder = scratch("guide")?;
    command("cp").arg("-R").arg(repository("examples")).arg(folder.path()).ok()?;
    let programs =
        [binary().parent().unwrap(), &programs::folder(), Path::new("/usr/bin"), Path::new("/bin")];
    // The script has its own process group, so that its end stops what it has left in the background.
    let script = format!("trap 'trap \"\" TERM; kill 0' EXIT\n{script}");
    let mut bash = via.command("bash");
    bash.args(["-euxo", "pipefail", "-c", &script]).process_group(0).current_dir(&folder);
    bash.env("TOWLINE_CONFIG", hub.file("admin.yaml")).env("PATH", std::env::join_paths(programs)?);
    bash.ok().map(drop)
}

fn the_examples_run(_: &World) -> Result<()> {
    // The guides make cluster-wide objects, which other tests must not meet.
    let cluster = Cluster::start()?;
    let mut failures = Vec::new();
    for page in pages_in(&repository("docs/guides"))? {
        let script = script(&fs::read_to_string(&page)?);
        let outcome = (!script.is_empty())
            .then(|| run(&script, &cluster))
            .context("it has no example that runs");
        if let Err(error) = outcome.flatten() {
            failures.push(format!("{}: {error:#}", page.display()));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}
