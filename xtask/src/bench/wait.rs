//! `towline wait` beside `kubectl wait`, on a real API server with no hub.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Cluster, Http, Run, eventually, peak_resident_kib};

use super::{median, table_head, target};

const PODS: &str = "/api/v1/namespaces/default/pods";
const MANY: usize = 1000;
const ALL: usize = 10_000;
/// Time enough for either program to have its watch open.
const SETTLING: Duration = Duration::from_millis(500);

struct Fixture<'a> {
    cluster: Cluster,
    http: Http,
    /// The paths of kubectl and of towline, in that order.
    programs: [&'a Path; 2],
}

/// Returns a pod that no scheduler takes, so that only the benchmark writes its status.
fn pod(number: usize, ready: &str) -> Value {
    let env: Value = (0..20)
        .map(|index| json!({"name": format!("SETTING_{index}"), "value": "x".repeat(40)}))
        .collect();
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{number}"), "labels": {"app": "web"}},
        "spec": {"schedulerName": "none", "containers": [{"name": "main", "image": "web", "env": env}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
    })
}

impl Fixture<'_> {
    fn send(&self, method: &str, path: &str, body: &Value) -> Result<()> {
        let mut reply = self.http.send(method, path, &body.to_string())?;
        ensure!(reply.status < 300, "{}", reply.text()?);
        reply.skip_rest().map(drop)
    }

    fn set_ready(&self, number: usize, ready: &str) -> Result<()> {
        self.send("PUT", &format!("{PODS}/pod-{number}/status"), &pod(number, ready))
    }

    fn make(&self, numbers: std::ops::Range<usize>) -> Result<()> {
        eprintln!("Making {} pods", numbers.len());
        let one = |number| {
            self.send("POST", PODS, &pod(number, "True"))
                .and_then(|()| self.set_ready(number, "True"))
        };
        scope(|threads| {
            let parts: Vec<_> = (0..4)
                .map(|part| numbers.clone().skip(part).step_by(4))
                .map(|mut part| threads.spawn(move || part.try_for_each(one)))
                .collect();
            parts.into_iter().try_for_each(|part| part.join().ok().context("a thread panicked")?)
        })
    }

    fn wait(&self, program: usize, arguments: &str) -> Command {
        let mut command = self.cluster.direct.command(self.programs[program]);
        command.args(["wait", "--timeout", "30m"]).args(arguments.split(' '));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Returns the milliseconds from sending a change until the program has exited.
    fn reaction(&self, program: usize) -> Result<f64> {
        self.set_ready(0, "False")?;
        let mut waiting = self.wait(program, "pod/pod-0 --for condition=Ready").spawn()?;
        sleep(SETTLING);
        ensure!(waiting.try_wait()?.is_none(), "it did not wait");
        let started = Instant::now();
        self.set_ready(0, "True")?;
        ensure!(waiting.wait()?.success());
        Ok(started.elapsed().as_secs_f64() * 1000.0)
    }

    fn seconds_for_many(&self, program: usize) -> Result<f64> {
        let started = Instant::now();
        ensure!(self.wait(program, "pods -l app=web --for condition=Ready").status()?.success());
        Ok(started.elapsed().as_secs_f64())
    }

    /// Returns the API server's count of namespaced pod watches. The controllers watch the whole cluster, and
    /// so are not counted.
    fn open_watches(&self) -> Result<u64> {
        let metrics = self.http.get("/metrics")?.text()?;
        let is_ours = |line: &&str| {
            line.starts_with("apiserver_longrunning_requests{")
                && line.contains(r#"resource="pods""#)
                && !line.contains(r#"scope="cluster""#)
        };
        metrics
            .lines()
            .filter(is_ours)
            .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?))
            .sum()
    }

    /// Counts the open watches while towline waits for a file of many pods, none of which meets the condition.
    fn watches_for_many(&self) -> Result<u64> {
        let manifest: String =
            (0..MANY).map(|number| format!("{}\n", pod(number, "True"))).collect();
        let waiting =
            self.wait(1, "-f - --for condition=Ready=False").start_with(manifest.as_bytes())?;
        eventually("it has seen them", || {
            (waiting.stderr()?.lines().count() == MANY).then_some(()).context("it has not")
        })?;
        sleep(SETTLING);
        self.open_watches()
    }

    /// Returns towline's peak memory in MiB, from its start until every pod has been deleted.
    fn peak_for_all(&self) -> Result<f64> {
        let waiting = self.wait(1, "--for no-running-pods").start()?;
        eventually("it has seen them", || {
            waiting.stderr()?.find(&format!("{ALL} running")).context("it has not")
        })?;
        let mut peak = peak_resident_kib(waiting.id())?;
        for number in 0..ALL {
            peak = peak.max(peak_resident_kib(waiting.id())?);
            self.send("DELETE", &format!("{PODS}/pod-{number}"), &json!({}))?;
        }
        waiting.finish()?.ok()?;
        Ok(peak as f64 / 1024.0)
    }
}

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let cluster = Cluster::start()?;
    cluster.direct.kubectl("wait --for create serviceaccount/default").ok()?;
    let fixture = Fixture {
        http: cluster.http()?.with("Content-Type: application/json"),
        cluster,
        programs: [Path::new("kubectl"), binary],
    };
    fixture.make(0..1)?;
    let mut reactions = [Vec::new(), Vec::new()];
    for round in 0..usize::from(rounds) * 6 {
        for program in [round % 2, 1 - round % 2] {
            reactions[program].push(fixture.reaction(program)?);
        }
    }
    fixture.make(1..MANY)?;
    // kubectl takes minutes, at a pace that its own rate limit sets.
    let many = [
        fixture.seconds_for_many(0)?,
        median((0..rounds).map(|_| fixture.seconds_for_many(1)).collect::<Result<Vec<_>>>()?),
    ];
    let watches = fixture.watches_for_many()?;
    fixture.make(MANY..ALL)?;
    let peak = fixture.peak_for_all()?;
    let reactions = reactions.map(median);

    table_head(&["wait", "change to exit, p50 ms", "1,000 pods, s"]);
    for (index, name) in ["kubectl", "towline"].into_iter().enumerate() {
        println!("| {name} | {:.1} | {:.2} |", reactions[index], many[index]);
    }
    println!();
    target(
        reactions[1] <= reactions[0].min(50.0),
        "no longer than kubectl from a change to the exit, and under 50 ms",
    );
    target(
        many[0] / many[1] >= 20.0,
        &format!("1,000 objects 20 times sooner ({:.0} times)", many[0] / many[1]),
    );
    target(watches == 1, &format!("one watch for 1,000 names ({watches})"));
    target(peak < 100.0, &format!("no-running-pods over 10,000 pods under 100 MiB ({peak:.1})"));
    Ok(())
}
