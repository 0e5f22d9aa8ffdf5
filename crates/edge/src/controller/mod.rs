//! The edge's controller. Every replica watches the API server, and the leader also writes to it.

mod acme;
mod bans;
mod events;
mod gateways;
mod open_sockets;
mod protection;
mod status;
mod stream_ports;
mod traces;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::watch;
use towline_kube::{Client, Event, EventRecorder, ObjectKey, ReconcileLoop, Reconciled, SecretRef};
use towline_proxy::RouteTable;
use towline_waf::Diagnostics;

pub use self::acme::{AcmeOptions, DnsOptions, DnsProviderUrl, InvalidDnsProvider};
pub(crate) use self::bans::BanResponder;
pub(crate) use self::gateways::Gateways;
pub use self::protection::{CrowdSec, GeoFiles, ProtectionOptions};
pub use self::status::Publish;
pub(crate) use self::traces::Exporter;
pub use self::traces::{Collector, InvalidCollector, TraceOptions, otlp_headers};
use crate::firewall::InstalledRules;
use crate::ingress::{ContestedHosts, Translation};
use crate::metrics::Metrics;
use crate::order::Owner;
use crate::sources::Sources;
use crate::watches::Watches;

const COMPONENT: &str = "towline-edge";
/// The leader's loops run again after this time, even if nothing has changed.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between two passes of a leader's loop, which leaves the thread free for the route
/// table.
const DEBOUNCE: Duration = Duration::from_millis(500);

pub(crate) struct Controller {
    pub(crate) watches: Watches,
    pub(crate) table: ArcSwap<Translation>,
    /// The part of `table` that the proxy serves.
    pub(crate) routes: Arc<ArcSwap<RouteTable>>,
    pub(crate) gateways: Gateways,
    pub(crate) metrics: Metrics,
    /// The Secret with the ACME account's key, the challenge's key, the owners of hosts and the ports of Gateways.
    /// The Lease has its name too.
    pub(crate) own_secret: ObjectKey,
    pub(crate) default_certificate: Option<ObjectKey>,
    /// Signals each time that the table has caught up with a change. It is false until the first table.
    pub(crate) settled: watch::Sender<bool>,
}

impl Controller {
    pub(crate) fn client(&self) -> &Client {
        self.watches.reader.client()
    }

    /// Paces one of the leader's loops, which begins by waiting with [`Reconciled::Partly`].
    fn leader_loop(&self) -> ReconcileLoop<bool> {
        ReconcileLoop::new(self.settled.subscribe())
            .resync_every(RESYNC_INTERVAL)
            .debounce(DEBOUNCE)
    }

    /// Waits until a route has asked for a feature.
    async fn until_asked_for(&self, feature: fn(&Sources) -> bool) {
        let mut changes = self.watches.snapshot.lock().cluster.sources.changes.subscribe();
        while !feature(&self.watches.snapshot.lock().cluster.sources) {
            let _ = changes.changed().await;
        }
    }

