//! A deploy job, and a keystroke beside a download, over 100 ms and 10 Mbit/s: directly, and through a near hub.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use towline_testkit::{
    Agent, FarLine, Hub, KubeEnv, LineShape, Netns, PrivateCluster, Run, Shell, SingleNodeCluster,
    eventually, free_port,
};

use super::{median, median_and_range, table_head, target};

const THIN: LineShape =
    LineShape { round_trip: Duration::from_millis(100), megabits: 10, loss: 0.0 };
const PODS: usize = 500;
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/towline/tests/e2e/chart");
const STEPS: [&str; 5] =
    ["kubectl apply", "helm install", "list of 500 pods", "watch of 500 pods", "the whole job"];
const KEYS: usize = 100;

/// Starts a hub at the near end of a line, and its agent at the far end.
pub(super) fn link(
    binary: &Path,
    near: &Netns,
    far: &Netns,
    kubeconfig: &Path,
    flags: &[&str],
) -> Result<(Hub, Agent)> {
    let port = free_port()?;
    let (listen, url) = (format!("0.0.0.0:{port}"), format!("https://{}:{port}", FarLine::NEAR_IP));
    let hub = near.enter(|| Hub::start_on(binary, port, &["--listen", &listen, "--url", &url]))?;
    let join = near.enter(|| hub.add("far"))?;
    let mut agent =
        far.enter(|| hub.agent(kubeconfig, &[("TOWLINE_JOIN", join.as_ref())], flags))?;
    near.enter(|| hub.wait_with("far", &mut agent))?;
    Ok((hub, agent))
}

struct Site {
    node: SingleNodeCluster,
    near: Netns,
    line: FarLine,
    /// The kubeconfigs for the direct way, and for the way through the hub.
    kubeconfigs: [String; 2],
    _parts: (Hub, Agent),
}

impl Site {
    fn start(binary: &Path) -> Result<Self> {
        let (node, near) = (SingleNodeCluster::start(binary, "cluster.local")?, Netns::new()?);
        let line = FarLine::between(&near, &node.inside, 1500, THIN)?;
        let direct = &node.cluster.direct;
        let mut config: serde_json::Value =
            direct.kubectl("config view --raw --flatten -o json").ok()?.parse()?;
        let cluster = &mut config["clusters"][0]["cluster"];
        let server = cluster["server"].as_str().context("no server")?.to_owned();
        cluster["server"] = server.replace("127.0.0.1", FarLine::FAR_IP).into();
        cluster["tls-server-name"] = "127.0.0.1".into();
        node.inside.shell(&format!(
            "sysctl -qw net.ipv4.conf.line.route_localnet=1
             iptables -t nat -I PREROUTING -i line -p tcp --dport {} -j DNAT --to 127.0.0.1",
            server.rsplit(':').next().unwrap_or_default()
        ))?;
        let crowd =
            PrivateCluster::deployment().replace("replicas: 3", &format!("replicas: {PODS}"));
        direct.kubectl("create namespace crowd").ok()?;
        direct
            .kubectl("create -n crowd -f -")
            .run_with(&(crowd + "      nodeSelector: {pool: absent}\n"))?
            .ok()?;
        direct.kubectl("run pod --image busybox:local --stdin --tty --attach=false").ok()?;
        direct.kubectl("wait pod/pod --for condition=Ready --timeout 100s").ok()?;
        eventually("the pods exist", || {
            ensure!(direct.kubectl("get pods -n crowd -o name").ok()?.lines().count() == PODS);
            Ok(())
        })?;
        let parts = link(binary, &near, &node.inside, node.cluster.plane.admin_kubeconfig(), &[])?;
        let tunnelled = near.enter(|| parts.0.cli("kubeconfig far").ok())?;
        Ok(Self { node, near, line, kubeconfigs: [config.to_string(), tunnelled], _parts: parts })
    }

    /// Returns a client that has empty caches.
    fn client(&self, way: usize) -> Result<KubeEnv> {
        let mut env = KubeEnv::new(&self.kubeconfigs[way])?;
        env.move_into(&self.near);
        Ok(env)
    }

    /// Returns the seconds and the megabytes of each step, and then of all.
    fn job(&self, way: usize) -> Result<[[f64; 2]; 5]> {
        let direct = &self.node.cluster.direct;
        direct.kubectl("create namespace job").ok()?;
        let env = self.client(way)?;
        let manifest = PrivateCluster::deployment().replace("replicas: 3", "replicas: 0");
        let steps: [&dyn Fn() -> Result<()>; 4] = [
            &|| env.kubectl("apply -n job -f -").run_with(&manifest)?.ok().map(drop),
            &|| env.command("helm").args(["install", "shop", CHART, "-n", "job"]).ok().map(drop),
            &|| env.kubectl("get pods -n crowd -o json").ok().map(drop),
            &|| {
                let mut watch =
                    env.kubectl("get --raw /api/v1/namespaces/crowd/pods?watch=1").start()?;
                (0..PODS).try_for_each(|_| watch.line().map(drop))
            },
        ];
        let mut costs = [[0.0; 2]; 5];
        for (index, step) in steps.into_iter().enumerate() {
            let (start, before) = (Instant::now(), self.line.bytes());
            step()?;
            costs[index] =
                [start.elapsed().as_secs_f64(), (self.line.bytes() - before) as f64 / 1e6];
            costs[4] = [0, 1].map(|column| costs[4][column] + costs[index][column]);
        }
        direct.kubectl("delete namespace job").ok()?;
        Ok(costs)
    }

