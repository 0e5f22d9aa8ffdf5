//! The page's views of what is in clusters. They are read with the user's own token, through the hub's listener.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;
use towline_api::objects::{Selector, cell};
use towline_api::v1::FleetMember;
use towline_api::v1::page::{ClusterView, NodeRow, SearchRow, SearchView, UnreadyRow};
use towline_api::{Status, printable};
use towline_fleet::{Detail, Found, Namespaces, Query, Target};
use towline_kube::{Client, RetryingReader};
use towline_ready::{ObjectReport, ReadinessRules, ReadinessState, explain, render_tree};

use super::Parameters;
use super::session::PageUser;
use crate::auth::fleet_members;
use crate::error::internal_error;
use crate::hub::Hub;
use crate::limits;

const ROWS: usize = 200;
/// How many of the objects that are not ready have their causes fetched.
const EXPLAINED: usize = 20;
/// The kinds whose readiness the view of a cluster shows.
const CHECKED: &str =
    "nodes,deployments,statefulsets,daemonsets,jobs,pods,persistentvolumeclaims,services";
/// The pods of these kinds show as causes, and not by themselves.
const WORKLOADS: [&str; 4] = ["ReplicaSet", "StatefulSet", "DaemonSet", "Job"];

/// Runs `work` on a thread of its own, since it parses much JSON and may evaluate the user's CEL.
async fn as_user<T: Send + 'static>(
    hub: &Hub,
    user: &PageUser,
    work: impl AsyncFnOnce(Client) -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    let counted = hub.page_queries.try_enter(limits::PAGE_QUERIES).ok_or_else(|| {
        Status::new(
            StatusCode::TOO_MANY_REQUESTS,
            "the hub runs too many searches at once; try again",
        )
    })?;
    let source = hub.loopback.source_for_user(&user.token).map_err(internal_error)?;
    let thread = tokio::task::spawn_blocking(move || {
        let _counted = counted;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(internal_error)?;
        runtime.block_on(async { work(Client::new(source).await.map_err(internal_error)?).await })
    });
    thread.await.map_err(internal_error)?
}

