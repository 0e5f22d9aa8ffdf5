//! Finding out which Kubernetes cluster the agent serves, so that the hub can refuse any other.

use http::{HeaderMap, Method};
use serde::Deserialize;
use towline_api::{ClusterIdentity, Group, Identity, User};
use towline_kube::{Client, Error, PartialObject};

use crate::retry::retry_transient;

const SYSTEM_NAMESPACE: &str = "/api/v1/namespaces/kube-system";

/// Returns the cluster's identities, the most reliable first. It waits while the API server is down.
pub(crate) async fn cluster_identities(cluster: &Client) -> Result<Vec<ClusterIdentity>, Error> {
    let uid = system_uid(cluster).await?.map(|uid| format!("uid:{uid}"));
    let server = format!("server:{}", cluster.server_digest());
    Ok(uid.into_iter().chain([server]).filter_map(|text| text.parse().ok()).collect())
}

/// Returns None if neither the agent's own account nor the hub's groups may read the namespace.
async fn system_uid(cluster: &Client) -> Result<Option<String>, Error> {
    let mut as_the_hub = HeaderMap::new();
    Identity::new(User::addons(), vec![Group::addons(), Group::admins()])
        .impersonate(&mut as_the_hub)
        .map_err(towline_api::Status::bad_request)?;
    for headers in [HeaderMap::new(), as_the_hub] {
        match retry_transient(async || {
            cluster.call(Method::GET, SYSTEM_NAMESPACE, headers.clone(), None).await
        })
        .await
        {
            Ok(namespace) => {
                let uid =
                    PartialObject::deserialize(&namespace).map(|namespace| namespace.metadata.uid);
                return Ok(uid.ok().filter(|uid| !uid.is_empty()));
            }
            Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
