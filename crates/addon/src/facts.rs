//! What templates are told of a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use towline_api::link::addon::ClusterFacts;
use towline_api::{Domain, Period};
use towline_kube::{Client, ClusterDomain, Collection, PartialObject, Resource, cluster_domain};

use crate::api::ApiSession;
use crate::change::EventSink;
use crate::error::Error;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerVersion {
    git_version: Option<String>,
}

#[derive(Default)]
pub struct GatheredFacts {
    /// With no name and no labels, which a cluster does not know of itself.
    pub facts: ClusterFacts,
    pub domain: Option<ClusterDomain>,
}

/// What the caller may not read is unknown. A fault that may pass is an error, so that it changes no render.
pub async fn gather_facts(
    client: &Arc<Client>,
    domain: Option<&Domain>,
    timeout: Period,
    emit: EventSink<'_>,
) -> Result<GatheredFacts, Error> {
    let api = ApiSession::new(client, timeout.duration(), emit);
    let version = api.read("/version").await?.decode::<ServerVersion>()?.git_version;
    let mut nodes = BTreeMap::new();
    let take = |PartialObject { metadata }| {
        let architecture = metadata.label("kubernetes.io/arch").unwrap_or_default().to_owned();
        nodes.insert(metadata.name, architecture);
    };
    let count =
        match api.metadata().list(&Collection::of(Resource::built_in("Node"), None), take).await? {
            Ok(()) => Some(nodes.len()),
            Err(refusal) if refusal.code.as_u16() == 403 => None,
            Err(refusal) => return Err(refusal.into()),
        };
    let mut architectures: BTreeMap<String, usize> = BTreeMap::new();
    nodes
        .into_values()
        .filter(|name| !name.is_empty())
        .for_each(|name| *architectures.entry(name).or_default() += 1);
    let architecture =
        architectures.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name);
    let domain = tokio::time::timeout_at(api.deadline, cluster_domain(&api.direct, domain))
        .await
        .map_err(|_| Error::timed_out("the API server does not answer"))?;
    let facts = ClusterFacts {
        version,
        architecture,
        nodes: count,
        domain: domain.as_ref().map(|found| found.value.to_string()),
        ..ClusterFacts::default()
    };
    Ok(GatheredFacts { facts, domain })
}
