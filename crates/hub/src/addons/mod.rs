//! Addons at the hub: their encrypted sources, their rollouts, and the orders to each agent.
//!
//! No replica leads. Each works out the same waves from the same reports, and orders the clusters
//! whose links it holds.

mod intake;
mod render;
mod rollout;
mod sandbox;
mod stream;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;
use towline_api::addon::{Conduct, Leaving, Report};
use towline_api::objects::{Addon, Kind, Object, Selector};
use towline_api::v1::Rollout;
use towline_api::{AddonName, ClusterId, Fingerprint, Labels, Status};
use towline_pki::Locker;
use towline_store::AddonSource;

pub(crate) use self::intake::take_in;
use self::rollout::{Member, Roster};
use self::sandbox::Sandbox;
pub use self::sandbox::render_for_hub;
pub(crate) use self::stream::serve;
use crate::cluster::Cluster;
use crate::{Hub, internal, limits, stored};

/// For what no change in the store shows: links that come and go.
const TICK: Duration = Duration::from_millis(500);

/// What every link goes by.
#[derive(Default, PartialEq)]
struct Board {
    addons: BTreeMap<AddonName, Row>,
    labels: HashMap<ClusterId, Labels>,
}

#[derive(PartialEq)]
struct Row {
    revision: Option<Fingerprint>,
    conduct: Conduct,
    /// Those that it selects, each with whether it may have this revision.
    clusters: HashMap<ClusterId, bool>,
}

pub(crate) struct Addons {
    locker: Locker,
    reports: Mutex<HashMap<ClusterId, Arc<[Report]>>>,
    /// Whole specs, as they were last decrypted.
    opened: Mutex<HashMap<AddonName, Arc<Addon>>>,
    board: watch::Sender<Arc<Board>>,
    stirred: Notify,
    sandbox: Arc<Sandbox>,
    ordering: Semaphore,
}

impl Addons {
    pub(crate) fn new(locker: Locker) -> Self {
        let (reports, opened, board, stirred) = Default::default();
        Self {
            locker,
            reports,
            opened,
            board,
            stirred,
            sandbox: Sandbox::new().into(),
            ordering: Semaphore::new(limits::ORDERS),
        }
    }

    /// Takes what the store now says of the `touched` clusters, or of all.
    pub(crate) fn apply(
        &self,
        touched: Option<&[ClusterId]>,
        reports: Vec<(ClusterId, Vec<Report>)>,
    ) {
        let mut known = self.reports.lock();
        match touched {
            Some(touched) => touched.iter().for_each(|id| drop(known.remove(id))),
            None => known.clear(),
        }
        known.extend(
            reports
                .into_iter()
                .filter(|(_, reports)| !reports.is_empty())
                .map(|(id, reports)| (id, reports.into())),
        );
        self.stirred.notify_one();
    }

    pub(crate) fn reports_of(&self, cluster: ClusterId) -> Arc<[Report]> {
        self.reports.lock().get(&cluster).cloned().unwrap_or_default()
    }

    fn seal(&self, name: &AddonName, addon: &Addon) -> String {
        BASE64.encode(
            self.locker.lock(name.as_str(), serde_json::json!(addon).to_string().into_bytes()),
        )
    }
}

impl Hub {
    /// An Addon with all that is hidden of it. From memory, if that has this `revision`.
    async fn whole_addon(
        &self,
        name: &AddonName,
        revision: Option<Fingerprint>,
    ) -> Result<Option<Arc<Addon>>, Status> {
        let known = self.addons.opened.lock().get(name).cloned();
        if let Some(known) =
            known.filter(|known| revision.is_some() && known.source.revision == revision)
        {
            return Ok(Some(known));
        }
        let AddonSource::Sealed(sealed) = stored(self.store.addon_source(name)).await? else {
            return Ok(None);
        };
        let plain =
            self.addons.locker.unlock(name.as_str(), &BASE64.decode(sealed).unwrap_or_default());
        let plain = plain.map_err(|problem| {
            internal(format_args!("cannot open the source of addon \"{name}\": {problem}"))
        })?;
        let addon: Arc<Addon> = serde_json::from_slice(&plain)
            .map_err(|_| internal(format_args!("a newer hub has stored addon \"{name}\"")))?;
        self.addons.opened.lock().insert(name.clone(), addon.clone());
        Ok(Some(addon))
    }

