//! What can be waited for, on a control plane with no node.

use anyhow::Result;
use towline_testkit::{Cluster, KubeEnv, Run};

use super::{Space, custom, hear, wait};
use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        an_object_and_its_kind_may_come_later,
        a_selector_must_match_enough,
        a_condition_gives_the_answer_that_kubectl_gives,
        a_deletion_is_of_the_object_that_was_there,
        leaving_a_selection_is_no_deletion,
        fail_on_ends_a_wait_at_once,
        stable_for_begins_again_after_a_break,
        the_example_rules_judge_their_kinds,
        a_cluster_is_waited_for_until_it_is_empty,
        bad_input_is_pointed_at_before_any_waiting,
        a_refusal_names_the_verb_and_the_resource,
    ],
}

fn space(world: &World) -> Result<Space<'_>> {
    Space::new(&world.cluster()?.direct)
}

fn an_object_and_its_kind_may_come_later(world: &World) -> Result<()> {
    let space = space(world)?;
    let manifest = b"apiVersion: example.com/v1\nkind: Latecomer\nmetadata: {name: a}";
    let both = [space.wait("latecomer/a").start()?, space.wait("-f -").start_with(manifest)?];
    let all_say = |text| both.iter().try_for_each(|waiting| hear(waiting, text));
    all_say("the cluster has no kind")?;
    custom(&space, "Latecomer", "a")?;
    all_say("unknown: it has no status yet")?;
    let ready = "conditions: [{type: Ready, status: 'True'}]";
    space.set_status("latecomer/a", &format!("observedGeneration: 0, {ready}"))?;
    all_say("generation 0")?;
    space.set_status("latecomer/a", "observedGeneration: 1")?;
    both.into_iter().try_for_each(|waiting| waiting.finish()?.ok().map(drop))
}

fn a_selector_must_match_enough(world: &World) -> Result<()> {
    let space = space(world)?;
    assert_fails(space.wait("cm -l app=a --timeout 0").run()?, 3, "nothing matches app=a");
    let waiting = space.wait("cm -l app=a --min-count 2").start()?;
    let make = |name| {
        space.apply(&format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, labels: {{app: a}}}}"
        ))
    };
    make("one")?;
    hear(&waiting, "1 of at least 2 match app=a")?;
    make("two")?;
    waiting.finish()?.ok().map(drop)
}

fn a_condition_gives_the_answer_that_kubectl_gives(world: &World) -> Result<()> {
    let space = space(world)?;
    custom(&space, "Specimen", "a")?;
    let status = "n: 3, up: true, ratio: 1.5, a.b: dot, list: [{k: x, v: 1}, {k: z, v: 2}], conditions: [{type: Warm, status: 'False'}]";
    space.set_status("specimen/a", &status.replacen("n:", "'n':", 1))?;
    for (until, holds) in [
        ("create", true),
        ("delete", false),
        ("condition=Warm", false),
        ("condition=warm=false", true),
        ("condition=Cold=False", false),
        ("jsonpath={.status.n}=3", true),
        ("jsonpath={.status.n}=4", false),
        ("jsonpath=status.n=3", true),
        ("jsonpath={.status.up}=true", true),
        ("jsonpath={.status.ratio}=1.5", true),
        (r"jsonpath={.status.a\.b}=dot", true),
        ("jsonpath={.status.list}", true),
        ("jsonpath={.status.absent}", false),
        ("jsonpath={.status.list[-1].k}=z", true),
        ("jsonpath={.status.list[0:1].k}=x", true),
        (r#"jsonpath={.status.list[?(@.k=="z")].v}=2"#, true),
        (r#"jsonpath={.status.list[?(@.k=="z")].v}=1"#, false),
        ("jsonpath={.status.list[?(@.v>1)].k}=z", true),
        ("jsonpath={..ratio}=1.5", true),
    ] {
        let arguments = format!("specimen/a --timeout 0 --for {until}");
        let ours = space.wait(&arguments).run()?;
        assert_eq!(ours.code, Some(if holds { 0 } else { 3 }), "{until}: {ours:?}");
        assert_eq!(
            space.kubectl(&format!("wait {arguments}")).run()?.code == Some(0),
            holds,
            "kubectl, {until}"
        );
    }
    let both = "specimen/a --timeout 0 --for cel=status.list.exists(i,i.v>1) --for cel=status.n==4";
    assert_fails(space.wait(both).run()?, 3, "cel=status.n==4 is false");
    space.wait(both).arg("--any").ok().map(drop)
}

fn a_deletion_is_of_the_object_that_was_there(world: &World) -> Result<()> {
    let space = space(world)?;
    space.apply(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, finalizers: [example.com/hold]}",
    )?;
    let waiting = space.wait("cm/a cm/never --for delete").start()?;
    hear(&waiting, "is not being deleted")?;
    space.kubectl("delete cm/a --wait=false").ok()?;
    hear(&waiting, "waits for the finalizers example.com/hold")?;
    space.kubectl(r#"patch cm/a --type merge -p {"metadata":{"finalizers":null}}"#).ok()?;
    space.kubectl("create cm a").ok()?;
    waiting.finish()?.ok()?;
    assert_fails(space.wait("confimaps/a --for delete").run()?, 2, "did you mean configmaps?");
    let look = |version, kind| {
        space
            .wait("-f - --for delete --timeout 0")
            .run_with(&format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: a}}"))
    };
    assert_fails(look("v1", "ConfigMpa")?, 2, "did you mean ConfigMap of v1?");
    assert_fails(
        look("networking.k8s.io/v1beta1", "Ingress")?,
        2,
        "did you mean Ingress of networking.k8s.io/v1?",
    );
    look("gone.example.com/v1", "Ingress")?.ok().map(drop)
}

fn leaving_a_selection_is_no_deletion(world: &World) -> Result<()> {
    let space = space(world)?;
    let make = |name| {
        space.apply(&format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, labels: {{app: a}}}}"
        ))
    };
    make("leaver").and_then(|()| make("other"))?;
    let waiting = space.wait("cm -l app=a --for delete").start()?;
    hear(&waiting, "configmap/other: waiting")?;
    space.kubectl("label cm/leaver app-").ok()?;
    space.kubectl("delete cm/other").ok()?;
    hear(&waiting, "configmap/other: done")?;
    assert!(!waiting.stderr()?.contains("leaver: done"));
    make("later")?;
    space.kubectl("delete cm/leaver").ok()?;
    waiting.finish()?.ok().map(drop)
}

