//! The doctor's checks, and their results.

use serde::Serialize;
use towline_kube::ClusterDomain;

/// The checks, in the order in which they are reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckName {
    /// The kubeconfig reaches an API server, and is accepted.
    Kubeconfig,
    /// The user may install the parts, and an installed agent has the permissions that it needs.
    Rights,
    /// The detected cluster domain agrees with any that is configured.
    ClusterDomain,
    /// The hub's host name, or the proxy's, resolves.
    Dns,
    /// A connection to the hub opens, directly or through `HTTPS_PROXY`.
    Proxy,
    /// The certificate at the hub's URL is trusted, and is not about to expire.
    Tls,
    /// A towline hub answers at the URL.
    Hub,
    /// This machine's clock agrees with the hub's.
    Clock,
    /// A WebSocket reaches the hub, and carries the link's own TLS.
    Websocket,
    /// The hub accepts the token in the user's config.
    Credential,
    /// Neither this binary nor any agent is newer than the hub.
    Version,
    /// No proxy buffers a streamed response.
    Buffering,
    /// No idle timeout cuts a response before the hub's keepalive is due.
    IdleTimeout,
    /// The installed parts are ready, and the agents are linked. This comes last, because any other failure
    /// may be the cause.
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

/// The outcome of a check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    /// The check passed.
    Ok,
    /// The check found a problem that does not stop towline from working.
    Warning,
    /// The check found a fault.
    Failed,
    /// The check did not apply, or an earlier failure prevented it.
    Skipped,
}

/// One finished check.
#[derive(Debug, Serialize)]
pub struct Check {
    /// Which check this is.
    pub name: CheckName,
    /// What the check found.
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// What a check found, and what to do about it.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    /// Whether the check passed.
    pub status: CheckStatus,
    /// The finding. It may contain any text from a cluster or a proxy, so it must be sanitised for a
    /// terminal.
    pub message: String,
    /// The suggested fix, which only warnings and failures have.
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

/// The result of `towline doctor`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DoctorReport {
    /// The cluster domain, if it was given or could be detected.
    pub cluster_domain: Option<ClusterDomain>,
    /// The checks, in the order of [`CheckName`].
    pub checks: Vec<Check>,
}

/// Collects the checks in their order, and shows each as it is recorded.
pub(super) struct Checklist<'a> {
    pub(super) checks: Vec<Check>,
    pub(super) show: &'a dyn Fn(&Check),
}

impl Checklist<'_> {
    /// Records a check, and returns false if it failed.
    pub(super) fn record(&mut self, name: CheckName, verdict: Verdict) -> bool {
        let has_passed = verdict.status != CheckStatus::Failed;
        let check = Check { name, verdict };
        (self.show)(&check);
        self.checks.push(check);
        has_passed
    }

    /// Records as skipped every check that has not run, up to and including `last`.
    pub(super) fn skip_through(&mut self, last: CheckName, reason: &str) {
        for name in CheckName::ALL.into_iter().take(last as usize + 1).skip(self.checks.len()) {
            self.record(name, Verdict::skipped(reason));
        }
    }
}
