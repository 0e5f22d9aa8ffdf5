//! Making and removing one environment's namespace in its cluster.

use http::{HeaderMap, Method, StatusCode};
use k8s_openapi::api::core::v1::{LimitRange, Namespace, ResourceQuota};
use k8s_openapi::api::rbac::v1::{RoleBinding, RoleRef, Subject};
use serde_json::{Value, json};
use towline_api::objects::EnvironmentTemplate;
use towline_kube::{Api, Client, Error, Metadata, PartialObject, Resource, object_meta, optional};
use towline_store::EnvironmentRecord;

/// The annotation that holds the record's nonce.
const STAMP: &str = "towline.dev/environment";
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
/// The name of the RoleBinding, the ResourceQuota and the LimitRange, and of their field manager.
const NAME: &str = "towline-environment";
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// What a cluster has under an environment's name.
pub(super) enum Presence {
    Missing,
    /// The namespace lacks the record's stamp, so the hub has not made it.
    Foreign,
    Terminating,
    Own(Box<Metadata>),
}

pub(super) struct EnvironmentNamespace<'a> {
    pub(super) client: &'a Client,
    pub(super) record: &'a EnvironmentRecord,
}

impl EnvironmentNamespace<'_> {
    fn name(&self) -> &str {
        self.record.environment.namespace.as_str()
    }

    pub(super) async fn presence(&self) -> Result<Presence, Error> {
        let found = Api::<Namespace>::all(self.client)
            .view::<PartialObject>()
            .get_optional(self.name())
            .await?;
        Ok(match found.map(|object| object.metadata) {
            None => Presence::Missing,
            Some(it) if it.annotations.get(STAMP) != Some(&self.record.nonce.to_string()) => {
                Presence::Foreign
            }
            Some(it) if it.deletion_timestamp.is_some() => Presence::Terminating,
            Some(metadata) => Presence::Own(Box::new(metadata)),
        })
    }

    fn manifest(&self, template: &EnvironmentTemplate) -> Namespace {
        let mut metadata = object_meta(None, self.name());
        let own = template.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        metadata.labels = Some(
            [(POD_SECURITY.to_owned(), "baseline".to_owned())].into_iter().chain(own).collect(),
        );
        metadata.annotations = Some([(STAMP.to_owned(), self.record.nonce.to_string())].into());
        Namespace { metadata, ..Namespace::default() }
    }

    /// Creates the namespace unless the name is taken, and returns what the cluster then has.
    pub(super) async fn create(&self, template: &EnvironmentTemplate) -> Result<Presence, Error> {
        if let found @ (Presence::Foreign | Presence::Terminating | Presence::Own(_)) =
            self.presence().await?
        {
            return Ok(found);
        }
        match Api::<Namespace>::all(self.client).create(&self.manifest(template)).await {
            Err(error) if !error.is_status(StatusCode::CONFLICT) => Err(error),
            _ => self.presence().await,
        }
    }

    /// Applies an object whose spec the template gives, or deletes it if the template has none.
    async fn set_spec(&self, resource: Resource, spec: Option<Value>) -> Result<(), Error> {
        let object = json!({"apiVersion": "v1", "kind": resource.kind, "metadata": {"name": NAME}, "spec": spec});
        let api = Api::<Value>::new(self.client, resource, Some(self.name()));
        match spec {
            Some(_) => api.apply(NAME, NAME, &object).await.map(drop),
            None => api.delete(NAME).await.map(drop),
        }
    }

    /// Brings the hub's own namespace up to the template. The binding comes last, so no job is ever without limits.
    pub(super) async fn configure(
        &self,
        template: &EnvironmentTemplate,
        uid: &str,
    ) -> Result<(), Error> {
        let mut manifest = self.manifest(template);
        manifest.metadata.uid = Some(uid.to_owned());
        Api::<Namespace>::all(self.client).apply(self.name(), NAME, &manifest).await?;
        let EnvironmentTemplate { quota, limits, .. } = template;
        tokio::try_join!(
            self.set_spec(
                Resource::of::<ResourceQuota>(),
                (!quota.is_empty()).then(|| json!({"hard": quota}))
            ),
            self.set_spec(
                Resource::of::<LimitRange>(),
                (!limits.is_empty()).then(|| json!({"limits": limits}))
            ),
        )?;
        // A binding to a role that does not exist would be accepted, and give nothing.
        self.client.get(&format!("/apis/{RBAC_GROUP}/v1/clusterroles/{}", template.role())).await?;
        let binding = RoleBinding {
            metadata: object_meta(Some(self.name()), NAME),
            role_ref: RoleRef {
                api_group: Some(RBAC_GROUP.to_owned()),
                kind: "ClusterRole".to_owned(),
                name: template.role().to_owned(),
            },
            subjects: Some(vec![Subject {
                api_group: Some(RBAC_GROUP.to_owned()),
                kind: "Group".to_owned(),
                name: self.record.group.to_string(),
                namespace: None,
            }]),
        };
        let bindings = Api::<RoleBinding>::namespaced(self.client, self.name());
        match bindings.apply(NAME, NAME, &binding).await {
            // A binding's role cannot be changed.
            Err(error) if error.is_status(StatusCode::UNPROCESSABLE_ENTITY) => {
                bindings.delete(NAME).await?;
                bindings.apply(NAME, NAME, &binding).await.map(drop)
            }
            applied => applied.map(drop),
        }
    }

    /// Deletes the namespace, only if it still has this UID.
    pub(super) async fn delete(&self, uid: &str) -> Result<(), Error> {
        let path = Resource::of::<Namespace>().path_of(None, self.name());
        let options = json!({"preconditions": {"uid": uid}});
        optional(self.client.call(Method::DELETE, &path, HeaderMap::new(), Some(&options)).await)
            .map(drop)
    }
}
