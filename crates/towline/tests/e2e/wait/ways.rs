//! The fault suite's faults between a wait and the API server, with no hub.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use towline_testkit::{Cluster, FaultProxy, KubeEnv, Nginx, Run, RunningCommand, free_port};

use super::{Space, hear};
use crate::World;
use crate::access::assert_fails;

suite! {
    Unprivileged: [
        it_outlasts_a_cut_every_second,
        it_outlasts_a_black_hole,
        it_outlasts_api_server_restarts_and_a_lost_place,
        it_keeps_its_deadline_when_the_server_hangs_or_is_away,
        silence_does_not_pass_for_stability,
    ],
    Root: [it_outlasts_an_idle_timeout_of_three_seconds, it_outlasts_throttling],
}

const SECOND: Duration = Duration::from_secs(1);

/// A Service that gets its address from the test, and a way to it that the test can break.
struct Scene<'a> {
    space: Space<'a>,
    via: KubeEnv,
}

impl<'a> Scene<'a> {
    fn new(cluster: &'a Cluster, via: KubeEnv) -> Result<Self> {
        let space = Space::new(&cluster.direct)?;
        space.kubectl("create service loadbalancer door --tcp 80").ok()?;
        Ok(Self { space, via })
    }

    fn over_wire(cluster: &'a Cluster) -> Result<(Self, FaultProxy)> {
        let wire = FaultProxy::to(&[cluster.port()?])?;
        let kubeconfig = fs::read_to_string(cluster.direct.kubeconfig())?.replace(
            &format!("127.0.0.1:{}", cluster.port()?),
            &format!("127.0.0.1:{}", wire.port),
        );
        Ok((Self::new(cluster, KubeEnv::new(&kubeconfig)?)?, wire))
    }

    fn behind(cluster: &'a Cluster, nginx: &Nginx) -> Result<Self> {
        let kubeconfig = format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]\nusers: [{{name: a, user: {{token: {}}}}}]
clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:{}', certificate-authority: {:?}}}}}]",
            cluster.admin_token()?,
            nginx.port,
            nginx.tls.ca()
        );
        Self::new(cluster, KubeEnv::new(&kubeconfig)?)
    }

    fn begin(&self, flags: &str) -> Result<RunningCommand> {
        self.space.wait_via(&self.via, &format!("svc/door {flags}")).start()
    }

    fn waiting(&self, flags: &str) -> Result<RunningCommand> {
        let waiting = self.begin(flags)?;
        hear(&waiting, "no load balancer").map(|()| waiting)
    }

    fn give_address(&self) -> Result<()> {
        self.space.set_status("svc/door", "loadBalancer: {ingress: [{ip: 192.0.2.7}]}")
    }
}

fn ends_well(waiting: RunningCommand) -> Result<()> {
    assert_eq!(waiting.finish()?.ok()?, "192.0.2.7\n");
    Ok(())
}

fn it_outlasts_an_idle_timeout_of_three_seconds(world: &World) -> Result<()> {
    let cluster = world.cluster()?;
    let nginx = Nginx::cutting_idle("127.0.0.1", free_port()?, cluster.port()?, "3s")?;
    let scene = Scene::behind(cluster, &nginx)?;
    let waiting = scene.waiting("")?;
    towline_testkit::eventually("it has been cut three times", || {
        anyhow::ensure!(nginx.process.log().matches("upstream timed out").count() >= 3);
        Ok(())
    })?;
    scene.give_address()?;
    ends_well(waiting)
}

fn it_outlasts_throttling(world: &World) -> Result<()> {
    let cluster = world.cluster()?;
    let server = format!(
        "location / {{ add_header Retry-After 1 always; if (-f $root/busy) {{ return 429; }}
        proxy_pass https://127.0.0.1:{}; proxy_http_version 1.1; proxy_buffering off; }}",
        cluster.port()?
    );
    let nginx = Nginx::start("127.0.0.1", free_port()?, "", "", &server)?;
    let (scene, busy) = (Scene::behind(cluster, &nginx)?, nginx.root().join("busy"));
    let watching = scene.waiting("")?;
    fs::write(&busy, "")?;
    let both = [watching, scene.begin("")?];
    both.iter().try_for_each(|waiting| hear(waiting, "429"))?;
    scene.give_address()?;
    fs::remove_file(&busy)?;
    both.into_iter().try_for_each(ends_well)
}

fn it_outlasts_a_cut_every_second(world: &World) -> Result<()> {
    let (scene, wire) = Scene::over_wire(world.cluster()?)?;
    wire.cut_every(SECOND);
    let waiting = scene.waiting("")?;
    while wire.connections() < 5 {
        scene.space.kubectl(&format!("label svc/door --overwrite n={}", fastrand::u32(..))).ok()?;
        assert!(!waiting.stderr()?.contains("\nerror: "), "{}", waiting.stderr()?);
    }
    scene.give_address()?;
    ends_well(waiting)
}

fn it_outlasts_a_black_hole(world: &World) -> Result<()> {
    let (scene, wire) = Scene::over_wire(world.cluster()?)?;
    let waiting = scene.waiting("")?;
    wire.black_hole();
    scene.give_address()?;
    hear(&waiting, "nothing was heard")?;
    wire.heal();
    ends_well(waiting)
}

fn it_outlasts_api_server_restarts_and_a_lost_place(_: &World) -> Result<()> {
    let cluster = Cluster::start()?;
    let (scene, wire) = Scene::over_wire(&cluster)?;
    let (held, direct) = (scene.waiting("")?, scene.space.wait("svc/door").start()?);
    hear(&direct, "no load balancer")?;
    cluster.restart_api_server()?;
    // A new API server knows no change from before it began, and answers a watch from then with 410.
    wire.set_targets(&[]);
    wire.cut();
    scene.give_address()?;
    ends_well(direct)?;
    cluster.restart_api_server()?;
    wire.set_targets(&[cluster.port()?]);
    ends_well(held)
}

fn it_keeps_its_deadline_when_the_server_hangs_or_is_away(world: &World) -> Result<()> {
    let (scene, wire) = Scene::over_wire(world.cluster()?)?;
    let waiting = scene.waiting("--timeout 10s")?;
    wire.black_hole();
    assert_fails(scene.begin("--timeout 1s")?.finish()?, 3, "has not answered");
    assert_fails(
        waiting.finish()?,
        3,
        "timed out after 10s: service/door: progressing: no load balancer",
    );
    drop(wire);
    assert_fails(scene.begin("--timeout 2s")?.finish()?, 4, "cannot reach the API server");
    Ok(())
}

fn silence_does_not_pass_for_stability(world: &World) -> Result<()> {
    let (scene, wire) = Scene::over_wire(world.cluster()?)?;
    scene.give_address()?;
    let waiting = scene.begin("--stable-for 6s --timeout 10s")?;
    hear(&waiting, "it is at")?;
    wire.black_hole();
    assert_eq!(waiting.finish()?.code, Some(3));
    Ok(())
}
