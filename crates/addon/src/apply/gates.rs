//! What a run waits for between its stages.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;
use towline_kube::{Collection, Resource};
use towline_ready::{End, Goal, Outcome, Wanted, tree};
use towline_runtime::{Failure, FailureKind};

use super::run::Run;
use super::wanted;
use crate::Note;
use crate::api::Api;
use crate::manifest::items;
use crate::stage::Backend;
use crate::want::Want;

impl Run<'_> {
    async fn wait(&self, wanted: Wanted) -> Result<(), Failure> {
        let tell = |progress: towline_ready::Progress| {
            let first = progress.objects.iter().find(|finding| finding.met == Some(false));
            first
                .into_iter()
                .for_each(|finding| (self.api.tell)(Note::Waiting(finding.summary(true))));
        };
        let Outcome { end, last } =
            towline_ready::wait(Arc::clone(&self.addon.client), &wanted, tell).await?;
        let unmet = || last.objects.iter().filter(|finding| finding.met == Some(false)).take(1);
        let cause = unmet()
            .next()
            .map(|finding| finding.summary(true))
            .or(last.trouble.clone())
            .unwrap_or_default();
        let failure = match end {
            End::Met => return Ok(()),
            End::Failed => Failure::new(FailureKind::Failed, cause),
            End::TimedOut | End::Unreachable => Api::late(cause),
        };
        Err(Failure {
            excerpt: tree(unmet(), true, Timestamp::now()).split_off(1.min(unmet().count())),
            ..failure
        })
    }

    async fn until(&self, wants: &[&Want], goal: Goal) -> Result<(), Failure> {
        let timeout = self.api.deadline.saturating_duration_since(Instant::now()).into();
        let wanted = wanted(wants.iter().copied(), &self.inventory.borrow(), goal, timeout);
        let Some(wanted) = wanted else { return Ok(()) };
        self.wait(wanted).await
    }

    pub(super) async fn until_ready(&self, wants: &[&Want]) -> Result<(), Failure> {
        self.until(wants, Goal::default()).await
    }

    /// Until a hook has done its work.
    pub(super) async fn until_done(&self, hook: &Want) -> Result<(), Failure> {
        let goal = Goal { fail_fast: self.rules.fail_fast, ..Goal::default() };
        if hook.key.is("", "Pod") {
            let conditions =
                vec!["jsonpath={.status.phase}=Succeeded".parse().expect("it is a condition")];
            self.until(&[hook], Goal { conditions, ..goal }).await
        } else if hook.runs() || hook.key.is_definition() {
            self.until(&[hook], goal).await
        } else {
            Ok(())
        }
    }

    /// A webhook that fails open would otherwise let objects pass that it has never seen. Returns whether it had to wait.
    pub(super) async fn until_served(
        &self,
        (group, namespace, service): &Backend,
    ) -> Result<bool, Failure> {
        let labels = Some(format!("kubernetes.io/service-name={service}"));
        let slices = Collection {
            labels,
            ..Collection::of(Resource::built_in("EndpointSlice"), Some(namespace))
        };
        let is_external = |service: Value| service["spec"]["type"] == "ExternalName";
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
        let (mut backoff, mut has_waited) = (Api::backoff(), false);
        loop {
            let mut serves = false;
            let take = |slice: Value| {
                serves |= items(&slice["endpoints"])
                    .iter()
                    .any(|endpoint| endpoint["conditions"]["ready"] != false)
            };
            // One who may not look finds out from the API server's own refusals.
            if self.api.list(&slices, take).await?.is_err() || serves {
                return Ok(has_waited);
            }
            self.api.pause(&mut backoff, &format!("service/{service} in {namespace}, which answers for {group}, has no ready endpoint")).await?;
            has_waited = true;
        }
    }
}
