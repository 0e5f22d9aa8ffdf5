//! Tests of replacing a local plane's keys.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use towline_testkit::{Hub, KubeEnv, MachineRoom, Run, eventually};

use super::crashes::CrashingHub;
use super::machines::{apply_plane, deploy_with_claim, fetch, in_a_room};
use super::{contents, create, files_holding, fill, plane, reachable_hub, reaches};
use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Conformance: [the_old_keys_work_until_the_finish_and_a_killed_hub_goes_on],
    ExclusiveConformance: [a_node_follows_and_its_pods_keep_running],
}

/// A client of the API server itself, with the CA and the credentials that a plane has at one time.
struct DirectClients {
    by_token: KubeEnv,
    by_certificate: KubeEnv,
    ca: String,
    /// The file that has the server's address. A plane that no worker dials may come back on another port.
    current: std::path::PathBuf,
}

impl DirectClients {
    fn of(hub: &Hub, env: &KubeEnv) -> Result<Self> {
        let folder = hub.file("planes").read_dir()?.next().context("it has no folder")??.path();
        let current = folder.join("api/agent.kubeconfig");
        let kubeconfig = std::fs::read_to_string(&current)?;
        let by_token = KubeEnv::new(&kubeconfig)?;
        let token = env.kubectl("create token default").ok()?;
        by_token.kubectl("config set-credentials token --token").arg(token.trim()).ok()?;
        by_token.kubectl("config set-context --current --user token").ok()?;
        let ca = std::fs::read_to_string(folder.join("api/ca.crt"))?;
        Ok(Self { by_token, by_certificate: KubeEnv::new(&kubeconfig)?, ca, current })
    }

    /// Returns whether the server accepts each client. Either way, the client has accepted the server.
    fn are_accepted(&self) -> Result<[bool; 2]> {
        let is_accepted = |client: &KubeEnv| {
            eventually("the API server answers", || {
                let server = client
                    .kubectl("config view -o jsonpath={..server} --kubeconfig")
                    .arg(&self.current)
                    .ok()?;
                let said = client.kubectl("get --raw /api --server").arg(server.trim()).run()?;
                ensure!(said.code == Some(0) || said.stderr.contains("logged in"), "{said:?}");
                Ok(said.code == Some(0))
            })
        };
        Ok([is_accepted(&self.by_token)?, is_accepted(&self.by_certificate)?])
    }
}

fn stored_token_is_valid(env: &KubeEnv) -> Result<()> {
    eventually("the stored token is accepted", || {
        let token = env
            .kubectl("get secret robot -o")
            .arg("go-template={{.data.token | base64decode}}")
            .ok()?;
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let answer = env
            .kubectl("create -f - -o jsonpath={.status.authenticated}")
            .run_with(&review.to_string())?
            .ok()?;
        ensure!(answer == "true");
        Ok(())
    })
}

fn the_old_keys_work_until_the_finish_and_a_killed_hub_goes_on(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    let metadata =
        json!({"name": "robot", "annotations": {"kubernetes.io/service-account.name": "default"}});
    create(
        &env,
        &[
            json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": metadata}),
        ],
    )?;
    stored_token_is_valid(&env)?;
    let early_backup = hub.cli("plane backup dev").ok()?;
    let old = DirectClients::of(&hub, &env)?;
    assert_fails(hub.cli("plane rotate dev --finish").run()?, 1, "no rotation to finish");

    let mut crashing = CrashingHub::new(hub, Vec::new())?;
    crashing.order("rotate dev", Some("ready"))?;
    assert_says(&crashing.hub.cli("plane show dev").ok()?, "towline plane rotate dev --finish");
    let new = DirectClients::of(&crashing.hub, &env)?;
    assert_eq!([old.are_accepted()?, new.are_accepted()?], [[true; 2]; 2]);
    assert_says(
        &files_holding(&crashing.hub.file("planes"), "k8s:enc:secretbox:v1:towline-1:")?,
        "member",
    );

    crashing.order("rotate dev --finish", Some("ready"))?;
    assert_eq!(crashing.crashes(["rotating"]), [9]);
    crashing.hub.variables.clear();
    crashing.hub.restart(&[])?;
    let hub = &crashing.hub;
    let is_rotated = || {
        assert_eq!(contents(&env)?, written);
        assert_eq!([old.are_accepted()?, new.are_accepted()?], [[false; 2], [true; 2]]);
        stored_token_is_valid(&env)?;
        eventually("only the new CA is published", || {
            let published = json_of(&mut env.kubectl(
                "get -n kube-system configmap extension-apiserver-authentication -o json",
            ))?;
            let published = published["data"]["client-ca-file"].as_str().context("it has no CA")?;
            ensure!(!published.contains(&old.ca) && new.ca.starts_with(published), "{published}");
            Ok(())
        })
    };
    is_rotated()?;
    assert_eq!(plane(hub, "dev")?["rotation"], json!(null));

    // A backup from before the rotation does not bring the old keys back.
    hub.cli("plane restore dev --yes --backup").arg(early_backup.trim()).ok()?;
    is_rotated()?;

    // Nor does the latest backup of a deleted plane.
    hub.cli("plane delete dev --yes").ok()?;
    hub.cli("plane restore dev").ok()?;
    assert!(new.ca.starts_with(&DirectClients::of(hub, &hub.kube_env("dev")?)?.ca));
    Ok(())
}

fn a_node_follows_and_its_pods_keep_running(_: &World) -> Result<()> {
    in_a_room(|room| {
        let hub = reachable_hub()?;
        let machine =
            room.machine(1, &format!("{}ln -s /towline /usr/local/bin", MachineRoom::BARE))?;
        std::fs::copy(binary(), machine.file("/towline"))?;
        apply_plane(&hub, json!({}))?;
        reaches(&hub, "dev", "ready")?;
        let env = hub.kube_env("dev")?;
        let line = hub.cli("plane join dev --node edge-1 --command").ok()?;
        let line = format!(
            "{} --mirror {} --images /images --pause-image pause:local\n",
            line.trim(),
            room.mirror_url()
        );
        machine.ssh("sh").run_with(&line)?.ok()?;
        deploy_with_claim(&env, "web", json!({}))?;
        let page = fetch(&env, "web", "http://web:8080/data/name")?;
        let containers = || env.kubectl("get pods -A -l app=web -o jsonpath={..containerID}").ok();
        let system = || {
            env.kubectl("get pods -n kube-system -l k8s-app=kube-dns -o jsonpath={..containerID}")
                .ok()
        };
        let before = [containers()?, system()?];
        let old_ca = machine.ssh("cat /var/lib/towline-node/ca.crt").ok()?;

        hub.cli("plane rotate dev").ok()?;
        hub.cli("plane rotate dev --finish").ok().with_context(|| machine.journal())?;

        eventually("the node has dropped the old CA", || {
            let trusted = machine.ssh("cd /var/lib/towline-node; cat ca.crt; grep -o 'authority-data: .*' kubelet.kubeconfig | cut -d' ' -f2 | base64 -d").ok()?;
            ensure!(
                !trusted.contains(&old_ca) && trusted.matches("BEGIN").count() == 2,
                "{trusted}"
            );
            Ok(())
        })?;

        // DNS and kube-proxy started with the old CA and old tokens, and must still learn of a new Service.
        env.kubectl("expose deployment web --name later --port 8080").ok()?;
        assert_eq!(
            fetch(&env, "web", "http://later:8080/data/name").with_context(|| machine.journal())?,
            page
        );
        assert_eq!([containers()?, system()?], before);
        Ok(())
    })
}
