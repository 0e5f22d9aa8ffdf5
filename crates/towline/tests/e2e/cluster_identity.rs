//! Tests that an enrolment or a token belongs to one cluster, and not to another cluster of the same name.

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Cluster, Hub, KubeEnv, Run, eventually};

use crate::access::{Ci, apply, assert_fails, json_of};
use crate::enrolment::assert_gives_up;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        an_agent_for_another_cluster_is_refused_unless_the_cluster_was_rebuilt,
        a_token_does_not_reach_a_later_cluster_of_that_name,
    ],
    Root: [nor_does_a_jobs_session],
}

const REFUSAL: &str = "this is not the Kubernetes cluster that enrolled as \"prod\"";

fn an_agent_for_another_cluster_is_refused_unless_the_cluster_was_rebuilt(
    world: &World,
) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let other = Cluster::start()?;
    let own = KubeEnv::new(&std::fs::read_to_string(world.kubeconfig()?)?)?;
    let mut agent = hub.connect("prod", &own.kubeconfig(), &[])?;
    agent.terminate()?;
    agent.exit_code()?;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "of-prod"}});
    let spec = json!({"clusters": {}, "source": {"files": {"a.json": secret.to_string()}}});
    let addon = json!({"apiVersion": "towline.dev/v1", "kind": "Addon", "metadata": {"name": "of-prod"}, "spec": spec});
    apply(&hub, &[addon])?.ok()?;

    std::fs::copy(other.plane.admin_kubeconfig(), own.kubeconfig())?;
    agent.restart()?;
    assert_gives_up(&mut agent, REFUSAL)?;
    assert_says(&hub.cluster("prod")?["lastError"].to_string(), "another Kubernetes cluster");
    let joining = |flags: &str| {
        let token = hub.cli(&format!("cluster token prod {flags}")).ok()?;
        hub.agent(other.plane.admin_kubeconfig(), &[("TOWLINE_JOIN", token.as_ref())], &[])
    };
    assert_gives_up(&mut joining("")?, "towline cluster token prod --rebuilt")?;
    assert_fails(other.direct.kubectl("get secret of-prod").run()?, 1, "NotFound");

    let _rebuilt = joining("--rebuilt")?;
    eventually("the addon arrives", || other.direct.kubectl("get secret of-prod").ok())?;
    std::fs::copy(world.kubeconfig()?, own.kubeconfig())?;
    agent.command.env_remove("TOWLINE_JOIN");
    agent.restart()?;
    assert_gives_up(&mut agent, "declared rebuilt")
}

fn a_token_does_not_reach_a_later_cluster_of_that_name(world: &World) -> Result<()> {
    let (hub, _first) = world.linked(&[], &[])?;
    let env = hub.kube_env("one")?;
    env.kubectl("get --raw /api").ok()?;
    hub.cli("cluster remove one").ok()?;
    let _second = hub.connect("one", world.kubeconfig()?, &[])?;
    assert_fails(
        env.kubectl("get --raw /api").run()?,
        1,
        "that this token was made for has been removed",
    );
    assert_eq!(json_of(&mut hub.cli("token list -o json"))?[1]["clusters"], json!([]));
    hub.kube_env("one")?.kubectl("get --raw /api").ok().map(drop)
}

fn nor_does_a_jobs_session(world: &World) -> Result<()> {
    let ci = Ci::start(world)?;
    let env = KubeEnv::new(&crate::access::holding(&ci.hub, &ci.token()?, "kubeconfig one").ok()?)?;
    env.kubectl("get --raw /api").ok()?;
    ci.hub.cli("cluster remove one").ok()?;
    let _second = ci.hub.connect("one", world.kubeconfig()?, &[])?;
    assert_fails(env.kubectl("get --raw /api").run()?, 1, "has been removed");
    assert_fails(env.kubectl("get --raw /api/v1/namespaces/a").run()?, 1, "Forbidden");
    Ok(())
}
