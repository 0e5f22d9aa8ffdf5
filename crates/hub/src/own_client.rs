//! The hub as a caller of its own, for its work in clusters.

use towline_api::{
    ClusterName, Credential, HUB_SERVER_NAME, Kubeconfig, KubeconfigCluster, KubeconfigUser,
};
use towline_kube::Source;

use crate::Hub;
use crate::access::OwnUser;

/// Goes through the hub's own listener, so these requests outlast outages, and are audited, as any caller's.
pub(crate) fn source(
    hub: &Hub,
    cluster: &ClusterName,
    user: OwnUser,
) -> Result<Source, towline_kube::Error> {
    let mut server = KubeconfigCluster::through_hub(
        &hub.planes.yard.own_address,
        cluster,
        Some(&hub.certificates.about().ca),
    );
    server.tls_server_name = Some(HUB_SERVER_NAME);
    let token = KubeconfigUser::token(cluster, &Credential::Hub(hub.access.own_token(user)));
    let mut config = Kubeconfig::default();
    config.add(cluster.as_str(), None, server, token);
    Source::made(&config)
}
