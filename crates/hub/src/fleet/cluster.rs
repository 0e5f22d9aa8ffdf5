//! One cluster: its links here and on other replicas, and which of them a request takes.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use towline_api::objects::Selector;
use towline_api::{ClusterId, ClusterName, Labels, LinkId, Period, Status, Version, printable, v1};
use towline_store::{ClusterRecord, Lease};
use towline_tunnel::{MemoryBudget, Reservation};

use super::connection::{STREAMS, too_many_open};
use super::link::{BufferBudget, Link};
use super::stats::LinkStats;
use crate::database::now_millis;
use crate::limits;

/// How long other agents are preferred to one that could not reach its API server.
const FAILURE_MEMORY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) enum LinkRoute {
    Local(Arc<Link>),
    Remote(Arc<Lease>),
}

impl LinkRoute {
    pub(crate) fn link(&self) -> LinkId {
        match self {
            Self::Local(link) => link.record.link,
            Self::Remote(lease) => lease.link.link,
        }
    }

    fn enrolled(&self) -> Timestamp {
        match self {
            Self::Local(link) => link.record.enrolled,
            Self::Remote(lease) => lease.link.enrolled,
        }
    }

    fn is_cut(&self) -> bool {
        matches!(self, Self::Local(link) if link.is_cut())
    }
}

/// The properties of a cluster that never change.
pub(crate) struct ClusterMetadata {
    pub(crate) id: ClusterId,
    pub(crate) name: ClusterName,
    pub(crate) created: Timestamp,
}

/// The last known version of a cluster's API server.
#[derive(Default)]
pub(crate) struct ServerVersion {
    pub(crate) known: Option<String>,
    pub(crate) asked_at: Option<Instant>,
}

pub(crate) struct Cluster {
    pub(crate) record: ClusterMetadata,
    pub(crate) labels: RwLock<Labels>,
    state: Mutex<State>,
    pub(crate) stats: Mutex<LinkStats>,
    pub(crate) server_version: Mutex<ServerVersion>,
    /// The state of the cluster's plane, or `None` if the cluster is not a plane.
    pub(crate) plane: Mutex<Option<&'static str>>,
    pub(crate) changed: Notify,
    budget: OnceLock<Arc<MemoryBudget>>,
}

#[derive(Default)]
struct State {
    /// The links that this replica holds, with the oldest enrolment first.
    links: Vec<Arc<Link>>,
    /// The leases of other replicas, sorted by fence.
    leases: Vec<Arc<Lease>>,
    /// The links whose agents have lately failed to reach their API server, and when.
    failures: Vec<(LinkId, Instant)>,
    connected: bool,
    /// When `connected` last changed.
    since: Option<Timestamp>,
    /// The start of the outage that requests wait out. `None` means that no agent is expected.
    lost_at: Option<Instant>,
    stored_last_seen: Option<Timestamp>,
    version: Option<Version>,
    last_error: Option<String>,
    removed: bool,
    /// When the cluster was last declared rebuilt.
    rebuilt: Option<Timestamp>,
}

impl State {
    /// Lists the links that take requests, and then the leases.
    fn candidates(&self) -> impl Iterator<Item = LinkRoute> {
        let serving = self.links.iter().filter(|link| link.is_serving());
        let local = serving.cloned().map(LinkRoute::Local);
        local.chain(self.leases.iter().cloned().map(LinkRoute::Remote))
    }

    fn recent_failure(&self, link: LinkId) -> Option<Instant> {
        let (_, at) = self.failures.iter().find(|(failed, _)| *failed == link)?;
        (at.elapsed() < FAILURE_MEMORY).then_some(*at)
    }

    /// Chooses the route for requests. The latest enrolment wins, so an agent that was left running in a
    /// replaced cluster gets no requests. Within that enrolment, a link that was just cut comes last, and an
    /// agent that cannot reach its API server next to last. Then a local link comes before the latest lease.
    fn best(&self) -> Option<LinkRoute> {
        self.candidates().max_by_key(|route| {
            let is_local = matches!(route, LinkRoute::Local(_));
            let failure = Reverse(self.recent_failure(route.link()));
            (route.enrolled(), !route.is_cut(), failure, is_local)
        })
    }
}

impl Cluster {
    /// Creates a cluster with no links. `is_expected` says that its agent may be reconnecting, as after the
    /// hub's own restart.
    pub(crate) fn new(record: ClusterRecord, is_expected: bool) -> Arc<Self> {
        let lost_at = is_expected.then(Instant::now);
        let state = State {
            since: record.seen,
            stored_last_seen: record.seen,
            lost_at,
            ..State::default()
        };
        Arc::new(Self {
            record: ClusterMetadata { id: record.id, name: record.name, created: record.created },
            labels: RwLock::new(record.labels),
            state: Mutex::new(state),
            stats: Mutex::default(),
            server_version: Mutex::default(),
            plane: Mutex::default(),
            changed: Notify::new(),
            budget: OnceLock::new(),
        })
    }

