//! Tests of plane backups, in a folder and on a real S3 store.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Hub, KubeEnv, Netns, Process, Run, S3Service, command, eventually};

use super::{contents, create, fill, large_map, object, plane, reaches};
use crate::access::{apply, assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Root: [a_backup_on_s3_restores_on_an_empty_hub],
    Conformance: [
        a_backup_restores_and_clones_unless_it_is_damaged,
        a_restore_can_be_undone_and_an_earlier_planes_backups_stay,
        a_clone_serves_only_its_objects_and_leaves_the_originals_disks_alone,
    ],
}

/// Returns the ids of the backups under the name `dev`, the oldest first.
fn listed(hub: &Hub) -> Result<Vec<String>> {
    let all = json_of(&mut hub.cli("plane backups dev -o json"))?;
    Ok(all.as_array().unwrap().iter().map(|one| one["id"].as_str().unwrap().to_owned()).collect())
}

fn a_backup_restores_and_clones_unless_it_is_damaged(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev --keep 2").ok()?;
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    let back_up = || anyhow::Ok(hub.cli("plane backup dev").ok()?.trim().to_owned());
    let ids = [back_up()?, back_up()?, back_up()?];
    assert_eq!(listed(&hub)?, ids[1..]);
    assert_fails(hub.cli("plane backups other").run()?, 1, "there is no plane \"other\"");
    assert_fails(hub.cli("cluster add dev").run()?, 1, "there is a plane \"dev\"");

    let file = hub.file(&format!("plane-backups/dev/{}.backup", ids[2]));
    let whole = fs::read(&file)?;
    env.kubectl("create configmap later").ok()?;
    env.kubectl("delete -n shop secret/login").ok()?;
    let mut flipped = whole.clone();
    flipped[whole.len() - 40] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
        fs::write(&file, damaged)?;
        let refusal = hub.cli("plane restore dev --yes").run()?;
        assert!(refusal.code != Some(0) && refusal.stderr.contains(&ids[2]), "{refusal:?}");
        env.kubectl("get configmap later").ok()?;
    }
    fs::write(&file, whole)?;
    assert_fails(hub.cli("plane restore dev").run()?, 2, "--yes");
    hub.cli("plane restore dev --yes").ok()?;
    assert_eq!(contents(&env)?, written);
    assert_fails(env.kubectl("get configmap later").run()?, 1, "NotFound");

    hub.cli("plane restore copy --from dev").ok()?;
    let copy = hub.kube_env("copy")?;
    assert_eq!(contents(&copy)?, written);
    let [old, new] = [&env, &copy].map(|env| env.kubectl("get --raw /openid/v1/jwks").ok());
    assert_ne!(old?, new?);
    let ca = "get configmap kube-root-ca.crt -o jsonpath={.data}";
    eventually("its pods are given its own CA", || {
        ensure!(env.kubectl(ca).ok()? != copy.kubectl(ca).ok()?);
        Ok(())
    })?;
    hub.cli("plane delete copy --yes").ok()?;

    let scheduled = json!({"backup": {"schedule": "* * * * *", "keep": 2}});
    let before = listed(&hub)?;
    apply(&hub, &[object("Plane", "dev", scheduled)])?.ok()?;
    eventually("the schedule has made a backup", || {
        ensure!(listed(&hub)?.last() > before.last());
        Ok(())
    })?;
    reaches(&hub, "dev", "ready")?;
    assert_eq!(listed(&hub)?[..before.len()], before, "it pushes out none that was made by hand");
    Ok(())
}

fn a_restore_can_be_undone_and_an_earlier_planes_backups_stay(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    create(&env, &["a", "b", "c", "d", "e", "f"].map(large_map))?;
    hub.cli("plane backup dev").ok()?;
    env.kubectl("create configmap later").ok()?;
    let restored = hub.cli("plane restore dev --yes").run()?;
    assert_says(
        &restored.stderr,
        &format!("To undo this: towline plane restore dev --backup {}", listed(&hub)?[1]),
    );
    assert_eq!(env.kubectl("get configmaps -l size=large -o name").ok()?.lines().count(), 6);
    assert_fails(env.kubectl("get configmap later").run()?, 1, "NotFound");
    assert_says(&hub.cli("plane backups dev").ok()?, "from before a restore");
    hub.cli(&format!("plane restore dev --yes --backup {}", listed(&hub)?[1])).ok()?;
    env.kubectl("get configmap later").ok()?;

    let earlier = listed(&hub)?;
    hub.cli("plane delete dev --yes").ok()?;
    hub.cli("plane create dev --keep 1").ok()?;
    hub.cli("plane backup dev").ok()?;
    let last = hub.cli("plane backup dev").ok()?;
    fs::remove_file(hub.file("plane-backup.key"))?;
    assert_fails(hub.cli("plane backup dev").run()?, 1, "plane-backup.key is missing");
    assert_eq!(listed(&hub)?, [earlier, vec![last.trim().to_owned()]].concat());
    Ok(())
}

