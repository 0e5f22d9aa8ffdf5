//! Runs the examples' own scripts as CI jobs, which deploy to a real node from an empty home folder.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Issuer, KubeEnv, Output, PrivateCluster, Run, eventually};

use crate::access::{JOB_USER, apply, assert_fails, example};
use crate::{World, assert_says, binary};

suite! {
    Root: [the_example_jobs_deploy_where_they_may_and_nowhere_else],
}

/// A CI runner outside the cluster's network, which has a checkout and nothing else.
struct Runner {
    env: KubeEnv,
    variables: Vec<(String, String)>,
}

impl Runner {
    /// Creates a runner. `variables` are the job's own, and the example's hub address in them is replaced by
    /// that of the test's hub.
    fn new(
        private_cluster: &PrivateCluster,
        variables: &Value,
        platform: &[(&str, &str)],
    ) -> Result<Self> {
        let mut env = KubeEnv::new("")?;
        env.move_into(&private_cluster.outside);
        fs::remove_file(env.kubeconfig())?;
        fs::create_dir_all(env.home().join("checkout/k8s"))?;
        fs::write(env.home().join("checkout/k8s/web.yaml"), PrivateCluster::deployment())?;
        let text = |value: &Value| {
            value.as_str().unwrap().replace("hub.example.com", PrivateCluster::OUTSIDE_IP)
        };
        let mut variables: Vec<_> = variables
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.clone(), text(value)))
            .collect();
        variables
            .extend(platform.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        variables.push((
            "TOWLINE_CA".to_owned(),
            fs::read_to_string(private_cluster.balancer.tls.ca())?,
        ));
        Ok(Self { env, variables })
    }

    fn run(&self, script: &str) -> Result<Output> {
        let script = format!("PATH=$PATH:{:?}; cd checkout\n{script}", binary().parent().unwrap());
        self.env
            .command("sh")
            .args(["-ec", &script])
            .env_remove("KUBECONFIG")
            .envs(self.variables.iter().cloned())
            .run()
    }
}

