//! k9s and client-go's informers, directly and through nginx and the hub.

use anyhow::Result;
use towline_testkit::{KubeEnv, Run, RunningCommand, Shell, informer, programs};

use super::space_with_pod;
use crate::World;
use crate::space::Space;

suite! {
    Conformance: [
        k9s_lists_follows_logs_and_opens_a_shell,
        informers_see_the_same_events_also_while_the_agent_restarts,
    ],
}

fn k9s_lists_follows_logs_and_opens_a_shell(world: &World) -> Result<()> {
    let site = world.site()?;
    let cluster = &site.single_node.cluster;
    for via in [&cluster.direct, &site.tunnelled] {
        let space = space_with_pod(cluster)?;
        let config = via.home().join(&space.name);
        std::fs::create_dir(&config)?;
        std::fs::write(
            config.join("config.yaml"),
            "k9s: {skipLatestRevCheck: true, refreshRate: 2}",
        )?;
        let line = format!(
            "K9S_CONFIG_DIR={} {} --splashless -n {} -c pods",
            config.display(),
            programs::k9s()?.display(),
            space.name
        );
        let mut k9s = Shell::start(via, &line)?;
        k9s.shows("Running")?;
        k9s.press("s")?;
        k9s.shows("# ")?;
        k9s.press("echo logged-$((6 * 7)) > /proc/1/fd/1; echo shell-$((6 * 7))\r")?;
        k9s.shows("shell-42")?;
        k9s.press("exit\r")?;
        k9s.shows("Running")?;
        k9s.press("l")?;
        k9s.shows("logged-42")?;
        space.kubectl("exec pod -- sh -c").arg("echo FOLLOWED > /proc/1/fd/1").ok()?;
        k9s.shows("FOLLOWED")?;
        k9s.press(":configmaps\r")?;
        k9s.shows("kube-root-ca.crt")?;
        space.kubectl("create configmap zzzzzzzz").ok()?;
        k9s.shows("zzzzzzzz")?;
        k9s.press(":quit\r")?;
        assert_eq!(k9s.finish()?.0, Some(0));
    }
    Ok(())
}

/// Reads lines until each of the three informers has reported `last`, and returns them by informer.
fn events_until(informers: &mut RunningCommand, last: &str) -> Result<Vec<String>> {
    let mut lines: Vec<String> = Vec::new();
    while lines.iter().filter(|line| line.contains(last)).count() < 3 {
        lines.push(informers.line()?);
    }
    lines.sort_by_key(|line| line.split(' ').next().map(str::to_owned));
    Ok(lines)
}

fn informers_see_the_same_events_also_while_the_agent_restarts(world: &World) -> Result<()> {
    let (hub, mut agent) = world.linked(&[], &[])?;
    let direct = &world.cluster()?.direct;
    let tunnelled = hub.kube_env("one")?;
    for streams_lists in [true, false] {
        let space = Space::new(direct)?;
        let start = |via: &KubeEnv| {
            let mut program = via.command(informer::program()?);
            let mut running = program
                .arg(&space.name)
                .env("KUBE_FEATURE_WatchListClient", streams_lists.to_string())
                .start()?;
            while running.line()? != "synced\n" {}
            anyhow::Ok(running)
        };
        let (mut theirs, mut ours) = (start(direct)?, start(&tunnelled)?);
        for round in 0..4 {
            space.kubectl(&format!("create configmap map{round}")).ok()?;
            if round % 2 == 1 {
                agent.process.kill();
            }
            for step in 0..3 {
                space
                    .kubectl(&format!("label --overwrite configmap map{round} step={step}"))
                    .ok()?;
            }
            space.kubectl(&format!("delete configmap map{round}")).ok()?;
            if round % 2 == 1 {
                agent.restart()?;
            }
            let expected = events_until(&mut theirs, "deleted")?;
            assert_eq!(expected.len(), 15);
            assert_eq!(events_until(&mut ours, "deleted")?, expected);
        }
    }
    Ok(())
}
