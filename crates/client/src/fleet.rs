//! The calls for what a caller reaches across the fleet: its clusters, and its CI environments.

use std::time::{Duration, Instant};

use towline_api::v1::{Call, Environment, FleetMember, NewEnvironment, NewSession};
use towline_api::{
    ClusterName, Credential, Kubeconfig, KubeconfigCluster, KubeconfigUser, Namespace,
};
use towline_kube::ConfigSource;
use towline_pki::Certificate;
use towline_runtime::{Backoff, Failure};

use crate::{Client, Error};

/// How long a new environment waits for its cluster, or for the removal of an earlier one of its name.
const ENVIRONMENT_WAIT: Duration = Duration::from_secs(120);

impl Client {
    /// Lists the clusters that the caller reaches.
    pub async fn fleet(&self) -> Result<Vec<FleetMember>, Error> {
        self.without_body(Call::Fleet, &[]).await
    }

    /// Returns a client that calls a cluster through the hub, with this client's own credential.
    pub async fn cluster_client(&self, name: &ClusterName) -> Result<towline_kube::Client, Error> {
        let user = KubeconfigUser::token(name, &self.credential().await?);
        self.kube_client(Some(name), user).await
    }

    /// Returns a client for the hub itself, from which one for each cluster is derived. If it is `long_lived`,
    /// it holds a session in place of a CI job's token, which may last only minutes.
    pub async fn fleet_client(&self, long_lived: bool) -> Result<towline_kube::Client, Error> {
        let credential = match self.credential().await? {
            Credential::Id(_) if long_lived => {
                Credential::Hub(self.exchange(&NewSession::default()).await?.token)
            }
            own => own,
        };
        let user = KubeconfigUser::Token { token: credential.expose().to_string() };
        self.kube_client(None, user).await
    }

    async fn kube_client(
        &self,
        cluster: Option<&ClusterName>,
        user: KubeconfigUser,
    ) -> Result<towline_kube::Client, Error> {
        let ca = self.public_ca().await?.0.as_deref().map(Certificate::bundle);
        let server = match cluster {
            Some(name) => KubeconfigCluster::through_hub(&self.settings.url, name, ca.as_deref()),
            None => KubeconfigCluster::new(self.settings.url.to_string(), ca.as_deref()),
        };
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.add("hub", None, server, user);
        let source = ConfigSource::in_memory(&kubeconfig).map_err(Failure::failed)?;
        Ok(towline_kube::Client::new(source).await.map_err(Failure::failed)?)
    }

    /// Lists the namespaces of CI environments.
    pub async fn environments(&self) -> Result<Vec<Environment>, Error> {
        self.without_body(Call::Environments, &[]).await
    }

    /// Makes the namespace of the caller's CI environment, or renews its lifetime. If that has to wait, `on_wait` is told why.
    pub async fn create_environment(
        &self,
        cluster: &ClusterName,
        on_wait: fn(&Error),
    ) -> Result<Environment, Error> {
        let request = NewEnvironment { cluster: cluster.clone() };
        let (started, mut on_wait) = (Instant::now(), Some(on_wait));
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
        loop {
            match self.call(Call::CreateEnvironment, &[], Some(&request)).await {
                Err(error) if error.is_transient() && started.elapsed() < ENVIRONMENT_WAIT => {
                    on_wait.take().into_iter().for_each(|report| report(&error));
                    backoff.wait().await
                }
                result => return result,
            }
        }
    }

    /// Begins to remove the namespace of a CI environment.
    pub async fn delete_environment(
        &self,
        cluster: &ClusterName,
        namespace: &Namespace,
    ) -> Result<Environment, Error> {
        self.without_body(Call::DeleteEnvironment, &[namespace.as_str(), cluster.as_str()]).await
    }
}
