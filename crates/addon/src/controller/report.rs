//! Reporting one addon's state to the hub and to the agent's log.

use std::cell::RefCell;

use towline_api::link::addon::{AddonState, AddonStatus};
use towline_api::{AddonName, printable};

use super::Controller;
use crate::change::{Action, ApplyEvent, Change};
use crate::error::Error;
use crate::hint::Audience;
use crate::inventory::head::HubOwner;

/// Reports on one addon, and remembers the last report.
pub(super) struct Reporter<'a> {
    controller: &'a Controller,
    addon: AddonName,
    last: RefCell<Option<AddonStatus>>,
}

/// Lists the errors after an addon's first. The status report is the only place where users see them.
pub(super) fn further_errors(errors: impl Iterator<Item = String>) -> String {
    const LISTED: usize = 19;
    const CHARS_EACH: usize = 300;
    let listed = errors.take(LISTED).map(|error| printable(&error, CHARS_EACH));
    listed.map(|error| format!(" | {error}")).collect()
}

/// Words the error of an apply, followed by the other objects that it `failed` to write.
pub(super) fn describe_failed_apply(error: &Error, failed: &[Change]) -> String {
    let pod = error.not_ready().and_then(|not_ready| not_ready.pod.as_ref());
    let pod = pod.map(|pod| format!("; {pod}")).unwrap_or_default();
    let others = further_errors(failed.iter().skip(1).map(Change::to_string));
    format!("{}{pod}{others}", error.describe(Audience::AddonObject))
}

impl<'a> Reporter<'a> {
    pub(super) fn new(controller: &'a Controller, addon: AddonName) -> Self {
        Self { controller, addon, last: RefCell::default() }
    }

    pub(super) fn report(
        &self,
        owner: &HubOwner,
        state: AddonState,
        message: &str,
        drifted: &[Change],
    ) {
        let describe = |change: &Change| {
            format!("{}: {}", change.object, change.reason.as_deref().unwrap_or_default())
        };
        let report = AddonStatus {
            times: None,
            addon: self.addon.clone(),
            version: owner.version,
            sync_policy: Some(owner.sync_policy.clone()),
            state,
            message: message.to_owned(),
            drifted: drifted.iter().map(describe).collect(),
        };
        let is_change = self.last.replace(Some(report.clone())).is_none_or(|before| {
            before.state != state
                || before.version != report.version
                || state == AddonState::Failed && before.message != report.message
        });
        if is_change {
            // The cause may quote a secret, and only the hub knows what to hide.
            let AddonStatus { addon, version, .. } = &report;
            let advice = match state {
                AddonState::Failed => format!("; for the cause, run: towline get addon {addon}"),
                _ => String::new(),
            };
            tracing::info!("addon \"{addon}\" is {state} at revision {}{advice}", version.revision);
        }
        self.controller.report(&self.addon, Some(report));
    }

    /// Reports progress, unless the last report is a failure, which stays visible while the apply is retried.
    pub(super) fn report_progress(&self, owner: &HubOwner, message: &str, drifted: &[Change]) {
        let shows_failure =
            self.last.borrow().as_ref().is_some_and(|last| {
                last.version == owner.version && last.state == AddonState::Failed
            });
        if !shows_failure {
            self.report(owner, AddonState::Progressing, message, drifted);
        }
    }

    pub(super) fn has_reported(&self, owner: &HubOwner) -> bool {
        self.last.borrow().as_ref().is_some_and(|last| last.version == owner.version)
    }

    /// Lets progress be reported again after a new desired state, even if the last report was a failure.
    pub(super) fn forget_unless_ready(&mut self) {
        self.last.get_mut().take_if(|last| last.state != AddonState::Ready);
    }

    pub(super) fn log(&self, owner: &HubOwner, event: &ApplyEvent) {
        let addon = &self.addon;
        match event {
            ApplyEvent::Change(change)
                if matches!(
                    change.action,
                    Action::Unchanged | Action::Drifted | Action::Failed
                ) => {}
            ApplyEvent::Change(Change { object, action, .. }) => {
                tracing::info!(
                    "addon \"{addon}\": {} {action}",
                    printable(&object.to_string(), 2000)
                )
            }
            ApplyEvent::Waiting(cause) => self.report_progress(owner, cause, &[]),
            ApplyEvent::Warning(_) => {}
        }
    }
}
