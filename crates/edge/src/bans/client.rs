//! Asks all replicas about their bans, and merges their answers.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use tokio::time::{Instant, sleep};
use towline_kube::Client;
use towline_proxy::{Ban, BanQuery};
use towline_runtime::{Failure, FailureKind};

use super::{BanAnswer, BanRequest, Mailbox, Messages, ReplicaEntry};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Another client's request that stays for this long has been abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(60);
/// The room for all answers, which leaves space in a Secret's 1 MiB for replicas that are just starting.
const ANSWER_BYTES: usize = 600_000;
const MAX_REMOVAL_TRIES: usize = 10;

/// What the replicas have answered.
#[derive(Default)]
pub struct BanReport {
    /// The bans that were listed or lifted. A ban that several replicas have is in here once.
    pub bans: Vec<Ban>,
    /// Whether a replica has more bans than its answer had room for.
    pub is_cut: bool,
    /// One sentence for each replica that has not answered, or could not reach Redis.
    pub problems: Vec<String>,
}

fn answer_to(id: u64, entry: &ReplicaEntry) -> Option<&BanAnswer> {
    entry.answer.as_ref().filter(|answer| answer.id == id)
}

fn report(id: u64, messages: &Messages) -> BanReport {
    let mut report = BanReport::default();
    for (replica, entry) in &messages.replicas {
        let Some(answer) = answer_to(id, entry) else {
            report
                .problems
                .push(format!("the replica {replica} has not answered within {ANSWER_TIMEOUT:?}"));
            continue;
        };
        report.bans.extend(answer.bans.iter().cloned());
        report.is_cut |= answer.is_cut;
        report
            .problems
            .extend(answer.failure.iter().map(|cause| format!("the replica {replica}: {cause}")));
    }
    report.bans.sort_by_cached_key(|ban| (ban.address, ban.site.clone(), Reverse(ban.seconds)));
    report.bans.dedup_by(|a, b| (a.address, &a.site) == (b.address, &b.site));
    report
}

/// Writes the request, once no other client's is under way.
async fn submit(mailbox: &Mailbox<'_>, id: u64, query: &BanQuery) -> Result<(), Failure> {
    let deadline = Instant::now() + SUBMIT_TIMEOUT;
    let mut other = (None, Instant::now());
    while Instant::now() < deadline {
        let messages = mailbox.read().await?;
        if messages.replicas.is_empty() {
            return Err(Failure::failed(format!(
                "no running edge with bans has an entry in the Secret {}; check --namespace and --class, and that a route has bans switched on",
                mailbox.secret
            )));
        }
        let pending = messages.request.as_ref().map(|request| request.id);
        if pending != other.0 {
            other = (pending, Instant::now());
        }
        if pending.is_none() || other.1.elapsed() >= ABANDONED_AFTER {
            let max_bytes = ANSWER_BYTES / messages.replicas.len().max(2);
            match mailbox
                .set_request(Some(&BanRequest { id, query: query.clone(), max_bytes }), &messages)
                .await
            {
                Err(error) if error.is_status(StatusCode::CONFLICT) => {}
                outcome => return Ok(outcome?),
            }
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(Failure::new(FailureKind::TimedOut, "other requests about bans are under way; try again"))
}

/// Removes the request. If that fails, the next client takes it for abandoned.
async fn withdraw(mailbox: &Mailbox<'_>, id: u64) {
    for _ in 0..MAX_REMOVAL_TRIES {
        let Ok(messages) = mailbox.read().await else { return };
        let is_own = messages.request.as_ref().is_some_and(|request| request.id == id);
        if !is_own || mailbox.set_request(None, &messages).await.is_ok() {
            return;
        }
    }
}

/// Has every replica of the edge of this namespace and class list or lift the bans that `query` selects.
pub fn query_bans<'a>(
    client: &'a Client,
    namespace: &'a str,
    class: &'a str,
    query: &'a BanQuery,
) -> LocalBoxFuture<'a, Result<BanReport, Failure>> {
    Box::pin(async move {
        let mailbox = Mailbox::new(client, namespace, class);
        let id = fastrand::u64(..);
        submit(&mailbox, id, query).await?;
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        loop {
            sleep(POLL_INTERVAL).await;
            let messages = mailbox.read().await?;
            let is_complete =
                messages.replicas.values().all(|entry| answer_to(id, entry).is_some());
            if is_complete || Instant::now() >= deadline {
                withdraw(&mailbox, id).await;
                return Ok(report(id, &messages));
            }
        }
    })
}
