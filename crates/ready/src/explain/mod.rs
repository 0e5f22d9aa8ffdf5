//! Finding the causes of an object that is not ready. Whatever cannot be fetched is left out.

mod events;

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use towline_kube::{Collection, Page, Pager, Resource, RetryingReader};

use crate::judge::ReadinessState;
use crate::judge::pod::{container_problem, containers, worst_container_problem};
use crate::judge::revision::{Revision, pod_labels};
use crate::object::LenientValue;
use crate::report::{ContainerReport, ObjectReport};
use crate::rules::ReadinessRules;
use crate::view::{Object, Pod, ResourceQuota, Volume};

/// A server that has not answered within this time is assumed to hang.
const FIRST_RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(8);
const PAGE_SIZE: u32 = 500;
const LOG_LINES: usize = 10;
const LOG_BYTES: usize = 16 << 10;
/// The most causes shown: a workload's pods with distinct reasons, or a pod's containers or claims.
const MAX_CAUSES: usize = 3;

/// Reports on an object with its events, containers and causes, as a wait that had failed would.
pub async fn explain(
    reader: &RetryingReader,
    rules: &ReadinessRules,
    object: &Value,
) -> ObjectReport {
    Explainer::new(reader, rules).report_on(object).await
}

pub(crate) struct Explainer<'a> {
    reader: &'a RetryingReader,
    rules: &'a ReadinessRules,
    began: Instant,
}

impl<'a> Explainer<'a> {
    pub(crate) fn new(reader: &'a RetryingReader, rules: &'a ReadinessRules) -> Self {
        Self { reader, rules, began: Instant::now() }
    }

    async fn get(&self, path: &str, within: Duration) -> Option<bytes::Bytes> {
        timeout_at(self.began + within, self.reader.get_once(path)).await.ok()?.ok()
    }

    /// Lists one page. A list needs the same permission as the wait itself, while a `get` would need another.
    async fn list(&self, collection: &Collection, within: Duration) -> Option<Vec<Value>> {
        let body = self.get(&Pager::new(PAGE_SIZE).path(collection), within).await?;
        let mut items = serde_json::from_slice::<Page<Value>>(&body).ok()?.items;
        items.retain(Value::is_object);
        for item in &mut items {
            item["kind"] = collection.resource.kind.as_str().into();
            item["apiVersion"] = collection.resource.api_version().into();
        }
        Some(items)
    }

    async fn named(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        name: &str,
        within: Duration,
    ) -> Option<Value> {
        self.list(&Collection::of(resource, namespace).with_field("metadata.name", name), within)
            .await?
            .pop()
    }

    /// Adds events, containers and causes to `report`, and never changes its own reason.
    pub(crate) async fn explain(&self, resource: &Resource, report: &mut ObjectReport) {
        if let Some(object) = self
            .named(
                resource.clone(),
                report.namespace.as_deref(),
                &report.name,
                FIRST_RESPONSE_TIMEOUT,
            )
            .await
        {
            self.add_causes(report, &object).await;
        }
    }

    async fn report_on(&self, object: &Value) -> ObjectReport {
        let mut report = ObjectReport::of(object, self.rules.judge(object));
        Box::pin(self.add_causes(&mut report, object)).await;
        report
    }

    async fn add_causes(&self, report: &mut ObjectReport, object: &Value) {
        let is_pod = Object(object).kind() == "Pod" && Object(object).api_version() == "v1";
        let dependents = async {
            if is_pod { self.claims(object).await } else { self.dependents(object).await }
        };
        let (events, dependents, containers) =
            tokio::join!(self.events(object), dependents, self.containers(object, is_pod));
        report.events = events;
        report.containers = containers;
        // If the list found no dependents, the pods that the watches saw remain as the causes.
        if !dependents.is_empty() {
            report.causes =
                join_all(dependents.iter().map(|dependent| self.report_on(dependent))).await;
        }
        let quota = self.quota(report).await;
        report.causes.extend(quota);
    }

    /// Returns a workload's current ReplicaSet, or its pods with the most severe problems.
    async fn dependents(&self, object: &Value) -> Vec<Value> {
        let Some(revision) = Revision::of_workload(object) else { return Vec::new() };
        let kind = if matches!(revision, Revision::OfReplicaSet(_)) { "ReplicaSet" } else { "Pod" };
        let collection = Collection {
            labels: pod_labels(object),
            ..Collection::of(Resource::built_in(kind), Object(object).namespace())
        };
        let mut dependents = self.list(&collection, TOTAL_TIMEOUT).await.unwrap_or_default();
        dependents.retain(|dependent| {
            Object(dependent).controller() == Some(Object(object).uid())
                && self.rules.judge(dependent).state != ReadinessState::Ready
        });
        // An old pod matters only if no current pod blocks the workload, as can happen in a StatefulSet.
        let is_current = |dependent: &Value| {
            Revision::of_dependent(dependent).is_some_and(|(_, its)| revision.includes(&its))
        };
        if dependents.iter().any(is_current) {
            dependents.retain(is_current);
        }
        dependents.sort_by_cached_key(|dependent| {
            std::cmp::Reverse((
                worst_container_problem(dependent).map(|(severity, _)| severity),
                Object(dependent).creation_timestamp().to_owned(),
            ))
        });
        let mut reasons = std::collections::HashSet::new();
        dependents.retain(|dependent| {
            reasons.insert(self.rules.judge(dependent).reason.replace(Object(dependent).name(), ""))
        });
        dependents.truncate(MAX_CAUSES);
        dependents
    }

