//! The stream on which one agent gets its orders, and says how its addons stand.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Limited};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use towline_addon::Release;
use towline_api::addon::{
    AddonState, Conduct, Content, Edition, Facts, MAX_ORDERS_BYTES, MAX_TIDINGS_BYTES, Order,
    Report, Tidings,
};
use towline_api::link::StreamType;
use towline_api::objects::is_template;
use towline_api::{AddonName, Status};
use towline_runtime::FailureKind;
use towline_store::AddonSource;
use towline_tunnel::{Outbox, message};

use super::render::{overrides, recipe, render_for};
use super::{Board, Row};
use crate::carrier::stream_head;
use crate::cluster::{Cluster, Route};
use crate::link::Link;
use crate::{Hub, limits, stored};

/// Before what has failed is tried again.
const RETRY: Duration = Duration::from_secs(5);
/// Between two writes of a cluster's reports, and between two that change only their words.
const SPACING: Duration = Duration::from_millis(100);
const CHATTER_SPACING: Duration = Duration::from_secs(2);
/// A chart is rendered again after these times: while its cluster applies an earlier revision, and
/// after a failure, since the chart may have looked for something that exists by then.
const BUSY_RETRY: Duration = Duration::from_millis(250);
const CHART_RETRY: Duration = Duration::from_secs(30);
const MAX_REPORTS: usize = 400;

/// What an agent was last told of one addon.
#[derive(Clone, Default, PartialEq)]
struct Told {
    conduct: Option<Conduct>,
    leave: bool,
    /// Whether the Addon was on the board.
    is_of_a_row: bool,
}

struct Session<'a> {
    hub: &'a Hub,
    cluster: &'a Cluster,
    told: HashMap<AddonName, Told>,
    /// Contents that are on their way, until the agent reports them.
    sent: HashMap<AddonName, (Edition, Instant)>,
    /// Failures that are the hub's own to report.
    faults: BTreeMap<AddonName, Report>,
    /// The charts that could not be rendered, each with the time of its next try.
    retries: HashMap<AddonName, Instant>,
    /// What it has stored, and when.
    written: Option<(Vec<Report>, Instant)>,
}

fn failed(addon: &AddonName, edition: Edition, message: String) -> Report {
    Report {
        addon: addon.clone(),
        edition,
        conduct: None,
        state: AddonState::Failed,
        message,
        drifted: Vec::new(),
    }
    .bounded()
}

