//! The calls for the hub itself, sessions, clusters and tokens.

use std::time::Duration;

use tokio::time::Instant;
use towline_api::v1::{
    Call, Caller, Cluster, ExplainRequest, Explanation, HubInfo, IssuedJoinToken, IssuedToken,
    NewCluster, NewJoinToken, NewSession, NewToken, ProbeRequest, PublicIssuer, RelabelRequest,
    Token,
};
use towline_api::{ClusterName, Period, TokenId};
use towline_runtime::{Backoff, Failure, FailureKind};

use crate::{Client, Error};

/// How long after the deadline the last probe's answer may still arrive.
const LAST_ANSWER: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

impl Client {
    /// Returns the hub's URL, version and CAs.
    pub async fn hub(&self) -> Result<HubInfo, Error> {
        self.without_body(Call::Hub, &[]).await
    }

    /// Lists the public parts of the hub's Issuers. This call needs no credential.
    pub async fn issuers(&self) -> Result<Vec<PublicIssuer>, Error> {
        self.without_body(Call::Issuers, &[]).await
    }

    /// Returns who the caller is, and which clusters it reaches.
    pub async fn whoami(&self) -> Result<Caller, Error> {
        self.without_body(Call::Whoami, &[]).await
    }

    /// Explains which Grants match a token, and which claims fail.
    pub async fn explain(&self, request: &ExplainRequest) -> Result<Explanation, Error> {
        self.call(Call::Explain, &[], Some(request)).await
    }

    /// Exchanges the caller's ID token for a session, or its session for a narrower session.
    pub async fn exchange(&self, request: &NewSession) -> Result<IssuedToken, Error> {
        self.call(Call::Exchange, &[], Some(request)).await
    }

    /// Ends the caller's own session, and returns that session.
    pub async fn logout(&self) -> Result<Token, Error> {
        self.without_body(Call::Logout, &[]).await
    }

    /// Lists the hub's clusters.
    pub async fn clusters(&self) -> Result<Vec<Cluster>, Error> {
        self.without_body(Call::Clusters, &[]).await
    }

    /// Returns the cluster, or `None` if the hub has no cluster of that name.
    pub async fn cluster(&self, name: &ClusterName) -> Result<Option<Cluster>, Error> {
        match self.without_body(Call::Cluster, &[name.as_str()]).await {
            Err(Error::Refused(status)) if status.code == 404 => Ok(None),
            found => found.map(Some),
        }
    }

    /// Adds a cluster, and returns its first join token.
    pub async fn add_cluster(&self, cluster: &NewCluster) -> Result<IssuedJoinToken, Error> {
        self.call(Call::AddCluster, &[], Some(cluster)).await
    }

    /// Issues another join token for an existing cluster.
    pub async fn join_token(
        &self,
        name: &ClusterName,
        request: &NewJoinToken,
    ) -> Result<IssuedJoinToken, Error> {
        self.call(Call::JoinToken, &[name.as_str()], Some(request)).await
    }

    /// Sets and removes a cluster's labels, and returns the changed cluster.
    pub async fn relabel(
        &self,
        name: &ClusterName,
        request: &RelabelRequest,
    ) -> Result<Cluster, Error> {
        self.call(Call::Relabel, &[name.as_str()], Some(request)).await
    }

    /// Removes a cluster from the hub, and returns the removed cluster.
    pub async fn remove_cluster(&self, name: &ClusterName) -> Result<Cluster, Error> {
        self.without_body(Call::RemoveCluster, &[name.as_str()]).await
    }

    /// Waits until a request passes through the cluster's tunnel. The wait outlasts an outage of the hub.
    /// After the first 10 s, `report` is called with the latest cause every 30 s.
    pub async fn wait_for_cluster(
        &self,
        name: &ClusterName,
        timeout: Period,
        report: impl Fn(&str),
    ) -> Result<Cluster, Error> {
        let mut report_at = Instant::now() + ProbeRequest::MAX_WAIT.duration();
        let deadline = Instant::now() + timeout.duration();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut last_error = "no answer came".to_owned();
        loop {
            let probe = ProbeRequest {
                wait: ProbeRequest::MAX_WAIT
                    .min(deadline.saturating_duration_since(Instant::now()).into()),
            };
            match tokio::time::timeout_at(
                deadline + LAST_ANSWER,
                self.call(Call::Probe, &[name.as_str()], Some(&probe)),
            )
            .await
            {
                Ok(Err(error)) if error.is_transient() => last_error = error.to_string(),
                Ok(result) => return result,
                Err(_) => {}
            }
            if Instant::now() >= deadline {
                return Err(Failure::new(
                    FailureKind::TimedOut,
                    format!("timed out after {timeout}: {last_error}"),
                )
                .into());
            }
            if Instant::now() >= report_at {
                report(&last_error);
                report_at += REPORT_INTERVAL;
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + backoff.next_wait())).await;
        }
    }

    /// Lists the hub tokens and the live sessions.
    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        self.without_body(Call::Tokens, &[]).await
    }

    /// Creates a hub token.
    pub async fn issue_token(&self, token: &NewToken) -> Result<IssuedToken, Error> {
        self.call(Call::CreateToken, &[], Some(token)).await
    }

    /// Revokes a hub token or a session, and returns what was revoked.
    pub async fn revoke_token(&self, id: TokenId) -> Result<Token, Error> {
        self.without_body(Call::RevokeToken, &[&id.to_string()]).await
    }
}
