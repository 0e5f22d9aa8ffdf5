//! A hub's folder, its database on PostgreSQL and its backup, with its tokens and an agent's identity.

use std::fs;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use towline_api::JoinToken;
use towline_store::{Enrolment, JoinRejection, Location, Store};
use towline_testkit::sample::Sample;
use towline_testkit::{Hub, Run, eventually};

use super::{
    check_contains, check_output, for_each_release, hub_from_backup, hub_from_folder,
    hub_from_postgres,
};
use crate::access::{holding, json_of};
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        a_folder_on_sqlite_opens_whole,
        a_database_on_postgresql_opens_whole,
        a_backup_restores_whole,
        a_stored_token_reaches_no_later_cluster_of_that_name,
        a_join_token_enrols_an_agent_until_it_expires,
    ],
}

/// Checks what every kind of storage holds. `record` names the file with what the release showed.
fn check_hub(hub: &Hub, sample: &Sample, record: &str) -> Result<()> {
    check_output(&sample.read_json(record)?, |arguments| hub.cli(arguments))?;
    assert_eq!(fs::read_to_string(hub.file("ca.crt"))?, sample.credential("/ca")?);
    assert_eq!(hub.cluster("prod")?["labels"], json!({"env": "prod", "region": "eu"}));
    let grant = json_of(&mut hub.cli("get grant shop -o json"))?;
    assert_eq!(grant["spec"]["claims"]["ref"], json!(["main", "release/*"]));

    let whoami = |token| anyhow::Ok(holding(hub, &sample.credential(token)?, "whoami -o json"));
    assert_eq!(json_of(&mut whoami("/admin")?)?["role"], "administrator");
    assert_eq!(json_of(&mut whoami("/auditor")?)?["role"], "viewer");
    assert_says(&whoami("/nightly")?.ok()?, "towline:deployers");
    assert_eq!(whoami("/revoked")?.run()?.code, Some(4));
    Ok(())
}

fn a_stored_token_reaches_no_later_cluster_of_that_name(_: &World) -> Result<()> {
    for_each_release(|sample| {
        let hub = hub_from_folder(sample)?;
        let token = sample.credential("/nightly")?;
        let reach = || {
            anyhow::Ok(json_of(&mut holding(&hub, &token, "whoami -o json"))?["clusters"].take())
        };
        assert_eq!(reach()?[0]["name"], "prod");
        hub.cli("cluster remove prod").ok()?;
        hub.add("prod")?;
        assert_eq!(reach()?, json!([]));
        Ok(())
    })
}

/// Checks what a backup leaves out.
fn check_reports_and_audit_log(hub: &Hub) -> Result<()> {
    let addon = json_of(&mut hub.cli("get addon banner -o json"))?;
    let report = json!({"name": "prod", "connected": false, "state": "ready"});
    check_contains(&addon["status"]["clusters"], &json!([report]))?;

    let events = json_of(&mut hub.cli("audit --user nightly -o json"))?;
    let denied = json!({"cluster": "prod", "verb": "delete", "name": "login", "code": 403});
    check_contains(&events, &json!([denied]))
}

fn a_folder_on_sqlite_opens_whole(_: &World) -> Result<()> {
    for_each_release(|sample| {
        let hub = hub_from_folder(sample)?;
        assert_eq!(hub.admin_token()?, sample.credential("/admin")?);
        check_hub(&hub, sample, "sqlite.json")?;
        check_reports_and_audit_log(&hub)
    })
}

fn a_database_on_postgresql_opens_whole(world: &World) -> Result<()> {
    for_each_release(|sample| {
        let hub = hub_from_postgres(world, sample)?;
        check_hub(&hub, sample, "postgres.json")?;
        check_reports_and_audit_log(&hub)
    })
}

fn a_backup_restores_whole(_: &World) -> Result<()> {
    for_each_release(|sample| check_hub(&hub_from_backup(sample)?, sample, "backup.json"))
}

/// Checks the sample's join token against the store, and returns when it expires. A join token lasts 30
/// days at most and a hub later deletes it, so the store is queried as of fixed times.
fn check_stored_join_token(sample: &Sample) -> Result<Timestamp> {
    let dir = sample.unpack_hub()?;
    let token: JoinToken = sample.credential("/join")?.parse()?;
    let attempt = Enrolment {
        token: token.id,
        digest: towline_pki::digest(token.secret.expose()),
        key: towline_pki::digest(b"an agent's key"),
        agent: towline_pki::random(),
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let store = Store::open(&Location::Sqlite(dir.path().join("data/towline.db"))).await?;
        let too_late = store.enrol(attempt, &[], Timestamp::MAX).await?;
        let Err(JoinRejection::Expired(_, expires)) = too_late else {
            anyhow::bail!("at the end of time, the store says {too_late:?}");
        };
        let in_time = store.enrol(attempt, &[], Timestamp::UNIX_EPOCH).await?;
        in_time.ok().with_context(|| format!("in good time, the store says {in_time:?}"))?;
        Ok(expires)
    })
}

fn a_join_token_enrols_an_agent_until_it_expires(world: &World) -> Result<()> {
    for_each_release(|sample| {
        let expires = check_stored_join_token(sample)?;
        let hub = hub_from_folder(sample)?;
        let token = sample.credential("/join")?;
        let variables = [("TOWLINE_JOIN", token.as_ref())];
        let mut agent = hub.agent(world.kubeconfig()?, &variables, &["--hub", &hub.url()])?;
        eventually("the agent links or exits", || {
            let has_exited = agent.process.exit_status().is_some();
            ensure!(has_exited || hub.cluster("spare")?["connected"] == true);
            Ok(())
        })?;
        if let Err(exit) = agent.process.check() {
            ensure!(Timestamp::now() >= expires, exit);
            assert_says(&agent.process.log(), "expired");
        }
        Ok(())
    })
}
