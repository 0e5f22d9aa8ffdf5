//! Tests of a plane's feature gates, APIs, admission plugins and audit policy.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Hub, Run, eventually};

use super::{contents, fill, object, plane};
use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    Conformance: [settings_take_effect_and_bad_ones_never_reach_the_plane],
}

const POLICY: &str = "\u{feff}apiVersion: audit.k8s.io/v1\r
kind: Policy\r
omitStages: [RequestReceived]\r
rules:\r
  - {level: None, verbs: [get, list, watch]}\r
  - {level: RequestResponse, namespaces: [shop, early]}\r
";

fn settings_take_effect_and_bad_ones_never_reach_the_plane(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    std::fs::write(hub.file("policy.yaml"), POLICY)?;
    hub.cli(
        "plane create dev --feature-gates MutatingAdmissionPolicy=true --enable-admission-plugins AlwaysPullImages \
         --runtime-config admissionregistration.k8s.io/v1beta1=true --audit-policy-file",
    )
    .arg(hub.file("policy.yaml"))
    .ok()?;
    let env = hub.kube_env("dev")?;
    // The API server's refusal quotes the whole Secret.
    env.kubectl("create namespace early").ok()?;
    env.kubectl("create -n early secret generic login --from-literal=password=tiger-lily").ok()?;
    assert_fails(
        env.kubectl(r#"patch -n early secret login --type merge -p {"data":{"a":"!"}}"#).run()?,
        1,
        "dGlnZXItbGlseQ",
    );
    let written = fill(&env)?;
    let pull_policy = || {
        env.kubectl("run web --image web:1 --dry-run=server -o jsonpath={..imagePullPolicy}").ok()
    };
    assert_eq!(pull_policy()?, "Always");
    env.kubectl("get mutatingadmissionpolicies").ok()?;
    let folder = hub.file("planes").read_dir()?.next().context("it has no folder")??.path();
    let log = eventually("the last write is in the audit log", || {
        let log = std::fs::read_to_string(folder.join("audit.log"))?;
        ensure!(log.contains("busybox:local"));
        Ok(log)
    })?;
    assert_says(&log, r#""tea":"3""#);
    assert_says(&log, r#""resource":"secrets","namespace":"shop","name":"login""#);
    assert!(
        log.lines()
            .any(|line| line.contains(r#""verb":"patch""#) && line.contains("secrets/login"))
    );
    assert!(!log.contains("dGlnZXItbGlseQ"), "the log holds a Secret's value");

    let set = |hub: &Hub, settings: Value| {
        hub.cli("apply --wait -f -")
            .run_with(&object("Plane", "dev", json!({"kubernetes": settings})).to_string())
    };
    assert_fails(
        set(&hub, json!({"admissionPlugins": {"disable": ["NodeRestriction"]}}))?,
        2,
        "any node",
    );
    assert_fails(
        set(&hub, json!({"featureGates": {"NoSuchGate": true}}))?,
        1,
        "unrecognized feature gate: NoSuchGate",
    );
    assert_fails(
        set(&hub, json!({"admissionPlugins": {"enable": ["NoSuchPlugin"]}}))?,
        1,
        "NoSuchPlugin",
    );
    let failed = plane(&hub, "dev")?;
    assert_eq!(failed["state"], "failed");
    assert_says(&failed["problem"].to_string(), "NoSuchPlugin");
    // The plane serves with its earlier settings, even once it has had to start again.
    hub.restart(&[])?;
    assert_eq!((contents(&env)?, pull_policy()?), (written, "Always".to_owned()));

    set(&hub, json!({}))?.ok()?;
    assert_eq!(pull_policy()?, "IfNotPresent");

    // The request that wakes a plane already meets the settings that it got while it was hibernated.
    hub.cli("plane hibernate dev").ok()?;
    set(&hub, json!({"admissionPlugins": {"enable": ["AlwaysPullImages"]}}))?.ok()?;
    assert_eq!(pull_policy()?, "Always");
    Ok(())
}
