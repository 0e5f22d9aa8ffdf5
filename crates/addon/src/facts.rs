//! What templates are told of a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use towline_api::addon::Facts;
use towline_api::{Domain, Period};
use towline_kube::{Client, ClusterDomain, Collection, Resource, cluster_domain};
use towline_runtime::Failure;

use crate::api::{Api, Tell, Verb};
use crate::manifest::text;

#[derive(Default)]
pub struct Gathered {
    /// With no name and no labels, which a cluster does not know of itself.
    pub facts: Facts,
    pub domain: Option<ClusterDomain>,
}

/// What the caller may not read is unknown. A fault that may pass is an error, so that it changes no render.
pub async fn gather_facts(
    client: &Arc<Client>,
    domain: Option<&Domain>,
    timeout: Period,
    tell: Tell<'_>,
) -> Result<Gathered, Failure> {
    let api = Api::new(client, timeout.duration(), tell);
    let version = api.call(Verb::Get, "/version", None).await?.ok()?["gitVersion"]
        .as_str()
        .map(str::to_owned);
    let mut nodes = BTreeMap::new();
    let take = |node: Value| {
        drop(nodes.insert(
            text(&node["metadata"]["name"]).to_owned(),
            text(&node["metadata"]["labels"]["kubernetes.io/arch"]).to_owned(),
        ))
    };
    let count =
        match api.metadata().list(&Collection::of(Resource::built_in("Node"), None), take).await? {
            Ok(()) => Some(nodes.len()),
            Err(refusal) if refusal.code.as_u16() == 403 => None,
            Err(refusal) => return Err(refusal.failure()),
        };
    let mut architectures: BTreeMap<String, usize> = BTreeMap::new();
    nodes
        .into_values()
        .filter(|name| !name.is_empty())
        .for_each(|name| *architectures.entry(name).or_default() += 1);
    let architecture =
        architectures.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name);
    let domain = tokio::time::timeout_at(api.deadline, cluster_domain(&api.way, domain))
        .await
        .map_err(|_| Api::late("the API server does not answer"))?;
    let facts = Facts {
        version,
        architecture,
        nodes: count,
        domain: domain.as_ref().map(|found| found.value.to_string()),
        ..Facts::default()
    };
    Ok(Gathered { facts, domain })
}
