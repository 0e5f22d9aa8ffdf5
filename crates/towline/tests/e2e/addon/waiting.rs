//! What a deploy waits for, and what waits for it. No pod runs here, so the tests decide what is ready.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, eventually};

use super::fleet::{addon, roll_out, wait_until_shown};
use super::{deployment, job, map, space, stream, with};
use crate::access::{apply, assert_fails};
use crate::space::{Space, hear};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        post_hooks_and_the_prune_wait_until_the_objects_are_ready,
        on_a_fleet_they_wait_too_unless_told_not_to,
        what_rests_as_it_was_declared_holds_up_no_deploy,
        an_annotation_or_an_addons_rule_passes_an_object,
        a_job_that_fails_and_deletes_itself_fails_the_deploy,
        a_job_that_completes_and_deletes_itself_stays_complete,
        after_an_undo_the_earlier_deadline_does_not_fail_the_wait,
    ],
}

/// Returns a Service that becomes ready once [`Space::open_gate`] has given it an address.
fn gate() -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "gate"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}})
}

fn hook(name: &str, events: &str) -> Value {
    with(job(name, json!({"completions": 0})), "metadata annotations helm.sh/hook", events)
}

impl Space<'_> {
    fn open_gate(&self) -> Result<()> {
        let status = r#"{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}"#;
        self.kubectl("patch service gate --subresource status -p").arg(status).ok().map(drop)
    }

    fn towline_wait(&self, arguments: &str) -> std::process::Command {
        let mut wait = self.via.command(binary());
        wait.args(["wait", "-n", &self.name]).args(arguments.split_whitespace());
        wait
    }
}

fn post_hooks_and_the_prune_wait_until_the_objects_are_ready(world: &World) -> Result<()> {
    let space = space(world)?;
    space.put(&[map("old", "a")])?;
    let next = [gate(), hook("before", "pre-upgrade"), hook("after", "post-upgrade")];
    let late = space.try_put(&next, "--wait --timeout 8s")?;
    assert!(late.stdout.contains("job/before") && !late.stdout.contains("job/after"), "{late:?}");
    assert_fails(late, 3, "service/gate");

    let again = space.addon("apply --wait -f -").start_with(stream(&next).as_bytes())?;
    hear(&again, "service/gate")?;
    assert!(space.has("configmap/old")?);
    space.open_gate()?;
    let output = again.finish()?.ok()?;
    let order = ["job/after", "configmap/old", "is at revision 2"].map(|part| output.find(part));
    assert!(order[0].is_some() && order.is_sorted() && !output.contains("job/before"), "{output}");
    assert!(!space.has("configmap/old")?);
    Ok(())
}

fn on_a_fleet_they_wait_too_unless_told_not_to(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, agent) = world.linked(&[], &[])?;
    roll_out(&hub, &addon(&space, &[map("old", "a")], &json!({})))?.ok()?;
    let next = addon(&space, &[gate(), map("new", "a"), hook("after", "post-upgrade")], &json!({}));
    apply(&hub, std::slice::from_ref(&next))?.ok()?;
    wait_until_shown(&hub, &space.name, "service/gate")?;
    assert!(space.has("configmap/old")? && !agent.process.log().contains("job/after"));
    space.open_gate()?;
    roll_out(&hub, &next)?.ok()?;
    assert!(!space.has("configmap/old")? && agent.process.log().contains("job/after"));

    apply(&hub, &[addon(&space, &[deployment("web", 1)], &json!({"finishAtOnce": true}))])?.ok()?;
    eventually("it prunes", || holds!(!space.has("configmap/new")?))
}

fn what_rests_as_it_was_declared_holds_up_no_deploy(world: &World) -> Result<()> {
    let space = space(world)?;
    let nightly = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"},
        "spec": {"schedule": "@daily", "jobTemplate": {"spec": job("", json!({}))["spec"]}}});
    let mut all = vec![
        space.definition(&[("v1", true)]),
        space.gadget("v1", "one"),
        deployment("web", 0),
        json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
            "spec": {"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": space.name},
            "provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer"}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
            "spec": {"storageClassName": space.name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
        with(nightly.clone(), "spec suspend", true),
    ];
    space.try_put(&all, "--wait --timeout 100s")?.ok()?;
    space.towline_wait("-f -").run_with(&stream(&all))?.ok()?;

    // A CronJob that someone else has suspended, and a claim that is asked for by name, are still waited for.
    all.splice(6.., [nightly]);
    assert_fails(
        space.towline_wait("--timeout 0 -f -").run_with(&stream(&all))?,
        3,
        "cronjob/nightly",
    );
    assert_fails(space.towline_wait("--timeout 0 pvc/data").run()?, 3, "is not bound");
    Ok(())
}

