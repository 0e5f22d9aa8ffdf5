//! The RBAC binding that gives a grant's groups their rights in a cluster.

use k8s_openapi::api::rbac::v1 as rbac;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_api::objects::Kind;
use towline_api::v1::Call;
use towline_api::{Group, Namespace, ObjectName, RoleName};
use towline_runtime::Failure;

use crate::{Client, Error};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Where a binding applies.
pub enum BindingScope {
    /// A RoleBinding in this namespace. `None` means the Grant's namespace.
    Namespace(Option<Namespace>),
    /// A ClusterRoleBinding.
    Cluster,
}

/// The role that a binding gives.
pub enum BoundRole {
    /// The ClusterRole of this name.
    ClusterRole(RoleName),
    /// The Role of this name, in the binding's namespace.
    Role(RoleName),
}

/// A binding for a Grant's groups, ready to be applied with kubectl.
pub struct Binding {
    /// The RoleBinding or the ClusterRoleBinding.
    pub manifest: Value,
    /// The other Grants that give one of the same groups, and so would get the same permissions.
    pub shared_with: Vec<String>,
}

/// The fields of a Grant that a binding needs. A newer hub may send others.
#[derive(Deserialize)]
struct GrantView {
    metadata: GrantMetadata,
    spec: GrantSpec,
}

#[derive(Deserialize)]
struct GrantMetadata {
    name: String,
}

#[derive(Deserialize)]
struct GrantSpec {
    #[serde(default)]
    groups: Vec<String>,
    namespace: Option<String>,
}

impl GrantView {
    fn groups(&self) -> impl Iterator<Item = Group> {
        self.spec.groups.iter().filter_map(|name| Group::from_short(name).ok())
    }
}

impl Client {
    /// Builds the RoleBinding or ClusterRoleBinding that gives a role to the groups of the grant `name`.
    pub async fn binding(
        &self,
        name: &ObjectName,
        scope: BindingScope,
        bound_role: BoundRole,
    ) -> Result<Binding, Error> {
        let grant: GrantView =
            self.without_body(Call::Object, &[Kind::Grant.name(), name.as_str()]).await?;
        let manifest = manifest(&grant, scope, bound_role)?;
        let groups: Vec<Group> = grant.groups().collect();
        let all: Vec<GrantView> = self.without_body(Call::Objects, &[Kind::Grant.name()]).await?;
        let sharing = all.into_iter().filter(|other| {
            other.metadata.name != name.as_str()
                && other.groups().any(|group| groups.contains(&group))
        });
        Ok(Binding { manifest, shared_with: sharing.map(|other| other.metadata.name).collect() })
    }
}

fn manifest(
    grant: &GrantView,
    scope: BindingScope,
    bound_role: BoundRole,
) -> Result<Value, Failure> {
    let name = &grant.metadata.name;
    let subject = |group: Group| rbac::Subject {
        api_group: Some(RBAC.to_owned()),
        kind: "Group".to_owned(),
        name: group.to_string(),
        namespace: None,
    };
    let subjects: Vec<_> = grant.groups().map(subject).collect();
    if subjects.is_empty() {
        return Err(Failure::failed(format!(
            "grant \"{name}\" has no groups to bind; add one to its spec.groups"
        )));
    }
    let subjects = Some(subjects);
    let (kind, role) = match bound_role {
        BoundRole::ClusterRole(role) => ("ClusterRole", role),
        BoundRole::Role(role) => ("Role", role),
    };
    let role_ref = rbac::RoleRef {
        api_group: Some(RBAC.to_owned()),
        kind: kind.to_owned(),
        name: role.to_string(),
    };
    // A binding's role cannot change, so another role gets another name.
    let mut metadata =
        ObjectMeta { name: Some(format!("towline-{name}-{role}")), ..ObjectMeta::default() };
    let BindingScope::Namespace(namespace) = scope else {
        return Ok(json!(rbac::ClusterRoleBinding { metadata, role_ref, subjects }));
    };
    metadata.namespace = namespace.map(|given| given.to_string()).or(grant.spec.namespace.clone());
    if metadata.namespace.is_none() {
        return Err(Failure::input(format!(
            "grant \"{name}\" has no namespace; give -n NAMESPACE, or --cluster-wide"
        )));
    }
    Ok(json!(rbac::RoleBinding { metadata, role_ref, subjects }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_is_in_the_grants_namespace_and_names_its_groups() {
        let grant =
            json!({"metadata": {"name": "shop"}, "spec": {"groups": ["ci"], "namespace": "web"}});
        let grant = serde_json::from_value(grant).unwrap();
        let edit = BoundRole::ClusterRole("edit".parse().unwrap());
        assert_eq!(
            manifest(&grant, BindingScope::Namespace(None), edit).unwrap(),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": "towline-shop-edit", "namespace": "web"},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"},
                "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "towline:ci"}],
            })
        );
    }
}
