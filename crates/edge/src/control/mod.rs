//! The edge's side towards the API server. Every replica follows it; the one that leads also writes to it.

mod events;
mod mirror;
mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use towline_kube::{Client, Event, ObjectKey, Resource, Secret};
use towline_waf::Problems;

pub(crate) use self::mirror::Mirror;
pub use self::status::Publish;
use crate::acme::{self, AcmeOptions};
use crate::firewall::InstalledRules;
use crate::metrics::Metrics;
use crate::table::{Contested, Table};

const COMPONENT: &str = "towline-edge";
/// The leader's work looks again after this time, also if nothing has changed.
const RETRY: Duration = Duration::from_secs(10);
/// And no sooner than this after its last look, so that it leaves the thread to the route table.
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Control {
    pub(crate) mirror: Mirror,
    pub(crate) table: Arc<ArcSwap<Table>>,
    pub(crate) metrics: Arc<Metrics>,
    /// The Secret with the ACME account's key and the owners of hosts. The Lease has its name too.
    pub(crate) home: ObjectKey,
    pub(crate) default_certificate: Option<ObjectKey>,
    /// It is marked when the table has caught up with a change.
    pub(crate) settled: watch::Sender<bool>,
}

/// Paces one of the leader's loops.
pub(crate) struct Rounds(watch::Receiver<bool>);

impl Rounds {
    pub(crate) async fn next(&mut self) {
        let _ = timeout(RETRY, self.0.changed()).await;
        sleep(PAUSE).await;
        self.0.mark_unchanged();
    }
}

impl Control {
    pub(crate) fn client(&self) -> &Client {
        self.mirror.way.client()
    }

    pub(crate) fn rounds(&self) -> Rounds {
        let mut changes = self.settled.subscribe();
        changes.mark_changed();
        Rounds(changes)
    }

    pub(crate) fn home_secret(&self) -> Secret<'_> {
        Secret::new(self.client(), &self.home.namespace, &self.home.name)
    }

    fn remembered(&self) -> Contested {
        let snapshot = self.mirror.snapshot.lock();
        let text = snapshot
            .cluster
            .secrets
            .get(&self.home)
            .and_then(|vault| vault.secret.text(|data| &data.hosts));
        text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    fn rebuild(&self) {
        let (remembered, last) = (self.remembered(), self.table.load_full());
        let mut snapshot = self.mirror.snapshot.lock();
        let mut table = snapshot.table(&remembered, &last);
        let secrets = &snapshot.cluster.secrets;
        table.default_identity = self
            .default_certificate
            .as_ref()
            .and_then(|key| secrets.get(key)?.last_good())
            .cloned();
        table.thumbprint = secrets
            .get(&self.home)
            .and_then(|vault| acme::thumbprint(&vault.secret.text(|data| &data.account)?));
        let is_first = self.metrics.tables.inc() == 0;
        if let (Some(key), None) = (&self.default_certificate, &table.default_identity)
            && (is_first || last.default_identity.is_some())
        {
            tracing::warn!(
                "the Secret {key} of --default-certificate does not exist, or holds no usable certificate"
            );
        }
        self.table.store(Arc::new(table));
    }

    /// Keeps the table true, from when all has been listed.
    pub(crate) async fn keep_table(&self) -> Infallible {
        self.mirror.synced().await;
        let (mut holder, mut told) = (None, Vec::new());
        loop {
            let began = Instant::now();
            let (is_changed, its_holder) = {
                let snapshot = self.mirror.snapshot.lock();
                (snapshot.is_changed, snapshot.class_holder().map(str::to_owned))
            };
            if let Some(other) = its_holder.as_ref().filter(|_| its_holder != holder) {
                tracing::warn!(
                    "its IngressClass belongs to the controller {other}, so no Ingress of that class is served; choose another --class"
                );
            }
            holder = its_holder;
            if is_changed {
                self.rebuild();
                let notes = self.mirror.snapshot.lock().nginx.notes();
                for note in notes.iter().filter(|note| !told.contains(*note)) {
                    tracing::warn!("{}", towline_api::printable(note, 1000));
                }
                told = notes;
            }
            self.settled.send_replace(true);
            // A storm of changes takes at most half of this thread.
            sleep(began.elapsed()).await;
            self.mirror.changed.notified().await;
        }
    }

    pub(crate) async fn keep_rules(&self, installed: Option<InstalledRules>) -> Infallible {
        let Some(installed) = installed else { return std::future::pending().await };
        let report = |loaded: Result<_, Problems>| {
            self.metrics.has_bad_rules.set(loaded.is_err().into());
            match loaded {
                Ok(rules) => self.mirror.snapshot.lock().set_rules(rules),
                Err(problems) => {
                    let cause = towline_api::printable(&problems.brief(), 1000);
                    tracing::warn!(
                        "the last good rules stay in use, as the new cannot be loaded: {cause}"
                    );
                }
            }
            self.mirror.changed.notify_one();
        };
        installed.follow(report).await
    }

    /// False if it could not be told.
    pub(crate) async fn tell(
        &self,
        ingress: &ObjectKey,
        (is_warning, reason): (bool, &str),
        message: &str,
    ) -> bool {
        let uid = self
            .mirror
            .snapshot
            .lock()
            .ingresses
            .get(ingress)
            .map(|known| known.ingress.metadata.uid.clone());
        let (Some(uid), resource) = (uid, Resource::built_in("Ingress")) else { return true };
        let line = towline_api::printable(message, 1000);
        match is_warning {
            true => tracing::warn!("Ingress {ingress}: {line}"),
            false => tracing::info!("Ingress {ingress}: {line}"),
        }
        let event = Event {
            resource: &resource,
            namespace: Some(&ingress.namespace),
            name: &ingress.name,
            uid: &uid,
            is_warning,
            reason,
            message,
        };
        event
            .raise(self.client(), COMPONENT)
            .await
            .inspect_err(|error| {
                tracing::warn!("cannot raise an Event on the Ingress {ingress}: {error}")
            })
            .is_ok()
    }

    /// Stores who came first to each host that several namespaces name, for replicas that start later.
    async fn remember_owners(&self) -> Infallible {
        let mut rounds = self.rounds();
        loop {
            rounds.next().await;
            let contested = self.table.load().contested();
            if contested != self.remembered() {
                let text = serde_json::json!(contested).to_string();
                if let Err(error) = self
                    .home_secret()
                    .write("towline-edge-hosts", ("hosts.json", &text), None)
                    .await
                {
                    tracing::warn!(
                        "cannot store the owners of hosts in the Secret {}: {error}",
                        self.home
                    );
                }
            }
        }
    }

    pub(crate) async fn lead(&self, publish: &Publish, acme: &AcmeOptions) -> Infallible {
        tokio::select! {
            never = events::keep_telling(self) => never,
            never = status::keep_publishing(self, publish) => never,
            never = self.remember_owners() => never,
            never = acme::keep_certificates(self, acme) => never,
        }
    }
}
