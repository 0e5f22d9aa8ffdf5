//! Following an object that is not ready down to the cause. What cannot be fetched is left out.

mod events;

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use towline_kube::{Collection, Direct, Resource};

use crate::judge::pod::{ailment, containers, worst_ailment};
use crate::judge::workload::{Revision, pod_labels};
use crate::object::{Fields, controller};
use crate::{Container, Finding, Rules, State};

/// A server that has not answered by then is taken to hang.
const FIRST_ANSWER: Duration = Duration::from_secs(2);
const ALL_ANSWERS: Duration = Duration::from_secs(8);
const LOG_LINES: usize = 10;
const LOG_BYTES: usize = 16 << 10;
/// Of one workload's pods, each with another reason; and of one pod's containers or claims.
const MAX_CAUSES: usize = 3;

pub(crate) struct Inquiry<'a> {
    way: &'a Direct,
    rules: &'a Rules,
    began: Instant,
}

impl<'a> Inquiry<'a> {
    pub(crate) fn new(way: &'a Direct, rules: &'a Rules) -> Self {
        Self { way, rules, began: Instant::now() }
    }

    async fn get(&self, path: &str, within: Duration) -> Option<bytes::Bytes> {
        timeout_at(self.began + within, self.way.get_once(path)).await.ok()?.ok()
    }

