//! One replica at a time, by a Lease. No two clocks need agree: a waiter counts how long the Lease stays unchanged.

use std::convert::Infallible;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Client, Error};

const BEAT: Duration = Duration::from_secs(2);
/// A leader that has not renewed for this long stops its work.
const FENCE: Duration = Duration::from_secs(10);
const EXPIRY: Duration = Duration::from_secs(15);
/// A failure is logged when it begins, and then at this interval.
const REMINDER: Duration = Duration::from_secs(60);

pub struct Election<'a> {
    client: &'a Client,
    collection: String,
    name: String,
    identity: String,
}

impl<'a> Election<'a> {
    pub fn new(client: &'a Client, namespace: &str, name: &str) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Self {
            client,
            collection: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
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
            let began = self.win().await;
            tracing::info!("this replica leads, by the Lease {}", self.name);
            tokio::select! {
                never = work() => match never {},
                () = self.hold(began) => tracing::warn!("this replica has lost the Lease {}", self.name),
            }
        }
    }

    /// Lets another take over at once. Call it when [`Self::lead`] has been dropped.
    pub async fn resign(&self) {
        let resign = async {
            let lease = self.read().await?;
            if self.is_mine(&lease) { self.write(lease, "").await } else { Ok(()) }
        };
        let _ = timeout(BEAT, resign).await;
    }

    fn is_mine(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == self.identity
    }

    /// Null if there is none.
    async fn read(&self) -> Result<Value, Error> {
        match self.client.get(&format!("{}/{}", self.collection, self.name)).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(Value::Null),
            found => found,
        }
    }

    /// It is a conflict if the Lease has changed since it was read.
    async fn write(&self, mut lease: Value, holder: &str) -> Result<(), Error> {
        let (method, path) = match lease {
            Value::Null => (Method::POST, self.collection.clone()),
            _ => (Method::PUT, format!("{}/{}", self.collection, self.name)),
        };
        lease["metadata"]["name"] = json!(self.name);
        lease["spec"] = json!({
            "holderIdentity": holder,
            "leaseDurationSeconds": EXPIRY.as_secs(),
            "renewTime": format!("{:.6}", Timestamp::now()),
        });
        self.client.call(method, &path, HeaderMap::new(), Some(&lease)).await.map(drop)
    }

    /// When the write that won was begun.
    async fn win(&self) -> Instant {
        let (mut seen, mut told) = ((Value::Null, Instant::now()), None::<Instant>);
        loop {
            let began = Instant::now();
            let attempt = async {
                let lease = self.read().await?;
                if lease["spec"] != seen.0 {
                    seen = (lease["spec"].clone(), Instant::now());
                }
                let is_free = lease["spec"]["holderIdentity"].as_str().is_none_or(str::is_empty);
                if is_free || self.is_mine(&lease) || seen.1.elapsed() >= EXPIRY {
                    return self.write(lease, &self.identity).await.map(|()| true);
                }
                Ok(false)
            };
            match attempt.await {
                Ok(true) => return began,
                Err(error)
                    if !error.is_status(StatusCode::CONFLICT)
                        && told.is_none_or(|at| at.elapsed() >= REMINDER) =>
                {
                    tracing::warn!("cannot take the Lease {}: {error}", self.name);
                    told = Some(began);
                }
                _ => {}
            }
            sleep(BEAT).await;
        }
    }

    async fn hold(&self, mut renewed: Instant) {
        loop {
            sleep(BEAT).await;
            let began = Instant::now();
            let renew = async {
                match self.read().await? {
                    lease if self.is_mine(&lease) => {
                        self.write(lease, &self.identity).await.map(|()| true)
                    }
                    _ => Ok(false),
                }
            };
            match timeout_at(renewed + FENCE, renew).await {
                Ok(Ok(true)) => renewed = began,
                Ok(Err(_)) if renewed.elapsed() + BEAT < FENCE => {}
                _ => return,
            }
        }
    }
}
