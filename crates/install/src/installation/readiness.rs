//! Waits for a part's objects, and finds out why its pods are not ready.

use std::convert::Infallible;
use std::time::Duration;

use http::Request;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::Instant;
use towline_addon::ApplyEvent;
use towline_api::{Period, printable};
use towline_kube::{KindName, Resource, RetryPolicy};
use towline_ready::{
    ObjectReport, ObjectSelection, WaitCriteria, WaitOutcome, WaitProgress, WaitSpec,
};
use towline_runtime::Failure;

use super::{Installation, Reporter};
use crate::views;

const LOG_INTERVAL: Duration = Duration::from_secs(5);
const POD_LIST_TIME: Duration = Duration::from_secs(30);

/// Says why a part's pods did not become ready.
pub(crate) struct RolloutError {
    pub(crate) failure: Failure,
    /// The newest pod that was not ready when the wait ended.
    pub(crate) unready_pod: Option<Box<views::Pod>>,
}

impl From<Failure> for RolloutError {
    fn from(failure: Failure) -> Self {
        Self { failure, unready_pod: None }
    }
}

impl From<RolloutError> for Failure {
    fn from(error: RolloutError) -> Self {
        error.failure
    }
}

impl Installation {
    pub(crate) async fn wait_outcome(
        &self,
        resource: Resource,
        selection: ObjectSelection,
        criteria: WaitCriteria,
        timeout: Period,
        reporter: Reporter<'_>,
    ) -> Result<WaitOutcome, Failure> {
        let kind = KindName::Exact {
            api_version: resource.api_version(),
            kind: resource.kind.to_string(),
        };
        let targets = vec![towline_ready::WaitTarget {
            kind,
            namespace: Some(self.namespace.clone()),
            selection,
            hints: None,
        }];
        let wait_spec =
            WaitSpec { targets, criteria, absences: Vec::new(), stable_for: None, timeout };
        let mut report = |progress: WaitProgress| {
            let first = progress.first_unmet();
            first
                .into_iter()
                .for_each(|readiness| reporter(ApplyEvent::Waiting(readiness.summary(false))));
        };
        towline_ready::wait(self.client.clone(), &wait_spec, &mut report).await
    }

    pub(crate) async fn wait(
        &self,
        resource: Resource,
        selection: ObjectSelection,
        criteria: WaitCriteria,
        reporter: Reporter<'_>,
    ) -> Result<(), Failure> {
        self.wait_outcome(resource, selection, criteria, self.timeout, reporter)
            .await?
            .into_result(self.timeout)
    }

    /// Returns the current readiness of the part's workload, with whatever holds it up.
    pub(crate) async fn readiness(&self) -> Result<Option<ObjectReport>, Failure> {
        let selection = ObjectSelection::Named(self.part.name().to_owned());
        let criteria = WaitCriteria { keep_waiting: true, ..WaitCriteria::default() };
        Ok(self
            .wait_outcome(self.part.workload(), selection, criteria, Period::from_secs(0), &drop)
            .await?
            .progress
            .objects
            .into_iter()
            .next())
    }

    async fn newest_unready_pod(&self) -> Option<views::Pod> {
        let api = self.api::<views::Pod>(Resource::of::<Pod>()).with_labels(&self.part.selector());
        // Whether a bad image is undone depends on this list, so one failed request must not decide it.
        let retries = RetryPolicy::new(Duration::from_millis(200), Duration::from_secs(2))
            .until(Instant::now() + POD_LIST_TIME);
        let pods = retries.run(|| api.list()).await.ok()?;
        let unready = pods.into_iter().filter(views::Pod::is_unready);
        unready.max_by_key(|pod| pod.metadata.creation_timestamp)
    }

    /// Returns what the newest unready pod last logged. Only the log says why a pod has no link, or no
    /// address.
    pub(crate) async fn last_log_line(&self) -> Option<String> {
        self.last_log_line_of(&self.newest_unready_pod().await?).await
    }

    async fn last_log_line_of(&self, pod: &views::Pod) -> Option<String> {
        let path = Resource::of::<Pod>().path_of(Some(self.namespace.as_str()), &pod.metadata.name);
        let request = Request::get(format!("{path}/log?tailLines=4"));
        let answer = self
            .client
            .fetch(request.body(Default::default()).ok()?, LOG_INTERVAL, 1 << 16)
            .await
            .ok()?;
        let log = String::from_utf8_lossy(answer.body());
        // A bad flag's error is followed by advice on `--help`.
        let line =
            log.lines().rfind(|line| line.starts_with("error:")).or(log.lines().next_back())?;
        let is_heading = |word: &&str| {
            word.parse::<Timestamp>().is_ok() || ["INFO", "WARN", "ERROR", "error:"].contains(word)
        };
        let words: Vec<_> = line.split_whitespace().skip_while(is_heading).collect();
        (answer.status().is_success() && !words.is_empty())
            .then(|| printable(&words.join(" "), 1000))
    }

    pub(super) async fn until_ready(&self, reporter: Reporter<'_>) -> Result<(), RolloutError> {
        let selection = ObjectSelection::Named(self.part.name().to_owned());
        let criteria = WaitCriteria { fail_fast: true, ..WaitCriteria::default() };
        let quote_log = |message: String| format!("the {} says: {message}", self.part);
        let listen = async {
            loop {
                tokio::time::sleep(LOG_INTERVAL).await;
                self.last_log_line()
                    .await
                    .into_iter()
                    .for_each(|message| reporter(ApplyEvent::Waiting(quote_log(message))));
            }
        };
        let waited = tokio::select! {
            waited = self.wait(self.part.workload(), selection, criteria, reporter) => waited,
            never = listen => match never as Infallible {},
        };
        let Err(mut failure) = waited else { return Ok(()) };
        let unready_pod = self.newest_unready_pod().await;
        if let Some(pod) = &unready_pod
            && let Some(message) = self.last_log_line_of(pod).await
        {
            failure.message = format!("{}; {}", failure.message, quote_log(message));
        }
        Err(RolloutError { failure, unready_pod: unready_pod.map(Box::new) })
    }
}