    /// Returns the pod's PersistentVolumeClaims that are not ready.
    async fn claims(&self, pod: &Value) -> Vec<Value> {
        let metadata = Object(pod);
        let name = |volume: Volume<'_>| match volume.claim_name() {
            Some(name) => Some(name.to_owned()),
            None => volume
                .ephemeral()
                .is_object()
                .then(|| format!("{}-{}", metadata.name(), volume.name())),
        };
        let names: Vec<String> = Pod(pod).volumes().filter_map(name).take(16).collect();
        let claims = names.iter().map(|name| {
            self.named(
                Resource::built_in("PersistentVolumeClaim"),
                metadata.namespace(),
                name,
                TOTAL_TIMEOUT,
            )
        });
        join_all(claims)
            .await
            .into_iter()
            .flatten()
            .filter(|claim| self.rules.judge(claim).state != ReadinessState::Ready)
            .take(MAX_CAUSES)
            .collect()
    }

    async fn containers(&self, pod: &Value, is_pod: bool) -> Vec<ContainerReport> {
        let mut unready: Vec<_> = containers(pod)
            .filter(|_| is_pod)
            .filter_map(|status| Some((container_problem(status)?, status)))
            .collect();
        unready.sort_by_key(|((severity, _), _)| std::cmp::Reverse(*severity));
        let each = unready.into_iter().take(MAX_CAUSES).map(async |((_, state), status)| {
            let name = status.name();
            let ended = status.terminated();
            let last = status.last_terminated();
            // After a crash, the previous run's log says more than that of the run which has just begun.
            let order =
                if ended.is_none() && last.is_some() { [true, false] } else { [false, true] };
            let mut log = Vec::new();
            for previous in order {
                if log.is_empty() && (status.waiting().is_none() || last.is_some()) {
                    log = self.log(pod, name, previous).await.unwrap_or_default();
                }
            }
            let exit_code =
                [ended, last].into_iter().flatten().find_map(|state| state.exit_code().as_i64());
            ContainerReport {
                name: name.to_owned(),
                state,
                exit_code,
                restarts: status.restart_count(),
                log,
            }
        });
        join_all(each).await
    }

    async fn log(&self, pod: &Value, container: &str, previous: bool) -> Option<Vec<String>> {
        let pods = Resource::built_in("Pod").path(Object(pod).namespace());
        let query = format!(
            "container={container}&previous={previous}&tailLines={LOG_LINES}&limitBytes={LOG_BYTES}"
        );
        let body =
            self.get(&format!("{pods}/{}/log?{query}", Object(pod).name()), TOTAL_TIMEOUT).await?;
        // A kubelet answers 200 with this for a container that it has just removed.
        let text = Some(String::from_utf8_lossy(&body))
            .filter(|text| !text.starts_with("unable to retrieve container logs"))?;
        Some(text.lines().take(LOG_LINES).map(str::to_owned).collect())
    }

    /// Reports the ResourceQuota that the API server named in refusing a pod, unless a cause already shows one.
    async fn quota(&self, report: &ObjectReport) -> Option<ObjectReport> {
        let mut texts = report.events.iter().map(|event| &event.message).chain([&report.reason]);
        let rest = texts
            .find_map(|text| {
                text.split_once("exceeded quota: ").or_else(|| text.split_once("failed quota: "))
            })?
            .1;
        let name =
            rest.split([',', ':', ' ']).next().filter(|_| !report.causes.iter().any(has_quota))?;
        let quota = self
            .named(
                Resource::built_in("ResourceQuota"),
                report.namespace.as_deref(),
                name,
                TOTAL_TIMEOUT,
            )
            .await?;
        let used = |(what, most): (&String, &Value)| {
            format!("{what} {} of {}", ResourceQuota(&quota).used()[what].text(), most.text())
        };
        let usage: Vec<String> =
            ResourceQuota(&quota).hard().as_object()?.iter().map(used).collect();
        Some(ObjectReport {
            state: None,
            ..ObjectReport::of(
                &quota,
                ReadinessState::Ready.because(format!("in use: {}", usage.join(", "))),
            )
        })
    }
}

fn has_quota(report: &ObjectReport) -> bool {
    report.kind == "ResourceQuota" || report.causes.iter().any(has_quota)
}
