//! Answers `towline edge bans` for this replica. [`crate::bans`] describes the messages.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};
use towline_proxy::Proxy;

use super::Controller;
use crate::bans::{BanAnswer, BanRequest, HEARTBEAT_INTERVAL, Mailbox, ReplicaEntry};

const RETRY_INTERVAL: Duration = Duration::from_secs(3);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// The most that a ban takes in JSON, besides its site.
const BAN_BYTES: usize = 80;

pub(crate) struct BanResponder<'a> {
    controller: &'a Controller,
    proxy: &'a Proxy,
    mailbox: Mailbox<'a>,
    /// The replica's name, which differs from that of every other process.
    name: String,
    has_entry: Cell<bool>,
}

impl<'a> BanResponder<'a> {
    pub(crate) fn new(controller: &'a Controller, proxy: &'a Proxy, class: &str) -> Self {
        let mut host = towline_runtime::env_var("HOSTNAME").unwrap_or_else(|| "edge".to_owned());
        host.retain(|c| c.is_ascii_alphanumeric() || c == '-');
        let mailbox = Mailbox::new(controller.client(), &controller.own_secret.namespace, class);
        let name = format!("{host:.63}.{:08x}", fastrand::u32(..));
        Self { controller, proxy, mailbox, name, has_entry: Cell::new(false) }
    }

    fn request(&self) -> Option<BanRequest> {
        let snapshot = self.controller.watches.snapshot.lock();
        let secret = &snapshot.cluster.secrets.get(&self.mailbox.secret)?.secret;
        serde_json::from_str(&secret.text(|data| &data.ban_request)?).ok()
    }

    async fn answer(&self, BanRequest { id, query, max_bytes }: BanRequest) -> BanAnswer {
        let mut bans = Vec::new();
        let failure = self.proxy.query_bans(&query, &mut bans).await.err();
        for ban in bans.iter().filter(|_| query.lifts) {
            tracing::info!(
                "the ban of {} from {} is lifted",
                ban.address,
                towline_api::printable(&ban.site, 320)
            );
        }
        bans.sort();
        let count = bans.len();
        let mut bytes = 0;
        bans.retain(|ban| {
            bytes += ban.site.len() + BAN_BYTES;
            bytes <= max_bytes
        });
        BanAnswer {
            id,
            is_cut: bans.len() < count,
            bans,
            failure: failure.map(|cause| cause.to_string()),
        }
    }

    async fn write(&self, entry: &ReplicaEntry) -> Result<(), towline_kube::Error> {
        self.has_entry.set(true);
        self.mailbox.set_entry(&self.name, Some(entry)).await?;
        if entry.answer.is_none() {
            for dead in self.mailbox.read().await?.dead {
                self.mailbox.set_entry(&dead, None).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn run(&self) -> Infallible {
        self.controller.until_asked_for(|sources| sources.has_bans).await;
        let mut settled = self.controller.settled.subscribe();
        // A request from before this replica may have been abandoned, and must not lift a later ban.
        let stale = self.request().map(|request| request.id);
        let mut entry = ReplicaEntry {
            written: Timestamp::now(),
            answer: stale.map(|id| BanAnswer {
                id,
                bans: Vec::new(),
                is_cut: false,
                failure: None,
            }),
        };
        let mut due = Instant::now();
        let mut is_failing = false;
        loop {
            let answered = entry.answer.as_ref().map(|answer| answer.id);
            match self.request() {
                Some(request) if Some(request.id) == answered => {}
                Some(request) => {
                    entry.answer = Some(self.answer(request).await);
                    due = Instant::now();
                }
                None => entry.answer = None,
            }
            if Instant::now() >= due {
                entry.written = Timestamp::now();
                let outcome = self.write(&entry).await;
                if let Err(error) = &outcome
                    && !is_failing
                {
                    let secret = &self.mailbox.secret;
                    tracing::warn!(
                        "towline edge bans cannot see this replica: cannot write the Secret {secret}: {error}"
                    );
                }
                is_failing = outcome.is_err();
                due = Instant::now() + if is_failing { RETRY_INTERVAL } else { HEARTBEAT_INTERVAL };
            }
            let _ = timeout_at(due, settled.changed()).await;
        }
    }

    /// Removes this replica's entry, so that no client waits for its answer.
    pub(crate) async fn leave(&self) {
        if self.has_entry.get() {
            let _ = timeout(LEAVE_TIMEOUT, self.mailbox.set_entry(&self.name, None)).await;
        }
    }
}
