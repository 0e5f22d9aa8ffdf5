//! Tests of exec, attach, cp and port-forward over WebSocket and over SPDY, compared as in `transparency`.

use std::fs;

use anyhow::{Result, ensure};
use towline_testkit::{Run, eventually};

use crate::World;
use crate::comparison::{Terminal, compare_with};

suite! {
    Root: [
        exec_with_stdin_a_tty_and_an_exit_code,
        attach,
        port_forward,
        a_refused_upgrade_keeps_its_message,
    ],
    Conformance: [cp_of_100_mb],
}

/// Compares `scenario` over each protocol. kubectl falls back to SPDY silently, so nginx's log must show that
/// only the intended protocol was used.
fn over_both_protocols(
    world: &World,
    expected: &[&str],
    scenario: impl Fn(&mut Terminal<'_>) -> Result<()>,
) -> Result<()> {
    for (websockets, protocol) in [("true", "websocket"), ("false", "SPDY/3.1")] {
        let variables = [
            ("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets),
            ("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets),
        ];
        let space = compare_with(world, &variables, expected, &scenario)?;
        eventually(&format!("nginx has logged only {protocol}"), || {
            let log = fs::read_to_string(world.site()?.balancer.root().join("upgrades"))?;
            let ours: Vec<&str> = log.lines().filter(|line| line.contains(&space)).collect();
            ensure!(
                !ours.is_empty()
                    && ours.iter().all(|line| line.starts_with(&format!("101 {protocol} "))),
                "{ours:?}"
            );
            Ok(())
        })?;
    }
    Ok(())
}

fn exec_with_stdin_a_tty_and_an_exit_code(world: &World) -> Result<()> {
    let expected = [
        "3000000\n[exit 0]",
        "out\nerr\ncommand terminated with exit code 42\n[exit 42]",
        "/dev/pts/0\r\n31 97\r\n",
        "[exit 7]",
    ];
    over_both_protocols(world, &expected, |terminal| {
        terminal.start_pod("exec sleep 3600")?;
        // `wc` answers only once its input has ended.
        terminal.record(
            &mut terminal.command("kubectl exec -n NS pod -i -- wc -c"),
            &"x".repeat(3_000_000),
        )?;
        terminal.record(
            terminal
                .command("kubectl exec -n NS pod -- sh -c")
                .arg("echo out; echo err >&2; exit 42"),
            "",
        )?;

        // `script` gives kubectl a terminal, and the FIFO keeps that terminal's input from ending.
        let inside = "tty; until stty size 2>/dev/null | grep 31; do sleep 0.1; done; exit 7";
        let outside = format!(
            "stty rows 31 cols 97; kubectl exec -n {} pod -it -- sh -c '{inside}'",
            terminal.space
        );
        let script = r#"rm -f keys; mkfifo keys; script -qec "$0" /dev/null <> keys"#;
        terminal.record(terminal.command("sh -c").args([script, &outside]), "")?;
        // The hub's notice is the one difference that is meant.
        let lines = terminal.transcript.split_inclusive('\n');
        terminal.transcript =
            lines.filter(|line| !line.starts_with("towline records the output")).collect();
        Ok(())
    })
}

fn attach(world: &World) -> Result<()> {
    over_both_protocols(world, &["heard hello\n"], |terminal| {
        terminal.start_pod("read line; while sleep 0.2; do echo heard $line; done")?;
        // kubectl's input stays open, as it would for a person.
        let attach = format!(
            "rm -f keys; mkfifo keys; exec 3<> keys; echo hello >&3; exec kubectl attach -n {} pod -iq <&3",
            terminal.space
        );
        let line = terminal.command("sh -c").arg(attach).start()?.line()?;
        terminal.note(&line);
        Ok(())
    })
}

/// A pod's script that replaces `tar` with a wrapper that keeps running after it has written an archive.
/// Kubernetes itself loses the end of a command's output if the API server's ping reaches a container runtime
/// that has just closed. With the wrapper, `kubectl cp` ends at the end of the archive.
pub(crate) const WITH_LINGERING_TAR: &str = r#"busybox=$(readlink /bin/tar); rm /bin/tar
    printf '#!/bin/sh\n%s tar "$@" || exit\n[ "$1" != cf ] || sleep 600\n' $busybox > /tmp/tar
    chmod +x /tmp/tar; mv /tmp/tar /bin; exec sleep 3600"#;

fn cp_of_100_mb(world: &World) -> Result<()> {
    over_both_protocols(
        world,
        &["[exit 0]\n100000000 /tmp/copy\n[exit 0]\n[exit 0]\n[exit 0]\n"],
        |terminal| {
            terminal.start_pod(WITH_LINGERING_TAR)?;
            terminal
                .command("sh -c")
                .arg("head -c 100000000 /dev/urandom > original; rm -f returned")
                .ok()?;
            eventually("tar is in place", || {
                terminal.command("kubectl exec -n NS pod -- test ! -L /bin/tar -a -x /bin/tar").ok()
            })?;
            terminal.run("kubectl cp original NS/pod:/tmp/copy")?;
            terminal.run("kubectl exec -n NS pod -- wc -c /tmp/copy")?;
            terminal.run("kubectl cp NS/pod:tmp/copy returned")?;
            terminal.run("cmp original returned")
        },
    )
}

fn port_forward(world: &World) -> Result<()> {
    over_both_protocols(world, &["served\n[exit 0]\n1\n2\n", "\n200000\n[exit 0]"], |terminal| {
        terminal
            .start_pod("cd /tmp; echo served > short; seq 200000 > long; exec httpd -f -p 8080")?;
        eventually("it listens", || {
            terminal.command("kubectl exec -n NS pod -- nc 127.0.0.1 8080").ok()
        })?;
        let mut forward =
            terminal.command("kubectl port-forward -n NS pod :8080 --address 127.0.0.1").start()?;
        let line = forward.line()?;
        let port = line.split([':', ' ']).nth(3).unwrap();
        ["short", "long"].into_iter().try_for_each(|file| {
            terminal.run(&format!("busybox wget -qO- http://127.0.0.1:{port}/{file}"))
        })
    })
}

fn a_refused_upgrade_keeps_its_message(world: &World) -> Result<()> {
    for websockets in ["true", "false"] {
        let expected = ["container not found (\"pod\")"];
        compare_with(
            world,
            &[("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)],
            &expected,
            |terminal| {
                terminal
                    .command("kubectl run pod -n NS --image absent:local --image-pull-policy Never")
                    .ok()?;
                terminal.command("kubectl wait -n NS pod/pod --timeout 100s --for jsonpath={..waiting.reason}=ErrImageNeverPull").ok()?;
                terminal.run("kubectl exec -n NS pod -- true")
            },
        )?;
    }
    Ok(())
}
