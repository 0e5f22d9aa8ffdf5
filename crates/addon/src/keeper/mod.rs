//! Keeping a cluster's addons as a hub has ordered them. It needs no hub to go on: the last order is
//! in the cluster, beside the inventory.

mod event;
mod one;
mod vigil;

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc, watch};
use towline_api::addon::{AddonState, Order, Report};
use towline_api::{AddonName, Fingerprint, Namespace};
use towline_kube::Client;
use towline_runtime::{Backoff, FailureKind};

use self::one::Keeper;
use crate::api::Api;
use crate::shelf::{Steward, heads};
use crate::{Addon, Key, Manifest};

/// None until the cluster has been read.
pub type Reports = Option<BTreeMap<AddonName, Report>>;

pub struct Charge {
    pub client: Arc<Client>,
    pub home: Namespace,
    /// It stands for the hub and this cluster's name there. Another's addons are left alone.
    pub id: Fingerprint,
    pub reports: watch::Sender<Reports>,
}

/// The latest order that its keeper has not taken yet.
#[derive(Default)]
struct Inbox {
    order: RefCell<Option<Order>>,
    arrived: Notify,
}

impl Inbox {
    fn put(&self, mut order: Order) {
        let earlier =
            self.order.take().and_then(|earlier| earlier.content).filter(|_| !order.leave);
        order.content = order.content.or(earlier);
        self.order.replace(Some(order));
        self.arrived.notify_one();
    }

    async fn next(&self) -> Order {
        loop {
            match self.order.take() {
                Some(order) => return order,
                None => self.arrived.notified().await,
            }
        }
    }
}

/// The objects of each addon's latest order, so that one which moves is not deleted on its way.
type Claims = RefCell<HashMap<AddonName, HashSet<Key>>>;

impl Charge {
    fn report(&self, addon: &AddonName, report: Option<Report>) {
        let report = report.map(Report::bounded);
        self.reports.send_if_modified(|all| {
            let all = all.get_or_insert_default();
            let before = match report.clone() {
                Some(report) => all.insert(addon.clone(), report),
                None => all.remove(addon),
            };
            before != report
        });
    }

    /// An agent that may not read them has none.
    async fn orders_in_cluster(&self) -> Vec<(AddonName, Steward)> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        loop {
            match heads(&Api::new(&self.client, Duration::from_secs(60), &drop), &self.home).await {
                Ok(all) => {
                    let ordered = all
                        .into_iter()
                        .filter_map(|(name, head)| Some((name, head.ok()?.ordered()?.clone())));
                    return ordered.filter(|(_, steward)| steward.id == self.id).collect();
                }
                Err(failure)
                    if failure.kind == FailureKind::Access
                        && failure.message.contains("forbidden") =>
                {
                    return Vec::new();
                }
                Err(failure) => tracing::debug!("cannot list the cluster's addons: {failure}"),
            }
            backoff.wait().await;
        }
    }

    /// Runs until `orders` is closed. An empty list makes it look for addons that another agent has applied.
    pub async fn keep(&self, mut orders: mpsc::Receiver<Vec<Order>>) {
        let (claims, mut inboxes, mut keepers) =
            (Claims::default(), HashMap::new(), FuturesUnordered::new());
        let start = |name: AddonName, order: Steward, inbox: Rc<Inbox>| {
            let addon = Addon {
                client: self.client.clone(),
                name: name.clone(),
                home: self.home.clone(),
                timeout: order.conduct.timeout,
            };
            let keeper = Keeper::new(self, &claims, addon, order);
            async move {
                keeper.run(&inbox).await;
                name
            }
            .boxed_local()
        };
        let mut should_look = true;
        loop {
            if std::mem::take(&mut should_look) {
                // The others go on meanwhile, since one of them may hold a lock.
                let mut looking = std::pin::pin!(self.orders_in_cluster());
                let mut ended = Vec::new();
                let found = loop {
                    tokio::select! {
                        found = &mut looking => break found,
                        Some(name) = keepers.next() => ended.push(name),
                    }
                };
                keepers
                    .extend(ended.into_iter().map(|name| std::future::ready(name).boxed_local()));
                for (addon, order) in found {
                    let Entry::Vacant(place) = inboxes.entry(addon.clone()) else { continue };
                    let (state, message) =
                        (AddonState::Progressing, "its agent has just started".to_owned());
                    self.report(
                        &addon,
                        Some(Report {
                            addon: addon.clone(),
                            edition: order.edition,
                            conduct: None,
                            state,
                            message,
                            drifted: Vec::new(),
                        }),
                    );
                    keepers.push(start(addon, order, Rc::clone(place.insert(Rc::default()))));
                }
                self.reports.send_modify(|all| *all = Some(all.take().unwrap_or_default()));
            }
            let batch = tokio::select! {
                batch = orders.recv() => match batch {
                    Some(batch) => {
                        should_look = batch.is_empty();
                        batch
                    }
                    None => return,
                },
                Some(name) = keepers.next() => {
                    claims.borrow_mut().remove(&name);
                    self.report(&name, None);
                    Vec::from_iter(inboxes.remove(&name).and_then(|inbox| inbox.order.take()))
                }
            };
            for order in batch {
                if let Some(content) = &order.content {
                    let key = |object: &serde_json::Value| {
                        Manifest::key_of(object, content.namespace.as_str())
                    };
                    claims
                        .borrow_mut()
                        .insert(order.addon.clone(), content.objects.iter().map(key).collect());
                }
                if let (false, Some(content), Some(conduct)) =
                    (inboxes.contains_key(&order.addon), &order.content, &order.conduct)
                {
                    let first = Steward {
                        id: self.id,
                        edition: content.edition,
                        conduct: conduct.clone(),
                        has_left: false,
                        was_ready: false,
                    };
                    keepers.push(start(
                        order.addon.clone(),
                        first,
                        inboxes.entry(order.addon.clone()).or_default().clone(),
                    ));
                }
                if let Some(inbox) = inboxes.get(&order.addon) {
                    inbox.put(order);
                }
            }
        }
    }
}

/// Lists the errors after an addon's first, since nobody sees an agent's run but in its report.
fn further_errors(errors: impl Iterator<Item = String>) -> String {
    const LISTED: usize = 19;
    const CHARS_EACH: usize = 300;
    let listed = errors.take(LISTED).map(|error| towline_api::printable(&error, CHARS_EACH));
    listed.map(|error| format!(" | {error}")).collect()
}