fn fail_on_ends_a_wait_at_once(world: &World) -> Result<()> {
    let space = space(world)?;
    space.kubectl("create cm a").ok()?;
    let waiting =
        space.wait("cm/a --for jsonpath={.data.end}=good --fail-on cel=data.end=='bad'").start()?;
    hear(&waiting, "finds nothing")?;
    space.kubectl(r#"patch cm/a -p {"data":{"end":"bad"}}"#).ok()?;
    assert_fails(waiting.finish()?, 1, "--fail-on cel=data.end=='bad' holds");
    assert_fails(
        space.wait("cm/a --timeout 0 --fail-on cel=data.end>0").run()?,
        3,
        "--fail-on cel=data.end>0 has no value",
    );
    space.wait("cm/a --timeout 0 --fail-on cel=data.absent>0").ok()?;
    Ok(())
}

fn stable_for_begins_again_after_a_break(world: &World) -> Result<()> {
    let space = space(world)?;
    space.kubectl("create cm a --from-literal up=1").ok()?;
    let waiting = space.wait("cm/a --for jsonpath={.data.up}=1 --stable-for 8s").start()?;
    hear(&waiting, "holds")?;
    std::thread::sleep(std::time::Duration::from_secs(1));
    let before_the_break = std::time::Instant::now();
    let with = |up| {
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata: {{up: '{up}'}}\n"
        )
    };
    space.kubectl("replace -f -").run_with(&(with(0) + &with(1)))?.ok()?;
    waiting.finish()?.ok()?;
    assert!(before_the_break.elapsed().as_secs() >= 8);
    Ok(())
}

fn the_example_rules_judge_their_kinds(world: &World) -> Result<()> {
    let space = space(world)?;
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/readiness-rules.yaml");
    custom(&space, "Database", "a")?;
    let look = || space.wait("database/a --timeout 0 --rules").arg(rules).run();
    space.set_status("database/a", "state: restoring, note: 40% done")?;
    assert_fails(look()?, 3, "progressing: 40% done");
    space.set_status("database/a", "state: corrupt")?;
    assert_fails(look()?, 1, "failed");
    space.set_status("database/a", "state: online")?;
    look()?.ok()?;
    space.set_status("database/a", "state: vacuuming")?;
    let saved = space.kubectl("get database/a -o json").ok()?;
    let ready = |more: &[&str]| {
        space
            .via
            .command(binary())
            .args(["ready", "--check", "-f", "-"])
            .args(more)
            .run_with(&saved)
    };
    assert_fails(ready(&[])?, 1, "unknown");
    assert_fails(ready(&["--rules", rules])?, 1, "progressing");
    Ok(())
}

