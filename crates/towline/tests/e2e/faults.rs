//! The fault suite: real clients wait on a real node while a component between them and the cluster fails.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use towline_testkit::{
    Agent, FaultProxy, Hub, KubeEnv, Nginx, Postgres, Run, SingleNodeCluster, eventually, free_port,
};

use crate::waits::Waits;
use crate::{World, assert_says, binary, namespace};

suite! {
    Root: [
        waits_outlast_an_idle_timeout_of_three_seconds,
        waits_outlast_a_cut_every_second,
        waits_outlast_a_black_hole,
        waits_outlast_a_killed_agent,
        waits_outlast_the_killed_replica_that_held_the_agent,
        rollout_and_helm_outlast_a_restart_of_the_only_hub,
        cp_and_exec_are_intact_under_a_cut_every_second,
        a_followed_log_outlasts_a_killed_agent_and_ends_with_its_container,
        a_followed_log_stays_with_its_container_when_that_restarts_unseen,
        a_followed_log_is_cut_when_another_pod_has_taken_its_name,
        an_exec_ends_with_an_error_once_its_agent_is_replaced,
    ],
    Conformance: [
        waits_and_logs_outlast_an_api_server_restart,
        cp_and_exec_are_intact_under_cuts_through_another_replica,
        rollout_and_helm_outlast_a_rolling_restart_of_every_replica,
    ],
}

const SECOND: Duration = Duration::from_secs(1);
/// The least number of watches that the five clients open. helm opens at least one.
const WATCHES: u64 = 5;
const FOLLOWED: &str = r#"streams{kind="followed"}"#;
const LINK_RESUMES: &str = r#"link_resumes_total{result="resumed"}"#;
const STREAM_RESUMES: &str = r#"stream_resumes_total{result="resumed"}"#;

/// One test's own hub and agent for a single-node cluster. The agent dials `hub` through `proxy`.
struct Path<'a> {
    single_node: &'a SingleNodeCluster,
    hub: Hub,
    proxy: FaultProxy,
    agent: Agent,
}

