//! What the page shows. The hub filters and sorts, and sends one screenful, so that a fleet of any size costs a browser the same.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::addon::AddonState;
use towline_api::objects::Object;
use towline_api::v1::{self, AuditQuery, Latest, Role};
use towline_api::{Status, Version};

use super::Parameters;
use super::session::Visitor;
use crate::cluster::Cluster;
use crate::vitals::SAMPLE_SECONDS;
use crate::{Hub, api, probe, replicas};

const ROWS: usize = 50;
/// After this, a search of the audit log shows what it has.
const SEARCH_TIME: Duration = Duration::from_secs(3);

pub(super) fn session(hub: &Hub, visitor: Option<&Visitor>, failure: Option<String>) -> Value {
    let issuers = api::public_issuers(hub).into_iter().filter(|issuer| issuer.login.is_some());
    let user = visitor.map(|Visitor { standing, .. }| {
        let name =
            standing.actor.alias.clone().unwrap_or_else(|| standing.identity.user.to_string());
        json!({"name": name, "role": standing.role})
    });
    json!({
        "url": hub.url,
        "version": Version::current(),
        "issuers": issuers.map(|issuer| issuer.name).collect::<Vec<_>>(),
        "user": user,
        "failure": failure,
    })
}

/// What the filter's field, its choice of a state and the pager ask for.
struct Wanted<'a> {
    words: Vec<String>,
    state: &'a str,
    offset: usize,
}

impl<'a> Wanted<'a> {
    fn of(query: &'a Parameters) -> Self {
        let get = |name| query.get(name).map_or("", String::as_str);
        let words = get("filter").split_whitespace().take(10).map(str::to_lowercase).collect();
        Self { words, state: get("state"), offset: get("offset").parse().unwrap_or(0) }
    }

    fn admits(&self, state: &str, text: impl FnOnce() -> String) -> bool {
        (self.state.is_empty() || self.state == state)
            && (self.words.is_empty() || {
                let text = text().to_lowercase();
                self.words.iter().all(|word| text.contains(word))
            })
    }

    /// Past the end, it is the last screenful.
    fn screenful<'b, T>(&self, all: &'b [T]) -> (usize, &'b [T]) {
        let offset = self.offset.min(all.len().saturating_sub(1) / ROWS * ROWS);
        (offset, &all[offset..all.len().min(offset + ROWS)])
    }
}

/// Those that need attention come first.
const STATES: [&str; 6] =
    ["disconnected", "reconnecting", "connected", "new", "changing", "hibernated"];

fn state(cluster: &Cluster, about: &v1::Cluster) -> usize {
    match (about.connected, about.since) {
        _ if about.planned_absence() == Some("hibernated") => 5,
        _ if about.planned_absence().is_some() => 4,
        (false, Some(_)) => 0,
        (true, _) if cluster.route().is_none() => 1,
        (true, _) => 2,
        (false, None) => 3,
    }
}

pub(super) async fn clusters(
    hub: &Arc<Hub>,
    Visitor { standing, .. }: &Visitor,
    query: &Parameters,
) -> Value {
    let (wanted, mut counts, mut found) = (Wanted::of(query), [0_usize; STATES.len()], Vec::new());
    for cluster in hub.fleet.all() {
        if standing.role.is_none() && standing.reach(&cluster).is_none() {
            continue;
        }
        let about = cluster.describe();
        let state = state(&cluster, &about);
        counts[state] += 1;
        let text = || {
            let labels = about.labels.iter().map(|(key, value)| format!("{key}={value}"));
            let version = about.agent_version.iter().map(ToString::to_string);
            labels.chain(version).chain([about.name.to_string()]).collect::<Vec<_>>().join(" ")
        };
        if wanted.admits(STATES[state], text) {
            found.push((state, about, cluster));
        }
    }
    found.sort_by(|a, b| (a.0, &a.1.name).cmp(&(b.0, &b.1.name)));
    let (offset, shown) = wanted.screenful(&found);
    let clusters: Vec<_> = shown.iter().map(|(.., cluster)| cluster.clone()).collect();
    let (vitals, now) = (replicas::vitals(hub, &clusters).await, Timestamp::now());
    let rows = shown.iter().zip(vitals).map(|((state, about, cluster), vitals)| {
        let reports = hub.addons.reports_of(about.id);
        let count = |state| reports.iter().filter(|report| report.state == state).count();
        let addons = json!({"all": reports.len(), "ready": count(AddonState::Ready), "failed": count(AddonState::Failed)});
        let has_rights = standing.reach(cluster).is_some_and(|reach| standing.role.is_none() || !reach.groups.is_empty());
        json!({
            "cluster": about,
            "state": STATES[*state],
            "kubernetes": probe::last_version(hub, cluster),
            "roundTripMs": vitals.round_trip.filter(|_| about.connected).map(|time| time.as_secs_f64() * 1000.0),
            "resumes": vitals.resumes,
            "traffic": vitals.rates(now).as_slice(),
            "addons": standing.role.map(|_| addons),
            "offersKubeconfig": has_rights || standing.role == Some(Role::Administrator) && standing.is_of_a_hub_token(),
        })
    });
    let counts: serde_json::Map<_, _> =
        STATES.iter().zip(counts).map(|(state, count)| (state.to_string(), count.into())).collect();
    json!({
        "now": now, "sampleSeconds": SAMPLE_SECONDS, "counts": counts,
        "total": found.len(), "offset": offset, "step": ROWS, "rows": rows.collect::<Vec<_>>(),
    })
}

