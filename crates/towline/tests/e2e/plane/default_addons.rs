//! Which planes get Flannel and the local-path provisioner.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Hub, KubeEnv, Run};

use super::{create, object};
use crate::{World, binary};

suite! {
    Conformance: [each_addon_is_switched_off_and_on_and_otherwise_stays],
}

/// Lists the workloads of the default addons, and each StorageClass with whether it is the default.
pub(crate) fn installed(env: &KubeEnv) -> Result<Vec<String>> {
    let workloads = env.kubectl("get daemonsets,deployments -n kube-system -o name").ok()?;
    let columns =
        r":.metadata.name,:.metadata.annotations.storageclass\.kubernetes\.io/is-default-class";
    let classes = env
        .kubectl(&format!("get storageclasses --no-headers -o custom-columns={columns}"))
        .ok()?;
    let own = workloads
        .lines()
        .filter_map(|line| line.split_once("/towline-"))
        .map(|(_, name)| name.to_owned());
    Ok(own
        .chain(classes.lines().map(|line| Vec::from_iter(line.split_whitespace()).join("=")))
        .collect())
}

fn each_addon_is_switched_off_and_on_and_otherwise_stays(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    let switch = |addons: Value| {
        let plane = object("Plane", "dev", json!({"addons": addons}));
        hub.cli("apply --wait -f -").run_with(&plane.to_string())?.ok()?;
        installed(&env)
    };
    assert_eq!(installed(&env)?, ["flannel", "local-path", "towline-local=true"]);
    env.kubectl("delete daemonset -n kube-system towline-flannel").ok()?;
    hub.cli("plane reconcile dev").ok()?;
    assert_eq!(installed(&env)?, ["flannel", "local-path", "towline-local=true"]);

    assert_eq!(switch(json!({"storage": false}))?, ["flannel"]);
    assert_eq!(switch(json!({"network": false}))?, [""; 0]);
    assert_eq!(switch(json!({}))?, [""; 0]);

    let metadata = json!({"name": "own", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    create(
        &env,
        &[
            json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": "disks.test"}),
        ],
    )?;
    assert_eq!(
        switch(json!({"storage": true}))?,
        ["local-path", "own=true", "towline-local=false"]
    );

    hub.cli("plane create bare --no-network --no-storage").ok()?;
    assert_eq!(installed(&hub.kube_env("bare")?)?, [""; 0]);
    Ok(())
}