    /// One page. It takes the same right as the wait itself, where a `get` would take another.
    async fn list(&self, collection: &Collection, within: Duration) -> Option<Vec<Value>> {
        let mut page: Value =
            serde_json::from_slice(&self.get(&collection.path(&[("limit", "500")]), within).await?)
                .ok()?;
        let mut items: Vec<Value> = serde_json::from_value(page.get_mut("items")?.take()).ok()?;
        items.retain(Value::is_object);
        for item in &mut items {
            (item["kind"], item["apiVersion"]) = (
                collection.resource.kind.as_str().into(),
                collection.resource.api_version().into(),
            );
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

    /// Adds to `finding`, and never changes its own reason.
    pub(crate) async fn deepen(&self, resource: &Resource, finding: &mut Finding) {
        if let Some(object) = self
            .named(resource.clone(), finding.namespace.as_deref(), &finding.name, FIRST_ANSWER)
            .await
        {
            self.add_to(finding, &object).await;
        }
    }

    async fn about(&self, object: &Value) -> Finding {
        let mut finding = Finding::of(object, self.rules.judge(object));
        Box::pin(self.add_to(&mut finding, object)).await;
        finding
    }

    async fn add_to(&self, finding: &mut Finding, object: &Value) {
        let is_pod = object["kind"] == "Pod" && object["apiVersion"] == "v1";
        let parts =
            async { if is_pod { self.claims(object).await } else { self.parts(object).await } };
        let (events, parts, containers) =
            tokio::join!(self.events(object), parts, self.containers(object, is_pod));
        (finding.events, finding.containers) = (events, containers);
        // What the watches had seen of its pods stands, unless there is more.
        if !parts.is_empty() {
            finding.causes = join_all(parts.iter().map(|part| self.about(part))).await;
        }
        let quota = self.quota(finding).await;
        finding.causes.extend(quota);
    }

    /// A workload's current ReplicaSet, or those of its pods that are worst off.
    async fn parts(&self, object: &Value) -> Vec<Value> {
        let Some(revision) = Revision::of_workload(object) else { return Vec::new() };
        let kind = if matches!(revision, Revision::OfReplicaSet(_)) { "ReplicaSet" } else { "Pod" };
        let collection = Collection {
            labels: pod_labels(object),
            ..Collection::of(Resource::built_in(kind), object["metadata"]["namespace"].as_str())
        };
        let mut parts = self.list(&collection, ALL_ANSWERS).await.unwrap_or_default();
        parts.retain(|part| {
            controller(part) == object["metadata"]["uid"].as_str()
                && self.rules.judge(part).state != State::Ready
        });
        // An old pod matters if it is all that holds the workload up, as in a StatefulSet.
        let is_current =
            |part: &Value| Revision::of_part(part).is_some_and(|(_, its)| revision.includes(&its));
        if parts.iter().any(is_current) {
            parts.retain(is_current);
        }
        parts.sort_by_cached_key(|part| {
            std::cmp::Reverse((
                worst_ailment(part).map(|(fault, _)| fault),
                part["metadata"]["creationTimestamp"].text().to_owned(),
            ))
        });
        let mut reasons = std::collections::HashSet::new();
        parts.retain(|part| {
            reasons
                .insert(self.rules.judge(part).reason.replace(part["metadata"]["name"].text(), ""))
        });
        parts.truncate(MAX_CAUSES);
        parts
    }

    /// Those that are not bound.
    async fn claims(&self, pod: &Value) -> Vec<Value> {
        let metadata = &pod["metadata"];
        let name = |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(name) => Some(name.to_owned()),
            None => volume["ephemeral"]
                .is_object()
                .then(|| format!("{}-{}", metadata["name"].text(), volume["name"].text())),
        };
        let names: Vec<String> =
            pod["spec"]["volumes"].items().iter().filter_map(name).take(16).collect();
        let claims = names.iter().map(|name| {
            self.named(
                Resource::built_in("PersistentVolumeClaim"),
                metadata["namespace"].as_str(),
                name,
                ALL_ANSWERS,
            )
        });
        join_all(claims)
            .await
            .into_iter()
            .flatten()
            .filter(|claim| self.rules.judge(claim).state != State::Ready)
            .take(MAX_CAUSES)
            .collect()
    }

    async fn containers(&self, pod: &Value, is_pod: bool) -> Vec<Container> {
        let mut ailing: Vec<_> = containers(pod)
            .filter(|_| is_pod)
            .filter_map(|status| Some((ailment(status)?, status)))
            .collect();
        ailing.sort_by_key(|((fault, _), _)| std::cmp::Reverse(*fault));
        let each = ailing.into_iter().take(MAX_CAUSES).map(async |((_, state), status)| {
            let (name, ended, last) = (
                status["name"].text(),
                &status["state"]["terminated"],
                &status["lastState"]["terminated"],
            );
            // Once it has crashed, the run that ended says more than the one that has just begun.
            let order =
                if ended.is_null() && last.is_object() { [true, false] } else { [false, true] };
            let mut log = Vec::new();
            for previous in order {
                if log.is_empty() && (status["state"]["waiting"].is_null() || last.is_object()) {
                    log = self.log(pod, name, previous).await.unwrap_or_default();
                }
            }
            let exit_code = ended["exitCode"].as_i64().or(last["exitCode"].as_i64());
            Container {
                name: name.to_owned(),
                state,
                exit_code,
                restarts: status["restartCount"].count(),
                log,
            }
        });
        join_all(each).await
    }

    async fn log(&self, pod: &Value, container: &str, previous: bool) -> Option<Vec<String>> {
        let pods = Resource::built_in("Pod").path(pod["metadata"]["namespace"].as_str());
        let query = format!(
            "container={container}&previous={previous}&tailLines={LOG_LINES}&limitBytes={LOG_BYTES}"
        );
        let body = self
            .get(&format!("{pods}/{}/log?{query}", pod["metadata"]["name"].text()), ALL_ANSWERS)
            .await?;
        // A kubelet answers 200 with this for a container that it has just removed.
        let text = Some(String::from_utf8_lossy(&body))
            .filter(|text| !text.starts_with("unable to retrieve container logs"))?;
        Some(text.lines().take(LOG_LINES).map(str::to_owned).collect())
    }

    /// The one that the API server named when it refused a pod, unless a cause has it already.
    async fn quota(&self, finding: &Finding) -> Option<Finding> {
        let mut texts = finding.events.iter().map(|event| &event.message).chain([&finding.reason]);
        let rest = texts
            .find_map(|text| {
                text.split_once("exceeded quota: ").or_else(|| text.split_once("failed quota: "))
            })?
            .1;
        let name =
            rest.split([',', ':', ' ']).next().filter(|_| !finding.causes.iter().any(has_quota))?;
        let quota = self
            .named(
                Resource::built_in("ResourceQuota"),
                finding.namespace.as_deref(),
                name,
                ALL_ANSWERS,
            )
            .await?;
        let used = |(what, most): (&String, &Value)| {
            format!("{what} {} of {}", quota["status"]["used"][what].text(), most.text())
        };
        let usage: Vec<String> = quota["status"]["hard"].as_object()?.iter().map(used).collect();
        Some(Finding {
            state: None,
            ..Finding::of(&quota, State::Ready.because(format!("in use: {}", usage.join(", "))))
        })
    }
}

fn has_quota(finding: &Finding) -> bool {
    finding.kind == "ResourceQuota" || finding.causes.iter().any(has_quota)
}