pub(super) fn addons(hub: &Hub, query: &Parameters) -> Value {
    let (wanted, policy) = (Wanted::of(query), hub.access.policy());
    let objects: Vec<&Object> =
        policy.objects().filter(|object| object.as_addon().is_some()).collect();
    let rollouts: Vec<_> = objects
        .iter()
        .map(|object| object.name())
        .zip(hub.rollouts(&objects).into_iter().flatten())
        .collect();
    let all = rollouts
        .iter()
        .flat_map(|(addon, rollout)| rollout.clusters.iter().map(move |line| (*addon, line)));
    let is_chosen = |field: &str, name: &str| {
        query
            .get(field)
            .map(|chosen| chosen.trim())
            .is_none_or(|chosen| ["", name].contains(&chosen))
    };
    let mut found: Vec<_> = all
        .filter(|(addon, line)| {
            is_chosen("addon", addon.as_str()) && is_chosen("cluster", line.name.as_str())
        })
        .filter(|(addon, line)| {
            wanted.admits(&line.state.to_string(), || format!("{addon} {}", line.name))
        })
        .collect();
    found.sort_by_key(|(addon, line)| {
        (line.state != AddonState::Failed, line.state == AddonState::Ready, &line.name, *addon)
    });
    let (offset, shown) = wanted.screenful(&found);
    // A rollout tells of all clusters, so none is shown while one cluster is chosen.
    let chosen = rollouts
        .iter()
        .filter(|(name, _)| is_chosen("addon", name.as_str()) && is_chosen("cluster", ""));
    let summary = chosen.map(|(name, rollout)| {
        json!({"name": name, "state": rollout.state, "message": rollout.message, "ready": rollout.ready, "all": rollout.clusters.len()})
    });
    let rows: Vec<_> =
        shown.iter().map(|(addon, line)| json!({"addon": addon, "on": line})).collect();
    json!({"isEmpty": rollouts.is_empty(), "addons": summary.collect::<Vec<_>>(), "total": found.len(), "offset": offset, "step": ROWS, "rows": rows})
}

pub(super) fn planes(hub: &Hub, query: &Parameters) -> Value {
    let (wanted, all) = (Wanted::of(query), hub.planes.all());
    let mut found: Vec<_> = all
        .iter()
        .map(|tended| tended.plane())
        .filter(|plane| wanted.admits("", || format!("{} {}", plane.name, plane.state())))
        .collect();
    found.sort_by_cached_key(|plane| (plane.status.failed().is_none(), plane.name.clone()));
    let (offset, shown) = wanted.screenful(&found);
    let rows: Vec<_> = shown.iter().map(|plane| hub.planes.describe(plane)).collect();
    json!({"now": Timestamp::now(), "isEmpty": all.is_empty(), "total": found.len(), "offset": offset, "step": ROWS, "rows": rows})
}

pub(super) async fn audit(hub: &Hub, mut query: AuditQuery) -> Result<Value, Status> {
    let (mut latest, deadline) = (Latest::new(ROWS), Instant::now() + SEARCH_TIME);
    query.cursor = None;
    loop {
        query.cursor = latest.take(hub.audit.search(&hub.store, query.clone()).await?);
        if query.cursor.is_none() || Instant::now() >= deadline {
            // Where to go on from: the oldest that is shown, or how far an unfinished search came.
            let oldest = latest
                .events
                .last()
                .map(|event| event.time)
                .filter(|_| latest.events.len() == ROWS);
            let older =
                oldest.max(query.cursor.map(|cursor| cursor.time)).filter(|_| latest.is_cut);
            let is_off = hub.options.audit.is_none();
            return Ok(
                json!({"events": latest.events, "older": older, "isUnfinished": query.cursor.is_some(), "isOff": is_off}),
            );
        }
    }
}
