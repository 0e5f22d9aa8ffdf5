//! Tests of following the audit log, and of streaming it to a collector.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Collector, Hub, Run, eventually, free_port};

use crate::access::apply;
use crate::gitops::object;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_follower_misses_nothing_across_a_restart],
    Root: [a_collector_that_was_away_gets_every_event_of_every_replica],
}

fn a_follower_misses_nothing_across_a_restart(world: &World) -> Result<()> {
    let (mut hub, _agent) = world.linked(&[], &[])?;
    let ask = |hub: &Hub, name: &str| {
        hub.admin_http()?.get(&format!("/clusters/one/api/v1/namespaces/default/secrets/{name}"))
    };
    ask(&hub, "first")?;
    let mut follower = hub.cli("audit --follow --resource secrets -o json").start()?;
    let mut next_name = || anyhow::Ok(follower.line()?.parse::<Value>()?["name"].take());
    assert_eq!(next_name()?, "first");
    ask(&hub, "second")?;
    hub.stop()?;
    hub.restart(&[])?;
    ask(&hub, "third")?;
    assert_eq!([next_name()?, next_name()?], ["second", "third"]);
    Ok(())
}

fn a_collector_that_was_away_gets_every_event_of_every_replica(world: &World) -> Result<()> {
    let database = world.database()?;
    let mut replicas =
        [Hub::replica(binary(), &database, &[])?, Hub::replica(binary(), &database, &[])?];
    let port = free_port()?;
    let spec = json!({"url": format!("http://127.0.0.1:{port}/v1/logs"), "format": "otlp", "headers": {"Authorization": "Bearer hunter2"}});
    apply(&replicas[0], &[object("AuditSink", "otel", spec)])?.ok()?;
    eventually("the sink has failed", || {
        holds!(replicas[0].cli("get auditsinks").ok()?.contains("refused"))
    })?;
    assert!(!replicas[0].cli("get auditsinks -o json").ok()?.contains("hunter2"));
    let mut expected = BTreeSet::new();
    for replica in &mut replicas {
        for _ in 0..20 {
            let reply = replica.admin_http()?.get("/clusters/absent/api")?;
            expected.insert(reply.header("towline-request-id").unwrap().to_owned());
        }
        replica.stop()?;
        replica.restart(&[])?;
    }
    let collector = Collector::start_on(port)?;
    eventually("every event arrives", || {
        let bodies = collector
            .log_records()
            .into_iter()
            .filter_map(|it| it["body"]["stringValue"].as_str()?.parse::<Value>().ok());
        let ids =
            BTreeSet::from_iter(bodies.filter_map(|event| event["id"].as_str().map(str::to_owned)));
        holds!(expected.is_subset(&ids), "{} of 40 have", expected.intersection(&ids).count())
    })?;
    assert_says(&json!(collector.log_records()).to_string(), "towline.verb");
    Ok(())
}