fn given(parameters: &Parameters, name: &str) -> Option<String> {
    parameters.get(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn query_of(kinds: &str, namespaces: Namespaces, detail: Detail) -> Result<Query, Status> {
    let targets = Target::from_words(&[kinds.to_owned()]).map_err(Status::bad_request)?;
    Ok(Query {
        targets,
        namespaces,
        labels: None,
        fields: None,
        filter: None,
        detail,
        timeout: limits::PAGE_QUERY_TIME,
    })
}

pub(super) async fn search(
    hub: &Hub,
    user: &PageUser,
    parameters: Parameters,
) -> Result<SearchView, Status> {
    let selector = given(&parameters, "clusters")
        .map(|text| text.parse::<Selector>())
        .transpose()
        .map_err(Status::bad_request)?;
    let mut members = fleet_members(&hub.fleet, &user.permissions);
    members.retain(|member| {
        selector.as_ref().is_none_or(|it| it.selects(&member.name, &member.labels))
    });
    as_user(hub, user, async move |client| {
        let namespace = given(&parameters, "namespace")
            .map(|name| name.parse())
            .transpose()
            .map_err(Status::bad_request)?;
        let kind = given(&parameters, "kind").filter(|kind| !kind.contains(',') && kind != "all");
        let kind = kind.ok_or_else(|| Status::bad_request("name one kind, such as pods"))?;
        let filter = given(&parameters, "filter").map(|text| text.parse()).transpose();
        let query = Query {
            labels: given(&parameters, "labels"),
            filter: filter
                .map_err(|error| Status::bad_request(format!("in the filter, {error}")))?,
            ..query_of(&kind, namespace.map_or(Namespaces::All, Namespaces::One), Detail::Columns)?
        };
        let part = given(&parameters, "name").unwrap_or_default().to_lowercase();
        let mut view = SearchView { asked: members.len(), ..SearchView::default() };
        let mut rows = BTreeSet::new();
        let mut on_found = |Found { cluster, item, .. }: Found<'_>| {
            if item.metadata("name").contains(&part) {
                view.total += 1;
                let cells = item.cells.iter().filter(|cell| !cell.is_wide).take(20);
                rows.insert(SearchRow {
                    cluster: cluster.clone(),
                    namespace: printable(item.metadata("namespace"), 253),
                    name: printable(item.metadata("name"), 253),
                    cells: cells
                        .map(|cell| (printable(&cell.title, 100), printable(&cell.text, 300)))
                        .collect(),
                });
                if rows.len() > ROWS {
                    rows.pop_last();
                }
            }
        };
        let report = towline_fleet::list(&client, &members, &query, &mut on_found).await;
        if let Some(first) =
            report.unserved.first().filter(|_| report.unserved.len() == members.len())
        {
            return Err(Status::bad_request(format!("in every cluster: {}", first.cause)));
        }
        if let Some(missing) = report.always_missing {
            return Err(Status::bad_request(format!("the filter fits no object, since {missing}")));
        }
        view.unanswered = report.unanswered.into_iter().map(|it| (it.cluster, it.cause)).collect();
        Ok(SearchView { rows: rows.into_iter().collect(), ..view })
    })
    .await
}

/// Gathers the view of a cluster as its objects arrive, and keeps only what is shown.
#[derive(Default)]
struct Survey {
    rules: ReadinessRules,
    view: ClusterView,
    unready: Vec<Value>,
}

impl Survey {
    fn add(&mut self, Found { resource, item, .. }: Found<'_>) {
        let object = item.object;
        let readiness = self.rules.judge(&object);
        let is_ready = readiness.state == ReadinessState::Ready;
        if resource.kind == "Node" {
            let text = |pointer| printable(&cell(&object, pointer), 253);
            let row = NodeRow {
                name: text("/metadata/name"),
                state: readiness.state.to_string(),
                reason: printable(&readiness.reason, 1000),
                version: text("/status/nodeInfo/kubeletVersion"),
                cpu: text("/status/allocatable/cpu"),
                memory: text("/status/allocatable/memory"),
            };
            self.view.node_count += 1;
            self.view.nodes.insert(if is_ready { self.view.nodes.len() } else { 0 }, row);
            return self.view.nodes.truncate(ROWS);
        }
        let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let is_of_workload = resource.kind == "Pod"
            && owners.any(|owner| WORKLOADS.iter().any(|kind| owner["kind"] == *kind));
        if !is_ready && !is_of_workload {
            self.view.unready_count += 1;
            self.unready.extend((self.unready.len() < ROWS).then_some(object));
        }
    }

    async fn finish(mut self, reader: RetryingReader) -> ClusterView {
        let place = |object: &Value| {
            ["/metadata/namespace", "/kind", "/metadata/name"].map(|pointer| cell(object, pointer))
        };
        self.unready.sort_by_cached_key(place);
        let (rules, reader) = (&self.rules, &reader);
        let rows = self.unready.iter().enumerate().map(async |(index, object)| {
            let report = match index < EXPLAINED {
                true => explain(reader, rules, object).await,
                false => ObjectReport::of(object, rules.judge(object)),
            };
            UnreadyRow {
                namespace: report.namespace.as_ref().map(|name| printable(name, 253)),
                title: report.title(false),
                state: report.state.map(|state| state.to_string()).unwrap_or_default(),
                reason: printable(&report.reason, 1000),
                causes: render_tree([&report], false, Timestamp::now()).split_off(1),
            }
        });
        ClusterView { unready: join_all(rows).await, ..self.view }
    }
}

pub(super) async fn cluster(
    hub: &Hub,
    user: &PageUser,
    parameters: Parameters,
) -> Result<ClusterView, Status> {
    let name = given(&parameters, "name").unwrap_or_default();
    let (cluster, access) =
        hub.auth.cluster_access(&user.caller, &name, hub.fleet.by_name(&name))?;
    if cluster.route().is_none() {
        return Ok(ClusterView {
            gaps: vec![cluster.unavailable_error().message],
            ..ClusterView::default()
        });
    }
    let namespace = given(&parameters, "namespace")
        .map(|name| name.parse())
        .transpose()
        .map_err(Status::bad_request)?;
    let query =
        query_of(CHECKED, namespace.map_or(Namespaces::All, Namespaces::One), Detail::Object)?;
    let members = [FleetMember {
        name: access.reach.name.clone(),
        labels: Default::default(),
        namespace: None,
        unavailable: None,
    }];
    as_user(hub, user, async move |client| {
        let mut survey = Survey::default();
        let report =
            towline_fleet::list(&client, &members, &query, &mut |found| survey.add(found)).await;
        let gaps = report
            .unanswered
            .iter()
            .map(|it| format!("{}: {}", query.targets[it.target], it.cause));
        survey.view.gaps = gaps.collect();
        Ok(survey.finish(RetryingReader::new(Arc::new(client.for_cluster(&members[0].name)))).await)
    })
    .await
}
