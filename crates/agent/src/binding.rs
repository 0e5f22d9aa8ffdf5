//! The bindings that give the hub's administrator, and its addons, rights in this cluster.

use http::{HeaderMap, Method, StatusCode};
use serde_json::json;
use towline_api::Group;
use towline_kube::Client;
use towline_runtime::Failure;

use crate::persist;

const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";

pub(crate) async fn bind_groups(
    cluster: &Client,
    allowed: Option<&[Group]>,
) -> Result<(), Failure> {
    bind(cluster, Group::admins(), "the hub's administrator has", allowed).await?;
    bind(cluster, Group::addons(), "addons have", allowed).await
}

/// Makes the binding if it can, and says what happened. One that exists is left as it is.
async fn bind(
    cluster: &Client,
    group: Group,
    who_has: &str,
    allowed: Option<&[Group]>,
) -> Result<(), Failure> {
    let name = group.as_str().replace(':', "-");
    if allowed.is_some_and(|allowed| !allowed.contains(&group)) {
        tracing::info!("{group} is not in --allow-groups, so it is bound to no role");
        return Ok(());
    }
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": rbac, "kind": "Group", "name": group}],
    });
    match persist(async || {
        // A webhook that cannot answer would refuse even a write that changes nothing.
        if cluster.get(&format!("{BINDINGS}/{name}")).await.is_ok() {
            return Err(towline_api::Status::conflict("it exists").into());
        }
        cluster.call(Method::POST, BINDINGS, HeaderMap::new(), Some(&binding)).await
    })
    .await
    {
        Ok(_) => tracing::info!(
            "bound the group {group} to cluster-admin, with the ClusterRoleBinding {name}"
        ),
        Err(error) if error.is_status(StatusCode::CONFLICT) => {
            tracing::info!("the ClusterRoleBinding {name} exists, and is left as it is");
        }
        Err(towline_kube::Error::Refused(status)) => tracing::warn!(
            "{who_has} no rights here until someone runs: kubectl create clusterrolebinding \
             {name} --clusterrole cluster-admin --group {group} (the agent could not: {status})"
        ),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
