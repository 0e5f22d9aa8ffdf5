//! Emptying a plane of its nodes and pods before it sleeps.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::NodeName;
use towline_kube::{Client, KindName};
use towline_ready::{Absence, Goal, Target, Wanted, Which};

use crate::flow::Tell;
use crate::graphs::Task;
use crate::webhooks::{blocking, items};
use crate::{Run, Setback, addons};

/// On a node that a hibernation has cordoned.
const CORDONED: &str = "towline.dev/cordoned";
/// How long pods get to stop by themselves.
const DRAIN_TIME: Duration = Duration::from_secs(60);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const AT_ONCE: usize = 16;

/// `path` ends in `?` or `&`.
pub(crate) async fn list(client: &Client, path: &str) -> Result<Vec<Value>, Setback> {
    let (mut all, mut next) = (Vec::new(), String::new());
    loop {
        let token: String = form_urlencoded::byte_serialize(next.as_bytes()).collect();
        let page = client.get(&format!("{path}limit=50&continue={token}")).await?;
        all.extend_from_slice(items(&page["items"]));
        next = page["metadata"]["continue"].as_str().unwrap_or_default().to_owned();
        if next.is_empty() {
            return Ok(all);
        }
    }
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn full_name(pod: &Value) -> String {
    format!("{}/{}", pod["metadata"]["namespace"].as_str().unwrap_or_default(), name(pod))
}

/// What deleting this pod would cost, if its controller would not simply make another.
fn loss(pod: &Value) -> Option<String> {
    let owners = items(&pod["metadata"]["ownerReferences"]);
    match owners.iter().find(|owner| owner["controller"] == true) {
        _ if !pod["metadata"]["deletionTimestamp"].is_null() => None,
        None => Some(format!("no controller owns the pod {}, so it would be lost", full_name(pod))),
        // A deleted pod counts against the Job's `backoffLimit`, and its work is cut off.
        Some(owner) if owner["kind"] == "Job" => {
            Some(format!("the pod {} runs a Job, which could fail for good", full_name(pod)))
        }
        Some(_) => None,
    }
}

async fn delete_each(client: &Client, paths: impl Iterator<Item = String>) -> Result<(), Setback> {
    let delete =
        async |path: String| match client.call(Method::DELETE, &path, HeaderMap::new(), None).await
        {
            Err(error) if !error.is_status(StatusCode::NOT_FOUND) => Err(error.into()),
            _ => Ok(()),
        };
    stream::iter(paths).map(delete).buffer_unordered(AT_ONCE).try_collect().await
}

fn pod_path(pod: &Value) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}",
        pod["metadata"]["namespace"].as_str().unwrap_or_default(),
        name(pod)
    )
}

/// Those that have finished hold nothing up, and stay.
async fn placed_pods(client: &Client) -> Result<Vec<Value>, Setback> {
    list(client, "/api/v1/pods?fieldSelector=spec.nodeName!%3D,status.phase!%3DSucceeded,status.phase!%3DFailed&").await
}

/// As its own manager, so that a cordon by anyone else stays.
async fn set_cordon(client: &Client, node: &Value, is_on: bool) -> Result<(), Setback> {
    let mut patch = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name(node), "uid": node["metadata"]["uid"]}});
    if is_on {
        (patch["metadata"]["annotations"], patch["spec"]) =
            (json!({CORDONED: "true"}), json!({"unschedulable": true}));
    }
    let path = format!("/api/v1/nodes/{}?fieldManager=towline-hibernation&force=true", name(node));
    client
        .call(Method::PATCH, &path, HeaderMap::new(), Some(&patch))
        .await
        .map(drop)
        .map_err(Setback::passing)
}

