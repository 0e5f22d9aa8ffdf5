//! Keeping a cluster's addons as a hub has ordered them. It needs no hub to go on: the last order is
//! in the cluster, beside the inventory.

mod drift;
mod event;
mod readiness;
mod reconciler;
mod report;

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc, watch};
use towline_api::link::addon::{AddonState, AddonStatus, DesiredAddon};
use towline_api::{AddonName, Fingerprint, Namespace};
use towline_kube::Client;
use towline_runtime::Backoff;

use self::reconciler::Reconciler;
use crate::addon::Addon;
use crate::api::ApiSession;
use crate::inventory::head::HubOwner;
use crate::inventory::listing::list_heads;
use crate::manifest::{Manifest, ObjectId};

/// None until the cluster has been read.
pub type Reports = Option<BTreeMap<AddonName, AddonStatus>>;

pub struct Controller {
    pub client: Arc<Client>,
    pub inventory_namespace: Namespace,
    /// It stands for the hub and this cluster's name there. Another's addons are left alone.
    pub hub_id: Fingerprint,
    pub reports: watch::Sender<Reports>,
}

/// The latest order that its reconciler has not taken yet.
#[derive(Default)]
pub(super) struct OrderSlot {
    order: RefCell<Option<DesiredAddon>>,
    arrived: Notify,
}

impl OrderSlot {
    fn put(&self, mut order: DesiredAddon) {
        let earlier =
            self.order.take().and_then(|earlier| earlier.content).filter(|_| !order.is_unselected);
        order.content = order.content.or(earlier);
        self.order.replace(Some(order));
        self.arrived.notify_one();
    }

    async fn next(&self) -> DesiredAddon {
        loop {
            match self.order.take() {
                Some(order) => return order,
                None => self.arrived.notified().await,
            }
        }
    }
}

/// The objects of each addon's latest order, so that one which moves is not deleted on its way.
pub(super) type Claims = RefCell<HashMap<AddonName, HashSet<ObjectId>>>;

impl Controller {
    fn report(&self, addon: &AddonName, report: Option<AddonStatus>) {
        let report = report.map(AddonStatus::truncated);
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
    async fn list_stored_orders(&self) -> Vec<(AddonName, HubOwner)> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        loop {
            match list_heads(
                &ApiSession::new(&self.client, Duration::from_secs(60), &drop),
                &self.inventory_namespace,
            )
            .await
            {
                Ok(all) => {
                    let ordered = all.into_iter().filter_map(|(name, head)| {
                        Some((name, head.ok()?.active_hub_owner()?.clone()))
                    });
                    return ordered.filter(|(_, hub_owner)| hub_owner.id == self.hub_id).collect();
                }
                Err(error) if error.is_forbidden() => {
                    return Vec::new();
                }
                Err(error) => tracing::debug!("cannot list the cluster's addons: {error}"),
            }
            backoff.wait().await;
        }
    }

    /// Runs until `orders` is closed. An empty list makes it look for addons that another agent has applied.
    pub async fn run(&self, mut orders: mpsc::Receiver<Vec<DesiredAddon>>) {
        let claims = Claims::default();
        let mut slots = HashMap::new();
        let mut reconcilers = FuturesUnordered::new();
        let start = |name: AddonName, order: HubOwner, slot: Rc<OrderSlot>| {
            let addon = Addon {
                client: self.client.clone(),
                name: name.clone(),
                inventory_namespace: self.inventory_namespace.clone(),
                timeout: order.conduct.timeout,
            };
            let reconciler = Reconciler::new(self, &claims, addon, order);
            async move {
                reconciler.run(&slot).await;
                name
            }
            .boxed_local()
        };
        let mut should_list = true;
        loop {
            if std::mem::take(&mut should_list) {
                // The others go on meanwhile, since one of them may hold a lock.
                let mut listing = std::pin::pin!(self.list_stored_orders());
                let mut ended = Vec::new();
                let found = loop {
                    tokio::select! {
                        found = &mut listing => break found,
                        Some(name) = reconcilers.next() => ended.push(name),
                    }
                };
                reconcilers
                    .extend(ended.into_iter().map(|name| std::future::ready(name).boxed_local()));
                for (addon, order) in found {
                    let Entry::Vacant(place) = slots.entry(addon.clone()) else { continue };
                    let state = AddonState::Progressing;
                    let message = "its agent has just started".to_owned();
                    self.report(
                        &addon,
                        Some(AddonStatus {
                            addon: addon.clone(),
                            version: order.edition,
                            sync_policy: None,
                            state,
                            message,
                            drifted: Vec::new(),
                        }),
                    );
                    reconcilers.push(start(addon, order, Rc::clone(place.insert(Rc::default()))));
                }
                self.reports.send_modify(|all| *all = Some(all.take().unwrap_or_default()));
            }
            let batch = tokio::select! {
                batch = orders.recv() => match batch {
                    Some(batch) => {
                        should_list = batch.is_empty();
                        batch
                    }
                    None => return,
                },
                Some(name) = reconcilers.next() => {
                    claims.borrow_mut().remove(&name);
                    self.report(&name, None);
                    Vec::from_iter(slots.remove(&name).and_then(|slot| slot.order.take()))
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
                    (slots.contains_key(&order.addon), &order.content, &order.sync_policy)
                {
                    let first = HubOwner {
                        id: self.hub_id,
                        edition: content.version,
                        conduct: conduct.clone(),
                        has_left: false,
                        was_ready: false,
                    };
                    reconcilers.push(start(
                        order.addon.clone(),
                        first,
                        slots.entry(order.addon.clone()).or_default().clone(),
                    ));
                }
                if let Some(slot) = slots.get(&order.addon) {
                    slot.put(order);
                }
            }
        }
    }
}
