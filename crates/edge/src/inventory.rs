//! The objects that an edge would read, taken once from files or from a cluster.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Track};
use towline_api::closest_match;
use towline_kube::manifest::Document;
use towline_kube::{Client, ObjectKey, PartialObject, split_api_version};
use towline_runtime::Failure;

use crate::finding::{Finding, Reason};
use crate::gateway::{GROUP, Kind, KindKey};
use crate::snapshot::{Selection, Snapshot};
use crate::watches::{Listing, Watches};

/// Ingresses, Gateway API's objects, and all that they refer to.
pub struct Inventory {
    pub(crate) snapshot: Snapshot,
    /// The fields in files that the edge does not know.
    pub(crate) unknown_fields: Vec<(KindKey, Finding)>,
    /// Why Gateway API's objects could not be read from the cluster, if that is so.
    pub gateway_refusal: Option<String>,
}

fn decode_failure(document: &Document, path: &Path, error: &serde_json::Error) -> Failure {
    let step = |segment: &serde_path_to_error::Segment| {
        segment.to_string().trim_matches(['[', ']']).to_owned()
    };
    let steps: Vec<_> = path.iter().map(step).collect();
    let cause = match steps.get(1).map(String::as_str) {
        Some("annotations") => "an annotation's value must be text: put it in quotes".to_owned(),
        _ if document.value["kind"] == "Secret" => "it must be text".to_owned(),
        _ => error.to_string(),
    };
    Failure::input(format!("{}: {path}: {cause}", document.location(&steps)))
}

fn decode<T: DeserializeOwned>(document: &Document) -> Result<Option<T>, Failure> {
    let decoded = serde_path_to_error::deserialize(&document.value);
    decoded.map(Some).map_err(|error| decode_failure(document, error.path(), error.inner()))
}

impl Inventory {
    fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, unknown_fields: Vec::new(), gateway_refusal: None }
    }

    fn add_gateway_object(
        &mut self,
        kind: Kind,
        key: ObjectKey,
        document: &Document,
    ) -> Result<(), Failure> {
        if key.name.is_empty() {
            return Err(Failure::input(format!(
                "{}: the {kind} has no metadata.name",
                document.location(&["metadata"])
            )));
        }
        let key = if kind == Kind::GatewayClass { ObjectKey::new("", &key.name) } else { key };
        let object = serde_json::json!({"metadata": document.value["metadata"], "spec": document.value["spec"]});
        let mut unknown = Vec::new();
        let mut note =
            |path: serde_ignored::Path<'_>| unknown.push(path.to_string().replace(".?", ""));
        let mut track = Track::new();
        let reader = serde_path_to_error::Deserializer::new(
            serde_ignored::Deserializer::new(&object, &mut note),
            &mut track,
        );
        if let Err(error) = self.snapshot.gateway_objects.set(kind, key.clone(), Some(reader)) {
            return Err(decode_failure(document, &track.path(), &error));
        }
        for path in unknown.into_iter().filter(|path| path.starts_with("spec.")) {
            let place = document.location(&Vec::from_iter(path.split('.')));
            let finding = Finding::new(
                Reason::UnknownSetting,
                format!("{place}: the edge does not know the field {path}"),
            );
            self.unknown_fields.push(((kind, key.clone()), finding));
        }
        Ok(())
    }

    fn add(&mut self, document: &Document, namespace: &str) -> Result<(), Failure> {
        let snapshot = &mut self.snapshot;
        let text = |key: &str| document.value["metadata"][key].as_str();
        let key = ObjectKey::new(
            text("namespace").unwrap_or(namespace),
            text("name").unwrap_or_default(),
        );
        let [api_version, kind] = ["apiVersion", "kind"]
            .map(|field| document.value.get(field).and_then(Value::as_str).unwrap_or_default());
        let wrong_version = |expected: &str| {
            let place = document.location(&["apiVersion"]);
            let article = if kind.starts_with(['E', 'H', 'I']) { "an" } else { "a" };
            Failure::input(format!("{place}: {article} {kind} is {expected}, not {api_version:?}"))
        };
        let (group, version) = split_api_version(api_version);
        match (api_version, kind) {
            ("networking.k8s.io/v1", "Ingress") => snapshot.set_ingress(key, decode(document)?),
            ("networking.k8s.io/v1", "IngressClass") => snapshot.set_class(&key, decode(document)?),
            ("v1", "Service") => snapshot.set_service(key, decode(document)?),
            ("v1", "Secret") => snapshot.set_secret(key, decode(document)?),
            ("v1", "ConfigMap") => snapshot.set_config_map(key, decode(document)?),
            ("v1", "Namespace") => {
                let mut labels =
                    decode::<PartialObject>(document)?.unwrap_or_default().metadata.labels;
                labels.insert("kubernetes.io/metadata.name".to_owned(), key.name.to_string());
                snapshot.gateway_objects.set_namespace(key.name, Some(labels));
            }
            (_, "Ingress") => return Err(wrong_version("networking.k8s.io/v1")),
            _ => match Kind::find(group, kind) {
                Some(kind) if kind.versions().contains(&version) => {
                    self.add_gateway_object(kind, key, document)?
                }
                Some(kind) => return Err(wrong_version(&kind.resource().api_version())),
                None if kind == Kind::EdgePolicy.name() && group.contains("towline") => {
                    return Err(wrong_version(&Kind::EdgePolicy.resource().api_version()));
                }
                None if [GROUP, Kind::EdgePolicy.group()].contains(&group)
                    && kind != "BackendLBPolicy" =>
                {
                    let near = closest_match(kind, Kind::ALL.map(Kind::name));
                    let advice =
                        near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                    let place = document.location(&["kind"]);
                    return Err(Failure::input(format!(
                        "{place}: {group} has no kind {kind:?}{advice}"
                    )));
                }
                None => {}
            },
        }
        Ok(())
    }

    /// Reads manifests as if they were all that a cluster has. `namespace` is for objects that name none.
    pub(crate) fn of_whole(
        documents: &[Document],
        namespace: &str,
        selection: Selection,
    ) -> Result<Self, Failure> {
        let mut inventory = Self::new(Snapshot::new(selection));
        documents.iter().try_for_each(|document| inventory.add(document, namespace))?;
        Ok(inventory)
    }

    /// Reads manifests. `namespace` is for objects that name none. An object that is referred to, and is not
    /// among `documents`, is assumed to exist and be valid.
    pub fn of_files(
        documents: &[Document],
        namespace: &str,
        selection: Selection,
    ) -> Result<Self, Failure> {
        let mut inventory = Self::of_whole(documents, namespace, selection)?;
        inventory.snapshot.cluster.is_partial = true;
        Ok(inventory)
    }

    /// Reads a cluster's objects, and writes nothing.
    pub fn of_cluster(
        client: Client,
        selection: Selection,
    ) -> LocalBoxFuture<'static, Result<Self, Failure>> {
        Box::pin(async move {
            client.get("/version").await?;
            let watches = Watches::new(Arc::new(client), selection);
            let listed = async {
                watches.snapshot.synced().await;
                let _ = watches
                    .gateways
                    .subscribe()
                    .wait_for(|watch| watch.listing() != Listing::Pending)
                    .await;
            };
            tokio::select! {
                Err(failure) = watches.follow() => return Err(failure),
                () = listed => {}
            }
            let mut inventory = Self::new(std::mem::take(&mut watches.snapshot.lock()));
            if let Listing::Refused(cause) = watches.gateways.borrow().listing() {
                inventory.gateway_refusal = Some(cause);
            }
            Ok(inventory)
        })
    }
}
