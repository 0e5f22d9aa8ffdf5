//! Leader election by a Lease. No two clocks need agree, because a candidate measures how long the Lease
//! stays unchanged.

use std::convert::Infallible;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::Api;
use crate::client::Client;
use crate::error::Error;
use crate::metadata::object_meta;

const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// A leader that has not renewed for this long stops its work.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u8 = 15;
const LEASE_DURATION: Duration = Duration::from_secs(LEASE_SECONDS as u64);
/// A failure is logged when it begins, and then at this interval.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// One replica's candidacy for a Lease.
pub struct LeaderElection<'a> {
    leases: Api<'a, Lease>,
    name: String,
    identity: String,
}

fn holder(lease: Option<&Lease>) -> Option<&str> {
    lease?.spec.as_ref()?.holder_identity.as_deref()
}

impl<'a> LeaderElection<'a> {
    /// Creates a candidate for the Lease `name`. Its identity is the host's name and a random suffix.
    pub fn new(client: &'a Client, namespace: &str, name: &str) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Self {
            leases: Api::namespaced(client, namespace),
            name: name.to_owned(),
            identity: format!(
                "{}_{:08x}",
                host.trim(),
                u32::from_ne_bytes(towline_pki::random::<4, [u8; 4]>())
            ),
        }
    }

    /// Runs `work` whenever this replica leads, and drops it when it no longer does.
    pub async fn lead(&self, mut work: impl AsyncFnMut() -> Infallible) -> Infallible {
        loop {
            let began = self.acquire().await;
            tracing::info!("this replica leads, by the Lease {}", self.name);
            tokio::select! {
                never = work() => match never {},
                () = self.keep_renewing(began) => tracing::warn!("this replica has lost the Lease {}", self.name),
            }
        }
    }

    /// Releases the Lease, so that another replica can take over at once. Call it after [`Self::lead`] has
    /// been dropped.
    pub async fn resign(&self) {
        let resign = async {
            let lease = self.read().await?;
            if self.is_holder(lease.as_ref()) { self.write(lease, "").await } else { Ok(()) }
        };
        let _ = timeout(RETRY_PERIOD, resign).await;
    }

    fn is_holder(&self, lease: Option<&Lease>) -> bool {
        holder(lease) == Some(&self.identity)
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        self.leases.get_optional(&self.name).await
    }

    /// Writes `holder` to the Lease. It fails with a conflict if the Lease has changed since it was read as
    /// `seen`.
    async fn write(&self, seen: Option<Lease>, holder: &str) -> Result<(), Error> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let written = match seen {
            Some(lease) => self.leases.replace(&self.name, &Lease { spec, ..lease }).await,
            None => {
                self.leases.create(&Lease { metadata: object_meta(None, &self.name), spec }).await
            }
        };
        written.map(drop)
    }

    /// Waits until this replica holds the Lease, and returns when the winning attempt began.
    async fn acquire(&self) -> Instant {
        let mut last_spec = None;
        let mut changed_at = Instant::now();
        let mut warned_at = None::<Instant>;
        loop {
            let began = Instant::now();
            let attempt = async {
                let lease = self.read().await?;
                let spec = lease.as_ref().and_then(|lease| lease.spec.as_ref());
                if spec != last_spec.as_ref() {
                    last_spec = spec.cloned();
                    changed_at = Instant::now();
                }
                let is_free = holder(lease.as_ref()).is_none_or(str::is_empty);
                if is_free
                    || self.is_holder(lease.as_ref())
                    || changed_at.elapsed() >= LEASE_DURATION
                {
                    return self.write(lease, &self.identity).await.map(|()| true);
                }
                Ok(false)
            };
            match attempt.await {
                Ok(true) => return began,
                Err(error)
                    if !error.is_status(StatusCode::CONFLICT)
                        && warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) =>
                {
                    tracing::warn!("cannot take the Lease {}: {error}", self.name);
                    warned_at = Some(began);
                }
                _ => {}
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    async fn keep_renewing(&self, mut renewed: Instant) {
        loop {
            sleep(RETRY_PERIOD).await;
            let began = Instant::now();
            let renew = async {
                match self.read().await? {
                    lease if self.is_holder(lease.as_ref()) => {
                        self.write(lease, &self.identity).await.map(|()| true)
                    }
                    _ => Ok(false),
                }
            };
            match timeout_at(renewed + RENEW_DEADLINE, renew).await {
                Ok(Ok(true)) => renewed = began,
                Ok(Err(_)) if renewed.elapsed() + RETRY_PERIOD < RENEW_DEADLINE => {}
                _ => return,
            }
        }
    }
}