impl Session<'_> {
    /// The content to send, if the agent lacks it.
    async fn content(
        &mut self,
        board: &Board,
        (name, row): (&AddonName, &Row),
        facts: &Facts,
        has: Option<&Report>,
    ) -> Result<Option<Content>, Status> {
        let whole = self.hub.whole_addon(name, row.revision).await?;
        // The board may be behind the store.
        let (Some(addon), Some(revision)) =
            (whole.filter(|whole| whole.source.revision == row.revision), row.revision)
        else {
            return Ok(None);
        };
        let (cluster, labels) = (
            &self.cluster.record.name,
            board.labels.get(&self.cluster.record.id).cloned().unwrap_or_default(),
        );
        let overrides = overrides(&addon, cluster, &labels);
        let mentions = |word| {
            addon.source.files.iter().any(|(file, text)| is_template(file) && text.contains(word))
        };
        let facts = match mentions("cluster") {
            // Nodes come and go, so only those who may count them are rendered again.
            true => Facts {
                name: Some(cluster.to_string()),
                labels,
                nodes: facts.nodes.filter(|_| mentions("nodes")),
                ..facts.clone()
            },
            false if addon.has_chart() => {
                Facts { version: facts.version.clone(), ..Facts::default() }
            }
            false => Facts::default(),
        };
        let edition = Edition {
            revision,
            input: self
                .hub
                .addons
                .locker
                .fingerprint(json!([revision, overrides, facts]).to_string().as_bytes()),
        };
        let is_due = self.retries.get(name).is_some_and(|due| *due <= Instant::now());
        if self.faults.get(name).is_some_and(|fault| fault.edition == edition) && !is_due {
            return Ok(None);
        }
        self.faults.remove(name);
        self.retries.remove(name);
        let sent = self.sent.get(name).copied();
        if sent.is_some_and(|(sent, at)| sent == edition && at.elapsed() < RETRY) {
            return Ok(None);
        }
        if has.is_some_and(|report| report.edition == edition)
            && sent.is_none_or(|(sent, _)| sent == edition)
        {
            self.sent.remove(name);
            return Ok(None);
        }
        let recipe = recipe(name, &addon, &overrides, facts);
        match render_for(self.hub, cluster, recipe, revision).await {
            Ok(Some(Release { manifests, namespace, chart, .. })) => {
                self.sent.insert(name.clone(), (edition, Instant::now()));
                let objects = manifests.into_iter().map(|manifest| manifest.value).collect();
                return Ok(Some(Content { edition, namespace, objects, chart }));
            }
            Ok(None) => drop(self.retries.insert(name.clone(), Instant::now() + BUSY_RETRY)),
            Err(failure) => {
                if addon.has_chart() || failure.kind != FailureKind::Input {
                    self.retries.insert(name.clone(), Instant::now() + CHART_RETRY);
                }
                self.faults.insert(name.clone(), failed(name, edition, failure.message));
            }
        }
        Ok(None)
    }

    async fn order(
        &mut self,
        board: &Board,
        tidings: &Tidings,
        outbox: &mut Outbox,
    ) -> Result<(), Status> {
        let (id, mut orders) = (self.cluster.record.id, Vec::new());
        let _turn = self.hub.addons.ordering.acquire().await;
        let has = |name: &AddonName| tidings.reports.iter().find(|report| report.addon == *name);
        self.faults.retain(|name, _| {
            board.addons.get(name).is_some_and(|row| row.clusters.contains_key(&id))
        });
        self.retries.retain(|name, _| {
            board.addons.get(name).is_some_and(|row| row.clusters.get(&id) == Some(&true))
        });
        self.told.retain(|name, _| has(name).is_some());
        let mut add = |told: &mut HashMap<AddonName, Told>,
                       name: &AddonName,
                       now: Told,
                       content: Option<Content>| {
            if content.is_some() || has(name).is_some() && told.get(name) != Some(&now) {
                orders.push(Order {
                    addon: name.clone(),
                    conduct: now.conduct.clone(),
                    content,
                    leave: now.leave,
                });
                told.insert(name.clone(), now);
            }
        };
        for (name, row) in &board.addons {
            let is_open = row.clusters.get(&id);
            let content = if is_open == Some(&true) {
                self.content(board, (name, row), &tidings.facts, has(name)).await?
            } else {
                None
            };
            add(
                &mut self.told,
                name,
                Told {
                    conduct: Some(row.conduct.clone()),
                    leave: is_open.is_none() && !row.conduct.suspend,
                    is_of_a_row: true,
                },
                content,
            );
        }
        for name in tidings
            .reports
            .iter()
            .map(|report| &report.addon)
            .filter(|name| !board.addons.contains_key(name))
        {
            // Absence alone is no deletion: this hub may have been restored, or be too old to read the Addon.
            if self.told.get(name).is_none_or(|told| told.is_of_a_row) {
                match stored(self.hub.store.addon_source(name)).await? {
                    AddonSource::Deleted(conduct) => add(
                        &mut self.told,
                        name,
                        Told { conduct, leave: true, is_of_a_row: false },
                        None,
                    ),
                    AddonSource::Unknown => drop(self.told.insert(name.clone(), Told::default())),
                    AddonSource::Sealed(_) => {}
                }
            }
        }
        // Together if they fit, so that the agent sees an object move from one addon to another.
        let encode = |orders: &[Order]| message::encode_up_to(&orders, MAX_ORDERS_BYTES);
        let messages = encode(&orders)
            .map(|all| vec![all])
            .or_else(|_| orders.chunks(1).map(encode).collect())
            .map_err(Status::bad_gateway)?;
        for bytes in messages.into_iter().filter(|_| !orders.is_empty()) {
            timeout(limits::ORDER_TIME, outbox.send(bytes, false))
                .await
                .map_err(Status::bad_gateway)?
                .map_err(Status::bad_gateway)?;
        }
        Ok(())
    }

    /// Returns when to come back, if something is left to write.
    async fn record(&mut self, reports: &[Report]) -> Result<Option<Instant>, Status> {
        let mut all: BTreeMap<_, _> =
            reports.iter().map(|report| (&report.addon, report)).collect();
        all.extend(&self.faults);
        // A failure outlasts the cluster's leaving, or that would let the next wave have the revision.
        let (id, board) = (self.cluster.record.id, self.hub.addons.board.borrow().clone());
        let earlier = self.hub.addons.reports_of(id);
        let has_left = |report: &Report| {
            board.addons.get(&report.addon).is_some_and(|row| {
                row.revision == Some(report.edition.revision) && !row.clusters.contains_key(&id)
            })
        };
        all.extend(
            earlier
                .iter()
                .filter(|report| report.state == AddonState::Failed && has_left(report))
                .map(|report| (&report.addon, report)),
        );
        let all: Vec<Report> = all.into_values().cloned().collect();
        let gist = |reports: &[Report]| {
            reports
                .iter()
                .map(|report| {
                    (report.addon.clone(), report.edition, report.conduct.clone(), report.state)
                })
                .collect::<Vec<_>>()
        };
        match &self.written {
            None if *self.hub.addons.reports_of(self.cluster.record.id) == all[..] => {
                return Ok(None);
            }
            Some((written, _)) if *written == all => return Ok(None),
            Some((written, at))
                if gist(written) == gist(&all) && at.elapsed() < CHATTER_SPACING =>
            {
                return Ok(Some(*at + CHATTER_SPACING));
            }
            _ => {}
        }
        self.hub.mirror.check()?;
        stored(self.hub.store.set_reports(self.cluster.record.id, &all)).await?;
        self.written = Some((all, Instant::now()));
        self.hub.catch_up().await?;
        sleep(SPACING).await;
        Ok(None)
    }

    /// For an agent that takes no addons.
    async fn refuse_all(&mut self, why: &str) -> Infallible {
        let mut board = self.hub.addons.board.subscribe();
        loop {
            let now = board.borrow_and_update().clone();
            let open = now
                .addons
                .iter()
                .filter(|(_, row)| row.clusters.get(&self.cluster.record.id) == Some(&true));
            let fault = |(name, row): (&AddonName, &Row)| {
                row.revision.map(|revision| {
                    (
                        name.clone(),
                        failed(name, Edition { revision, input: revision }, why.to_owned()),
                    )
                })
            };
            self.faults = open.filter_map(fault).collect();
            let is_written = self.record(&[]).await == Ok(None);
            tokio::select! {
                _ = board.changed() => {}
                () = sleep(RETRY), if !is_written => {}
            }
        }
    }

    /// Returns why it ended.
    async fn run(mut self, link: &Link) -> Result<Infallible, String> {
        let head =
            stream_head(StreamType::Addons, PathAndQuery::from_static("/"), http::HeaderMap::new());
        let (pending, outbox) =
            link.carrier.opener.open(head, true).map_err(|error| error.to_string())?;
        let (response, mut outbox) = (
            pending.wait().await.map_err(|error| error.to_string())?,
            outbox.ok_or("it has no body")?,
        );
        let code = response.status();
        if code != StatusCode::OK {
            let body = Limited::new(response.into_body(), limits::BODY_BYTES)
                .collect()
                .await
                .map(|all| all.to_bytes());
            return Ok(self
                .refuse_all(&Status::from_response(code, &body.unwrap_or_default()).message)
                .await);
        }
        let (mut inbox, (heard, mut tidings)) =
            (response.into_body().into_reader(), watch::channel(None));
        let listen = async {
            loop {
                let Tidings { facts, reports } = message::read_up_to(&mut inbox, MAX_TIDINGS_BYTES)
                    .await
                    .map_err(|error| error.to_string())?;
                heard.send_replace(Some(Arc::new(Tidings {
                    facts,
                    reports: reports.into_iter().take(MAX_REPORTS).map(Report::bounded).collect(),
                })));
            }
        };
        let work = async {
            let mut board = self.hub.addons.board.subscribe();
            loop {
                let (now, said, mut due) =
                    (board.borrow_and_update().clone(), tidings.borrow_and_update().clone(), None);
                if let Some(said) = said {
                    self.order(&now, &said, &mut outbox).await.map_err(|status| status.message)?;
                    due = self.record(&said.reports).await.unwrap_or(Some(Instant::now() + RETRY));
                }
                let unconfirmed = self
                    .sent
                    .values()
                    .map(|(_, at)| *at + RETRY)
                    .filter(|due| *due > Instant::now());
                // A try that is overdue has been held up, and is not made again at once.
                let retries =
                    self.retries.values().map(|due| (*due).max(Instant::now() + BUSY_RETRY));
                let due = due.into_iter().chain(unconfirmed).chain(retries).min();
                tokio::select! {
                    _ = board.changed() => {}
                    _ = tidings.changed() => {}
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                }
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = work => ended,
        }
    }
}

