//! Gathering the facts about a cluster that templates can read.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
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

/// The facts that were read from a cluster.
#[derive(Default)]
pub struct GatheredFacts {
    /// The facts, without a name or labels, which a cluster does not know about itself.
    pub facts: ClusterFacts,
    /// The cluster's DNS domain and how it was found, or `None` if it is unknown.
    pub domain: Option<ClusterDomain>,
}

/// Reads a cluster's version, nodes and DNS domain. A given `domain` takes the place of detection.
///
/// A fact that the caller may not read is unknown. A transient fault is an error, so that it changes no render.
pub fn gather_facts<'a>(
    client: &'a Arc<Client>,
    domain: Option<&'a Domain>,
    timeout: Period,
    emit: EventSink<'a>,
) -> LocalBoxFuture<'a, Result<GatheredFacts, Error>> {
    Box::pin(async move {
        let api = ApiSession::new(client, timeout.duration(), emit);
        let version = api.read("/version").await?.decode::<ServerVersion>()?.git_version;
        let mut nodes = BTreeMap::new();
        let visit = |PartialObject { metadata }| {
            let architecture = metadata.label("kubernetes.io/arch").unwrap_or_default().to_owned();
            nodes.insert(metadata.name, architecture);
        };
        let count = match api
            .metadata()
            .list(&Collection::of(Resource::built_in("Node"), None), visit)
            .await?
        {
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
        let domain = tokio::time::timeout_at(api.deadline, cluster_domain(&api.reader, domain))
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
    })
}
