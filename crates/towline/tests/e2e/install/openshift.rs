//! OpenShift assigns user ids itself. A CRD in its API group stands in for it.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{Cluster, Run, eventually};

use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [on_openshift_no_pod_chooses_its_user],
}

fn on_openshift_no_pod_chooses_its_user(_: &World) -> Result<()> {
    let cluster = Cluster::start()?;
    let kube_env = &cluster.direct;
    let by_install = || {
        kube_env
            .command(binary())
            .args(["install", "hub", "--dry-run", "--image", "towline:local"])
            .ok()
    };
    let by_helm = || {
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");
        kube_env
            .command("helm")
            .args([
                "install",
                "a",
                chart,
                "--dry-run=server",
                "--set",
                "part=hub,image=towline:local",
            ])
            .ok()
    };
    assert_says(&by_install()?, "runAsUser");
    assert_says(&by_helm()?, "runAsUser");

    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names =
        json!({"kind": "SecurityContextConstraints", "plural": "securitycontextconstraints"});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "securitycontextconstraints.security.openshift.io"},
        "spec": {"group": "security.openshift.io", "scope": "Cluster", "names": names, "versions": [version]}});
    kube_env.kubectl("create -f -").run_with(&definition.to_string())?.ok()?;
    eventually("the ids are left out", || {
        for text in [by_install()?, by_helm()?] {
            ensure!(
                text.contains("runAsNonRoot")
                    && !text.contains("runAsUser")
                    && !text.contains("fsGroup:"),
                "{text}"
            );
        }
        Ok(())
    })
}
