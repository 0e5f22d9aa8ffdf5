//! The binding that gives the hub's administrator rights in this cluster.

use http::{HeaderMap, Method, StatusCode};
use serde_json::json;
use towline_api::Group;
use towline_kube::Client;
use towline_runtime::Failure;

use crate::persist;

const NAME: &str = "towline-admins";
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";

/// Makes the binding if it can, and says what happened. One that exists is left as it is.
pub(crate) async fn bind_admins(
    cluster: &Client,
    allowed: Option<&[Group]>,
) -> Result<(), Failure> {
    let admins = Group::admins();
    if allowed.is_some_and(|allowed| !allowed.contains(&admins)) {
        tracing::info!("{admins} is not in --allow-groups, so it is bound to no role");
        return Ok(());
    }
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": NAME},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": rbac, "kind": "Group", "name": admins}],
    });
    match persist(async || {
        cluster.call(Method::POST, BINDINGS, HeaderMap::new(), Some(&binding)).await
    })
    .await
    {
        Ok(_) => tracing::info!(
            "bound the group {admins} to cluster-admin, with the ClusterRoleBinding {NAME}"
        ),
        Err(error) if error.is_status(StatusCode::CONFLICT) => {
            tracing::info!("the ClusterRoleBinding {NAME} exists, and is left as it is");
        }
        Err(towline_kube::Error::Refused(status)) => tracing::warn!(
            "the hub's administrator has no rights here until someone runs: kubectl create clusterrolebinding \
             {NAME} --clusterrole cluster-admin --group {admins} (the agent could not: {status})"
        ),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
