//! How the hub calls its own listener to work in clusters.

use std::sync::Arc;

use towline_api::{
    ClusterName, Credential, HUB_SERVER_NAME, HubToken, HubUrl, Kubeconfig, KubeconfigCluster,
    KubeconfigUser,
};
use towline_kube::ConfigSource;

use crate::auth::{Authenticator, SystemUser};
use crate::certificates::Certificates;

/// Builds client configs that go through the hub's own listener. The hub's requests then survive outages, and
/// are audited, like any caller's.
pub(crate) struct Loopback {
    pub(crate) address: HubUrl,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) auth: Arc<Authenticator>,
}

impl Loopback {
    /// Returns the config of a client for the hub itself, with a user's own token.
    pub(crate) fn source_for_user(
        &self,
        token: &HubToken,
    ) -> Result<ConfigSource, towline_kube::Error> {
        let mut server =
            KubeconfigCluster::new(self.address.to_string(), Some(&self.certificates.about().ca));
        server.tls_server_name = Some(HUB_SERVER_NAME);
        let mut config = Kubeconfig::default();
        config.add("hub", None, server, KubeconfigUser::Token { token: token.expose() });
        ConfigSource::in_memory(&config)
    }

    pub(super) fn source(
        &self,
        cluster: &ClusterName,
        user: SystemUser,
    ) -> Result<ConfigSource, towline_kube::Error> {
        let mut server = KubeconfigCluster::through_hub(
            &self.address,
            cluster,
            Some(&self.certificates.about().ca),
        );
        server.tls_server_name = Some(HUB_SERVER_NAME);
        let token = KubeconfigUser::token(cluster, &Credential::Hub(self.auth.system_token(user)));
        let mut config = Kubeconfig::default();
        config.add(cluster.as_str(), None, server, token);
        ConfigSource::in_memory(&config)
    }
}
