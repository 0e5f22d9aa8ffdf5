//! The RBAC binding that gives a grant's groups their rights in a cluster.

use serde_json::{Value, json};
use towline_api::objects::Kind;
use towline_api::{Group, Namespace, ObjectName, RoleName};
use towline_runtime::Failure;

use crate::{Client, Error};

const RBAC: &str = "rbac.authorization.k8s.io";

pub enum Extent {
    /// By default, the grant's.
    Namespace(Option<Namespace>),
    Cluster,
}

pub enum Rights {
    ClusterRole(RoleName),
    Role(RoleName),
}

pub struct Binding {
    pub manifest: Value,
    /// Other grants that give one of its groups, and so would get the same rights.
    pub shared_with: Vec<String>,
}

fn groups(grant: &Value) -> Vec<Group> {
    let names = grant["spec"]["groups"].as_array().into_iter().flatten();
    names.filter_map(|name| Group::from_short(name.as_str()?).ok()).collect()
}

impl Client {
    pub async fn binding(
        &self,
        name: &ObjectName,
        extent: Extent,
        rights: Rights,
    ) -> Result<Binding, Error> {
        let grant = self.object(Kind::Grant, name).await?;
        let own = groups(&grant);
        if own.is_empty() {
            return Err(Failure::failed(format!(
                "grant \"{name}\" has no groups to bind; add one to its spec.groups"
            ))
            .into());
        }
        let (role_kind, role) = match rights {
            Rights::ClusterRole(role) => ("ClusterRole", role),
            Rights::Role(role) => ("Role", role),
        };
        // A binding's role cannot change, so another role gets another name.
        let mut metadata = json!({"name": format!("towline-{name}-{role}")});
        let kind = match extent {
            Extent::Cluster => "ClusterRoleBinding",
            Extent::Namespace(namespace) => {
                let namespace = namespace
                    .as_ref()
                    .map(Namespace::as_str)
                    .or(grant["spec"]["namespace"].as_str());
                let missing = || {
                    Failure::input(format!(
                        "grant \"{name}\" has no namespace; give -n NAMESPACE, or --cluster-wide"
                    ))
                };
                metadata["namespace"] = namespace.ok_or_else(missing)?.into();
                "RoleBinding"
            }
        };
        let manifest = json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": kind,
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role},
            "subjects": own.iter().map(|group| json!({"apiGroup": RBAC, "kind": "Group", "name": group})).collect::<Vec<_>>(),
        });
        let all = self.objects(Kind::Grant).await?;
        let sharing =
            all.iter().filter(|other| groups(other).iter().any(|group| own.contains(group)));
        let names = sharing
            .filter_map(|other| other["metadata"]["name"].as_str())
            .filter(|other| *other != name.as_str());
        Ok(Binding { manifest, shared_with: names.map(str::to_owned).collect() })
    }
}