    pub(crate) fn own_secret_api(&self) -> SecretRef<'_> {
        SecretRef::new(self.client(), &self.own_secret.namespace, &self.own_secret.name)
    }

    fn stored_owners(&self) -> ContestedHosts {
        let snapshot = self.watches.snapshot.lock();
        let text = snapshot
            .cluster
            .secrets
            .get(&self.own_secret)
            .and_then(|parsed| parsed.secret.text(|data| &data.hosts));
        text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    fn rebuild(&self) {
        let stored_owners = self.stored_owners();
        let last = self.table.load_full();
        let mut snapshot = self.watches.snapshot.lock();
        let mut table = snapshot.table(&stored_owners, &last);
        let secrets = &snapshot.cluster.secrets;
        let routes = Arc::make_mut(&mut table.routes);
        routes.default_certificate = self
            .default_certificate
            .as_ref()
            .and_then(|key| secrets.get(key)?.last_good())
            .cloned();
        routes.acme_thumbprint = secrets
            .get(&self.own_secret)
            .and_then(|parsed| acme::thumbprint(&parsed.secret.text(|data| &data.account)?));
        let is_first = self.metrics.tables.inc() == 0;
        if let (Some(key), None) = (&self.default_certificate, &routes.default_certificate)
            && (is_first || last.routes.default_certificate.is_some())
        {
            tracing::warn!(
                "the Secret {key} of --default-certificate does not exist, or holds no usable certificate"
            );
        }
        self.routes.store(table.routes.clone());
        self.table.store(Arc::new(table));
    }

    /// Rebuilds the route table after each change, once all kinds have been listed.
    pub(crate) async fn reconcile_table(&self) -> Infallible {
        self.watches.snapshot.synced().await;
        let mut passes = ReconcileLoop::new(self.watches.snapshot.subscribe()).throttled();
        let mut holder = None;
        let mut logged_notes = Vec::new();
        loop {
            let is_changed;
            let current_holder;
            {
                let snapshot = self.watches.snapshot.lock();
                is_changed = snapshot.is_changed;
                current_holder = snapshot.class_holder().map(str::to_owned);
            }
            if let Some(other) = current_holder.as_ref().filter(|_| current_holder != holder) {
                tracing::warn!(
                    "its IngressClass belongs to the controller {other}, so no Ingress of that class is served; choose another --class"
                );
            }
            holder = current_holder;
            if is_changed {
                self.rebuild();
                let notes = self.watches.snapshot.lock().nginx.notes();
                for note in notes.iter().filter(|note| !logged_notes.contains(*note)) {
                    tracing::warn!("{}", towline_api::printable(note, 1000));
                }
                logged_notes = notes;
            }
            self.settled.send_replace(true);
            passes.wait(Reconciled::Done).await;
        }
    }

    pub(crate) async fn reload_rules(&self, installed: Option<InstalledRules>) -> Infallible {
        let Some(installed) = installed else { return std::future::pending().await };
        let report = |loaded: Result<_, Diagnostics>| {
            self.metrics.has_bad_rules.set(loaded.is_err().into());
            match loaded {
                Ok(rules) => self.watches.snapshot.lock().set_rules(rules),
                Err(problems) => {
                    let cause = towline_api::printable(&problems.summary(), 1000);
                    tracing::warn!(
                        "the last good rules stay in use, as the new cannot be loaded: {cause}"
                    );
                }
            }
            self.watches.snapshot.notify();
        };
        installed.follow(report).await
    }

    /// Logs `message` and records it as an Event on `owner`. It returns false if that failed.
    async fn record_event(
        &self,
        owner: &Owner,
        is_warning: bool,
        reason: &str,
        message: &str,
    ) -> bool {
        let key = owner.key();
        let uid = match owner {
            Owner::Other { uid, .. } => Some(uid.clone()),
            Owner::Ingress(_) => {
                let snapshot = self.watches.snapshot.lock();
                snapshot.ingresses.get(key).map(|known| known.ingress.metadata.uid.clone())
            }
        };
        let Some(uid) = uid else { return true };
        let resource = owner.resource();
        let kind = &resource.kind;
        let line = towline_api::printable(message, 1000);
        match is_warning {
            true => tracing::warn!("{kind} {key}: {line}"),
            false => tracing::info!("{kind} {key}: {line}"),
        }
        let event = Event {
            resource: &resource,
            namespace: Some(&key.namespace),
            name: &key.name,
            uid: &uid,
            is_warning,
            reason,
            message,
        };
        EventRecorder::new(self.client(), COMPONENT)
            .record(&event)
            .await
            .inspect_err(|error| {
                tracing::warn!("cannot raise an Event on the {kind} {key}: {error}")
            })
            .is_ok()
    }

    /// Stores the order in which namespaces claimed each shared host, for replicas that start later.
    async fn store_host_owners(&self) -> Infallible {
        let mut passes = self.leader_loop();
        passes.wait(Reconciled::Partly).await;
        loop {
            let contested = self.table.load().contested();
            if contested != self.stored_owners() {
                let text = serde_json::json!(contested).to_string();
                if let Err(error) = self
                    .own_secret_api()
                    .write("towline-edge-hosts", "hosts.json", &text, None)
                    .await
                {
                    tracing::warn!(
                        "cannot store the owners of hosts in the Secret {}: {error}",
                        self.own_secret
                    );
                }
            }
            passes.wait(Reconciled::Done).await;
        }
    }

    pub(crate) async fn lead(&self, publish: &Publish, acme: &AcmeOptions) -> Infallible {
        tokio::select! {
            never = events::record_findings(self) => never,
            never = status::publish_addresses(self, publish) => never,
            never = self.store_host_owners() => never,
            never = gateways::lead(self) => never,
            never = protection::create_challenge_key(self) => never,
            never = acme::reconcile_certificates(self, acme) => never,
        }
    }
}
