//! The waits between the stages of an apply.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::Instant;
use towline_kube::{Collection, Resource};
use towline_ready::{ObjectReport, WaitCriteria, WaitOutcome, WaitResult, render_tree};

use super::outcome::readiness_wait;
use super::run::ApplyRun;
use crate::change::ApplyEvent;
use crate::error::{Error, NotReady};
use crate::plan::desired::DesiredObject;
use crate::plan::stage::WebhookBackend;

#[derive(Deserialize)]
struct ServiceView {
    spec: ServiceSpecView,
}

#[derive(Deserialize)]
struct ServiceSpecView {
    r#type: Option<String>,
}

#[derive(Deserialize)]
struct EndpointSliceView {
    endpoints: Option<Vec<EndpointView>>,
}

#[derive(Deserialize)]
struct EndpointView {
    conditions: Option<EndpointConditionsView>,
}

#[derive(Deserialize)]
struct EndpointConditionsView {
    ready: Option<bool>,
}

impl EndpointView {
    /// Kubernetes counts an endpoint as ready unless it says otherwise.
    fn is_ready(&self) -> bool {
        self.conditions.as_ref().is_none_or(|conditions| conditions.ready != Some(false))
    }
}

/// Says whether an error must name the object that is not ready, or the caller does that.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    WithObject,
    WithoutObject,
}

impl ApplyRun<'_> {
    async fn wait_for(
        &self,
        objects: &[&DesiredObject],
        criteria: WaitCriteria,
        naming: Naming,
    ) -> Result<(), Error> {
        let timeout = self.api.deadline.saturating_duration_since(Instant::now()).into();
        let spec =
            readiness_wait(objects.iter().copied(), &self.inventory.borrow(), criteria, timeout);
        let Some(spec) = spec else { return Ok(()) };
        let mut emit = |progress: towline_ready::WaitProgress| {
            let first = progress.objects.iter().find(|report| report.met == Some(false));
            first
                .into_iter()
                .for_each(|report| (self.api.emit)(ApplyEvent::Waiting(report.summary(true))));
        };
        let WaitOutcome { result, progress } =
            towline_ready::wait(Arc::clone(&self.addon.client), &spec, &mut emit).await?;
        if result == WaitResult::Met {
            return Ok(());
        }
        let unmet = progress.first_unmet();
        let describe = |report: &ObjectReport| match naming {
            Naming::WithObject => report.summary(true),
            Naming::WithoutObject => report.summary_without_title(),
        };
        let pod =
            unmet.and_then(|report| report.causes.first()).filter(|cause| cause.kind == "Pod");
        Err(Error::NotReady(Box::new(NotReady {
            is_timeout: result != WaitResult::Failed,
            cause: unmet.map(describe).or(progress.warning.clone()).unwrap_or_default(),
            pod: pod.map(|pod| pod.summary(false)),
            excerpt: render_tree(unmet, true, Timestamp::now()).into_iter().skip(1).collect(),
        })))
    }

    pub(super) async fn wait_until_ready(
        &self,
        desired_objects: &[&DesiredObject],
    ) -> Result<(), Error> {
        self.wait_for(desired_objects, WaitCriteria::default(), Naming::WithObject).await
    }

    /// Waits until a hook has done its work.
    pub(super) async fn wait_for_hook(&self, hook: &DesiredObject) -> Result<(), Error> {
        let criteria =
            WaitCriteria { fail_fast: self.options.fail_fast, ..WaitCriteria::default() };
        if hook.key.is("", "Pod") {
            let conditions =
                vec!["jsonpath={.status.phase}=Succeeded".parse().expect("it is a condition")];
            self.wait_for(&[hook], WaitCriteria { conditions, ..criteria }, Naming::WithoutObject)
                .await
        } else if hook.runs_on_create() || hook.key.is_crd() {
            self.wait_for(&[hook], criteria, Naming::WithoutObject).await
        } else {
            Ok(())
        }
    }

    /// Waits until a webhook's Service has a ready endpoint, and returns whether it had to wait.
    /// A webhook that fails open would otherwise admit objects that it has never seen.
    pub(super) async fn wait_for_endpoints(
        &self,
        WebhookBackend { group, namespace, service }: &WebhookBackend,
    ) -> Result<bool, Error> {
        let labels = Some(format!("kubernetes.io/service-name={service}"));
        let slices = Collection {
            labels,
            ..Collection::of(Resource::built_in("EndpointSlice"), Some(namespace))
        };
        let is_external =
            |service: ServiceView| service.spec.r#type.as_deref() == Some("ExternalName");
        if self
            .api
            .get(&Resource::built_in("Service").path_of(Some(namespace), service))
            .await
            .ok()
            .flatten()
            .is_some_and(is_external)
        {
            return Ok(false);
        }
        let mut attempts = self.api.attempts();
        let mut has_waited = false;
        loop {
            let mut serves = false;
            let visit = |slice: EndpointSliceView| {
                serves |= slice.endpoints.iter().flatten().any(EndpointView::is_ready)
            };
            // A caller who may not list EndpointSlices relies on the API server's refusals instead.
            if self.api.list(&slices, visit).await?.is_err() || serves {
                return Ok(has_waited);
            }
            self.api.wait_to_retry(&mut attempts, &format!("service/{service} in {namespace}, which answers for {group}, has no ready endpoint")).await?;
            has_waited = true;
        }
    }
}
