//! The doctor's checks, and their results.

use serde::Serialize;
use towline_kube::ClusterDomain;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckName {
    Kubeconfig,
    Rights,
    ClusterDomain,
    Dns,
    Proxy,
    Tls,
    Hub,
    Clock,
    Websocket,
    Credential,
    Version,
    Buffering,
    IdleTimeout,
    /// Last, since any of the others may be why they are not ready.
    Pods,
}

impl CheckName {
    const ALL: [Self; 14] = [
        Self::Kubeconfig,
        Self::Rights,
        Self::ClusterDomain,
        Self::Dns,
        Self::Proxy,
        Self::Tls,
        Self::Hub,
        Self::Clock,
        Self::Websocket,
        Self::Credential,
        Self::Version,
        Self::Buffering,
        Self::IdleTimeout,
        Self::Pods,
    ];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: CheckName,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub status: CheckStatus,
    /// It may hold any text from a cluster or a proxy.
    pub message: String,
    pub fix: Option<String>,
}

impl Verdict {
    pub(super) fn ok(message: impl ToString) -> Self {
        Self { status: CheckStatus::Ok, message: message.to_string(), fix: None }
    }

    pub(super) fn skipped(message: impl ToString) -> Self {
        Self { status: CheckStatus::Skipped, ..Self::ok(message) }
    }

    pub(super) fn failed(message: impl ToString, fix: impl ToString) -> Self {
        Self {
            status: CheckStatus::Failed,
            message: message.to_string(),
            fix: Some(fix.to_string()),
        }
    }

    pub(super) fn warning(message: impl ToString, fix: impl ToString) -> Self {
        Self { status: CheckStatus::Warning, ..Self::failed(message, fix) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DoctorReport {
    pub cluster_domain: Option<ClusterDomain>,
    pub checks: Vec<Check>,
}

/// Collects the checks in their order, and shows each as it is recorded.
pub(super) struct Checklist<'a> {
    pub(super) checks: Vec<Check>,
    pub(super) show: &'a dyn Fn(&Check),
}

impl Checklist<'_> {
    /// Returns whether it has not failed.
    pub(super) fn record(&mut self, name: CheckName, verdict: Verdict) -> bool {
        let has_passed = verdict.status != CheckStatus::Failed;
        let check = Check { name, verdict };
        (self.show)(&check);
        self.checks.push(check);
        has_passed
    }

    /// Every step up to `last` that has not been taken.
    pub(super) fn skip_through(&mut self, last: CheckName, why: &str) {
        for step in CheckName::ALL.into_iter().take(last as usize + 1).skip(self.checks.len()) {
            self.record(step, Verdict::skipped(why));
        }
    }
}
