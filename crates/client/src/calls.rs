//! The routes under `/towline/v1/`.

use std::time::Duration;

use http::Method;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use towline_api::v1::{
    Cluster, Hub, IssuedJoinToken, IssuedToken, NewCluster, NewJoinToken, NewToken, Probe, Token,
};
use towline_api::{ClusterName, Period, TokenId};
use towline_runtime::{Backoff, Failure, FailureKind};

use crate::{Client, Error};

/// Past the deadline, how long the last probe's answer may take to arrive.
const LAST_ANSWER: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

impl Client {
    async fn without_body<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
    ) -> Result<T, Error> {
        self.call(method, path, None::<&()>).await
    }

    pub async fn hub(&self) -> Result<Hub, Error> {
        self.without_body(Method::GET, "hub").await
    }

    pub async fn clusters(&self) -> Result<Vec<Cluster>, Error> {
        self.without_body(Method::GET, "clusters").await
    }

    pub async fn add_cluster(&self, cluster: &NewCluster) -> Result<IssuedJoinToken, Error> {
        self.call(Method::POST, "clusters", Some(cluster)).await
    }

    pub async fn join_token(
        &self,
        name: &ClusterName,
        ttl: Period,
    ) -> Result<IssuedJoinToken, Error> {
        self.call(
            Method::POST,
            &format!("clusters/{name}/join-tokens"),
            Some(&NewJoinToken { ttl }),
        )
        .await
    }

    pub async fn remove_cluster(&self, name: &ClusterName) -> Result<Cluster, Error> {
        self.without_body(Method::DELETE, &format!("clusters/{name}")).await
    }

    /// Waits until a request passes through the cluster's tunnel. It also waits for the hub itself.
    /// Once the wait has grown long, `report` is told why, every half minute.
    pub async fn wait_for_cluster(
        &self,
        name: &ClusterName,
        timeout: Period,
        report: impl Fn(&str),
    ) -> Result<Cluster, Error> {
        let mut report_at = Instant::now() + Probe::MAX_WAIT.duration();
        let deadline = Instant::now() + timeout.duration();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut last = "no answer came".to_owned();
        let path = format!("clusters/{name}/probe");
        loop {
            let probe = Probe {
                wait: Probe::MAX_WAIT
                    .min(deadline.saturating_duration_since(Instant::now()).into()),
            };
            match tokio::time::timeout_at(
                deadline + LAST_ANSWER,
                self.call(Method::POST, &path, Some(&probe)),
            )
            .await
            {
                Ok(Err(error)) if error.may_pass() => last = error.to_string(),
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
        self.without_body(Method::GET, "tokens").await
    }

    pub async fn issue_token(&self, token: &NewToken) -> Result<IssuedToken, Error> {
        self.call(Method::POST, "tokens", Some(token)).await
    }

    pub async fn revoke_token(&self, id: TokenId) -> Result<Token, Error> {
        self.without_body(Method::DELETE, &format!("tokens/{id}")).await
    }
}
