//! Tests of the informer with which the edge and the balancer follow their objects.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use towline_kube::{
    Client, Collection, ConfigSource, InformerEvent, Resource, RetryingReader, inform,
};
use towline_testkit::Run;

use crate::World;
use crate::space::Space;

suite! {
    Unprivileged: [an_update_that_cannot_be_read_ends_the_earlier_version],
}

#[derive(Debug, Deserialize)]
struct Guard {
    data: Allowed,
}

#[derive(Debug, Deserialize)]
struct Allowed {
    address: std::net::IpAddr,
}

fn an_update_that_cannot_be_read_ends_the_earlier_version(world: &World) -> Result<()> {
    let space = Space::new(&world.cluster()?.direct)?;
    space.kubectl("create configmap guard --from-literal address=192.0.2.1").ok()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let (sender, updates) = mpsc::sync_channel(8);
    let reader = RetryingReader::new(Arc::new(
        runtime.block_on(Client::new(ConfigSource::file(world.kubeconfig()?)))?,
    ));
    let collection = Collection::of(Resource::built_in("ConfigMap"), Some(&space.name));
    runtime.spawn(async move {
        inform(&reader, collection, |update: InformerEvent<Guard>| drop(sender.send(update))).await
    });
    let next = || updates.recv_timeout(Duration::from_secs(120));
    assert!(
        matches!(next()?, InformerEvent::Applied(_, guard) if guard.data.address.to_string() == "192.0.2.1")
    );
    assert!(matches!(next()?, InformerEvent::Synced { is_served: true }));
    space.kubectl(r#"patch configmap guard -p {"data":{"address":"nobody"}}"#).ok()?;
    assert!(matches!(next()?, InformerEvent::Deleted(key) if &*key.name == "guard"));
    Ok(())
}
