//! Certificates by ACME: which are due, and where they are stored. Only the leader orders them.

mod challenges;
mod dns;
mod job;
mod order;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use towline_api::{Period, WebUrl};
use towline_kube::{ObjectKey, Reconciled};
use towline_pki::Certificate;
use towline_proxy::Host;
use towline_runtime::Backoff;

use self::challenges::Challenges;
pub use self::dns::{DnsOptions, DnsProviderUrl, InvalidDnsProvider};
use self::job::{Job, JobError, ORDER_TIMEOUT};
pub(super) use self::order::thumbprint;
use super::Controller;
use crate::order::Order;
use crate::secret::ParsedSecret;

const CONCURRENCY: usize = 4;
/// The longest backoff after failures, as a multiple of the first.
const MAX_BACKOFF_FACTOR: u32 = 128;

/// Where and how certificates are ordered.
pub struct AcmeOptions {
    /// The URL of the CA's ACME directory.
    pub directory: WebUrl,
    /// The directory for Ingresses that ask for staging.
    pub staging_directory: WebUrl,
    /// The roots that are trusted for the ACME server. If this is empty, the system's roots are used.
    pub ca: Vec<Certificate>,
    /// The account's contact address. It takes precedence over an Ingress's `acme-email`.
    pub email: Option<String>,
    /// The wait after the first failure. It doubles with each further failure.
    pub retry: Period,
    /// How the DNS challenge is answered. With `None`, no wildcard is ordered.
    pub dns: Option<DnsOptions>,
}

impl AcmeOptions {
    fn directory_for(&self, order: &Order) -> &WebUrl {
        if order.acme.is_staging { &self.staging_directory } else { &self.directory }
    }
}

fn covers(leaf: &Certificate, host: &Host) -> bool {
    // No CA issues a certificate for this label, so only a wildcard covers it.
    leaf.covers(&host.as_str().replace('*', "any_label"))
}

/// Returns when to renew a certificate: after two thirds of its lifetime, or at once if it is missing,
/// lacks a host or is from another issuer.
fn due(parsed: Option<&ParsedSecret>, order: &Order, directory: &WebUrl) -> Timestamp {
    let issuer = parsed.and_then(|parsed| parsed.secret.metadata.annotations.issued_by.as_ref());
    let leaf =
        parsed.and_then(|parsed| parsed.certificate().ok()).map(|certificate| &certificate.leaf);
    let is_right = |leaf: &&std::sync::Arc<Certificate>| {
        issuer.is_none_or(|issuer| *issuer == directory.to_string())
            && order.hosts.iter().all(|host| covers(leaf, host))
    };
    leaf.filter(is_right).map_or(Timestamp::MIN, |leaf| {
        leaf.not_after() - leaf.not_after().duration_since(leaf.not_before()) / 3
    })
}

/// The attempts for one Secret. They start afresh when the order or the Secret's version changes.
struct Attempts {
    about: (Order, Option<String>),
    backoff: Backoff,
    /// The earliest time for the next attempt, or `None` while an order is running.
    not_before: Option<Instant>,
}

/// Returns up to `limit` jobs for the certificates that are due.
fn jobs(
    controller: &Controller,
    options: &AcmeOptions,
    tried: &mut HashMap<ObjectKey, Attempts>,
    limit: usize,
) -> Vec<Job> {
    let table = controller.table.load();
    let snapshot = controller.watches.snapshot.lock();
    let now = Timestamp::now();
    // If an Ingress and a Gateway name one Secret, as during a migration, the Ingress's order holds.
    let orders = BTreeMap::from_iter(snapshot.gateways.orders().iter().chain(&table.orders));
    tried.retain(|secret, tries| tries.not_before.is_none() || orders.contains_key(secret));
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
                let mut backoff = Backoff::new(
                    options.retry.duration(),
                    options.retry.duration() * MAX_BACKOFF_FACTOR,
                );
                // A backoff's first wait is zero, so it is skipped.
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
    orders.into_iter().filter_map(job).take(limit).collect()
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
        let mut challenges =
            Challenges::new(options.dns.as_ref(), &job.secret.namespace, &job.order);
        let dns_wait = options.dns.as_ref().map(|dns| dns.wait.duration()).unwrap_or_default();
        let outcome =
            timeout(ORDER_TIMEOUT + dns_wait, job.run(controller, options, &mut challenges))
                .await
                .unwrap_or(Err(JobError::TimedOut));
        challenges.clean_up().await;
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
        controller.record_event(&job.order.owner, is_warning, reason, &message).await;
        job.secret
    };
    loop {
        tokio::select! {
            () = passes.wait(outcome) => outcome = Reconciled::Done,
            // The backoff also follows a success, to give the watch time to show the new Secret.
            Some(secret) = running.next() => if let Some(tries) = tried.get_mut(&secret) {
                tries.not_before = Some(Instant::now() + tries.backoff.next_wait());
            }
        }
        running.extend(
            jobs(controller, options, &mut tried, CONCURRENCY - running.len())
                .into_iter()
                .map(&run),
        );
    }
}

#[cfg(test)]
mod tests {
    use towline_pki::{Authority, CertificateProfile, Usage};

    use super::*;

    #[test]
    fn only_a_wildcard_certificate_satisfies_an_order_for_a_wildcard() {
        let ca = Authority::generate("test").unwrap();
        let satisfies = |name: &str| {
            let usual = CertificateProfile::new("shop", Usage::Server, Period::from_secs(60));
            let profile = CertificateProfile { hosts: vec![name.to_owned()], ..usual };
            covers(&ca.issue_with_key(&profile).unwrap().0, &"*.shop.test".parse().unwrap())
        };
        assert_eq!(
            ["*.shop.test", "a.shop.test", "shop.test"].map(satisfies),
            [true, false, false]
        );
    }
}
