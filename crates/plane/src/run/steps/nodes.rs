//! Removes a plane's nodes and pods before it hibernates, and waits for its nodes to be ready.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::{Namespace, Node, NodeSpec, Pod};
use tokio::time::Instant;
use towline_api::NodeName;
use towline_kube::{Api, Client, Collection, Error, KindName, Resource, object_meta};
use towline_ready::{Absence, ObjectSelection, WaitCriteria, WaitSpec, WaitTarget};

use super::hibernation_lease;
use super::webhooks::blocking;
use crate::addons;
use crate::error::StepError;
use crate::flow::Reporter;
use crate::run::FlowRun;
use crate::views::{NodeView, PodView};

/// The annotation on a node that a hibernation has cordoned.
const CORDONED: &str = "towline.dev/cordoned";
/// How long pods get to stop by themselves.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_CONCURRENT_DELETES: usize = 16;

/// Says what deleting this pod would cost, if its controller would not simply make another.
fn loss(pod: &PodView) -> Option<String> {
    let name = format!("{}/{}", pod.namespace(), pod.metadata.name);
    match pod.metadata.owner_references.iter().find(|owner| owner.controller) {
        _ if pod.metadata.deletion_timestamp.is_some() => None,
        None => Some(format!("no controller owns the pod {name}, so it would be lost")),
        // A deleted pod counts against the Job's `backoffLimit`, and its work is cut off.
        Some(owner) if owner.kind == "Job" => {
            Some(format!("the pod {name} runs a Job, which could fail for good"))
        }
        Some(_) => None,
    }
}

async fn delete_concurrently(
    deletions: impl Iterator<Item = impl Future<Output = Result<bool, Error>>>,
) -> Result<(), StepError> {
    let deletions = stream::iter(deletions).buffer_unordered(MAX_CONCURRENT_DELETES);
    Ok(deletions.map_ok(drop).try_collect().await?)
}

async fn delete_pod(client: &Client, pod: &PodView, is_immediate: bool) -> Result<bool, Error> {
    let mut api = Api::<Pod>::namespaced(client, pod.namespace());
    if is_immediate {
        api = api.with_parameter("gracePeriodSeconds", "0");
    }
    api.delete(&pod.metadata.name).await
}

/// Lists the pods that are on a node. Those that have finished hold nothing up, and are left out.
async fn scheduled_pods(client: &Client) -> Result<Vec<PodView>, Error> {
    let mut pods = Collection::of(Resource::of::<Pod>(), None);
    pods.fields = Some("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed".to_owned());
    Api::of_collection(client, pods).list().await
}

fn node_api(client: &Client) -> Api<'_, NodeView> {
    Api::<Node>::all(client).view()
}

/// Applies as a field manager of its own, so that a cordon by anyone else stays.
async fn set_cordon(client: &Client, node: &NodeView, is_on: bool) -> Result<(), StepError> {
    let name = &node.metadata.name;
    let mut patch = Node { metadata: object_meta(None, name), ..Default::default() };
    patch.metadata.uid = Some(node.metadata.uid.clone());
    if is_on {
        patch.metadata.annotations = Some([(CORDONED.to_owned(), "true".to_owned())].into());
        patch.spec = Some(NodeSpec { unschedulable: Some(true), ..Default::default() });
    }
    let applied = node_api(client).apply(name, "towline-hibernation", &patch).await;
    applied.map(drop).map_err(StepError::transient)
}

