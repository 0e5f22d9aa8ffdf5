//! How soon a push is applied, how that grows with the fleet, and what an idle source costs.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser};
use towline_runtime::yaml;
use towline_testkit::{
    Agent, Cluster, GitServer, Http, Hub, KubeEnv, Nginx, Run, WorkTree, free_port,
};

use super::{median, resident_mib, table_head, target};

const SECRET: &str = "the-secret-of-the-webhook";
const OBJECTS: usize = 10;
const FLEETS: [usize; 2] = [20, 200];
const IDLE_INTERVALS: u32 = 10;
/// The size of a file that no Addon reads, by which a download is told from a check.
const BALLAST_BYTES: usize = 64_000;

/// A hub, and a repository that it follows.
struct Site {
    hub: Hub,
    server: GitServer,
    tree: WorkTree,
    /// The name of the file that holds the manifests.
    file: &'static str,
}

impl Site {
    fn start(binary: &Path, file: &'static str) -> Result<Self> {
        let server = GitServer::start("")?;
        let site = Self {
            hub: Hub::start(binary, &[])?,
            tree: server.repository("acme/fleet")?,
            server,
            file,
        };
        let ballast: String = (0..BALLAST_BYTES / 32)
            .map(|number| towline_pki::digest(&number.to_be_bytes()).to_string())
            .collect();
        site.tree.write(&[("ballast", &ballast)])?;
        site.apply("Receiver", json!({"secret": SECRET}))?;
        site.push("first").map(|()| site)
    }

    fn apply(&self, kind: &str, spec: Value) -> Result<()> {
        let object = json!({"apiVersion": "towline.dev/v1", "kind": kind, "metadata": {"name": "bench"}, "spec": spec});
        self.hub.cli("apply --wait -f -").run_with(&object.to_string())?.ok().map(drop)
    }

    fn follow(&self, interval: &str) -> Result<()> {
        let source = json!({"git": self.server.source("git/acme/fleet.git", json!({"path": "app"}))?, "interval": interval});
        self.apply("Addon", json!({"source": source, "clusters": {}, "waves": []}))
    }

    /// Pushes ConfigMaps that all say `word`. In a template, each cluster has a namespace of its own.
    fn push(&self, word: &str) -> Result<()> {
        let namespace = if self.file.ends_with(".j2") { "{{ cluster.name }}" } else { "default" };
        let one = |number| {
            format!(
                "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: map-{number}\n  namespace: {namespace}\ndata:\n  word: {word}\n"
            )
        };
        self.tree.push(word, &[(self.file, &(0..OBJECTS).map(one).collect::<String>())]).map(drop)
    }

    fn send_webhook(&self) -> Result<()> {
        let sender = self.hub.http()?.with(&format!("X-Gitlab-Token: {SECRET}"));
        let reply = sender.send(
            "POST",
            "/towline/v1/receivers/bench",
            r#"{"project": {"path_with_namespace": "acme/fleet"}}"#,
        )?;
        ensure!(reply.status == 202, "the webhook got {}", reply.status);
        Ok(())
    }

    /// Returns the size of each response that the Git server has sent.
    fn responses(&self) -> Result<Vec<usize>> {
        self.server
            .requests()?
            .iter()
            .map(|line| Ok(line.split(' ').nth(3).context("no size")?.parse()?))
            .collect()
    }

    /// Pushes, and returns the seconds from the webhook until `count` ConfigMaps say the new word, and how many
    /// downloads that took.
    fn roll_out(&self, api: &Http, word: &str, count: usize) -> Result<(f64, usize)> {
        self.push(word)?;
        let before = self.responses()?.len();
        let version: Value = api.get("/api/v1/configmaps?limit=1")?.text()?.parse()?;
        let from = version["metadata"]["resourceVersion"].as_str().context("no version")?;
        let mut watch = api.get(&format!("/api/v1/configmaps?watch=1&resourceVersion={from}"))?;
        let started = Instant::now();
        self.send_webhook()?;
        let wanted = format!("\"data\":{{\"word\":\"{word}\"}}");
        let mut pending = String::new();
        let mut seen = 0;
        while seen < count {
            pending += &String::from_utf8(watch.chunk()?.context("the watch has ended")?)?;
            let complete = pending.rfind('\n').map_or(0, |end| end + 1);
            seen += pending.drain(..complete).as_str().matches(&wanted).count();
        }
        let seconds = started.elapsed().as_secs_f64();
        let downloads =
            self.responses()?[before..].iter().filter(|bytes| **bytes >= BALLAST_BYTES).count();
        self.hub.cli("sync --wait").ok()?;
        Ok((seconds, downloads))
    }
}