impl Run<'_> {
    async fn inside(&self) -> Result<Arc<Client>, Setback> {
        self.fleet.client(&self.plane().name).await
    }

    /// Lists the pods on nodes. Unless it is forced, it fails if one of them would never come back.
    async fn pods_to_delete(&self, client: &Client) -> Result<Vec<Value>, Setback> {
        let pods = placed_pods(client).await?;
        let lost = Vec::from_iter(pods.iter().filter_map(loss));
        let Some(first) = lost.first().filter(|_| !self.plane().wishes.force) else {
            return Ok(pods);
        };
        let more = match lost.len() {
            1 => String::new(),
            count => format!(" (one of {count} such pods)"),
        };
        let name = &self.plane().name;
        let cause = format!(
            "{first}{more}; wait for it or delete it, or run: towline plane hibernate {name} --force"
        );
        Err(Setback::Final(cause, Vec::new()))
    }

    pub(crate) async fn check_webhooks(&self) -> Result<(), Setback> {
        let (client, mut configurations) = (self.inside().await?, Vec::new());
        for kind in ["mutating", "validating"] {
            configurations.extend(
                list(
                    &client,
                    &format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations?"),
                )
                .await?,
            );
        }
        let found = blocking(&configurations, &list(&client, "/api/v1/namespaces?").await?);
        let Some(first) = found.first() else { return Ok(()) };
        let cause = format!(
            "the webhook {first} and fails closed, so with no pod to answer it the plane's workers could not come back; \
             exempt that from it, set its failurePolicy to Ignore, or give --force"
        );
        Err(Setback::Final(cause, found[1..].to_vec()))
    }

    /// A DaemonSet's pods, and a kubelet's own, would only come back. They go with their node.
    pub(crate) async fn drain(&self, tell: Tell<'_>) -> Result<(), Setback> {
        let (client, deadline) = (self.inside().await?, Instant::now() + DRAIN_TIME);
        self.pods_to_delete(&client).await?;
        let nodes = list(&client, "/api/v1/nodes?").await?;
        for node in &nodes {
            set_cordon(&client, node, true).await?;
        }
        let is_ready = |node: &&Value| {
            items(&node["status"]["conditions"])
                .iter()
                .any(|one| one["type"] == "Ready" && one["status"] == "True")
        };
        let can_stop = |pod: &Value| {
            nodes.iter().filter(is_ready).any(|node| pod["spec"]["nodeName"] == name(node))
                && !items(&pod["metadata"]["ownerReferences"])
                    .iter()
                    .any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node")
        };
        while !nodes.is_empty() && Instant::now() < deadline {
            let left: Vec<_> =
                self.pods_to_delete(&client).await?.into_iter().filter(can_stop).collect();
            let Some(first) = left.first() else { break };
            tell(format!("{} pods have yet to stop, such as {}", left.len(), name(first)));
            delete_each(
                &client,
                left.iter()
                    .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
                    .map(pod_path),
            )
            .await?;
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Ok(())
    }

    /// After a hibernation that did not finish.
    pub(crate) async fn uncordon(&self) -> Result<(), Setback> {
        let client = self.inside().await?;
        for node in list(&client, "/api/v1/nodes?")
            .await?
            .iter()
            .filter(|node| node["metadata"]["annotations"][CORDONED].is_string())
        {
            set_cordon(&client, node, false).await?;
        }
        Ok(())
    }

    /// Kubernetes would delete their pods too, but only after a minute.
    pub(crate) async fn delete_nodes(&self) -> Result<(), Setback> {
        let client = self.inside().await?;
        self.pods_to_delete(&client).await?;
        delete_each(
            &client,
            list(&client, "/api/v1/nodes?")
                .await?
                .iter()
                .map(|node| format!("/api/v1/nodes/{}", name(node))),
        )
        .await?;
        delete_each(
            &client,
            self.pods_to_delete(&client)
                .await?
                .iter()
                .map(|pod| pod_path(pod) + "?gracePeriodSeconds=0"),
        )
        .await
    }

    pub(crate) async fn wait_for_nodes(
        &self,
        nodes: &[NodeName],
        tell: Tell<'_>,
    ) -> Result<(), Setback> {
        let kind = KindName::Exact { api_version: "v1".to_owned(), kind: "Node".to_owned() };
        let targets = nodes
            .iter()
            .map(|node| Target {
                declared: None,
                kind: kind.clone(),
                namespace: None,
                which: Which::Named(node.to_string()),
            })
            .collect();
        let wanted = Wanted {
            targets,
            goal: Goal::default(),
            absences: Vec::new(),
            stable_for: None,
            timeout: self.yard.step_timeout,
        };
        addons::wait(self.inside().await?, &wanted, tell).await
    }

    pub(crate) async fn wait_for_none(&self, task: Task, tell: Tell<'_>) -> Result<(), Setback> {
        let absence = match task {
            Task::NoNodes => Absence::Nodes,
            Task::NoRunningPods => Absence::RunningPods,
            _ => Absence::PodEndpoints(vec![self.plane().spec.networks.pods.0.into()]),
        };
        let (absences, timeout) = (vec![(absence, None, None)], self.yard.step_timeout);
        let wanted = Wanted {
            targets: Vec::new(),
            goal: Goal::default(),
            absences,
            stable_for: None,
            timeout,
        };
        addons::wait(self.inside().await?, &wanted, tell).await
    }
}
