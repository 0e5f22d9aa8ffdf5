//! The routes under `/towline/v1/`.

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

/// Past the deadline, how long the last probe's answer may take to arrive.
const LAST_ANSWER: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

impl Client {
    pub async fn hub(&self) -> Result<HubInfo, Error> {
        self.without_body(Call::Hub, &[]).await
    }

    pub async fn issuers(&self) -> Result<Vec<PublicIssuer>, Error> {
        self.without_body(Call::Issuers, &[]).await
    }

    pub async fn whoami(&self) -> Result<Caller, Error> {
        self.without_body(Call::Whoami, &[]).await
    }

    pub async fn explain(&self, question: &ExplainRequest) -> Result<Explanation, Error> {
        self.call(Call::Explain, &[], Some(question)).await
    }

    pub async fn exchange(&self, wanted: &NewSession) -> Result<IssuedToken, Error> {
        self.call(Call::Exchange, &[], Some(wanted)).await
    }

    pub async fn logout(&self) -> Result<Token, Error> {
        self.without_body(Call::Logout, &[]).await
    }

    pub async fn clusters(&self) -> Result<Vec<Cluster>, Error> {
        self.without_body(Call::Clusters, &[]).await
    }

    /// None if the hub has none of that name.
    pub async fn cluster(&self, name: &ClusterName) -> Result<Option<Cluster>, Error> {
        match self.without_body(Call::Cluster, &[name.as_str()]).await {
            Err(Error::Refused(status)) if status.code == 404 => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn add_cluster(&self, cluster: &NewCluster) -> Result<IssuedJoinToken, Error> {
        self.call(Call::AddCluster, &[], Some(cluster)).await
    }

    pub async fn join_token(
        &self,
        name: &ClusterName,
        wanted: &NewJoinToken,
    ) -> Result<IssuedJoinToken, Error> {
        self.call(Call::JoinToken, &[name.as_str()], Some(wanted)).await
    }

    pub async fn relabel(
        &self,
        name: &ClusterName,
        wanted: &RelabelRequest,
    ) -> Result<Cluster, Error> {
        self.call(Call::Relabel, &[name.as_str()], Some(wanted)).await
    }

    pub async fn remove_cluster(&self, name: &ClusterName) -> Result<Cluster, Error> {
        self.without_body(Call::RemoveCluster, &[name.as_str()]).await
    }

    /// Waits until a request passes through the cluster's tunnel. It also waits for the hub itself.
    /// Once the wait has grown long, `report` is told why, every half minute.
    pub async fn wait_for_cluster(
        &self,
        name: &ClusterName,
        timeout: Period,
        report: impl Fn(&str),
    ) -> Result<Cluster, Error> {
        let mut report_at = Instant::now() + ProbeRequest::MAX_WAIT.duration();
        let deadline = Instant::now() + timeout.duration();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut last = "no answer came".to_owned();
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
                Ok(Err(error)) if error.is_transient() => last = error.to_string(),
                Ok(result) => return result,
                Err(_) => {}
            }
            if Instant::now() >= deadline {
                return Err(Failure::new(
                    FailureKind::TimedOut,
                    format!("timed out after {timeout}: {last}"),
                )
                .into());
            }
            if Instant::now() >= report_at {
                report(&last);
                report_at += REPORT_INTERVAL;
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + backoff.next_wait())).await;
        }
    }

    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        self.without_body(Call::Tokens, &[]).await
    }

    pub async fn issue_token(&self, token: &NewToken) -> Result<IssuedToken, Error> {
        self.call(Call::CreateToken, &[], Some(token)).await
    }

    pub async fn revoke_token(&self, id: TokenId) -> Result<Token, Error> {
        self.without_body(Call::RevokeToken, &[&id.to_string()]).await
    }
}
