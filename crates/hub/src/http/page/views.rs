//! The data of the page's views. The hub filters, sorts and sends one screenful, so that the browser's work
//! does not grow with the fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use towline_api::link::addon::AddonState;
use towline_api::objects::{Kind, Object, ObjectReference};
use towline_api::v1::page::{
    AddonCounts, AddonRow, AddonSummary, AddonsView, AppRow, AuditView, ClusterRow, ClusterState,
    ClustersView, PageCall, PlanesView, Rows, SessionView, SourceRow, UserView, WaveCounts,
};
use towline_api::v1::{self, AuditQuery, LatestEvents};
use towline_api::{Status, Version};

use super::Parameters;
use super::session::PageUser;
use crate::fleet::{Cluster, SAMPLE_SECONDS};
use crate::hub::Hub;

const ROWS: usize = 50;
/// How long a search of the audit log runs before the page shows what has been found.
const SEARCH_TIME: Duration = Duration::from_secs(3);

pub(super) fn session(hub: &Hub, user: Option<&PageUser>, failure: Option<String>) -> SessionView {
    let issuers =
        hub.auth.policy().public_issuers().into_iter().filter(|issuer| issuer.login.is_some());
    let user = user.map(|PageUser { permissions, .. }| {
        let name = permissions
            .actor
            .alias
            .clone()
            .unwrap_or_else(|| permissions.identity.user.to_string());
        let has_role = permissions.role.is_some();
        let offered = [
            ("clusters", true),
            ("cluster", true),
            ("search", true),
            ("apps", true),
            ("access", has_role || permissions.takes_part_in_requests()),
            ("sessions", permissions.check_role(PageCall::Recordings.route().need).is_ok()),
            ("addons", has_role),
            ("planes", has_role),
            ("audit", has_role),
        ];
        let views = offered
            .into_iter()
            .filter_map(|(view, is_offered)| is_offered.then_some(view))
            .collect();
        UserView { name, role: permissions.role, views }
    });
    SessionView {
        url: hub.certificates.url().clone(),
        version: Version::current(),
        issuers: issuers.map(|issuer| issuer.name).collect(),
        user,
        failure,
    }
}

/// The search words, the state and the offset that the user has chosen.
struct Filter<'a> {
    words: Vec<String>,
    state: &'a str,
    offset: usize,
}

impl<'a> Filter<'a> {
    fn of(query: &'a Parameters) -> Self {
        let get = |name| query.get(name).map_or("", String::as_str);
        let words = get("filter").split_whitespace().take(10).map(str::to_lowercase).collect();
        Self { words, state: get("state"), offset: get("offset").parse().unwrap_or(0) }
    }

    fn matches(&self, state: &str, text: impl FnOnce() -> String) -> bool {
        (self.state.is_empty() || self.state == state)
            && (self.words.is_empty() || {
                let text = text().to_lowercase();
                self.words.iter().all(|word| text.contains(word))
            })
    }

    /// Returns the screenful at the offset, or the last screenful if the offset is past the end.
    fn visible<'b, T>(&self, all: &'b [T]) -> &'b [T] {
        let offset = self.start(all.len());
        &all[offset..all.len().min(offset + ROWS)]
    }

    fn start(&self, total: usize) -> usize {
        self.offset.min(total.saturating_sub(1) / ROWS * ROWS)
    }

    /// Builds the table for one screenful of rows, out of `total` rows.
    fn table<R>(&self, total: usize, rows: impl Iterator<Item = R>) -> Rows<R> {
        Rows { total, offset: self.start(total), step: ROWS, rows: rows.collect() }
    }
}

fn state(cluster: &Cluster, about: &v1::Cluster) -> ClusterState {
    match (about.connected, about.since) {
        _ if about.planned_absence() == Some("hibernated") => ClusterState::Hibernated,
        _ if about.planned_absence().is_some() => ClusterState::Changing,
        (false, Some(_)) => ClusterState::Disconnected,
        (true, _) if cluster.route().is_none() => ClusterState::Reconnecting,
        (true, _) => ClusterState::Connected,
        (false, None) => ClusterState::New,
    }
}