    pub(crate) fn is_selected_by(&self, selector: Option<&Selector>) -> bool {
        selector.is_some_and(|selector| selector.selects(&self.record.name, &self.labels.read()))
    }

    /// Returns a reservation in the cluster's share of `budget`, so that no cluster can take all the hub's
    /// memory.
    pub(crate) fn reservation(&self, budget: &BufferBudget) -> Reservation {
        Reservation::new(self.budget.get_or_init(|| budget.for_link()).clone())
    }

    /// Returns the 429 for a link that carries all the streams that it can.
    pub(crate) fn too_many_requests(&self) -> Status {
        too_many_open(format_args!("cluster \"{}\"", self.record.name), STREAMS)
    }

    /// Returns the route for a new request, if there is a usable one.
    pub(crate) fn route(&self) -> Option<LinkRoute> {
        self.state.lock().best().filter(|route| !route.is_cut())
    }

    /// Waits for a route, with no timeout.
    pub(crate) async fn next_route(&self) -> LinkRoute {
        loop {
            let changed = self.changed.notified();
            match self.route() {
                Some(route) => return route,
                None => changed.await,
            }
        }
    }

    /// Returns a route to each agent of the latest enrolment.
    pub(crate) fn routes(&self) -> Vec<LinkRoute> {
        let state = self.state.lock();
        let latest = state.candidates().map(|route| route.enrolled()).max();
        state.candidates().filter(|route| Some(route.enrolled()) == latest).collect()
    }

    /// Whether this replica is the one that acts on the cluster's behalf, where several hold its links.
    pub(crate) fn is_led_here(&self) -> bool {
        matches!(self.routes().into_iter().min_by_key(LinkRoute::link), Some(LinkRoute::Local(_)))
    }

    /// Makes requests prefer other agents to this one, which could not reach its API server.
    pub(crate) fn record_failure(&self, link: LinkId) {
        let failures = &mut self.state.lock().failures;
        failures.retain(|(other, at)| *other != link && at.elapsed() < FAILURE_MEMORY);
        failures.push((link, Instant::now()));
    }

    pub(crate) fn is_hibernated(&self) -> bool {
        *self.plane.lock() == Some("hibernated")
    }

    /// Waits for a route until the outage has lasted `max_wait`. The outage counts from `since`, or from the
    /// cluster's loss of its link if that is earlier. So the call fails at once for a cluster that is long
    /// gone.
    pub(crate) async fn wait_for_route(
        &self,
        since: Instant,
        max_wait: Duration,
    ) -> Result<LinkRoute, Status> {
        loop {
            let changed = self.changed.notified();
            if let Some(route) = self.route() {
                return Ok(route);
            }
            let began = match &*self.state.lock() {
                State { removed: true, .. } => None,
                State { connected: true, .. } => Some(since),
                State { lost_at, .. } => lost_at.map(|lost_at| lost_at.min(since)),
            };
            match began {
                Some(began) if timeout_at(began + max_wait, changed).await.is_ok() => {}
                _ => return Err(self.unavailable_error()),
            }
        }
    }

    /// Returns a 503 that says why, or since when, the cluster has had no route.
    pub(crate) fn unavailable_error(&self) -> Status {
        let state = self.state.lock();
        let name = &self.record.name;
        let since = state.since.unwrap_or(self.record.created);
        let age = Period::rounded_between(since, Timestamp::now());
        let error = state
            .last_error
            .as_ref()
            .map(|error| format!("; last error: {error}"))
            .unwrap_or_default();
        Status::unavailable(match state.since {
            _ if state.removed => format!("cluster \"{name}\" was removed"),
            _ if state.connected => format!("the link of cluster \"{name}\" was just cut"),
            _ if let Some(plane_state) = self
                .plane
                .lock()
                .filter(|plane_state| !["ready", "degraded"].contains(plane_state)) =>
            {
                format!("plane \"{name}\" is {plane_state}; see: towline plane show {name}")
            }
            Some(_) => {
                format!("cluster \"{name}\" has had no agent for {age}, since {since:.0}{error}")
            }
            None => format!(
                "cluster \"{name}\" has had no agent since it was added {age} ago, at {since:.0}{error}. \
                 Start one with a join token from: towline cluster token {name}"
            ),
        })
    }

    /// Runs `change` on the cluster's links, under the cluster's lock. If no route is left, `reason` becomes
    /// the last error, and the outage counts as having begun `ago`.
    pub(crate) fn update(&self, reason: &str, ago: Duration, change: impl FnOnce()) {
        let mut state = self.state.lock();
        change();
        self.refresh_state(&mut state, reason, ago);
    }