/// Runs `scenario` in the shared cluster's network namespace, with the hub that `start` returns.
fn on_path(
    world: &World,
    start: impl FnOnce() -> Result<Hub> + Send,
    scenario: impl FnOnce(&mut Path<'_>) -> Result<()> + Send,
) -> Result<()> {
    on_cluster(&world.site()?.single_node, start, scenario)
}

fn on_cluster(
    single_node: &SingleNodeCluster,
    start: impl FnOnce() -> Result<Hub> + Send,
    scenario: impl FnOnce(&mut Path<'_>) -> Result<()> + Send,
) -> Result<()> {
    single_node.inside.enter(|| {
        let hub = start()?;
        let proxy = FaultProxy::to(&[hub.port])?;
        let agent = hub.connect(
            "one",
            single_node.cluster.plane.admin_kubeconfig(),
            &["--hub", &proxy.url()],
        )?;
        let mut path = Path { single_node, hub, proxy, agent };
        scenario(&mut path).map_err(|error| {
            error.context(format!(
                "hub:\n{}agent:\n{}",
                path.hub.process.log(),
                path.agent.process.log()
            ))
        })
    })
}

fn plain() -> Result<Hub> {
    Hub::start(binary(), &[])
}

fn database(world: &World) -> Result<(Postgres, String)> {
    let server = world.site()?.single_node.inside.enter(Postgres::start)?;
    let url = world.site()?.single_node.inside.enter(|| server.database())?;
    Ok((server, url))
}

impl<'a> Path<'a> {
    /// Starts the clients, and returns once all their watches are open on `hub` and have carried some events.
    fn waits(&self, hub: &Hub, env: &KubeEnv) -> Result<Waits<'a>> {
        let mut waits = Waits::begin(&self.single_node.cluster.direct, env)?;
        hub.metric_reaches(FOLLOWED, WATCHES)?;
        waits.changes.round()?;
        Ok(waits)
    }

    /// Starts a pod that runs `script` in a new namespace, and returns that namespace.
    fn pod(&self, script: &str) -> Result<String> {
        let space = namespace(&self.single_node.cluster.direct)?;
        self.pod_in(&space, script).map(|()| space)
    }

    fn pod_in(&self, space: &str, script: &str) -> Result<()> {
        let direct = &self.single_node.cluster.direct;
        let run = format!("run pod -n {space} --image busybox:local --grace-period 0 -- -c");
        direct.kubectl(&run).arg(script).ok()?;
        direct
            .kubectl(&format!("wait -n {space} pod/pod --for condition=Ready --timeout 100s"))
            .ok()?;
        Ok(())
    }
}

fn waits_outlast_an_idle_timeout_of_three_seconds(world: &World) -> Result<()> {
    let private_cluster = world.site()?;
    private_cluster.single_node.inside.enter(|| {
        let port = free_port()?;
        let nginx = Nginx::cutting_idle("127.0.0.1", free_port()?, port, "3s")?;
        let url = format!("https://127.0.0.1:{}", nginx.port);
        let ca = nginx.tls.ca().display().to_string();
        let hub = Hub::start_on(
            binary(),
            port,
            &["--url", &url, "--outer-ca", &ca, "--keepalive", "1s"],
        )?;
        let _agent = hub.connect(
            "one",
            private_cluster.single_node.cluster.plane.admin_kubeconfig(),
            &["--outer-ca", &ca],
        )?;
        let env = hub.kube_env("one")?;
        let mut waits = Waits::begin(&private_cluster.single_node.cluster.direct, &env)?;
        hub.metric_reaches(FOLLOWED, WATCHES)?;
        waits.changes.round()?;
        // This watch is as quiet as the clients' watches, and lasts for more than two idle timeouts.
        env.kubectl("get --raw /api/v1/namespaces/default/podtemplates?watch=1&timeoutSeconds=8")
            .ok()?;
        waits.changes.round()?;
        waits.finish()
    })
}

fn waits_outlast_a_cut_every_second(world: &World) -> Result<()> {
    on_path(world, plain, |path| {
        path.proxy.cut_every(SECOND);
        let env = path.hub.kube_env("one")?;
        let mut waits = path.waits(&path.hub, &env)?;
        let before = path.hub.metric(LINK_RESUMES)?;
        while path.hub.metric(LINK_RESUMES)? < before + 5 {
            waits.changes.round()?;
        }
        waits.finish()?;
        assert_eq!(
            (path.hub.metric("links_made_total")?, path.hub.metric(STREAM_RESUMES)?),
            (1, 0),
            "it was one link throughout"
        );
        Ok(())
    })
}

fn waits_outlast_a_black_hole(world: &World) -> Result<()> {
    on_path(world, plain, |path| {
        let env = path.hub.kube_env("one")?;
        let mut waits = path.waits(&path.hub, &env)?;
        path.proxy.black_hole();
        waits.changes.round()?;
        path.hub.logs("is cut: nothing was heard")?;
        waits.changes.round()?;
        path.proxy.heal();
        waits.finish()?;
        assert_eq!(path.hub.metric("links_made_total")?, 1);
        path.agent.logs("(nothing was heard", 1)
    })
}

fn waits_outlast_a_killed_agent(world: &World) -> Result<()> {
    on_path(world, plain, |path| {
        let env = path.hub.kube_env("one")?;
        let mut waits = path.waits(&path.hub, &env)?;
        path.agent.process.kill();
        waits.changes.round()?;
        path.agent.restart()?;
        waits.changes.round()?;
        path.hub.metric_reaches(STREAM_RESUMES, WATCHES)?;
        waits.finish()
    })
}

fn waits_outlast_the_killed_replica_that_held_the_agent(world: &World) -> Result<()> {
    let (_server, url) = database(world)?;
    on_path(
        world,
        || Hub::replica(binary(), &url, &[]),
        |path| {
            let own = Hub::replica(binary(), &url, &[])?;
            let spare = Hub::replica(binary(), &url, &[])?;
            path.proxy.set_targets(&[path.hub.port, spare.port]);
            let env = own.kube_env("one")?;
            let mut waits = path.waits(&own, &env)?;
            path.hub.process.kill();
            waits.changes.round()?;
            own.metric_reaches(STREAM_RESUMES, WATCHES)?;
            waits.finish()?;
            assert_eq!(
                (own.metric("links_made_total")?, spare.metric("links_made_total")?),
                (0, 1)
            );
            Ok(())
        },
    )
}

fn waits_and_logs_outlast_an_api_server_restart(_: &World) -> Result<()> {
    on_cluster(&SingleNodeCluster::start(binary(), "cluster.local")?, plain, |path| {
        let env = path.hub.kube_env("one")?;
        let space = path.pod(COUNT)?;
        let mut log = env.kubectl(&format!("logs -f -n {space} pod")).start()?;
        assert_eq!(log.line()?, "1\n");
        let mut waits = path.waits(&path.hub, &env)?;
        path.hub.metric_reaches(FOLLOWED, WATCHES + 1)?;
        path.single_node.cluster.restart_api_server()?;
        waits.changes.round()?;
        path.hub.metric_reaches(STREAM_RESUMES, WATCHES + 1)?;
        waits.finish()?;
        assert_is_rest_of(&end_container(path, &space, "")?, log)
    })
}

fn rollout_and_helm_outlast_a_restart_of_the_only_hub(world: &World) -> Result<()> {
    on_path(world, plain, |path| {
        let env = path.hub.kube_env("one")?;
        let waits = path.waits(&path.hub, &env)?;
        path.hub.stop()?;
        path.hub.restart(&[])?;
        path.hub.metric_reaches(FOLLOWED, 3)?;
        // The hub restarts once more, this time without a graceful stop.
        path.hub.restart(&[])?;
        waits.finish_those_that_retry()
    })
}

fn rollout_and_helm_outlast_a_rolling_restart_of_every_replica(world: &World) -> Result<()> {
    let (_server, url) = database(world)?;
    on_path(
        world,
        || Hub::replica(binary(), &url, &[]),
        |path| {
            let balancer = FaultProxy::to(&[])?;
            let mut second = Hub::replica(binary(), &url, &["--url", &balancer.url()])?;
            let mut third = Hub::replica(binary(), &url, &[])?;
            balancer.set_targets(&[second.port, third.port, path.hub.port]);
            path.proxy.set_targets(&[path.hub.port, third.port, second.port]);
            let env = second.kube_env("one")?;
            let waits = path.waits(&second, &env)?;
            for replica in [&mut path.hub, &mut second, &mut third] {
                replica.stop()?;
                env.kubectl("get namespace default").ok()?;
                replica.restart(&[])?;
            }
            path.agent.logs("the hub asks for a new link", 2)?;
            waits.finish_those_that_retry()
        },
    )
}

fn copy_and_run_under_cuts(path: &Path<'_>, env: &KubeEnv) -> Result<()> {
    let space = path.pod(crate::upgrades::WITH_LINGERING_TAR)?;
    eventually("tar is in place", || {
        env.kubectl(&format!("exec -n {space} pod -- test ! -L /bin/tar -a -x /bin/tar")).ok()
    })?;
    let mut data = vec![0; 100_000_000];
    fastrand::Rng::with_seed(1).fill(&mut data);
    fs::write(env.home().join("sent"), &data)?;
    path.proxy.cut_every(SECOND);

    let resumes = || path.hub.metric(LINK_RESUMES);
    let script = "i=0; until [ -e /tmp/done ]; do i=$((i+1)); echo $i; sleep 0.01; done; echo end $i; exit 42";
    let exec = env.kubectl(&format!("exec -n {space} pod -- sh -c")).arg(script).start()?;
    let exec = std::thread::spawn(|| exec.finish());
    for copy in [format!("sent {space}/pod:/tmp/file"), format!("{space}/pod:/tmp/file back")] {
        // The copy is repeated if the machine is so fast that no cut fell within it.
        eventually("a copy has been cut", || {
            let before = resumes().unwrap();
            env.kubectl(&format!("cp {copy}")).ok().unwrap();
            ensure!(resumes()? > before);
            Ok(())
        })?;
    }
    assert!(fs::read(env.home().join("back"))? == data, "the copy differs");
    env.kubectl(&format!("exec -n {space} pod -- touch /tmp/done")).ok()?;
    let exec = exec.join().unwrap()?;
    let count = exec.stdout.lines().count() - 1;
    assert_eq!(
        exec.stdout,
        (1..=count).map(|line| format!("{line}\n")).collect::<String>() + &format!("end {count}\n")
    );
    assert_eq!((exec.code, path.hub.metric("links_made_total")?), (Some(42), 1));
    Ok(())
}

fn cp_and_exec_are_intact_under_a_cut_every_second(world: &World) -> Result<()> {
    on_path(world, plain, |path| copy_and_run_under_cuts(path, &path.hub.kube_env("one")?))
}

/// The caller and each new connection of the agent arrive at a replica that does not hold the link.
fn cp_and_exec_are_intact_under_cuts_through_another_replica(world: &World) -> Result<()> {
    let (_server, url) = database(world)?;
    on_path(
        world,
        || Hub::replica(binary(), &url, &[]),
        |path| {
            let other = Hub::replica(binary(), &url, &[])?;
            path.proxy.set_targets(&[other.port]);
            copy_and_run_under_cuts(path, &other.kube_env("one")?)?;
            assert_eq!(other.metric("links_made_total")?, 0);
            Ok(())
        },
    )
}

/// Counts until `/tmp/done` exists, then closes its output, and exits once `/tmp/exit` exists.
const COUNT: &str = "i=0; until [ -e /tmp/done ]; do i=$((i+1)); echo $i; sleep 0.1; done; \
    printf 'no newline'; exec >&- 2>&-; until [ -e /tmp/exit ]; do sleep 0.1; done";

/// Ends the container, and returns its whole log once another container has replaced it.
fn end_container(path: &Path<'_>, space: &str, flags: &str) -> Result<String> {
    let direct = &path.single_node.cluster.direct;
    direct.kubectl(&format!("exec -n {space} pod -- touch /tmp/done")).ok()?;
    // containerd may report an exit before it has written the last line, and the kubelet then omits that line.
    eventually("the node has the last line", || {
        ensure!(direct.kubectl(&format!("logs -n {space} pod")).ok()?.ends_with("no newline"));
        Ok(())
    })?;
    // The container may end before the command does.
    direct.kubectl(&format!("exec -n {space} pod -- touch /tmp/exit")).run()?;
    let restarted = "jsonpath={.status.containerStatuses[0].restartCount}=1";
    direct.kubectl(&format!("wait -n {space} pod/pod --for {restarted} --timeout 100s")).ok()?;
    direct.kubectl(&format!("logs -n {space} pod --previous {flags}")).ok()
}

/// Asserts that `log`, whose first line has already been read, prints the rest of `whole` and succeeds.
fn assert_is_rest_of(whole: &str, log: towline_testkit::RunningCommand) -> Result<()> {
    let rest = log.finish()?;
    assert_eq!((rest.code, rest.stderr.as_str()), (Some(0), ""));
    assert_eq!(format!("1\n{}", rest.stdout), whole);
    assert_says(&rest.stdout, "no newline");
    Ok(())
}

fn a_followed_log_stays_with_its_container_when_that_restarts_unseen(world: &World) -> Result<()> {
    on_path(world, plain, |path| {
        let space = path.pod(COUNT)?;
        let env = path.hub.kube_env("one")?;
        let mut log = env.kubectl(&format!("logs -f -n {space} pod")).start()?;
        assert_eq!(log.line()?, "1\n");
        path.agent.process.kill();
        let whole = end_container(path, &space, "")?;
        path.agent.restart()?;
        assert_is_rest_of(&whole, log)
    })
}

fn a_followed_log_outlasts_a_killed_agent_and_ends_with_its_container(world: &World) -> Result<()> {
    on_path(world, plain, |path| {
        let space = path.pod(COUNT)?;
        let env = path.hub.kube_env("one")?;
        let mut log = env.kubectl(&format!("logs -f -n {space} pod")).start()?;
        let mut stamped =
            env.kubectl(&format!("logs -f -n {space} pod --timestamps --tail 2")).start()?;
        assert_eq!(log.line()?, "1\n");
        let first = stamped.line()?;
        for restarts in 1..=3 {
            path.agent.restart()?;
            path.hub.metric_reaches(STREAM_RESUMES, 2 * restarts)?;
        }
        let whole = end_container(path, &space, "--timestamps")?;
        let bare: String =
            whole.split_inclusive('\n').map(|line| line.split_once(' ').unwrap().1).collect();
        assert_is_rest_of(&bare, log)?;
        assert!(whole.ends_with(&(first + &stamped.finish()?.ok()?)));
        Ok(())
    })
}

fn a_followed_log_is_cut_when_another_pod_has_taken_its_name(world: &World) -> Result<()> {
    on_path(world, plain, |path| {
        let space = path.pod(COUNT)?;
        let env = path.hub.kube_env("one")?;
        let mut log = env.kubectl(&format!("logs -f -n {space} pod")).start()?;
        log.line()?;
        path.agent.process.kill();
        path.single_node
            .cluster
            .direct
            .kubectl(&format!("delete pod pod -n {space} --grace-period 1"))
            .ok()?;
        path.pod_in(&space, "echo another; exec sleep 3600")?;
        path.agent.restart()?;
        let end = log.finish()?;
        assert!(end.code == Some(1) && !end.stdout.contains("another"), "{end:?}");
        path.hub.logs("its container was replaced")
    })
}

fn an_exec_ends_with_an_error_once_its_agent_is_replaced(world: &World) -> Result<()> {
    on_path(
        world,
        || Hub::start(binary(), &["--resume-timeout", "1h"]),
        |path| {
            let space = path.pod("exec sleep 3600")?;
            let env = path.hub.kube_env("one")?;
            let mut exec = env
                .kubectl(&format!("exec -n {space} pod -- sh -c"))
                .arg("echo begun; sleep 3600")
                .start()?;
            exec.line()?;
            path.agent.restart()?;
            let end = exec.finish()?;
            assert!(end.code == Some(1) && end.stderr.contains("error"), "{end:?}");
            Ok(())
        },
    )
}
