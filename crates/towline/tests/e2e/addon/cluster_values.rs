//! Values that an Addon takes from its cluster, and keeping secret values out of errors.

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Run, eventually};

use super::fleet::{addon, roll_out, wait_until_shown};
use super::{map, space};
use crate::World;
use crate::access::{apply, assert_fails};

suite! {
    Unprivileged: [values_come_from_the_cluster_and_follow_it, no_error_shows_a_secret_value],
}

fn values_come_from_the_cluster_and_follow_it(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let sources = json!([
        {"kind": "ConfigMap", "name": "site"},
        {"kind": "Secret", "name": "db", "valuesKey": "password", "targetPath": "db.password"},
        {"kind": "Secret", "name": "absent", "optional": true},
    ]);
    let spec = json!({"values": {"size": "own", "db": {"password": "own"}}, "valuesFrom": sources});
    let whole = addon(
        &space,
        &[map("it", "{{ values.region }} {{ values.size }} {{ values.db.password }}")],
        &spec,
    );
    assert_fails(
        roll_out(&hub, &whole)?,
        1,
        &format!("the ConfigMap {}/site in its valuesFrom does not exist", space.name),
    );

    space
        .kubectl("create configmap site --from-literal")
        .arg("values.yaml={region: north, size: theirs}")
        .ok()?;
    space.kubectl("create secret generic db --from-literal password=a=b,c").ok()?;
    wait_until_shown(&hub, &space.name, "ready on 1/1")?;
    assert_eq!(space.get("configmap/it")?["data"]["key"], "north own a=b,c");
    space.kubectl("patch secret db -p").arg(r#"{"stringData": {"password": "'1234'"}}"#).ok()?;
    eventually("the new value is applied", || {
        holds!(space.get("configmap/it")?["data"]["key"] == "north own 1234")
    })?;

    let mut bad = whole;
    bad["spec"]["valuesFrom"][1]["targetPath"] = "db..password".into();
    assert_fails(apply(&hub, &[bad])?, 2, "spec.valuesFrom.1.targetPath");
    Ok(())
}

fn no_error_shows_a_secret_value(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&["--log-level", "debug"], &[])?;
    space
        .kubectl("create secret generic db --from-literal")
        .arg("values.yaml={theirs: 'hunter 2!'}")
        .ok()?;
    let chart = towline_testkit::scratch("chart")?;
    std::fs::create_dir(chart.path().join("templates"))?;
    std::fs::write(
        chart.path().join("Chart.yaml"),
        "{apiVersion: v2, name: leaky, version: 1.0.0}",
    )?;
    std::fs::write(
        chart.path().join("templates/a.yaml"),
        r#"{{ fail (print "bad " .Values.own " " (b64enc (toString .Values.theirs))) }}"#,
    )?;

    // The API server quotes a label that it refuses.
    let mut labelled = map("it", "a");
    labelled["metadata"]["labels"] = json!({"a": "{{ values.own }}", "b": "{{ values.theirs }}"});
    let secret = json!({"own": "hunter 1!"});
    let from = json!([{"kind": "Secret", "name": "db"}]);
    let source = json!({"path": chart.path()});
    let mut all = String::new();
    for (more, code, expected) in [
        (json!({"secretValues": secret, "source": source}), 2, "bad (hidden)"),
        (
            json!({"secretValues": secret, "source": source, "valuesFrom": from}),
            1,
            "bad (hidden) (hidden)",
        ),
        (json!({"secretValues": secret, "valuesFrom": from}), 1, "Invalid value: \"(hidden)\""),
    ] {
        let output = roll_out(&hub, &addon(&space, std::slice::from_ref(&labelled), &more))?;
        all += &output.stderr;
        assert_fails(output, code, expected);
    }
    for command in [
        "get addons -o yaml".to_owned(),
        "audit -o json".to_owned(),
        format!("history addon {}", space.name),
    ] {
        all += &hub.cli(&command).ok()?;
    }
    all += &hub.process.log();
    assert!(!all.contains("hunter") && !all.contains("aHVudGVy"), "{all}");
    Ok(())
}