/// It opens the stream only while the cluster has, or should have, an addon.
pub(crate) async fn serve(hub: &Hub, cluster: &Cluster, link: &Arc<Link>) -> Infallible {
    let (id, board) = (cluster.record.id, hub.addons.board.subscribe());
    // None while the link is cut, which changes nothing.
    let is_due = |board: &Board| {
        let is_needed = board.addons.values().any(|row| row.clusters.contains_key(&id))
            || !hub.addons.reports_of(id).is_empty();
        let is_the_way = cluster
            .route()
            .map(|route| matches!(route, Route::Local(best) if Arc::ptr_eq(&best, link)));
        if hub.drain.has_started() {
            Some(false)
        } else {
            is_the_way.map(|is_the_way| is_the_way && is_needed)
        }
    };
    let until = async |wanted: bool, mut board: watch::Receiver<Arc<Board>>| loop {
        let changed = cluster.changed.notified();
        let now = board.borrow_and_update().clone();
        if is_due(&now) == Some(wanted) {
            break;
        }
        tokio::select! {
            () = changed => {}
            _ = board.changed() => {}
            () = hub.drain.started(), if !wanted => {}
        }
    };
    loop {
        until(true, board.clone()).await;
        let session = Session {
            hub,
            cluster,
            told: HashMap::new(),
            sent: HashMap::new(),
            faults: BTreeMap::new(),
            retries: HashMap::new(),
            written: None,
        };
        tokio::select! {
            () = until(false, board.clone()) => {}
            Err(why) = Box::pin(session.run(link)) => {
                tracing::debug!("the addons of cluster \"{}\" get no orders for a while: {}", cluster.record.name, towline_api::printable(&why, 300));
                sleep(RETRY).await;
            }
        }
    }
}
