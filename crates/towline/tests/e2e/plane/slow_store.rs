//! Tests of backups over a slow connection to their store.

use anyhow::Result;
use towline_testkit::{FaultProxy, Run};

use super::backups::{S3_PORT, hub_on_seaweedfs, with_seaweedfs};
use super::{create, large_map};
use crate::World;

suite! {
    Conformance: [a_transfer_may_take_as_long_as_it_needs],
}

/// The backup is about 2 MB, and takes 40 s in each direction.
fn a_transfer_may_take_as_long_as_it_needs(_: &World) -> Result<()> {
    with_seaweedfs(|| {
        let proxy = FaultProxy::to(&[S3_PORT])?;
        proxy.set_rate(50_000);
        let hub = hub_on_seaweedfs(proxy.port, "a-key-that-the-user-keeps-somewhere-safe")?;
        hub.cli("plane create dev").ok()?;
        create(&hub.kube_env("dev")?, &["a", "b", "c"].map(large_map))?;
        hub.cli("plane backup dev").ok()?;
        hub.cli("plane delete dev --yes").ok()?;
        hub.cli("plane restore dev").ok()?;
        let names = hub.kube_env("dev")?.kubectl("get configmaps -l size=large -o name").ok()?;
        assert_eq!(names, "configmap/a\nconfigmap/b\nconfigmap/c\n");
        Ok(())
    })
}
