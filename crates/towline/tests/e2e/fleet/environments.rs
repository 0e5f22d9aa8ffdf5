//! Tests of the namespaces of CI environments.

use anyhow::Result;
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Output, Run, eventually};

use crate::access::{Ci, apply, assert_fails, holding, json_of};
use crate::{World, assert_says};

suite! {
    Root: [
        a_mistake_in_the_template_is_named,
        each_environment_gets_its_own_namespace_within_the_grants_limit,
        a_namespace_is_removed_after_its_lifetime_and_a_foreign_one_is_left_alone,
    ],
}

fn start(world: &World, changes: &Value) -> Result<Ci> {
    let ci = Ci::start(world)?;
    ci.hub.cli("cluster label one env=test").ok()?;
    ci.hub.cli("delete grant shop").ok()?;
    change(&ci, changes)?.ok()?;
    Ok(ci)
}

fn change(ci: &Ci, changes: &Value) -> Result<Output> {
    let mut objects = manifest::values(
        "example",
        include_str!("../../../../../examples/access/environments.yaml"),
    )?;
    objects[0]["spec"]["environments"]
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    apply(&ci.hub, &objects)
}

fn job(ci: &Ci, environment: &str) -> Result<String> {
    ci.issuer.gitlab_token(&json!({"environment": environment}))
}

fn each_environment_gets_its_own_namespace_within_the_grants_limit(world: &World) -> Result<()> {
    let ci = start(world, &json!({"maxNamespaces": 2}))?;
    let direct = &world.cluster()?.direct;
    // The two names are the same once they are made fit for a namespace.
    let tokens =
        [job(&ci, "review/Fix Login")?, job(&ci, "review/fix-login")?, job(&ci, "review/third")?];
    let [first, second] = [ci.kube_env(&tokens[0])?, ci.kube_env(&tokens[1])?];
    first.kubectl("create configmap mine").ok()?;
    let namespace = first.kubectl("get configmap mine -o jsonpath={.metadata.namespace}").ok()?;
    assert!(namespace.starts_with("review-fix-login-"), "{namespace}");
    assert_fails(second.kubectl("get configmap mine").run()?, 1, "NotFound");
    assert_fails(second.kubectl(&format!("get configmaps -n {namespace}")).run()?, 1, "Forbidden");
    assert_fails(first.kubectl("delete resourcequota --all").run()?, 1, "Forbidden");
    let made =
        direct.kubectl(&format!("get -n {namespace} resourcequota,limitrange -o json")).ok()?;
    ["8Gi", "128Mi"].into_iter().for_each(|text| assert_says(&made, text));
    assert_says(
        &direct.kubectl(&format!("get namespace {namespace} --show-labels")).ok()?,
        "enforce=baseline",
    );

    assert_eq!(holding(&ci.hub, &tokens[0], "environment create one").ok()?.trim(), namespace);
    assert_fails(
        holding(&ci.hub, &tokens[2], "kubeconfig").run()?,
        1,
        "which is its maxNamespaces",
    );
    assert_fails(
        holding(&ci.hub, &tokens[1], &format!("environment delete one {namespace}")).run()?,
        1,
        "there is no environment",
    );
    holding(&ci.hub, &tokens[0], "environment delete one").ok()?;
    eventually("there is room again", || holding(&ci.hub, &tokens[2], "kubeconfig").ok())?;
    assert_fails(direct.kubectl(&format!("get namespace {namespace}")).run()?, 1, "NotFound");
    Ok(())
}

fn a_namespace_is_removed_after_its_lifetime_and_a_foreign_one_is_left_alone(
    world: &World,
) -> Result<()> {
    let ci = start(world, &json!({"prefix": "brief", "lifetime": "3s"}))?;
    let direct = &world.cluster()?.direct;
    let token = job(&ci, "review/brief")?;
    let create = || holding(&ci.hub, &token, "environment create one").run();
    let namespace = create()?.ok()?;
    let is_forgotten = || {
        eventually("it is forgotten", || {
            holds!(json_of(&mut ci.hub.cli("environment list -o json"))? == json!([]))
        })
    };
    is_forgotten()?;
    direct.kubectl(&format!("create namespace {namespace}")).ok()?;
    assert_fails(create()?, 1, "that this hub has not made");
    is_forgotten()?;
    assert_eq!(
        direct.kubectl(&format!("get namespace {namespace} -o jsonpath={{.status.phase}}")).ok()?,
        "Active"
    );
    Ok(())
}

fn a_mistake_in_the_template_is_named(world: &World) -> Result<()> {
    let ci = start(world, &json!({"prefix": "wrong", "role": "nope"}))?;
    assert_fails(change(&ci, &json!({"quota": {"pods": "lots"}}))?, 2, "quota.pods");
    assert_fails(
        change(&ci, &json!({"limits": [{"type": "Pod", "max": {"memory": "1GB"}}]}))?,
        2,
        "max.memory",
    );
    let token = job(&ci, "review/a")?;
    assert_fails(
        holding(&ci.hub, &token, "environment create one").run()?,
        1,
        r#""nope" not found"#,
    );
    assert_says(&ci.hub.cli("environment list").ok()?, "failed: ");
    change(&ci, &json!({"prefix": "wrong"}))?.ok()?;
    holding(&ci.hub, &token, "environment create one").ok()?;
    assert_says(&ci.hub.cli("environment list").ok()?, "active");
    Ok(())
}