/// Starts real agents on one control plane. A proxy gives each its own namespace in place of `kube-system`,
/// so that each has its own inventory.
fn simulated_clusters(
    hub: &Hub,
    cluster: &Cluster,
    proxy: &Nginx,
    count: usize,
) -> Result<Vec<Agent>> {
    let ca = std::fs::read_to_string(proxy.tls.ca())?;
    let api = cluster.http()?.with("Content-Type: application/json");
    let start = |number: usize| {
        let name = format!("of{count}-{number}");
        api.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}).to_string())?
            .text()?;
        let mut config = Kubeconfig::default();
        let server =
            KubeconfigCluster::new(format!("https://127.0.0.1:{}/{name}", proxy.port), Some(&ca));
        config.add(
            "simulated",
            None,
            server,
            KubeconfigUser::Token { token: cluster.admin_token()? },
        );
        hub.connect(
            &name,
            &KubeEnv::new(&yaml::write_for_kubectl(&config))?.kubeconfig(),
            &["--no-admin-binding"],
        )
    };
    (0..count).map(start).collect()
}

fn fleets(binary: &Path, cluster: &Cluster, rounds: u8) -> Result<()> {
    let location = "location / { rewrite ^/([^/]+)/api/v1/namespaces/kube-system/(secrets.*) /api/v1/namespaces/$1/$2 break; rewrite ^/[^/]+(.*) $1 break;
        proxy_pass https://api; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_buffering off; proxy_read_timeout 1h; }";
    let upstream =
        format!("upstream api {{ server 127.0.0.1:{}; keepalive 1000; }}", cluster.port()?);
    let proxy = Nginx::start("127.0.0.1", free_port()?, "http2", &upstream, location)?;
    let api = cluster.http()?;
    table_head(&[
        "clusters",
        "s from the webhook to the last object",
        "ms for each cluster",
        "downloads of a commit",
        "the hub's MiB",
    ]);
    let mut results = Vec::new();
    for count in FLEETS {
        let site = Site::start(binary, "app/all.yaml.j2")?;
        let _agents = simulated_clusters(&site.hub, cluster, &proxy, count)?;
        site.follow("1h")?;
        let samples = (0..rounds)
            .map(|round| site.roll_out(&api, &format!("of{count}-round{round}"), count * OBJECTS))
            .collect::<Result<Vec<_>>>()?;
        let seconds = median(samples.iter().map(|(seconds, _)| *seconds));
        let downloads = Vec::from_iter(samples.iter().map(|(_, downloads)| *downloads));
        let each = seconds * 1000.0 / count as f64;
        println!(
            "| {count} | {seconds:.2} | {each:.1} | {downloads:?} | {:.0} |",
            resident_mib(&[site.hub.process.id()])?
        );
        results.push((each, downloads));
    }
    println!();
    target(
        results[1].1.iter().all(|downloads| *downloads == 1),
        "a commit is fetched once for 200 clusters",
    );
    let ratio = results[1].0 / results[0].0;
    target(
        ratio <= 1.25,
        &format!(
            "time grows linearly from 20 clusters to 200 ({ratio:.2} times as long for each cluster)"
        ),
    );
    Ok(())
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let cluster = Cluster::start()?;
    let site = Site::start(binary, "app/all.yaml")?;
    let agent = site.hub.connect("one", cluster.plane.admin_kubeconfig(), &[])?;
    site.follow("1h")?;
    let api = cluster.http()?;
    let one = |round| {
        site.roll_out(&api, &format!("round{round}"), OBJECTS).map(|(seconds, _)| seconds * 1000.0)
    };
    let times = (0..u32::from(rounds) * 4).map(one).collect::<Result<Vec<_>>>()?;
    let slowest = times.iter().copied().fold(0.0, f64::max);

    site.follow("1s")?;
    sleep(Duration::from_millis(1500));
    let before = site.responses()?.len();
    sleep(Duration::from_secs(IDLE_INTERVALS.into()));
    let idle = site.responses()?.split_off(before);
    let largest = idle.iter().copied().max().unwrap_or(0);
    table_head(&["one cluster", ""]);
    println!(
        "| ms from the webhook to {OBJECTS} objects applied, median and slowest | {:.0}, {slowest:.0} |",
        median(times)
    );
    println!(
        "| requests in {IDLE_INTERVALS} idle intervals, and the largest response's bytes | {}, {largest} |\n",
        idle.len()
    );
    target(slowest < 1000.0, "from a webhook to the objects applied takes under 1 s");
    target(
        idle.len().abs_diff(IDLE_INTERVALS as usize) <= 1 && largest < 1000,
        "an idle source costs one small request for each interval",
    );
    drop((agent, site));
    fleets(binary, &cluster, rounds)
}