fn lines<'a>(steps: impl Iterator<Item = &'a Value>) -> String {
    steps.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

fn gitlab(
    private_cluster: &PrivateCluster,
    issuer: &Issuer,
    mut claims: Value,
) -> Result<(Runner, String)> {
    let job = &manifest::values("example", include_str!("../../../../examples/.gitlab-ci.yml"))?[0]
        ["deploy"];
    let (variable, wanted) =
        job["id_tokens"].as_object().and_then(|all| all.iter().next()).context("no id_tokens")?;
    claims["aud"] = wanted["aud"].clone();
    let runner = Runner::new(
        private_cluster,
        &job["variables"],
        &[("GITLAB_CI", "true"), (variable, &issuer.gitlab_token(&claims)?)],
    )?;
    Ok((runner, lines(job["script"].as_array().context("no script")?.iter())))
}

fn github(
    private_cluster: &PrivateCluster,
    issuer: &Issuer,
    claims: Value,
) -> Result<(Runner, String)> {
    let workflow =
        &manifest::values("example", include_str!("../../../../examples/github-workflow.yml"))?[0];
    assert_eq!(workflow["permissions"]["id-token"], "write");
    let platform = [
        ("GITHUB_ACTIONS", "true"),
        ("ACTIONS_ID_TOKEN_REQUEST_URL", &issuer.github_url(&claims)?),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", Issuer::GITHUB_BEARER),
        ("SSL_CERT_FILE", &issuer.nginx.tls.ca().display().to_string()),
    ];
    let steps = workflow["jobs"]["deploy"]["steps"].as_array().context("no steps")?;
    Ok((
        Runner::new(private_cluster, &workflow["env"], &platform)?,
        lines(steps.iter().map(|step| &step["run"])),
    ))
}

fn the_example_jobs_deploy_where_they_may_and_nowhere_else(world: &World) -> Result<()> {
    let private_cluster = world.site()?;
    let hub = &private_cluster.hub;
    let direct = &private_cluster.single_node.cluster.direct;
    let join =
        private_cluster.outside.enter(|| hub.cli("cluster add prod --label env=prod").ok())?;
    let ca = private_cluster.balancer.tls.ca();
    let variables = [("TOWLINE_JOIN", join.as_ref()), ("TOWLINE_OUTER_CA", ca.as_os_str())];
    let _agent = private_cluster.single_node.inside.enter(|| {
        hub.agent(private_cluster.single_node.cluster.plane.admin_kubeconfig(), &variables, &[])
    })?;
    let (lab, actions) = private_cluster.outside.enter(|| {
        let issuers = (Issuer::start()?, Issuer::start()?);
        for (issuer, text, grant, space) in [
            (
                &issuers.0,
                include_str!("../../../../examples/access/gitlab.yaml"),
                "shop-deploys",
                "shop",
            ),
            (
                &issuers.1,
                include_str!("../../../../examples/access/github.yaml"),
                "api-deploys",
                "api",
            ),
        ] {
            let applied = apply(hub, &example(text, &issuer.object("", "")?["spec"])?)?;
            assert_eq!((applied.code, applied.stderr.as_str()), (Some(0), ""));
            direct.kubectl(&format!("create namespace {space}")).ok()?;
            direct
                .kubectl("apply -f -")
                .run_with(&hub.cli(&format!("rolebinding {grant}")).ok()?)?
                .ok()?;
        }
        hub.wait("prod").map(|()| issuers)
    })?;
    eventually("the bindings hold", || {
        direct
            .kubectl("auth can-i create deployments -n api --as x --as-group towline:api-deployers")
            .ok()
    })?;

    for ((runner, script), user, job, space) in [
        (gitlab(private_cluster, &lab, json!({}))?, JOB_USER, "302", "shop"),
        (
            github(private_cluster, &actions, json!({}))?,
            "towline:oidc:github:repo:shop/api:ref:refs/heads/main",
            "9001",
            "api",
        ),
    ] {
        let log = runner.run(&script)?.ok()?;
        for expected in [
            user,
            "towline.dev/job",
            &format!("[{job}]"),
            "deployment \"web\" successfully rolled out",
        ] {
            assert_says(&log, expected);
        }
        assert_eq!(
            direct
                .kubectl(&format!(
                    "get deployment web -n {space} -o jsonpath={{.status.readyReplicas}}"
                ))
                .ok()?,
            "3"
        );
        assert_eq!(
            runner.run("kubectl config get-contexts -o name; stat -c %a ~/.kube/config")?.ok()?,
            "prod\n600\n"
        );

        let elsewhere = runner.run("kubectl apply -f k8s/ -n default")?;
        assert_says(&elsewhere.stderr, "is forbidden");
        assert_fails(elsewhere, 1, &format!("cluster \"prod\" refused {user}"));
        let no_access =
            format!("{user} has no access to a cluster named \"{}\"", PrivateCluster::CLUSTER);
        assert_fails(
            runner.run(&format!("towline kubeconfig {}", PrivateCluster::CLUSTER))?,
            4,
            &no_access,
        );
        let by_hand = format!(
            "sed 's|prod|{}|g' ~/.kube/config > other; kubectl --kubeconfig other get pods",
            PrivateCluster::CLUSTER
        );
        assert_fails(runner.run(&by_hand)?, 1, &no_access);
        direct.kubectl(&format!("delete deployment web -n {space}")).ok()?;
    }

    let (runner, script) =
        gitlab(private_cluster, &lab, json!({"ref": "feature", "ref_protected": "false"}))?;
    assert_fails(runner.run(&script)?, 4, "ref_protected must be \"true\", and is \"false\"");
    let (runner, script) = github(private_cluster, &actions, json!({"ref": "refs/heads/feature"}))?;
    assert_fails(runner.run(&script)?, 4, "ref must be \"refs/heads/main\"");

    // On GitHub the plugin gets a new token whenever kubectl needs one.
    let (runner, _) = github(private_cluster, &actions, json!({}))?;
    runner.run("towline kubeconfig --write --exec")?.ok()?;
    actions.github_url(&json!({"run_id": "9002"}))?;
    assert_says(&runner.run("kubectl auth whoami")?.ok()?, "[9002]");
    let outside_the_job =
        "unset GITHUB_ACTIONS ACTIONS_ID_TOKEN_REQUEST_URL; kubectl get --raw /api";
    assert_fails(runner.run(outside_the_job)?, 1, "was made with a job's token");
    Ok(())
}
