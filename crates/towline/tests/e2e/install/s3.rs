//! The S3 service in a pod, on a cluster whose domain is not the usual one.

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Image, Run, SingleNodeCluster};

use super::{IMAGE, Operator};
use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Exclusive: [a_pod_on_an_odd_domain_uses_its_claims_secret],
}

const SCRIPT: &str = r#"export RCLONE_S3_ENDPOINT="https://$BUCKET_HOST:$BUCKET_PORT" RCLONE_S3_ENV_AUTH=true
export RCLONE_S3_PROVIDER=Other RCLONE_CA_CERT=/etc/bucket/ca.crt HOME=/tmp
echo "from a pod" > /tmp/note
rclone copy /tmp/note ":s3:$BUCKET_NAME"
RCLONE_S3_ENDPOINT="https://$BUCKET_HOST.corp.example" rclone cat ":s3:$BUCKET_NAME/note""#;

fn a_pod_on_an_odd_domain_uses_its_claims_secret(_: &World) -> Result<()> {
    let single_node =
        SingleNodeCluster::with_images(binary(), "corp.example", &[Image::rclone()?])?;
    let operator = Operator::new(&single_node, None)?;
    single_node.add_volume("buckets")?;
    assert_fails(operator.towline("install s3 --replicas 2").run()?, 2, "needs --database-secret");
    let install = format!("install s3 {IMAGE} --storage-class buckets --volume-size 1Gi");
    assert_says(&operator.towline(&install).ok()?, "Keep a copy of its master key");

    let claim = json!({"apiVersion": "objectbucket.io/v1alpha1", "kind": "ObjectBucketClaim", "metadata": {"name": "notes"},
        "spec": {"storageClassName": "towline", "bucketName": "notes"}});
    let container = json!({"name": "app", "image": "rclone:local", "command": ["sh", "-ec", SCRIPT],
        "envFrom": [{"configMapRef": {"name": "notes"}}, {"secretRef": {"name": "notes"}}],
        "volumeMounts": [{"name": "bucket", "mountPath": "/etc/bucket"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"},
        "spec": {"restartPolicy": "Never", "containers": [container], "volumes": [{"name": "bucket", "configMap": {"name": "notes"}}]}});
    let kubectl = |arguments: &str| operator.home.kubectl(arguments);
    kubectl("create -f -").run_with(&claim.to_string())?.ok()?;
    operator.cli("wait obc/notes").ok()?;
    kubectl("create -f -").run_with(&pod.to_string())?.ok()?;
    let ended = operator.cli("wait pod/app --for jsonpath={.status.phase}=Succeeded").run()?;
    assert_says(&kubectl("logs app").ok()?, "from a pod");
    ended.ok()?;

    let status = json_of(&mut operator.towline("status -o json"))?;
    assert_eq!(
        status["parts"][0]["addresses"]["inside"],
        json!(["https://towline-s3.towline.svc"])
    );
    assert_says(&operator.in_pod("s3", "s3 doctor").ok()?, "default stores and returns an object");
    operator.towline("uninstall s3").ok()?;
    operator.towline("install s3").ok()?;
    assert_eq!(json_of(&mut operator.in_pod("s3", "s3 bucket list -o json"))?[0]["objects"], 1);
    Ok(())
}
