//! How an addon's objects stand against its latest revision.

use std::sync::Arc;

use serde::Serialize;
use towline_api::Period;
use towline_ready::{Goal, State, Wanted};
use towline_runtime::Failure;

use crate::api::{Api, Tell};
use crate::apply::target;
use crate::plan::{Fate, Step};
use crate::prospect::Prospect;
use crate::shelf::Shelf;
use crate::{Action, Addon, Key, Occasion, Release, Rules, Summary};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Sync {
    Current,
    /// The latest revision has not reached it.
    Behind,
    Drifted,
    Missing,
    /// One of that name is there, but is not the addon's.
    Foreign,
    /// It has left the addon, and is still in the cluster.
    Dropped,
}

#[derive(Debug, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub object: Key,
    pub sync: Sync,
    pub state: Option<State>,
    pub reason: String,
}

impl Addon {
    pub async fn status(
        &self,
        readiness: towline_ready::Rules,
        tell: Tell<'_>,
    ) -> Result<(Summary, Vec<Standing>), Failure> {
        let api = Api::of(self, tell);
        let shelf = Shelf::new(&api, self);
        let (record, latest) = shelf.read_installed().await?;
        let manifests = shelf.manifests(&latest).await?;
        let release = Release::new(manifests, latest.revision.namespace.clone(), Occasion::Apply);
        let summary = Summary {
            name: self.name.clone(),
            from_hub: record.head.ordered().is_some(),
            latest: latest.revision,
        };
        let let_expire = summary.from_hub;
        let ordered = record.head.ordered().map(|order| &order.conduct.readiness_rules[..]);
        let readiness =
            towline_ready::Rules::from_list(ordered.unwrap_or_default())?.then(readiness);
        let Prospect { wants, plan, sightings, .. } = Prospect::of(
            &api,
            self,
            record,
            &release,
            &Rules { no_hooks: true, let_expire, ..Rules::default() },
        )
        .await?;

        let targets: Vec<_> = wants
            .iter()
            .filter(|want| want.hook.is_none() && sightings[&want.key].live().is_some())
            .map(|want| target(want, &plan.inventory))
            .collect();
        let goal = Goal { keep_waiting: true, rules: readiness, ..Goal::default() };
        let wanted = Wanted {
            targets,
            goal,
            absences: Vec::new(),
            stable_for: None,
            timeout: Period::from_secs(0),
        };
        let findings = match wanted.targets.is_empty() {
            true => Vec::new(),
            false => {
                towline_ready::wait(Arc::clone(&self.client), &wanted, drop).await?.last.objects
            }
        };
        let findings: std::collections::HashMap<_, _> = findings
            .iter()
            .map(|finding| ((&finding.kind, &finding.namespace, &finding.name), finding))
            .collect();

        let mut all = Vec::new();
        for step in plan.steps {
            let (Step::Write(change) | Step::Pass(change) | Step::Refuse(change)) = step else {
                continue;
            };
            let (object, finding) = (
                &change.object,
                findings.get(&(&change.object.kind, &change.object.namespace, &change.object.name)),
            );
            let sync = match change.action {
                Action::Unchanged => Sync::Current,
                _ if sightings[object].live().is_none() => Sync::Missing,
                Action::Failed => Sync::Foreign,
                Action::Mended => Sync::Drifted,
                _ => Sync::Behind,
            };
            let reason = change
                .reason
                .clone()
                .or(finding.map(|finding| finding.reason.clone()))
                .unwrap_or_default();
            all.push(Standing {
                sync,
                state: finding.and_then(|finding| finding.state),
                reason,
                object: change.object,
            });
        }
        for (object, fate) in plan.fates {
            let reason = match fate {
                Fate::Keep(reason) => reason.replace("give --", "run towline addon apply with --"),
                Fate::Unknown(reason) => reason,
                Fate::Delete => "the next apply deletes it".to_owned(),
                _ => continue,
            };
            all.push(Standing { object, sync: Sync::Dropped, state: None, reason });
        }
        Ok((summary, all))
    }
}