pub(super) async fn clusters(hub: &Hub, user: &PageUser, query: &Parameters) -> ClustersView {
    let permissions = &user.permissions;
    let filter = Filter::of(query);
    let mut counts = BTreeMap::from(ClusterState::ALL.map(|state| (state, 0)));
    let mut found = Vec::new();
    for cluster in hub.fleet.all() {
        if permissions.role.is_none() && permissions.reach(&cluster).is_none() {
            continue;
        }
        let about = cluster.describe();
        let state = state(&cluster, &about);
        *counts.entry(state).or_default() += 1;
        let text = || {
            let labels = about.labels.iter().map(|(key, value)| format!("{key}={value}"));
            let version = about.agent_version.iter().map(ToString::to_string);
            labels.chain(version).chain([about.name.to_string()]).collect::<Vec<_>>().join(" ")
        };
        if filter.matches(state.name(), text) {
            found.push((state, about, cluster));
        }
    }
    found.sort_by(|a, b| (a.0, &a.1.name).cmp(&(b.0, &b.1.name)));
    let shown = filter.visible(&found);
    let clusters: Vec<_> = shown.iter().map(|(.., cluster)| cluster.clone()).collect();
    let mut stats: Vec<_> = clusters.iter().map(|cluster| cluster.stats.lock().clone()).collect();
    if let Some(replicas) = &hub.replicas {
        replicas.fetch_remote_stats(&clusters, &mut stats).await;
    }
    let now = Timestamp::now();
    let rows = shown.iter().zip(stats).map(|((state, about, cluster), stats)| {
        let reports = hub.addons.reports_of(about.id);
        let count = |state| reports.iter().filter(|report| report.state == state).count();
        let addons = AddonCounts {
            all: reports.len(),
            ready: count(AddonState::Ready),
            failed: count(AddonState::Failed),
        };
        let has_rights = permissions
            .reach(cluster)
            .is_some_and(|reach| permissions.role.is_none() || !reach.groups.is_empty());
        ClusterRow {
            cluster: about.clone(),
            state: *state,
            kubernetes: hub.links.forwarder.last_version(cluster),
            round_trip_ms: stats
                .round_trip
                .filter(|_| about.connected)
                .map(|time| time.as_secs_f64() * 1000.0),
            resumes: stats.resumes,
            traffic: stats.rates(now).to_vec(),
            addons: permissions.role.map(|_| addons),
            offers_kubeconfig: has_rights || user.may_create_tokens(),
        }
    });
    ClustersView {
        now,
        sample_seconds: SAMPLE_SECONDS,
        counts,
        table: filter.table(found.len(), rows),
    }
}

pub(super) fn apps(hub: &Hub, user: &PageUser) -> Vec<AppRow> {
    let allowed = hub
        .apps
        .directory
        .all()
        .into_iter()
        .filter(|app| user.permissions.app_groups(&app.name).is_some());
    allowed
        .map(|app| AppRow {
            name: app.name.clone(),
            url: app.url.clone(),
            cluster: app.spec.cluster.clone(),
        })
        .collect()
}

fn wave_counts(clusters: &[v1::ClusterRollout]) -> WaveCounts {
    let count = |state| clusters.iter().filter(|cluster| cluster.state == state).count();
    let number = clusters.first().map_or(0, |cluster| cluster.wave);
    WaveCounts {
        number,
        all: clusters.len(),
        ready: count(AddonState::Ready),
        failed: count(AddonState::Failed),
    }
}