impl FlowRun<'_> {
    async fn plane_client(&self) -> Result<Arc<Client>, StepError> {
        self.hub.client(&self.plane().name).await
    }

    /// Lists the pods on nodes. Unless the hibernation is forced, this fails if one of them would never come
    /// back.
    async fn pods_to_delete(&self, client: &Client) -> Result<Vec<PodView>, StepError> {
        let pods = scheduled_pods(client).await?;
        let lost = Vec::from_iter(pods.iter().filter_map(loss));
        let Some(first) = lost.first().filter(|_| !self.plane().desired.force) else {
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
        Err(StepError::Permanent(cause, Vec::new()))
    }

    pub(crate) async fn check_webhooks(&self) -> Result<(), StepError> {
        let client = self.plane_client().await?;
        let mut configurations = Vec::new();
        for resource in [
            Resource::of::<MutatingWebhookConfiguration>(),
            Resource::of::<ValidatingWebhookConfiguration>(),
        ] {
            configurations.extend(Api::new(&client, resource, None).list().await?);
        }
        let namespaces = Api::<Namespace>::all(&client).view().list().await?;
        let found = blocking(&configurations, &namespaces);
        let Some(first) = found.first() else { return Ok(()) };
        let cause = format!(
            "the webhook {first} and fails closed, so with no pod to answer it the plane's workers could not come back; \
             exempt that from it, set its failurePolicy to Ignore, or give --force"
        );
        Err(StepError::Permanent(cause, found[1..].to_vec()))
    }

    /// Cordons the nodes and deletes their pods. DaemonSet pods and static pods would only be recreated, so
    /// they are left until their node is deleted.
    pub(crate) async fn drain(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let client = self.plane_client().await?;
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        self.pods_to_delete(&client).await?;
        let nodes = node_api(&client).list().await?;
        if !nodes.is_empty() {
            match hibernation_lease::create(&client).await {
                Err(error) if self.plane().desired.force => {
                    tracing::warn!("cannot tell the workers of the hibernation: {error}")
                }
                created => created?,
            }
        }
        for node in &nodes {
            set_cordon(&client, node, true).await?;
        }
        let can_stop = |pod: &PodView| {
            nodes
                .iter()
                .any(|node| node.status.is_ready() && node.metadata.name == pod.spec.node_name)
                && !(pod.metadata.owner_references.iter())
                    .any(|owner| owner.kind == "DaemonSet" || owner.kind == "Node")
        };
        while !nodes.is_empty() && Instant::now() < deadline {
            let left: Vec<_> =
                self.pods_to_delete(&client).await?.into_iter().filter(can_stop).collect();
            let Some(first) = left.first() else { break };
            reporter(format!(
                "{} pods have yet to stop, such as {}",
                left.len(),
                first.metadata.name
            ));
            let undeleted = left.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
            delete_concurrently(undeleted.map(|pod| delete_pod(&client, pod, false))).await?;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Lets the workers register their Nodes again, and uncordons the nodes that an unfinished hibernation
    /// cordoned.
    pub(crate) async fn uncordon(&self) -> Result<(), StepError> {
        let client = self.plane_client().await?;
        hibernation_lease::delete(&client).await?;
        for node in node_api(&client).list().await? {
            if node.metadata.annotation(CORDONED).is_some() {
                set_cordon(&client, &node, false).await?;
            }
        }
        Ok(())
    }

    /// Deletes the nodes and their pods. Kubernetes would delete the pods too, but only after a minute.
    pub(crate) async fn delete_nodes(&self) -> Result<(), StepError> {
        let client = self.plane_client().await?;
        self.pods_to_delete(&client).await?;
        let api = node_api(&client);
        let nodes = api.list().await?;
        delete_concurrently(nodes.iter().map(|node| api.delete(&node.metadata.name))).await?;
        let pods = self.pods_to_delete(&client).await?;
        delete_concurrently(pods.iter().map(|pod| delete_pod(&client, pod, true))).await
    }

    pub(crate) async fn wait_for_nodes(
        &self,
        nodes: &[NodeName],
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let kind = KindName::Exact { api_version: "v1".to_owned(), kind: "Node".to_owned() };
        let targets = nodes
            .iter()
            .map(|node| WaitTarget {
                hints: None,
                kind: kind.clone(),
                namespace: None,
                selection: ObjectSelection::Named(node.to_string()),
            })
            .collect();
        let wait_spec = WaitSpec {
            targets,
            criteria: WaitCriteria::default(),
            absences: Vec::new(),
            stable_for: None,
            timeout: self.context.step_timeout,
        };
        addons::wait(self.plane_client().await?, &wait_spec, reporter).await
    }

    pub(crate) async fn wait_for_none(
        &self,
        absence: Absence,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let absences = vec![absence.into()];
        let timeout = self.context.step_timeout;
        let wait_spec = WaitSpec {
            targets: Vec::new(),
            criteria: WaitCriteria::default(),
            absences,
            stable_for: None,
            timeout,
        };
        addons::wait(self.plane_client().await?, &wait_spec, reporter).await
    }
}
