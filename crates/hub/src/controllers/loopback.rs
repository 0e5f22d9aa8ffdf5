//! How the hub calls its own listener to work in clusters.

use std::sync::Arc;

use towline_api::{
    ClusterName, Credential, HUB_SERVER_NAME, HubUrl, Kubeconfig, KubeconfigCluster, KubeconfigUser,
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