fn an_annotation_or_an_addons_rule_passes_an_object(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    // With a status in its schema, a kind is waited for even if it has no such subresource.
    let schema = "spec versions 0 schema openAPIV3Schema properties status";
    let definition = with(space.definition(&[("v1", true)]), schema, json!({"type": "object"}));
    let left_out = with(gate(), "metadata annotations towline.dev/wait", "false");
    let objects = [definition, space.gadget("v1", "one"), left_out.clone()];
    assert_fails(
        roll_out(&hub, &addon(&space, &objects, &json!({"timeout": "5s"})))?,
        1,
        "a rule in the Addon's readinessRules can pass it",
    );
    let ruled = |ready: &str| {
        addon(&space, &objects, &json!({"readinessRules": [{"kind": "Gadget", "ready": ready}]}))
    };
    assert_fails(apply(&hub, &[ruled("spec.size ==")])?, 2, "spec.readinessRules: in rule 0.ready");
    roll_out(&hub, &ruled("spec.size == 1"))?.ok()?;
    let mut stricter = ruled("spec.size == 2");
    stricter["spec"]["timeout"] = "5s".into();
    assert_fails(roll_out(&hub, &stricter)?, 1, "its rule for ready is false");
    space.towline_wait("--timeout 0 -f -").run_with(&left_out.to_string())?.ok().map(drop)
}

fn a_job_that_fails_and_deletes_itself_fails_the_deploy(world: &World) -> Result<()> {
    let space = space(world)?;
    let all = [job("migrate", json!({"activeDeadlineSeconds": 1})), hook("after", "post-install")];
    let end = space.try_put(&all, "--wait")?;
    assert!(!end.stdout.contains("job/after"), "{end:?}");
    assert_fails(end, 1, "DeadlineExceeded");

    eventually("the Job has expired", || holds!(space.get("job/migrate")?.is_null()))?;
    assert_fails(space.towline_wait("-f -").run_with(&all[0].to_string())?, 1, "DeadlineExceeded");
    Ok(())
}

fn a_job_that_completes_and_deletes_itself_stays_complete(world: &World) -> Result<()> {
    let space = space(world)?;
    let all = stream(&[job("migrate", json!({"completions": 0})), gate()]);
    let begun_before = space.towline_wait("-f -").start_with(all.as_bytes())?;
    hear(&begun_before, "job/migrate")?;
    let applying = space.addon("apply --wait -f -").start_with(all.as_bytes())?;
    hear(&applying, "service/gate")?;
    eventually("the Job has expired", || holds!(space.get("job/migrate")?.is_null()))?;
    let begun_after = space.towline_wait("-f -").start_with(all.as_bytes())?;
    space.open_gate()?;
    [begun_before, applying, begun_after]
        .into_iter()
        .try_for_each(|run| run.finish()?.ok().map(drop))
}

/// Neither revision's pod starts, so the controller keeps the second's condition after the undo.
fn after_an_undo_the_earlier_deadline_does_not_fail_the_wait(world: &World) -> Result<()> {
    let space = space(world)?;
    space.create(&deployment("web", 1))?;
    let first = eventually("there is a pod", || {
        space.kubectl("get pods -o jsonpath={.items[0].metadata.name}").ok()
    })?;
    let second = json!({"spec": {"progressDeadlineSeconds": 1, "template": {"metadata": {"labels": {"revision": "second"}}}}});
    space.patch("deployment/web", &second)?;
    assert_fails(space.towline_wait("deployment/web").run()?, 1, "ProgressDeadlineExceeded");

    space.kubectl("rollout undo deployment/web").ok()?;
    let waiting = space.towline_wait("deployment/web").start()?;
    hear(&waiting, "it is rolling back")?;
    let ready =
        r#"{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}"#;
    space.kubectl(&format!("patch pod {first} --subresource status -p")).arg(ready).ok()?;
    assert_says(&waiting.finish()?.stderr, "ready: 1 of 1 pods are available");
    Ok(())
}