    /// Prints the table of the job, and returns the ratios of its time and of its bytes.
    fn compare_jobs(&self, title: &str, rounds: u8) -> Result<[f64; 2]> {
        let samples =
            (0..rounds).map(|_| Ok([self.job(0)?, self.job(1)?])).collect::<Result<Vec<_>>>()?;
        table_head(&[title, "direct s", "hub s", "direct MB", "hub MB"]);
        let middle = |step: usize, column: usize, way: usize| {
            median(samples.iter().map(|it| it[way][step][column]))
        };
        for (step, name) in STEPS.into_iter().enumerate() {
            println!(
                "| {name} | {:.2} | {:.2} | {:.3} | {:.3} |",
                middle(step, 0, 0),
                middle(step, 0, 1),
                middle(step, 1, 0),
                middle(step, 1, 1)
            );
        }
        Ok([0, 1].map(|column| middle(4, column, 1) / middle(4, column, 0)))
    }

    /// Prints a row, and returns the median echo in round trips.
    fn echo(&self, name: &str, way: usize, bulk: Option<&str>) -> Result<f64> {
        let env = self.client(way)?;
        let mut shell =
            Shell::start(&env, "kubectl exec -it pod -- sh -c 'echo ready; cat > /dev/null'")?;
        shell.shows("ready")?;
        let transfer = bulk.map(|line| env.command("sh").args(["-c", line]).start()).transpose()?;
        std::thread::sleep(Duration::from_secs(if transfer.is_some() { 4 } else { 0 }));
        let (began, before) = (Instant::now(), self.line.bytes());
        let mut times = Vec::new();
        while times.len() < KEYS && began.elapsed() < Duration::from_secs(20) {
            let start = Instant::now();
            shell.press("x")?;
            shell.shows("x")?;
            times.push(start.elapsed().as_secs_f64() * 1000.0);
            std::thread::sleep(Duration::from_millis(37));
        }
        let megabits = (self.line.bytes() - before) as f64 * 8e-6 / began.elapsed().as_secs_f64();
        times.sort_by(f64::total_cmp);
        println!(
            "| {name} | {} | {:.0} | {megabits:.1} |",
            median_and_range(times.iter().copied(), 0),
            times[times.len() * 9 / 10]
        );
        let ended = transfer.map(|it| it.interrupt()).transpose()?;
        ensure!(ended.is_none() || megabits > 1.0, "the transfer has stalled: {ended:?}");
        std::thread::sleep(Duration::from_secs(3));
        Ok(median(times) / 1000.0 / THIN.round_trip.as_secs_f64())
    }
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    const DOWNLOAD: Option<&str> = Some("exec kubectl exec pod -- cat /dev/urandom > /dev/null");
    const UPLOAD: Option<&str> = Some("exec kubectl exec -i pod -- wc -c < /dev/urandom");
    let site = Site::start(binary)?;
    let first = site.compare_jobs("the first job of a hub", 1)?;
    let [time, bytes] = site.compare_jobs("later jobs", rounds)?;
    table_head(&["echo of a key", "median ms", "90th percentile ms", "Mbit/s on the line"]);
    site.echo("direct, beside a download", 0, DOWNLOAD)?;
    let echo = site.echo("hub, beside a download", 1, DOWNLOAD)?.max(site.echo(
        "hub, beside an upload",
        1,
        UPLOAD,
    )?);
    site.line.set_shape(LineShape { loss: 0.01, ..THIN });
    site.echo("1% loss: direct, beside a download", 0, DOWNLOAD)?;
    site.echo("1% loss: hub, beside a download", 1, DOWNLOAD)?;
    site.compare_jobs("later jobs, with 1% loss", rounds.min(3))?;
    println!();
    target(
        time <= 0.65,
        &format!(
            "a job takes at most 0.65 of the direct time ({time:.2}; the hub's first {:.2})",
            first[0]
        ),
    );
    target(
        bytes <= 0.2,
        &format!("and a fifth of the bytes ({bytes:.2}; the hub's first {:.2})", first[1]),
    );
    target(
        echo <= 1.5,
        &format!("an echo beside a bulk transfer takes at most 1.5 round trips ({echo:.2})"),
    );
    Ok(())
}
