//! Tests of a local plane's lifecycle, from creation to deletion.

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use serde_json::json;
use towline_pki::Certificate;
use towline_testkit::{Hub, Issuer, KubeEnv, Run, Signal, command, eventually, programs, signal};

use super::{PROGRAMS, contents, create, fill, plane, processes_in, programs_of, reaches};
use crate::access::{apply, assert_fails, grant, holding, json_of};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_job_makes_planes_within_its_grant],
    Conformance: [
        every_object_outlasts_hibernation_and_a_killed_api_server,
        the_clock_puts_it_to_sleep_wakes_it_and_ends_it,
        it_goes_up_one_minor_version,
    ],
    ExclusiveConformance: [certificates_renew_by_themselves],
}

fn every_object_outlasts_hibernation_and_a_killed_api_server(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    assert_says(&hub.cli("plane create dev -l team=shop").run()?.stderr, "start the API server");
    assert_eq!(hub.cluster("dev")?["labels"], json!({"team": "shop"}));
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    assert_eq!(programs_of(&hub), PROGRAMS);

    hub.cli("plane hibernate dev").ok()?;
    assert_eq!(programs_of(&hub), [""; 0]);
    assert_says(&hub.cli("cluster list").ok()?, "hibernated");
    hub.cli("plane wake dev").ok()?;
    assert_eq!(contents(&env)?, written);

    hub.stop()?;
    let folder = hub.file("planes").read_dir()?.next().context("it has no folder")??.path();
    assert_eq!(command("find").arg(folder).args(["-name", "*.key"]).ok()?, "");
    hub.restart(&[])?;
    assert_eq!(contents(&env)?, written);
    reaches(&hub, "dev", "ready")?;

    let api_server = || {
        processes_in(&hub.file("planes"))
            .into_iter()
            .find(|(_, program)| program == "kube-apiserver")
            .context("it has none")
    };
    let (killed, _) = api_server()?;
    signal(killed, Signal::KILL)?;
    eventually("another serves", || {
        ensure!(api_server()?.0 != killed && contents(&env)? == written);
        Ok(())
    })?;

    // This webhook would refuse its own pod when the plane wakes.
    let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "resources": ["pods"], "operations": ["CREATE"]});
    let webhook = json!({"name": "pods.guard.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule], "clientConfig": {"service": {"namespace": "shop", "name": "web"}}});
    create(
        &env,
        &[
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "guard"}, "webhooks": [webhook]}),
        ],
    )?;
    assert_fails(hub.cli("plane hibernate dev").run()?, 1, "pods.guard.test of guard covers pods");
    assert_eq!(contents(&env)?, written);
    hub.cli("plane hibernate dev --force").ok()?;

    // Only a caller who may reach the plane wakes it.
    assert_eq!(hub.http()?.bearer("dev:wrong").get("/api")?.status, 401);
    assert_eq!(plane(&hub, "dev")?["state"], "hibernated");
    assert_eq!(contents(&env)?, written);
    reaches(&hub, "dev", "ready")?;

    assert_fails(hub.cli("plane delete dev").run_with("other\n")?, 2, "--yes");
    assert_eq!(contents(&env)?, written);
    hub.cli("plane delete dev").run_with("dev\n")?.ok()?;
    assert_eq!(programs_of(&hub), [""; 0]);
    assert_eq!(std::fs::read_dir(hub.file("planes"))?.count(), 0);
    assert_eq!(json_of(&mut hub.cli("cluster list -o json"))?, json!([]));
    Ok(())
}

fn the_clock_puts_it_to_sleep_wakes_it_and_ends_it(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let change = |spec| apply(&hub, &[super::object("Plane", "dev", spec)])?.ok();
    change(json!({"hibernation": {"idle": "10s", "wakeOnRequest": false}}))?;
    reaches(&hub, "dev", "hibernated")?;
    assert_fails(hub.kube_env("dev")?.kubectl("get --raw /api").run()?, 1, "plane wake dev");

    // The schedule covers this hour and the next, in a time zone whose hours never match those of UTC.
    let now = Timestamp::now().to_zoned(TimeZone::get("Asia/Tokyo")?);
    let wake = format!("* {},{} * * *", now.hour(), now.checked_add(1.hour())?.hour());
    change(json!({"hibernation": {"schedules": [{"wake": wake, "timeZone": "Asia/Tokyo"}]}}))?;
    reaches(&hub, "dev", "ready")?;

    let too_short = [super::object("Plane", "dev", json!({"lifetime": "5s"}))];
    assert_fails(apply(&hub, &too_short)?, 2, "would be deleted at once");
    let created: Timestamp = serde_json::from_value(plane(&hub, "dev")?["created"].take())?;
    let seconds = Timestamp::now().duration_since(created).as_secs() + 15;
    change(json!({"lifetime": format!("{seconds}s")}))?;
    eventually("it is gone", || {
        ensure!(json_of(&mut hub.cli("plane list -o json"))? == json!([]));
        Ok(())
    })?;
    assert_eq!(programs_of(&hub), [""; 0]);
    Ok(())
}

