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

/// A Service that gets its address from the test, and a route to the API server that the test can break.
struct ServiceFixture<'a> {
    space: Space<'a>,
    kube_env: KubeEnv,
}

impl<'a> ServiceFixture<'a> {
    fn new(cluster: &'a Cluster, kube_env: KubeEnv) -> Result<Self> {
        let space = Space::new(&cluster.direct)?;
        space.kubectl("create service loadbalancer door --tcp 80").ok()?;
        Ok(Self { space, kube_env })
    }

    fn behind_fault_proxy(cluster: &'a Cluster) -> Result<(Self, FaultProxy)> {
        let proxy = FaultProxy::to(&[cluster.port()?])?;
        let kubeconfig = fs::read_to_string(cluster.direct.kubeconfig())?.replace(
            &format!("127.0.0.1:{}", cluster.port()?),
            &format!("127.0.0.1:{}", proxy.port),
        );
        Ok((Self::new(cluster, KubeEnv::new(&kubeconfig)?)?, proxy))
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

    fn start_wait(&self, flags: &str) -> Result<RunningCommand> {
        self.space.wait_via(&self.kube_env, &format!("svc/door {flags}")).start()
    }

    fn waiting(&self, flags: &str) -> Result<RunningCommand> {
        let waiting = self.start_wait(flags)?;
        hear(&waiting, "no load balancer").map(|()| waiting)
    }

    fn give_address(&self) -> Result<()> {
        self.space.set_status("svc/door", "loadBalancer: {ingress: [{ip: 192.0.2.7}]}")
    }
}

fn assert_prints_address(waiting: RunningCommand) -> Result<()> {
    assert_eq!(waiting.finish()?.ok()?, "192.0.2.7\n");
    Ok(())
}

fn it_outlasts_an_idle_timeout_of_three_seconds(world: &World) -> Result<()> {
    let cluster = world.cluster()?;
    let nginx = Nginx::cutting_idle("127.0.0.1", free_port()?, cluster.port()?, "3s")?;
    let fixture = ServiceFixture::behind(cluster, &nginx)?;
    let waiting = fixture.waiting("")?;
    towline_testkit::eventually("it has been cut three times", || {
        anyhow::ensure!(nginx.process.log().matches("upstream timed out").count() >= 3);
        Ok(())
    })?;
    fixture.give_address()?;
    assert_prints_address(waiting)
}

fn it_outlasts_throttling(world: &World) -> Result<()> {
    let cluster = world.cluster()?;
    let server = format!(
        "location / {{ add_header Retry-After 1 always; if (-f $root/busy) {{ return 429; }}
        proxy_pass https://127.0.0.1:{}; proxy_http_version 1.1; proxy_buffering off; }}",
        cluster.port()?
    );
    let nginx = Nginx::start("127.0.0.1", free_port()?, "", "", &server)?;
    let fixture = ServiceFixture::behind(cluster, &nginx)?;
    let busy = nginx.root().join("busy");
    let watching = fixture.waiting("")?;
    fs::write(&busy, "")?;
    let both = [watching, fixture.start_wait("")?];
    both.iter().try_for_each(|waiting| hear(waiting, "429"))?;
    fixture.give_address()?;
    fs::remove_file(&busy)?;
    both.into_iter().try_for_each(assert_prints_address)
}

fn it_outlasts_a_cut_every_second(world: &World) -> Result<()> {
    let (fixture, proxy) = ServiceFixture::behind_fault_proxy(world.cluster()?)?;
    proxy.cut_every(SECOND);
    let waiting = fixture.waiting("")?;
    while proxy.connections() < 5 {
        fixture
            .space
            .kubectl(&format!("label svc/door --overwrite n={}", fastrand::u32(..)))
            .ok()?;
        assert!(!waiting.stderr()?.contains("\nerror: "), "{}", waiting.stderr()?);
    }
    fixture.give_address()?;
    assert_prints_address(waiting)
}

fn it_outlasts_a_black_hole(world: &World) -> Result<()> {
    let (fixture, proxy) = ServiceFixture::behind_fault_proxy(world.cluster()?)?;
    let waiting = fixture.waiting("")?;
    proxy.black_hole();
    fixture.give_address()?;
    hear(&waiting, "nothing was heard")?;
    proxy.heal();
    assert_prints_address(waiting)
}

fn it_outlasts_api_server_restarts_and_a_lost_place(_: &World) -> Result<()> {
    let cluster = Cluster::start()?;
    let (fixture, proxy) = ServiceFixture::behind_fault_proxy(&cluster)?;
    let held = fixture.waiting("")?;
    let direct = fixture.space.wait("svc/door").start()?;
    hear(&direct, "no load balancer")?;
    cluster.restart_api_server()?;
    // A new API server knows no change from before it began, and answers a watch from then with 410.
    proxy.set_targets(&[]);
    proxy.cut();
    fixture.give_address()?;
    assert_prints_address(direct)?;
    cluster.restart_api_server()?;
    proxy.set_targets(&[cluster.port()?]);
    assert_prints_address(held)
}

fn it_keeps_its_deadline_when_the_server_hangs_or_is_away(world: &World) -> Result<()> {
    let (fixture, proxy) = ServiceFixture::behind_fault_proxy(world.cluster()?)?;
    let waiting = fixture.waiting("--timeout 10s")?;
    proxy.black_hole();
    assert_fails(fixture.start_wait("--timeout 1s")?.finish()?, 3, "has not answered");
    assert_fails(
        waiting.finish()?,
        3,
        "timed out after 10s: service/door: progressing: no load balancer",
    );
    drop(proxy);
    assert_fails(fixture.start_wait("--timeout 2s")?.finish()?, 4, "cannot reach the API server");
    Ok(())
}

fn silence_does_not_pass_for_stability(world: &World) -> Result<()> {
    let (fixture, proxy) = ServiceFixture::behind_fault_proxy(world.cluster()?)?;
    fixture.give_address()?;
    let waiting = fixture.start_wait("--stable-for 6s --timeout 10s")?;
    hear(&waiting, "it is at")?;
    proxy.black_hole();
    assert_eq!(waiting.finish()?.code, Some(3));
    Ok(())
}
