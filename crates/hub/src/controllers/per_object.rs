//! Running one task for each object of a kind, on the one replica that leads.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use towline_api::ObjectName;
use towline_api::objects::Kind;

use crate::registry::ObjectCache;
use crate::replicas::{Replicas, is_leader};

/// How soon a replica notices that it has become the leader.
const TICK: Duration = Duration::from_secs(1);

/// Runs `serve` for each object that has no such task. A task must end by itself, once its object is gone or
/// this replica no longer leads.
pub(super) async fn serve_each(
    objects: &ObjectCache,
    kind: Kind,
    replicas: Option<&Replicas>,
    serve: impl AsyncFn(&ObjectName),
) -> Infallible {
    let mut changes = objects.subscribe();
    let mut served = HashSet::new();
    let mut servers = FuturesUnordered::new();
    let serve = &serve;
    loop {
        let names =
            Vec::from_iter(objects.snapshot().of_kind(kind).map(|object| object.name().clone()));
        let is_idle = names.is_empty();
        for name in
            names.into_iter().filter(|name| is_leader(replicas) && served.insert(name.clone()))
        {
            servers.push(async move {
                serve(&name).await;
                name
            });
        }
        let reap = async {
            while let Some(name) = servers.next().await {
                served.remove(&name);
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = changes.changed() => {}
            () = tokio::time::sleep(TICK), if !is_idle => {}
            () = reap => {}
        }
    }
}
