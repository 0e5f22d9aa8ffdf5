//! On a real node, a wait ends with the true cause.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Output, PrivateCluster, Run, eventually};

use super::{Space, hear};
use crate::{World, assert_says};

suite! {
    Root: [
        a_missing_image,
        an_invalid_image_name,
        a_crash_loop,
        a_failing_readiness_probe,
        an_unschedulable_pod,
        a_missing_secret,
        an_exceeded_quota,
        an_unbound_claim,
        a_failed_job,
        a_passed_progress_deadline,
        a_load_balancer_with_no_address,
        a_rollout_that_mends_a_crash_loop_is_not_failed_by_the_old_pod,
        every_workload_becomes_ready_through_the_hub,
    ],
}

fn space(world: &World) -> Result<Space<'_>> {
    Space::new(&world.site()?.single_node.cluster.direct)
}

fn merge(into: &mut Value, more: Value) {
    into.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
}

/// Returns a workload named `app` whose pod sleeps. `container` and `pod` are merged into those specs.
fn workload(kind: &str, container: Value, pod: Value) -> Value {
    let mut main = json!({"name": "main", "image": "busybox:local", "imagePullPolicy": "Never", "args": ["-c", "sleep 3600"]});
    merge(&mut main, container);
    let mut spec =
        json!({"terminationGracePeriodSeconds": 0, "dnsPolicy": "Default", "containers": [main]});
    merge(&mut spec, pod);
    let labels = json!({"kind": kind});
    let mut object = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "app"}, "spec": {"template": {"metadata": {"labels": labels}, "spec": spec}}});
    match kind {
        "Job" => object["apiVersion"] = json!("batch/v1"),
        _ => object["spec"]["selector"] = json!({"matchLabels": labels}),
    }
    object
}

fn deploy(space: &Space<'_>, container: Value, pod: Value) -> Result<()> {
    space.apply(&workload("Deployment", container, pod).to_string())
}

fn crashing() -> Value {
    let probe = json!({"exec": {"command": ["false"]}});
    json!({"args": ["-c", r"printf 'no database\033[2J\n'; exit 7"], "readinessProbe": probe})
}

/// Returns the final report on stderr, which follows the progress lines.
fn ending(output: &Output) -> &str {
    output.stderr.rsplit("\n\n").next().unwrap()
}

#[track_caller]
fn assert_ends(output: &Output, code: i32, expected: &[&str]) {
    assert_eq!((output.code, output.stdout.as_str()), (Some(code), ""), "{}", output.stderr);
    expected.iter().for_each(|text| assert_says(ending(output), text));
}

/// Checks that a short wait times out and names the cause. A node's speed varies, so the wait starts only once
/// an Event has the reason `event`. A busy kubelet may first give that reason to a transient problem of its
/// own, so the wait is retried.
fn times_out(space: &Space<'_>, event: &str, expected: &[&str]) -> Result<()> {
    space.wait(&format!("events --field-selector reason={event} --for create")).ok()?;
    let output = eventually("a wait names the cause", || {
        let output = space.wait("deploy/app --timeout 3s").run()?;
        let names_cause = expected.iter().all(|text| ending(&output).contains(text));
        ensure!(names_cause || output.code != Some(3), "{}", output.stderr);
        Ok(output)
    })?;
    assert_ends(&output, 3, expected);
    space.kubectl("delete deploy/app --wait=false").ok().map(drop)
}

fn a_missing_image(world: &World) -> Result<()> {
    let space = space(world)?;
    deploy(
        &space,
        json!({"image": "127.0.0.1:1/absent:1", "imagePullPolicy": "Always"}),
        json!({}),
    )?;
    let expected = [
        "deployment/app: failed: in pod app-",
        "container main is waiting: ",
        "127.0.0.1:1/absent:1",
    ];
    assert_ends(&space.wait("deploy/app --fail-fast").run()?, 1, &expected);
    times_out(
        &space,
        "Failed",
        &["0 of 1 pods are available", "Warning Failed from kubelet, ", "127.0.0.1:1/absent:1"],
    )
}