    fn refresh_state(&self, state: &mut State, reason: &str, ago: Duration) {
        let best = state.best();
        if state.connected != best.is_some() {
            state.connected = best.is_some();
            state.since = Some(now_millis() - ago);
            state.lost_at = Some(Instant::now() - ago);
            state.last_error = best.is_none().then(|| printable(reason, 300));
        }
        if let Some(route) = best {
            state.version = Some(match &route {
                LinkRoute::Local(link) => link.record.version.clone(),
                LinkRoute::Remote(lease) => lease.link.version.clone(),
            });
            state
                .links
                .iter()
                .filter(|link| link.is_stalled())
                .for_each(|link| link.connection.evacuate());
        }
        self.changed.notify_waiters();
    }

    /// Adds a link, and closes the links that it supersedes. Returns false if the cluster has been removed.
    pub(crate) fn attach(&self, link: Arc<Link>) -> bool {
        let mut state = self.state.lock();
        if state.removed {
            return false;
        }
        // An agent that dials again has given up its earlier link, even if the hub has not noticed. And an
        // exclusive agent's cut link will not be resumed once another process has taken its place.
        let new = link.process;
        let is_dead = |earlier: &mut Arc<Link>| {
            earlier.process.instance == new.instance
                && !earlier.connection.needs_replacement.is_cancelled()
                || new.is_exclusive && earlier.process.agent == new.agent && earlier.is_cut()
        };
        state.links.extract_if(.., is_dead).for_each(|dead| dead.closed.cancel());
        state.links.push(link);
        state.links.sort_by_key(|link| link.record.enrolled);
        if state.links.len() > limits::LINKS_PER_CLUSTER {
            let least_useful = state.links.iter().position(|link| link.is_cut()).unwrap_or(0);
            state.links.remove(least_useful).closed.cancel();
        }
        true
    }

    pub(crate) fn detach(&self, link: &Arc<Link>) {
        self.state.lock().links.retain(|other| !Arc::ptr_eq(other, link));
    }

    pub(crate) fn set_leases(&self, mut leases: Vec<Arc<Lease>>) {
        leases.sort_by_key(|lease| lease.fence);
        let mut state = self.state.lock();
        state.leases = leases;
        self.refresh_state(&mut state, "its link to another replica ended", Duration::ZERO);
    }

    pub(crate) fn is_rebuilt(&self) -> bool {
        self.state.lock().rebuilt.is_some()
    }

    /// Ends the links of agents that enrolled before a rebuild which is new to this replica.
    pub(crate) fn note_rebuild(&self, rebuilt: Option<Timestamp>) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.rebuilt, rebuilt) != rebuilt {
            let is_earlier = |link: &mut Arc<Link>| Some(link.record.enrolled) < rebuilt;
            state.links.extract_if(.., is_earlier).for_each(|link| link.closed.cancel());
            self.refresh_state(&mut state, "the cluster was declared rebuilt", Duration::ZERO);
        }
    }

    pub(crate) fn remove(&self) {
        let mut state = self.state.lock();
        state.removed = true;
        state.leases = Vec::new();
        state.links.drain(..).for_each(|link| link.closed.cancel());
        self.refresh_state(&mut state, "the cluster was removed", Duration::ZERO);
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.state.lock().connected
    }

    /// Records why an agent was rejected, so that the errors for a disconnected cluster can show the reason.
    pub(crate) fn record_rejection(&self, reason: &str) {
        let mut state = self.state.lock();
        if !state.connected {
            state.last_error = Some(reason.to_owned());
        }
    }

    /// Returns when the cluster last had a link, if that time should be stored. While the cluster has a link,
    /// the stored time may lag by `slack`.
    pub(crate) fn last_seen_to_store(&self, slack: Duration) -> Option<Timestamp> {
        let state = self.state.lock();
        let (seen, slack) = match state.connected {
            // The replica that holds the link stores the time.
            true if state.links.is_empty() => return None,
            true => (now_millis(), slack),
            false => (state.since?, Duration::ZERO),
        };
        state.stored_last_seen.is_none_or(|stored| stored + slack < seen).then_some(seen)
    }

    pub(crate) fn set_stored_last_seen(&self, seen: Timestamp) {
        self.state.lock().stored_last_seen = Some(seen);
    }

    pub(crate) fn describe(&self) -> v1::Cluster {
        let plane = *self.plane.lock();
        let state = self.state.lock();
        v1::Cluster {
            name: self.record.name.clone(),
            id: self.record.id,
            labels: self.labels.read().clone(),
            created: self.record.created,
            connected: state.connected,
            agents: state.links.iter().filter(|link| link.is_serving()).count()
                + state.leases.len(),
            since: state.since,
            agent_version: state.version.clone(),
            last_error: state.last_error.clone().filter(|_| plane != Some("hibernated")),
            plane: plane.map(str::to_owned),
        }
    }
}