fn a_cluster_is_waited_for_until_it_is_empty(_: &World) -> Result<()> {
    let cluster = Cluster::start()?;
    let space = Space::new(&cluster.direct)?;
    space.kubectl("run a --image none").ok()?;
    space.set_status("pod/a", "phase: Running")?;
    // Without that annotation, a controller that is just starting deletes Endpoints that have no Service.
    space.apply(
        "---
{apiVersion: v1, kind: Node, metadata: {name: worker}, spec: {unschedulable: true}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: four, annotations: {control-plane.alpha.kubernetes.io/leader: a}},
 subsets: [{notReadyAddresses: [{ip: 10.9.0.5}]}]}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: outside}, subsets: [{addresses: [{ip: 10.10.0.5}]}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: six}, addressType: IPv6, endpoints: [{addresses: ['fd00::5']}]}",
    )?;
    let waiting = wait(
        &cluster.direct,
        "--for no-nodes --for no-running-pods --for no-pod-endpoints=10.9.0.0/16,fd00::/64",
    )
    .start()?;
    for text in ["1 left: worker", "1 running: space", "four at 10.9.0.5", "six at fd00::5"] {
        hear(&waiting, text)?;
    }
    space.set_status("pod/a", "phase: Succeeded")?;
    space.kubectl("delete node/worker endpoints/four").ok()?;
    for text in ["none running", "none left", "1 with an address in the pod network: EndpointSlice"]
    {
        hear(&waiting, text)?;
    }
    space.kubectl("delete endpointslice/six").ok()?;
    waiting.finish()?.ok().map(drop)
}

fn bad_input_is_pointed_at_before_any_waiting(_: &World) -> Result<()> {
    let nowhere = KubeEnv::new("")?;
    let deep = format!("cm/a --for cel={}1{}", "(".repeat(1000), ")".repeat(1000));
    let long = format!("cm/a --for jsonpath={}", ".a".repeat(3000));
    for (arguments, expected) in [
        (
            "--for no-pod-endpoints=10.0.0.0/33",
            "\n  no-pod-endpoints=10.0.0.0/33\n                   ^\n",
        ),
        ("cm/a --for jsonpath={.a[}", "\n  jsonpath={.a[}\n               ^\n"),
        ("cm/a --fail-on cel=status.a>>1", "in --fail-on, at character 14"),
        ("cm/a --for cel=stauts.a", "did you mean status?"),
        ("cm/a --timeout 5", "--timeout"),
        ("cm/a --stable-for 1x", "--stable-for"),
        (&deep, "deep"),
        (&long, "limit of 4096 bytes"),
        ("-f -", "there is no object"),
        ("cm", "say which"),
        ("all -l a=b", "all is not a kind"),
        ("", "say what to wait for"),
    ] {
        assert_fails(wait(&nowhere, arguments).run()?, 2, expected);
    }
    let elsewhere = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, namespace: b}";
    assert_fails(
        wait(&nowhere, "-n c -f -").run_with(elsewhere)?,
        2,
        "another namespace than -n c",
    );
    Ok(())
}

fn a_refusal_names_the_verb_and_the_resource(world: &World) -> Result<()> {
    let space = space(world)?;
    let mut config = json_of(&mut space.via.kubectl("config view --raw -o json"))?;
    config["users"][0]["user"]["as"] = "carol".into();
    let carol = KubeEnv::new(&config.to_string())?;
    let allow = |verb: &str| {
        space.kubectl(&format!("create role {verb} --verb {verb} --resource deployments")).ok()?;
        space.kubectl(&format!("create rolebinding {verb} --role {verb} --user carol")).ok()?;
        towline_testkit::eventually("it is allowed", || {
            space.kubectl(&format!("auth can-i {verb} deployments --as carol")).ok()
        })
    };
    for verb in ["list", "watch"] {
        assert_fails(
            space.wait_via(&carol, "deploy/a").run()?,
            4,
            &format!("\"carol\" cannot {verb} resource \"deployments\""),
        );
        allow(verb)?;
    }
    // Carol still may not read pods or events.
    space.kubectl("create deployment a --image none").ok()?;
    space.wait("deploy/a --for jsonpath={.status.replicas}=1").ok()?;
    let output = space.wait_via(&carol, "deploy/a --timeout 3s --fail-fast").run()?;
    assert_says(&output.stderr, "--fail-fast cannot see pods");
    assert_fails(
        output,
        3,
        "timed out after 3s: deployment/a: progressing: 0 of 1 pods are available",
    );
    assert_fails(space.wait("pods -l a=(").run()?, 2, "unable to parse");
    Ok(())
}
