//! The bindings that give the hub's administrator, and its addons, rights in this cluster.

use http::StatusCode;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleRef, Subject};
use towline_api::Group;
use towline_kube::{Api, Client, object_meta};
use towline_runtime::Failure;

use crate::retry::retry_transient;

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub(crate) async fn bind_groups(
    cluster: &Client,
    allowed: Option<&[Group]>,
) -> Result<(), Failure> {
    bind(cluster, Group::admins(), "the hub's administrator has", allowed).await?;
    bind(cluster, Group::addons(), "addons have", allowed).await
}

/// Binds `group` to cluster-admin if the agent may, and logs the result. An existing binding is not changed.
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
    let binding = ClusterRoleBinding {
        metadata: object_meta(None, &name),
        role_ref: RoleRef {
            api_group: Some(RBAC_GROUP.to_owned()),
            kind: "ClusterRole".to_owned(),
            name: "cluster-admin".to_owned(),
        },
        subjects: Some(vec![Subject {
            api_group: Some(RBAC_GROUP.to_owned()),
            kind: "Group".to_owned(),
            name: group.as_str().to_owned(),
            namespace: None,
        }]),
    };
    let bindings = Api::<ClusterRoleBinding>::all(cluster);
    let create = async || {
        // A webhook that cannot answer would refuse even a write that changes nothing.
        if bindings.exists(&name).await.unwrap_or(false) {
            return Ok(false);
        }
        match bindings.create(&binding).await {
            Err(error) if error.is_status(StatusCode::CONFLICT) => Ok(false),
            created => created.map(|_| true),
        }
    };
    match retry_transient(create).await {
        Ok(true) => tracing::info!(
            "bound the group {group} to cluster-admin, with the ClusterRoleBinding {name}"
        ),
        Ok(false) => tracing::info!("the ClusterRoleBinding {name} exists, and is left as it is"),
        Err(towline_kube::Error::Refused(status)) => tracing::warn!(
            "{who_has} no rights here until someone runs: kubectl create clusterrolebinding \
             {name} --clusterrole cluster-admin --group {group} (the agent could not: {status})"
        ),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
