//! Reports the findings that an edge would raise, without running an edge.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_kube::manifest::Document;
use towline_kube::{Client, ObjectKey};
use towline_runtime::Failure;

use crate::finding::Finding;
use crate::firewall::InstalledRules;
use crate::ingress::{ContestedHosts, Translation};
use crate::report;
use crate::snapshot::{Selection, Snapshot};
use crate::watches::Watches;

/// One object that was checked, with its findings.
#[derive(Debug, Serialize)]
pub struct CheckedObject {
    /// The object's kind: `Ingress`, or `ConfigMap` for ingress-nginx's ConfigMap.
    pub kind: &'static str,
    /// The object's namespace.
    pub namespace: Arc<str>,
    /// The object's name.
    pub name: Arc<str>,
    /// What is wrong with the object. It is empty if all is well.
    pub findings: Vec<Finding>,
}

fn checked(snapshot: &mut Snapshot, installed: Option<InstalledRules>) -> Vec<CheckedObject> {
    if let Some(installed) = installed {
        snapshot.set_rules(installed.rules);
    }
    let table = snapshot.table(&ContestedHosts::new(), &Translation::default());
    let mut all: std::collections::BTreeMap<_, Vec<_>> =
        snapshot.served().map(|(key, ..)| (key.clone(), Vec::new())).collect();
    for (key, finding) in report::findings(snapshot, &table, Timestamp::now()) {
        all.entry(key).or_default().push(finding);
    }
    let checked = |kind, ObjectKey { namespace, name }, findings| CheckedObject {
        kind,
        namespace,
        name,
        findings,
    };
    let configmap = snapshot.nginx.in_use();
    let configmap = configmap
        .map(|(key, read)| checked("ConfigMap", key.clone(), read.findings().cloned().collect()));
    let unused = snapshot
        .nginx
        .unused()
        .map(|(key, finding)| checked("ConfigMap", key.clone(), vec![finding]));
    configmap
        .or(unused)
        .into_iter()
        .chain(all.into_iter().map(|(key, findings)| checked("Ingress", key, findings)))
        .collect()
}

fn decode<T: DeserializeOwned>(document: &Document) -> Result<Option<T>, Failure> {
    serde_path_to_error::deserialize(&document.value).map(Some).map_err(|error| {
        let step = |segment: &serde_path_to_error::Segment| {
            segment.to_string().trim_matches(['[', ']']).to_owned()
        };
        let path: Vec<_> = error.path().iter().map(step).collect();
        let cause = match path.get(1).map(String::as_str) {
            Some("annotations") => {
                "an annotation's value must be text: put it in quotes".to_owned()
            }
            _ if document.value["kind"] == "Secret" => "it must be text".to_owned(),
            _ => error.inner().to_string(),
        };
        Failure::input(format!("{}: {}: {cause}", document.location(&path), error.path()))
    })
}

pub(crate) fn snapshot_of(
    documents: &[Document],
    namespace: &str,
    selection: Selection,
) -> Result<Snapshot, Failure> {
    let mut snapshot = Snapshot::new(selection);
    for document in documents {
        let text = |key: &str| document.value["metadata"][key].as_str();
        let key = ObjectKey::new(
            text("namespace").unwrap_or(namespace),
            text("name").unwrap_or_default(),
        );
        let version = document.value["apiVersion"].as_str().unwrap_or_default();
        match (version, document.value["kind"].as_str().unwrap_or_default()) {
            ("networking.k8s.io/v1", "Ingress") => snapshot.set_ingress(key, decode(document)?),
            ("networking.k8s.io/v1", "IngressClass") => snapshot.set_class(&key, decode(document)?),
            ("v1", "Service") => snapshot.cluster.set_service(key, decode(document)?),
            ("v1", "Secret") => snapshot.set_secret(key, decode(document)?),
            ("v1", "ConfigMap") => snapshot.set_config_map(key, decode(document)?),
            (_, "Ingress") => {
                let place = document.location(&["apiVersion"]);
                return Err(Failure::input(format!(
                    "{place}: an Ingress is networking.k8s.io/v1, not {version:?}"
                )));
            }
            _ => {}
        }
    }
    Ok(snapshot)
}

/// Checks the Ingresses in manifests. `namespace` is for objects that name none. A Service, Secret or
/// ConfigMap that is not among `documents` is assumed to exist and be valid.
pub fn check_files(
    documents: &[Document],
    namespace: &str,
    selection: Selection,
    installed: Option<InstalledRules>,
) -> Result<Vec<CheckedObject>, Failure> {
    let mut snapshot = snapshot_of(documents, namespace, selection)?;
    snapshot.cluster.is_partial = true;
    Ok(checked(&mut snapshot, installed))
}

/// Checks the Ingresses in a cluster. It only reads from the API server.
pub fn check_cluster(
    client: Client,
    selection: Selection,
    installed: Option<InstalledRules>,
) -> LocalBoxFuture<'static, Result<Vec<CheckedObject>, Failure>> {
    Box::pin(async move {
        client.get("/version").await?;
        let watches = Watches::new(Arc::new(client), selection);
        tokio::select! {
            Err(failure) = watches.follow() => Err(failure),
            () = watches.snapshot.synced() => Ok(checked(&mut watches.snapshot.lock(), installed)),
        }
    })
}