fn an_invalid_image_name(world: &World) -> Result<()> {
    let space = space(world)?;
    space
        .apply(&workload("StatefulSet", json!({"image": "No:such:name"}), json!({})).to_string())?;
    for arguments in ["sts/app", "sts/app --timeout 0"] {
        assert_ends(&space.wait(arguments).run()?, 1, &["in pod app-0", "InvalidImageName"]);
    }
    Ok(())
}

fn a_crash_loop(world: &World) -> Result<()> {
    let space = space(world)?;
    deploy(&space, crashing(), json!({}))?;
    let output = space.wait("deploy/app --fail-fast").run()?;
    assert_ends(&output, 1, &["replicaset/app-", "exited with code 7", r"| no database\u{1b}[2J"]);
    assert!(!output.stderr.contains('\x1b'));
    times_out(&space, "BackOff", &["exited with code 7", "Warning BackOff from kubelet"])
}

fn a_failing_readiness_probe(world: &World) -> Result<()> {
    let space = space(world)?;
    let probe = json!({"exec": {"command": ["sh", "-c", "echo cache is cold; false"]}, "periodSeconds": 1, "timeoutSeconds": 30});
    deploy(&space, json!({"readinessProbe": probe}), json!({}))?;
    space.wait("pods --all --for jsonpath={.status.phase}=Running").ok()?;
    times_out(
        &space,
        "Unhealthy",
        &["container main is running and not ready", "Readiness probe failed: cache is cold"],
    )
}

fn an_unschedulable_pod(world: &World) -> Result<()> {
    let space = space(world)?;
    deploy(&space, json!({"resources": {"requests": {"cpu": "4000"}}}), json!({}))?;
    times_out(
        &space,
        "FailedScheduling",
        &["Unschedulable", "Insufficient cpu", "from default-scheduler"],
    )
}

fn a_missing_secret(world: &World) -> Result<()> {
    let space = space(world)?;
    deploy(&space, json!({"envFrom": [{"secretRef": {"name": "keys"}}]}), json!({}))?;
    times_out(&space, "Failed", &["CreateContainerConfigError", "secret \"keys\" not found"])?;

    let space = self::space(world)?;
    let mounts = json!({"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]});
    deploy(
        &space,
        mounts,
        json!({"volumes": [{"name": "tls", "secret": {"secretName": "certs"}}]}),
    )?;
    times_out(&space, "FailedMount", &["secret \"certs\" not found"])
}

fn an_exceeded_quota(world: &World) -> Result<()> {
    let space = space(world)?;
    space.kubectl("create quota tight --hard pods=0").ok()?;
    space.wait("quota/tight --for jsonpath={.status.used.pods}").ok()?;
    deploy(&space, json!({}), json!({}))?;
    times_out(
        &space,
        "FailedCreate",
        &["exceeded quota: tight", "resourcequota/tight: in use: pods 0 of 0"],
    )
}

fn an_unbound_claim(world: &World) -> Result<()> {
    let space = space(world)?;
    let spec = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    space.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}).to_string())?;
    deploy(
        &space,
        json!({}),
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    )?;
    let expected =
        ["persistentvolumeclaim/data: progressing: it is not bound", "\"fast\" not found"];
    times_out(&space, "ProvisioningFailed", &expected)
}

