//! A client that writes and reads through the hub while a test does something to the plane.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{Http, Hub, KubeEnv, Run};

const PACE: Duration = Duration::from_millis(100);
/// Secrets are written, since they also depend on the encryption key.
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

/// What the client saw.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    acknowledged: BTreeSet<String>,
    pub(super) failed_writes: Vec<String>,
    reads: usize,
    failed_reads: Vec<String>,
}

fn call(http: &Http, method: &str, path: &str, body: &str) -> Result<()> {
    let mut reply = http.send(method, path, body)?;
    let text = reply.text()?;
    ensure!(
        reply.status < 300,
        "{} {method} {path}: {} {text}",
        jiff::Timestamp::now(),
        reply.status
    );
    Ok(())
}

fn run_client(http: &Http, label: &str, is_done: &AtomicBool) -> Outcome {
    let mut outcome = Outcome::default();
    for number in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
        let name = format!("{label}-{number}");
        let secret = json!({"metadata": {"name": name, "labels": {"load": label}}, "stringData": {"name": name}});
        let mut paths = vec![format!("{SECRETS}?fieldSelector=metadata.name={name}")];
        match call(http, "POST", SECRETS, &secret.to_string()) {
            Ok(()) => {
                paths.push(format!("{SECRETS}/{name}"));
                outcome.acknowledged.insert(name);
            }
            Err(error) => outcome.failed_writes.push(format!("{error:#}")),
        }
        for path in paths {
            outcome.reads += 1;
            outcome
                .failed_reads
                .extend(call(http, "GET", &path, "").err().map(|error| format!("{error:#}")));
        }
        std::thread::sleep(PACE);
    }
    outcome
}

/// Stops the client even if the work beside it panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs `work` beside the client. Fails if a read failed, or if an acknowledged write is missing afterwards.
pub(super) fn under_load(
    hub: &Hub,
    env: &KubeEnv,
    label: &str,
    work: impl FnOnce() -> Result<()>,
) -> Result<Outcome> {
    let http = hub.http()?.bearer(&env.token()?).with("Content-Type: application/json");
    let is_done = AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        let client = scope.spawn(|| run_client(&http, label, &is_done));
        let stop = Stop(&is_done);
        work()?;
        drop(stop);
        anyhow::Ok(client.join().unwrap())
    })?;
    let Outcome { acknowledged, failed_writes, reads, failed_reads } = &outcome;
    eprintln!(
        "{label}: {} writes, {reads} reads, failed writes: {failed_writes:#?}",
        acknowledged.len()
    );
    ensure!(failed_reads.is_empty() && !acknowledged.is_empty(), "{label}: {failed_reads:#?}");
    let stored = env
        .kubectl(&format!("get secrets -l load={label} -o jsonpath={{..metadata.name}}"))
        .ok()?;
    let stored = BTreeSet::from_iter(stored.split(' ').map(String::from));
    assert_eq!(Vec::from_iter(acknowledged.difference(&stored)), [""; 0], "{label}");
    Ok(outcome)
}