    fn members(&self) -> Vec<Member> {
        // A plane's object is in force before its cluster is listed, and is removed before that is too.
        let (clusters, policy) = (self.fleet.all(), self.access.policy());
        let is_granted =
            |cluster: &Cluster| match policy.object(Kind::Plane, cluster.record.name.as_str()) {
                Some(object) => object.maker().is_some(),
                None => cluster.plane.lock().is_some(),
            };
        let member = |cluster: Arc<Cluster>| Member {
            is_granted: is_granted(&cluster),
            id: cluster.record.id,
            name: cluster.record.name.clone(),
            labels: cluster.labels.read().clone(),
            is_connected: cluster.is_connected(),
            reports: self.addons.reports_of(cluster.record.id),
        };
        clusters.into_iter().map(member).collect()
    }

    /// What an Addon is unlikely to be meant to do.
    pub(crate) fn doubts_about(&self, name: &AddonName, addon: &Addon) -> Vec<String> {
        let members = self.members();
        let (selected, others): (Vec<&Member>, _) =
            members.iter().partition(|member| member.is_selected_by(addon));
        let is_empty = |some: &Selector| {
            !selected.is_empty()
                && !selected.iter().any(|member| some.selects(&member.name, &member.labels))
        };
        let waves = addon
            .waves
            .iter()
            .flatten()
            .zip(1..)
            .filter(|(wave, _)| wave.clusters.as_ref().is_some_and(is_empty));
        let overrides = addon.overrides.iter().filter(|one| is_empty(&one.clusters));
        let mut doubts: Vec<String> = waves
            .map(|(_, number)| {
                format!("its wave {number} has no cluster, and so holds nothing back")
            })
            .collect();
        doubts.extend(
            overrides.map(|one| format!("its override for {} is for no cluster yet", one.clusters)),
        );
        let mut left: Vec<&str> = others
            .iter()
            .filter(|member| member.reports.iter().any(|report| report.addon == *name))
            .map(|member| member.name.as_str())
            .collect();
        left.sort_unstable();
        if !left.is_empty() {
            let fate = if addon.when_unselected == Leaving::Delete {
                "ARE DELETED"
            } else {
                "stay, and are no longer mended"
            };
            let more = if left.len() > 10 {
                format!(" and {} more", left.len() - 10)
            } else {
                String::new()
            };
            doubts.push(format!(
                "it no longer selects {}{more}, where its objects {fate}",
                left[..left.len().min(10)].join(", ")
            ));
        }
        doubts
    }

    /// The `status` of each of these that is an Addon.
    pub(crate) fn rollouts(&self, objects: &[&Object]) -> Vec<Option<Rollout>> {
        let (policy, members) = (self.access.policy(), std::cell::LazyCell::new(|| self.members()));
        let addons: BTreeMap<_, _> = policy.objects().filter_map(Object::as_addon).collect();
        let one = |object: &&Object| {
            object
                .as_addon()
                .map(|(name, addon)| Roster::new(&name, addon, &addons, &members).describe())
        };
        objects.iter().map(one).collect()
    }

    fn board(&self) -> Board {
        let policy = self.access.policy();
        let addons: BTreeMap<_, _> = policy.objects().filter_map(Object::as_addon).collect();
        self.addons.opened.lock().retain(|name, _| addons.contains_key(name));
        let members = if addons.is_empty() { Vec::new() } else { self.members() };
        let row = |(name, addon): (&AddonName, &&Addon)| {
            let clusters = Roster::new(name, addon, &addons, &members).admissions().collect();
            (
                name.clone(),
                Row { revision: addon.source.revision, conduct: addon.conduct(), clusters },
            )
        };
        Board {
            addons: addons.iter().map(row).collect(),
            labels: members.into_iter().map(|member| (member.id, member.labels)).collect(),
        }
    }

    pub(crate) async fn keep_rollouts(&self) -> Infallible {
        loop {
            let (began, board) = (Instant::now(), self.board());
            let is_idle = board.addons.is_empty();
            self.addons.board.send_if_modified(|known| {
                **known != board && {
                    *known = Arc::new(board);
                    true
                }
            });
            // However large the fleet, this takes a tenth of one thread at most.
            tokio::time::sleep(began.elapsed() * 9 + Duration::from_millis(10)).await;
            tokio::select! {
                () = self.addons.stirred.notified() => {}
                () = tokio::time::sleep(TICK), if !is_idle => {}
            }
        }
    }
}