pub(super) fn addons(hub: &Hub, query: &Parameters) -> AddonsView {
    let filter = Filter::of(query);
    let rollouts = hub.addons.rollouts();
    let all = rollouts
        .iter()
        .flat_map(|(addon, rollout)| rollout.clusters.iter().map(move |line| (addon, line)));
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
            filter.matches(&line.state.to_string(), || format!("{addon} {}", line.name))
        })
        .collect();
    found.sort_by_key(|(addon, line)| {
        (line.state != AddonState::Failed, line.state == AddonState::Ready, &line.name, *addon)
    });
    let shown = filter.visible(&found);
    // A rollout's summary covers all clusters, so no summary is shown while one cluster is chosen.
    let chosen = rollouts
        .iter()
        .filter(|(name, _)| is_chosen("addon", name.as_str()) && is_chosen("cluster", ""));
    let objects = hub.registry.snapshot();
    let summary = chosen.map(|(name, rollout)| {
        let history = objects.history(name.as_str()).cloned().unwrap_or_default();
        AddonSummary {
            name: name.clone(),
            state: rollout.state,
            message: rollout.message.clone(),
            ready: rollout.ready,
            all: rollout.clusters.len(),
            revision: history.current().map(|entry| entry.revision),
            origin: history.current().and_then(|entry| entry.origin.clone()),
            waves: rollout
                .clusters
                .chunk_by(|one, next| one.wave == next.wave)
                .map(wave_counts)
                .collect(),
            awaits_approval: rollout.awaits_approval,
            rollback: rollout.rollback.clone(),
            last_good: history.last_good(),
        }
    });
    let is_source_chosen = |object: &&Object| match object.kind() {
        Kind::Addon => is_chosen("addon", object.name().as_str()),
        _ => {
            rollouts.iter().any(|(name, rollout)| {
                is_chosen("addon", name.as_str())
                    && rollout.repository.as_ref() == Some(object.name())
            }) || is_chosen("addon", "")
        }
    };
    let source = |object: &Object| {
        let url = object.subscription()?.location.url().clone();
        let reference = ObjectReference::to(object);
        let status = objects.state(&reference).source.status.clone();
        Some(SourceRow { object: reference, url, is_suspended: object.is_suspended(), status })
    };
    let sources = objects
        .iter()
        .filter(|_| is_chosen("cluster", ""))
        .filter(is_source_chosen)
        .filter_map(source);
    let rows =
        shown.iter().map(|&(addon, line)| AddonRow { addon: addon.clone(), on: line.clone() });
    AddonsView {
        is_empty: rollouts.is_empty(),
        sources: sources.collect(),
        addons: summary.collect(),
        table: filter.table(found.len(), rows),
    }
}

pub(super) fn planes(hub: &Hub, query: &Parameters) -> PlanesView {
    let filter = Filter::of(query);
    let all = hub.planes.cache.all();
    let mut found: Vec<_> = all
        .iter()
        .map(|handle| handle.plane())
        .filter(|plane| filter.matches("", || format!("{} {}", plane.name, plane.state())))
        .collect();
    found.sort_by_cached_key(|plane| (plane.status.failed().is_none(), plane.name.clone()));
    let shown = filter.visible(&found);
    let rows = shown.iter().map(|plane| hub.planes.describe(plane));
    PlanesView {
        now: Timestamp::now(),
        is_empty: all.is_empty(),
        table: filter.table(found.len(), rows),
    }
}

pub(super) async fn audit(hub: &Hub, mut query: AuditQuery) -> Result<AuditView, Status> {
    let mut latest = LatestEvents::new(ROWS);
    let deadline = Instant::now() + SEARCH_TIME;
    query.cursor = None;
    loop {
        query.cursor = latest.add_page(hub.audit.search(&hub.store, query.clone()).await?);
        if query.cursor.is_none() || Instant::now() >= deadline {
            // The next screenful starts at the oldest event that is shown, or where an unfinished search
            // stopped.
            let oldest = latest
                .events
                .last()
                .map(|event| event.time)
                .filter(|_| latest.events.len() == ROWS);
            let older =
                oldest.max(query.cursor.map(|cursor| cursor.time)).filter(|_| latest.is_truncated);
            return Ok(AuditView {
                events: latest.events,
                older,
                is_unfinished: query.cursor.is_some(),
                is_off: !hub.audit.is_enabled(),
            });
        }
    }
}