fn a_clone_serves_only_its_objects_and_leaves_the_originals_disks_alone(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    let volume = |name: &str, affinity: Value| {
        let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": "disks.test", "volumeHandle": name}, "nodeAffinity": affinity});
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
    };
    let zone = json!({"matchExpressions": [{"key": "zone", "operator": "Exists"}]});
    create(
        &env,
        &[
            volume("anywhere", Value::Null),
            volume("zonal", json!({"required": {"nodeSelectorTerms": [zone]}})),
        ],
    )?;
    hub.cli("plane backup dev").ok()?;

    hub.cli("plane restore copy --from dev --no-wait").ok()?;
    let copy = hub.kube_env("copy")?;
    assert_eq!(contents(&copy)?, written);
    let volumes = |env: &KubeEnv| {
        let columns = ":.spec.persistentVolumeReclaimPolicy,:.spec.nodeAffinity..key";
        let table =
            env.kubectl(&format!("get pv --no-headers -o custom-columns={columns}")).ok()?;
        anyhow::Ok(table.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    assert_eq!(volumes(&copy)?, "Retain towline.dev/volumes-of Retain zone,towline.dev/volumes-of");
    assert_eq!(volumes(&env)?, "Delete <none> Delete zone");
    Ok(())
}

pub(crate) const S3_PORT: u16 = 8333;

/// The access key id and the secret that SeaweedFS takes.
pub(crate) const SEAWEEDFS_KEY: (&str, &str) = ("tests", "the-key-of-the-store");

/// Starts a hub that keeps backups in the bucket `planes`, and encrypts them with `key`.
fn hub_with_bucket(variables: &[(&'static str, &str)], key: &str) -> Result<Hub> {
    let mut hub = Hub::start(binary(), &[])?;
    let variables = variables.iter().copied().chain([("TOWLINE_PLANE_BACKUP_KEY", key)]);
    hub.variables = variables.map(|(name, value)| (name, value.to_owned())).collect();
    hub.restart(&["--plane-backups=s3://planes/of-tests"])?;
    Ok(hub)
}

pub(super) fn hub_on_seaweedfs(port: u16, key: &str) -> Result<Hub> {
    let endpoint = format!("http://127.0.0.1:{port}");
    let variables = [
        ("AWS_ENDPOINT", endpoint.as_str()),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", SEAWEEDFS_KEY.0),
        ("AWS_SECRET_ACCESS_KEY", SEAWEEDFS_KEY.1),
    ];
    hub_with_bucket(&variables, key)
}

/// Runs `test` with a SeaweedFS server. Both run in a network namespace, since SeaweedFS takes many ports.
pub(crate) fn with_seaweedfs(test: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    Netns::new()?.enter(|| {
        let dir = tempfile::tempdir()?;
        let mut weed = command("weed");
        let user = json!({"name": "tests", "credentials": [{"accessKey": "tests", "secretKey": "the-key-of-the-store"}], "actions": ["Admin", "Read", "Write", "List"]});
        fs::write(dir.path().join("s3.json"), json!({"identities": [user]}).to_string())?;
        weed.args("server -dir=. -ip=127.0.0.1 -s3 -s3.config=s3.json -master.volumeSizeLimitMB=8 -volume.max=20 -volume.minFreeSpace=0".split(' ')).current_dir(&dir);
        let mut store = Process::start(&mut weed, &dir.path().join("log"))?;
        eventually("the bucket is made", || {
            let mut curl = command("curl");
            curl.args(["-fsS", "-XPUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-K-", &format!("http://127.0.0.1:{S3_PORT}/planes")]);
            curl.run_with("user = tests:the-key-of-the-store")?.ok()
        })
        .or_else(|error| store.check().map_err(Into::into).and(Err(error)))?;
        test()
    })
}

fn a_backup_on_s3_restores_on_an_empty_hub(_: &World) -> Result<()> {
    let service = S3Service::start(binary(), "")?;
    service.cli("bucket create planes").ok()?;
    let printed = service.cli("key create hub --write planes").ok()?;
    let variables =
        ["AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(
            |name| {
                (
                    name,
                    printed
                        .lines()
                        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
                        .unwrap(),
                )
            },
        );
    let hub_with = |key| hub_with_bucket(&variables, key);
    let key = "a-key-that-the-user-keeps-somewhere-safe";
    let hub = hub_with(key)?;
    hub.cli("plane create dev --domain corp.example").ok()?;
    let written = fill(&hub.kube_env("dev")?)?;
    let signing_keys = |hub: &Hub| hub.kube_env("dev")?.kubectl("get --raw /openid/v1/jwks").ok();
    let keys = signing_keys(&hub)?;
    // A hibernated plane is hibernated again after its backup.
    hub.cli("plane hibernate dev").ok()?;
    hub.cli("plane backup dev").ok()?;
    assert!(reaches(&hub, "dev", "hibernated")?["lastBackup"].is_string());
    assert!(!hub.file("plane-backups").exists() && !hub.process.log().contains(key));
    drop(hub);

    let stranger = hub_with("another-key-that-is-just-as-long-as-that")?;
    assert_fails(stranger.cli("plane restore dev").run()?, 1, "another key");
    assert!(plane(&stranger, "dev").is_err());

    let hub = hub_with(key)?;
    hub.cli("plane restore dev").ok()?;
    assert_eq!((contents(&hub.kube_env("dev")?)?, signing_keys(&hub)?), (written, keys));
    assert_eq!(
        json_of(&mut hub.cli("get plane dev -o json"))?.to_string().matches("corp.example").count(),
        1
    );
    Ok(())
}
