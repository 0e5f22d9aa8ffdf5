//! Certificates by ACME: which are due, and where they are stored. Only the leader orders them.

mod job;
mod order;

use std::collections::HashMap;
use std::convert::Infallible;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use towline_api::{Period, WebUrl};
use towline_kube::{ObjectKey, Reconciled};
use towline_pki::Certificate;
use towline_runtime::Backoff;

use self::job::{Job, JobError, ORDER_TIME};
pub(super) use self::order::thumbprint;
use super::Controller;
use crate::ingress::Order;
use crate::secret::ParsedSecret;

const AT_ONCE: usize = 4;
/// The longest wait after failures, in first waits.
const MAX_WAITS: u32 = 128;

/// Where and how certificates are ordered.
pub struct AcmeOptions {
    pub directory: WebUrl,
    /// For Ingresses that ask for staging.
    pub staging_directory: WebUrl,
    /// With none, the system's roots.
    pub ca: Vec<Certificate>,
    pub email: Option<String>,
    /// After the first failure. It doubles.
    pub retry: Period,
}

impl AcmeOptions {
    fn directory_for(&self, order: &Order) -> &WebUrl {
        if order.acme.is_staging { &self.staging_directory } else { &self.directory }
    }
}

/// When two thirds of its life are over. One that is of no use is due now.
fn due(parsed: Option<&ParsedSecret>, order: &Order, directory: &WebUrl) -> Timestamp {
    let issuer = parsed.and_then(|parsed| parsed.secret.metadata.annotations.issued_by.as_ref());
    let leaf =
        parsed.and_then(|parsed| parsed.certificate().ok()).map(|certificate| &certificate.leaf);
    let is_right = |leaf: &&std::sync::Arc<Certificate>| {
        issuer.is_none_or(|issuer| *issuer == directory.to_string())
            && order.hosts.iter().all(|host| leaf.covers(host.as_str()))
    };
    leaf.filter(is_right).map_or(Timestamp::MIN, |leaf| {
        leaf.not_after() - leaf.not_after().duration_since(leaf.not_before()) / 3
    })
}

/// What has been tried for one Secret, as it was then.
struct Attempts {
    about: (Order, Option<String>),
    backoff: Backoff,
    /// None while it is being ordered.
    not_before: Option<Instant>,
}

/// Those that are due, up to `room`.
fn jobs(
    controller: &Controller,
    options: &AcmeOptions,
    tried: &mut HashMap<ObjectKey, Attempts>,
    room: usize,
) -> Vec<Job> {
    let table = controller.table.load();
    let snapshot = controller.watches.snapshot.lock();
    let now = Timestamp::now();
    tried.retain(|secret, tries| tries.not_before.is_none() || table.orders.contains_key(secret));
    let job = |(secret, order): (&ObjectKey, &Order)| {
        let parsed = snapshot.cluster.secrets.get(secret);
        if due(parsed, order, options.directory_for(order)) > now {
            return None;
        }
        let metadata = parsed.map(|parsed| &parsed.secret.metadata);
        let about = (order.clone(), metadata.map(|metadata| metadata.resource_version.clone()));
        match tried.get_mut(secret) {
            Some(tries)
                if tries
                    .not_before
                    .is_none_or(|at| tries.about == about && at > Instant::now()) =>
            {
                return None;
            }
            Some(tries) if tries.about == about => tries.not_before = None,
            _ => {
                let mut backoff =
                    Backoff::new(options.retry.duration(), options.retry.duration() * MAX_WAITS);
                // Its first wait is none.
                backoff.next_wait();
                tried.insert(
                    secret.clone(),
                    Attempts { about: about.clone(), backoff, not_before: None },
                );
            }
        }
        let is_foreign = metadata.is_some_and(|metadata| metadata.annotations.issued_by.is_none());
        Some(Job { secret: secret.clone(), order: about.0, version: about.1, is_foreign })
    };
    table.orders.iter().filter_map(job).take(room).collect()
}

pub(crate) async fn reconcile_certificates(
    controller: &Controller,
    options: &AcmeOptions,
) -> Infallible {
    let mut passes = controller.leader_loop();
    let mut outcome = Reconciled::Partly;
    let mut tried = HashMap::<_, Attempts>::new();
    let mut running = FuturesUnordered::new();
    let run = async |job: Job| {
        let outcome = timeout(ORDER_TIME, job.run(controller, options))
            .await
            .unwrap_or(Err(JobError::TimedOut));
        let hosts = Vec::from_iter(job.order.hosts.iter().map(|host| host.as_str())).join(", ");
        let (counter, is_warning, reason, message) = match outcome {
            Ok(end) => (
                &controller.metrics.issued,
                false,
                "CertificateIssued",
                format!("the Secret {} has a certificate for {hosts} until {end}", job.secret.name),
            ),
            Err(cause) => (
                &controller.metrics.failed_orders,
                true,
                "CertificateFailed",
                format!("cannot get a certificate for {hosts}: {cause}"),
            ),
        };
        counter.inc();
        controller.record_event(&job.order.ingress, is_warning, reason, &message).await;
        job.secret
    };
    loop {
        tokio::select! {
            () = passes.wait(outcome) => outcome = Reconciled::Done,
            // Also after a success, until the watch shows the new Secret.
            Some(secret) = running.next() => if let Some(tries) = tried.get_mut(&secret) {
                tries.not_before = Some(Instant::now() + tries.backoff.next_wait());
            }
        }
        running.extend(
            jobs(controller, options, &mut tried, AT_ONCE - running.len()).into_iter().map(&run),
        );
    }
}
