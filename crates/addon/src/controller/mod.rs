//! Reconciling a cluster's addons to the state that a hub desires. This continues without the hub, because
//! the last desired state is stored in the cluster, beside the inventory.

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

use futures_util::future::LocalBoxFuture;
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

/// The status of each addon. It is `None` until the cluster's inventories have been listed.
pub type Reports = Option<BTreeMap<AddonName, AddonStatus>>;

/// Runs one reconciler for each addon that a hub sends to a cluster.
pub struct Controller {
    /// The client for the cluster's API server.
    pub client: Arc<Client>,
    /// The namespace that holds the inventories.
    pub inventory_namespace: Namespace,
    /// Identifies the hub and this cluster's name on it. Addons with another identifier are left alone.
    pub hub_id: Fingerprint,
    /// Receives the status of every addon, whenever a status changes.
    pub reports: watch::Sender<Reports>,
}

/// The latest desired state of an addon, until the addon's reconciler takes it.
#[derive(Default)]
pub(super) struct DesiredSlot {
    desired: RefCell<Option<DesiredAddon>>,
    arrived: Notify,
}

impl DesiredSlot {
    fn put(&self, mut desired: DesiredAddon) {
        let earlier = self
            .desired
            .take()
            .and_then(|earlier| earlier.content)
            .filter(|_| !desired.is_unselected);
        desired.content = desired.content.or(earlier);
        self.desired.replace(Some(desired));
        self.arrived.notify_one();
    }

    async fn next(&self) -> DesiredAddon {
        loop {
            match self.desired.take() {
                Some(desired) => return desired,
                None => self.arrived.notified().await,
            }
        }
    }
}

/// The objects that each addon should have. An object that moves between addons is not pruned on its way.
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

    /// Lists the addons that the cluster records as this hub's. The list is empty if the agent may not
    /// read them.
    async fn list_owned_addons(&self) -> Vec<(AddonName, HubOwner)> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        loop {
            match list_heads(
                &ApiSession::new(&self.client, Duration::from_secs(60), &drop),
                &self.inventory_namespace,
            )
            .await
            {
                Ok(all) => {
                    let owned = all.into_iter().filter_map(|(name, head)| {
                        Some((name, head.ok()?.active_hub_owner()?.clone()))
                    });
                    return owned.filter(|(_, hub_owner)| hub_owner.id == self.hub_id).collect();
                }
                Err(error) if error.is_forbidden() => {
                    return Vec::new();
                }
                Err(error) => tracing::debug!("cannot list the cluster's addons: {error}"),
            }
            backoff.wait().await;
        }
    }

    /// Runs until `updates` is closed. An empty list asks for a search for addons that another agent
    /// has applied.
    pub fn run(&self, mut updates: mpsc::Receiver<Vec<DesiredAddon>>) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            let claims = Claims::default();
            let mut slots = HashMap::new();
            let mut reconcilers = FuturesUnordered::new();
            let start = |name: AddonName, owner: HubOwner, slot: Rc<DesiredSlot>| {
                let addon = Addon {
                    client: self.client.clone(),
                    name: name.clone(),
                    inventory_namespace: self.inventory_namespace.clone(),
                    timeout: owner.sync_policy.timeout,
                };
                let reconciler = Reconciler::new(self, &claims, addon, owner);
                async move {
                    reconciler.run(&slot).await;
                    name
                }
                .boxed_local()
            };
            let mut should_list = true;
            loop {
                if std::mem::take(&mut should_list) {
                    // The reconcilers keep running during the list, since one of them may hold a lock.
                    let mut listing = std::pin::pin!(self.list_owned_addons());
                    let mut ended = Vec::new();
                    let found = loop {
                        tokio::select! {
                            found = &mut listing => break found,
                            Some(name) = reconcilers.next() => ended.push(name),
                        }
                    };
                    reconcilers.extend(
                        ended.into_iter().map(|name| std::future::ready(name).boxed_local()),
                    );
                    for (addon, owner) in found {
                        let Entry::Vacant(vacant) = slots.entry(addon.clone()) else { continue };
                        let state = AddonState::Progressing;
                        let message = "its agent has just started".to_owned();
                        self.report(
                            &addon,
                            Some(AddonStatus {
                                times: None,
                                addon: addon.clone(),
                                version: owner.version,
                                sync_policy: None,
                                state,
                                message,
                                drifted: Vec::new(),
                            }),
                        );
                        reconcilers.push(start(
                            addon,
                            owner,
                            Rc::clone(vacant.insert(Rc::default())),
                        ));
                    }
                    self.reports.send_modify(|all| *all = Some(all.take().unwrap_or_default()));
                }
                let batch = tokio::select! {
                    batch = updates.recv() => match batch {
                        Some(batch) => {
                            should_list = batch.is_empty();
                            batch
                        }
                        None => return,
                    },
                    Some(name) = reconcilers.next() => {
                        claims.borrow_mut().remove(&name);
                        self.report(&name, None);
                        Vec::from_iter(slots.remove(&name).and_then(|slot| slot.desired.take()))
                    }
                };
                for desired in batch {
                    if let Some(content) = &desired.content {
                        let key = |object: &serde_json::Value| {
                            Manifest::key_of(object, content.namespace.as_str())
                        };
                        claims.borrow_mut().insert(
                            desired.addon.clone(),
                            content.objects.iter().map(key).collect(),
                        );
                    }
                    if let (false, Some(content), Some(sync_policy)) =
                        (slots.contains_key(&desired.addon), &desired.content, &desired.sync_policy)
                    {
                        let first = HubOwner {
                            id: self.hub_id,
                            version: content.version,
                            sync_policy: sync_policy.clone(),
                            has_left: false,
                            was_ready: false,
                        };
                        reconcilers.push(start(
                            desired.addon.clone(),
                            first,
                            slots.entry(desired.addon.clone()).or_default().clone(),
                        ));
                    }
                    if let Some(slot) = slots.get(&desired.addon) {
                        slot.put(desired);
                    }
                }
            }
        })
    }
}