fn a_failed_job(world: &World) -> Result<()> {
    let space = space(world)?;
    let mut job = workload(
        "Job",
        json!({"args": ["-c", "echo column exists; exit 3"]}),
        json!({"restartPolicy": "Never"}),
    );
    job["spec"]["backoffLimit"] = json!(0);
    space.apply(&job.to_string())?;
    let expected = [
        "job/app: failed: BackoffLimitExceeded",
        "container main exited with code 3",
        "| column exists",
    ];
    for arguments in ["job/app", "job/app --for condition=Complete"] {
        assert_ends(&space.wait(arguments).run()?, 1, &expected);
    }
    space.wait("job/app --any --for condition=Complete --for condition=Failed").ok()?;
    let result: Value = serde_json::from_str(&space.wait("job/app -o json").run()?.stdout)?;
    let container = &result["objects"][0]["causes"][0]["containers"][0];
    assert_eq!(
        (&result["result"], &container["exitCode"], &container["log"]),
        (&json!("failed"), &json!(3), &json!(["column exists"]))
    );
    Ok(())
}

fn a_passed_progress_deadline(world: &World) -> Result<()> {
    let space = space(world)?;
    let mut deployment =
        workload("Deployment", json!({}), json!({"nodeSelector": {"disk": "none"}}));
    deployment["spec"]["progressDeadlineSeconds"] = json!(3);
    space.apply(&deployment.to_string())?;
    assert_ends(&space.wait("deploy/app").run()?, 1, &["ProgressDeadlineExceeded", "pod/app-"]);
    Ok(())
}

fn a_load_balancer_with_no_address(world: &World) -> Result<()> {
    let space = space(world)?;
    space.kubectl("create service loadbalancer door --tcp 80").ok()?;
    assert_ends(
        &space.wait("svc/door --timeout 3s").run()?,
        3,
        &["no load balancer has given it an address"],
    );
    let waiting = space.wait("svc/door").start()?;
    hear(&waiting, "no load balancer")?;
    space.set_status(
        "svc/door",
        "loadBalancer: {ingress: [{ip: 192.0.2.7}, {hostname: lb.example.com}]}",
    )?;
    assert_eq!(waiting.finish()?.ok()?, "192.0.2.7\nlb.example.com\n");
    space.kubectl("delete svc/door").ok().map(drop)
}

fn a_rollout_that_mends_a_crash_loop_is_not_failed_by_the_old_pod(world: &World) -> Result<()> {
    let space = space(world)?;
    deploy(&space, crashing(), json!({}))?;
    assert_ends(&space.wait("deploy/app --fail-fast").run()?, 1, &["exited with code 7"]);
    deploy(&space, json!({}), json!({}))?;
    space.wait("deploy/app --fail-fast").ok()?;
    space
        .kubectl("rollout status deploy/app --watch=false")
        .ok()
        .map(|status| assert_says(&status, "successfully"))?;
    space.kubectl("delete deploy/app --wait=false").ok().map(drop)
}

fn every_workload_becomes_ready_through_the_hub(world: &World) -> Result<()> {
    let private_cluster = world.site()?;
    let space = space(world)?;
    let job = workload("Job", json!({"args": ["-c", "true"]}), json!({"restartPolicy": "Never"}));
    let others =
        ["Deployment", "StatefulSet", "DaemonSet"].map(|kind| workload(kind, json!({}), json!({})));
    let manifest: String =
        others.iter().chain([&job]).map(|object| format!("{object}\n")).collect();
    let waiting = space
        .wait_via(
            &private_cluster.tunnelled,
            &format!("--context {} -f -", PrivateCluster::CLUSTER),
        )
        .start_with(manifest.as_bytes())?;
    hear(&waiting, "job/app: waiting: it does not exist yet")?;
    space.apply(&manifest)?;
    waiting.finish()?.ok()?;

    let all = space.kubectl("get deploy,sts,ds,job,rs,pods,nodes,apiservices -o yaml").ok()?;
    let table = space
        .via
        .command(crate::binary())
        .args(["ready", "--check", "-f", "-"])
        .run_with(&all)?
        .ok()?;
    assert_eq!(
        table.lines().filter(|line| line.starts_with("Pod ") && line.contains(" ready ")).count(),
        4,
        "{table}"
    );
    space.kubectl("delete -f - --wait=false").run_with(&manifest)?.ok()?;
    space.wait("--for no-running-pods").ok().map(drop)
}
