//! Changes that a plain server-side apply refuses, but that kubectl's client-side apply accepts.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, eventually};

use super::fleet::{addon, roll_out};
use super::{deployment, map, space, stream, with};
use crate::access::apply;
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        an_edited_list_key_is_put_back,
        a_custom_resource_moves_to_a_version_with_a_new_default,
        a_variable_that_is_given_twice_applies_and_is_adopted_with_no_restart,
        a_value_that_no_template_reads_is_reported,
        a_finished_job_does_not_run_again_when_its_cluster_is_relabelled,
    ],
}

fn an_edited_list_key_is_put_back(world: &World) -> Result<()> {
    let space = space(world)?;
    let service = |name: &str, ports: Value| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"type": "NodePort", "ports": ports}});
    let all = |port: u16| {
        let variables = json!([{"name": "MODE", "value": "fast"}]);
        [
            service("plain", json!([{"port": port}])),
            service("named", json!([{"name": "web", "port": port}, {"name": "tls", "port": 443}])),
            with(deployment("web", 0), "spec template spec containers 0 env", variables),
        ]
    };
    let edit = |object: &str, path: &str, value: Value| {
        let patch = json!([{"op": "replace", "path": path, "value": value}]);
        space.kubectl(&format!("patch {object} --type json -p")).arg(patch.to_string()).ok()
    };
    let edit_ports = || {
        edit("service/plain", "/spec/ports/0/port", 81.into())?;
        edit("service/named", "/spec/ports/0/port", 81.into())
    };
    let specs = || {
        ["service/plain", "service/named", "deployment/web"]
            .map(|name| space.get(name).unwrap()["spec"].take())
    };
    space.put(&all(80))?;
    let before = specs();
    edit_ports()?;
    edit("deployment/web", "/spec/template/spec/containers/0/env/0/name", "MOOD".into())?;
    assert_eq!(space.addon("diff -f -").run_with(&stream(&all(80)))?.code, Some(1));
    assert_says(&space.put(&all(80))?, "3 mended");
    assert_eq!(specs(), before);
    assert_says(&space.put(&all(80))?, "3 unchanged");

    // The manifest may have changed too, and the addon still owns the fields that it has restored.
    edit_ports()?;
    for port in [82, 83] {
        space.put(&all(port))?;
        let ports = |name| {
            space.kubectl(&format!("get service/{name} -o jsonpath={{.spec.ports[*].port}}")).ok()
        };
        assert_eq!([ports("plain")?, ports("named")?], [format!("{port}"), format!("{port} 443")]);
    }
    Ok(())
}

fn a_custom_resource_moves_to_a_version_with_a_new_default(world: &World) -> Result<()> {
    let space = space(world)?;
    let mut definition = space.definition(&[("v1", true), ("v2", true)]);
    let size = json!({"type": "integer"});
    let fields = [
        json!({"size": size}),
        json!({"size": size, "colour": {"type": "string", "default": "red"}}),
    ];
    for (index, fields) in fields.into_iter().enumerate() {
        definition["spec"]["versions"][index]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    }
    space.put(&[definition.clone(), space.gadget("v1", "one")])?;
    let moved = [definition, with(space.gadget("v2", "one"), "spec size", 2)];
    assert_eq!(space.addon("diff -f -").run_with(&stream(&moved))?.code, Some(1));
    assert_says(&space.put(&moved)?, "1 configured");
    let gadget = space.get(&format!("gadgets.v2.{}/one", space.group()))?;
    assert_eq!(gadget["spec"], json!({"size": 2, "colour": "red"}));
    assert_says(&space.put(&moved)?, "2 unchanged");
    Ok(())
}

fn a_variable_that_is_given_twice_applies_and_is_adopted_with_no_restart(
    world: &World,
) -> Result<()> {
    let space = space(world)?;
    let twice = json!([{"name": "MODE", "value": "slow"}, {"name": "MODE", "value": "fast"}]);
    let of_name =
        |name| with(deployment(name, 0), "spec template spec containers 0 env", twice.clone());
    let variables = |name| {
        anyhow::Ok(space.get(name)?["spec"]["template"]["spec"]["containers"][0]["env"].take())
    };
    space.apply(&of_name("old").to_string())?;
    let both = [of_name("old"), of_name("new")];
    assert_says(&space.try_put(&both, "--adopt")?.ok()?, "1 created, 1 adopted");
    assert_eq!(variables("deployment/new")?, json!([twice[1]]));
    assert_eq!(variables("deployment/old")?, twice);
    assert_says(&space.put(&both)?, "2 unchanged");

    space.put(&[deployment("old", 0)])?;
    assert_eq!(variables("deployment/old")?, Value::Null);
    Ok(())
}

fn a_value_that_no_template_reads_is_reported(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let template = [map("it", "{{ values.colour | default('red') }}")];
    let expected = "no template reads the value color; did you mean colour?";
    let on_hub = addon(&space, &template, &json!({"values": {"color": "blue"}, "suspend": true}));
    assert_says(&apply(&hub, &[on_hub])?.stderr, expected);
    assert_says(&space.try_put(&template, "--template --set color=blue")?.stderr, expected);
    Ok(())
}

fn a_finished_job_does_not_run_again_when_its_cluster_is_relabelled(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, agent) = world.linked(&[], &[])?;
    let objects =
        [super::job("once", json!({"completions": 0})), map("it", "{{ cluster.labels.size }}")];
    hub.cli("cluster label one size=small").ok()?;
    roll_out(&hub, &addon(&space, &objects, &json!({})))?.ok()?;
    eventually("the Job has expired", || holds!(space.get("job/once")?.is_null()))?;
    for (label, value) in [("other=one", "small"), ("size=large", "large")] {
        hub.cli(&format!("cluster label one {label}")).ok()?;
        eventually("it is rendered again", || {
            holds!(space.get("configmap/it")?["data"]["key"] == value)
        })?;
    }
    roll_out(&hub, &addon(&space, &objects, &json!({})))?.ok()?;
    let runs = agent.process.log().matches(&format!("job/once in {} created", space.name)).count();
    assert_eq!(runs, 1);
    Ok(())
}
