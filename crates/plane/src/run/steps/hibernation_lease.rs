//! Tells a plane's workers whether their Nodes were deleted for a hibernation that still lasts.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use towline_api::objects::HIBERNATION_LEASE;
use towline_kube::{Api, Client, Error, object_meta};

const NAMESPACE: &str = "kube-system";
const FIELD_MANAGER: &str = "towline-hibernation";
const ROLE: &str = "towline:hibernation";

/// Creates the Lease, and lets nodes read it.
pub(super) async fn create(client: &Client) -> Result<(), Error> {
    let rule = PolicyRule {
        api_groups: Some(vec!["coordination.k8s.io".to_owned()]),
        resources: Some(vec!["leases".to_owned()]),
        resource_names: Some(vec![HIBERNATION_LEASE.to_owned()]),
        verbs: vec!["get".to_owned()],
        ..Default::default()
    };
    let role = Role { metadata: object_meta(None, ROLE), rules: Some(vec![rule]) };
    let nodes =
        Subject { kind: "Group".to_owned(), name: "system:nodes".to_owned(), ..Default::default() };
    let binding = RoleBinding {
        metadata: object_meta(None, ROLE),
        role_ref: RoleRef { kind: "Role".to_owned(), name: ROLE.to_owned(), ..Default::default() },
        subjects: Some(vec![nodes]),
    };
    let lease = Lease { metadata: object_meta(None, HIBERNATION_LEASE), spec: None };
    Api::<Role>::namespaced(client, NAMESPACE).apply(ROLE, FIELD_MANAGER, &role).await?;
    Api::<RoleBinding>::namespaced(client, NAMESPACE).apply(ROLE, FIELD_MANAGER, &binding).await?;
    let leases = Api::<Lease>::namespaced(client, NAMESPACE);
    leases.apply(HIBERNATION_LEASE, FIELD_MANAGER, &lease).await.map(drop)
}

/// Deletes the Lease, after which the workers register their Nodes again.
pub(super) async fn delete(client: &Client) -> Result<(), Error> {
    Api::<Lease>::namespaced(client, NAMESPACE).delete(HIBERNATION_LEASE).await.map(drop)
}