/// Returns the flags that give a hub the programs of two minor versions.
pub(super) fn two_versions() -> Result<Vec<String>> {
    let folders = [programs::earlier_version()?, programs::folder()];
    Ok(folders.map(|folder| format!("--plane-programs={}", folder.display())).into())
}

pub(super) fn minor_version(env: &KubeEnv) -> Result<String> {
    Ok(json_of(&mut env.kubectl("get --raw /version"))?["minor"]
        .as_str()
        .context("no version")?
        .to_owned())
}

fn it_goes_up_one_minor_version(_: &World) -> Result<()> {
    let flags = two_versions()?;
    let hub = Hub::start(binary(), &[&flags[0], &flags[1]])?;
    hub.cli("plane create dev --version 1.33").ok()?;
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    assert_eq!(minor_version(&env)?, "33");
    assert_fails(hub.cli("plane upgrade dev --version 1.35").run()?, 2, "upgrade it to 1.34 first");
    hub.cli("plane upgrade dev --version 1.34").ok()?;
    assert_eq!((minor_version(&env)?, contents(&env)?), ("34".to_owned(), written));
    assert_says(&env.kubectl("get -n kube-system daemonset kube-proxy -o wide").ok()?, ":v1.34.");
    assert_fails(hub.cli("plane upgrade dev --version 1.33").run()?, 2, "it runs 1.34");
    Ok(())
}

fn certificates_renew_by_themselves(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &["--plane-cert-ttl=45s"])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    let planes = hub.file("planes");
    let files = command("find")
        .arg(&planes)
        .args("-name *.crt ! -name *ca.crt ! -name signer.crt".split(' '))
        .ok()?;
    assert_says(&files, "etcd-client.crt");
    let expiry = |file: &str| {
        anyhow::Ok(Certificate::from_pem(&std::fs::read_to_string(file)?)?.not_after())
    };
    let first_expiries = files.lines().map(expiry).collect::<Result<Vec<_>>>()?;
    let first_processes = processes_in(&planes);
    eventually("every program has restarted with new certificates", || {
        for (file, first) in files.lines().zip(&first_expiries) {
            ensure!(expiry(file)? > *first, "{file} is not renewed");
        }
        let processes = processes_in(&planes);
        let kept = Vec::from_iter(processes.iter().filter(|its| first_processes.contains(its)));
        ensure!(kept.is_empty(), "{kept:?} still run");
        Ok(())
    })?;
    assert_says(&reaches(&hub, "dev", "ready")?["flows"].to_string(), "reconcile");
    assert_eq!(eventually("it serves", || contents(&env))?, written);
    Ok(())
}

fn a_job_makes_planes_within_its_grant(_: &World) -> Result<()> {
    let issuer = Issuer::start()?;
    let hub = Hub::start(binary(), &[])?;
    let planes = json!({"prefix": "pr-", "quota": 1, "template": {"lifetime": "8h"}});
    apply(
        &hub,
        &[
            issuer.object("gitlab", "gitlab")?,
            grant("shop", json!({"groups": ["shop"], "planes": planes})),
        ],
    )?
    .ok()?;
    let token = issuer.gitlab_token(&json!({}))?;
    let job = |arguments: &str| holding(&hub, &token, arguments);

    assert_fails(job("plane create prod").run()?, 4, "pr-");
    assert_fails(job("plane create pr-1 --lifetime 9h").run()?, 4, "at most 8h");
    job("plane create pr-1").ok()?;
    assert!(plane(&hub, "pr-1")?["expires"].is_string());
    fill(&KubeEnv::new(&job("kubeconfig pr-1").ok()?)?)?;
    assert_fails(job("plane create pr-2").run()?, 4, "has them all");

    let viewer = hub.cli("token create --role viewer").ok()?;
    holding(&hub, viewer.trim(), "plane show pr-1").ok()?;
    for change in [
        "create pr-3",
        "hibernate pr-1",
        "delete pr-1 --yes",
        "restore pr-1 --yes",
        "restore pr-3 --from pr-1",
        "join pr-1 --node a --json",
        "leave pr-1 --node a",
    ] {
        let refusal = holding(&hub, viewer.trim(), &format!("plane {change}")).run()?;
        assert_eq!(refusal.code, Some(4), "{change}: {refusal:?}");
    }

    // The job does not own someone else's plane, even if the name has the job's prefix.
    hub.cli("plane create pr-theirs --no-wait").ok()?;
    assert_ne!(job("plane delete pr-theirs --yes").run()?.code, Some(0));
    assert_eq!(json_of(&mut job("plane list -o json"))?.as_array().map(Vec::len), Some(1));
    job("plane delete pr-1 --yes").ok()?;
    job("plane create pr-2 --no-wait").ok()?;
    assert_says(&hub.cli("audit").ok()?, "pr-1");
    Ok(())
}
