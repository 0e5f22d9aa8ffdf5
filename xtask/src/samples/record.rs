//! What the release itself shows of the data that it has stored. A later release must show at least that.

use anyhow::Result;
use serde_json::{Map, Value, json};
use towline_testkit::{Hub, KubeEnv, Run};

/// The fields that hold sentences for people, which a later release may word differently.
const PROSE_FIELDS: [&str; 3] = ["message", "lastError", "problem"];

fn remove_prose(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !PROSE_FIELDS.contains(&name.as_str()));
            fields.values_mut().for_each(remove_prose);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_prose),
        _ => {}
    }
}

fn print(hub: &Hub, arguments: &str) -> Result<Value> {
    let mut printed = hub.cli(&format!("{arguments} -o json")).ok()?.parse()?;
    remove_prose(&mut printed);
    Ok(printed)
}

/// Returns the state that a backup also holds, keyed by the command that prints it.
pub(super) fn lasting_state(hub: &Hub) -> Result<Value> {
    let mut state = json!({});
    for arguments in ["cluster list", "token list", "plane show dev"] {
        state[arguments] = print(hub, arguments)?;
    }
    for object in [
        "issuer gitlab",
        "grant shop",
        "extension machines",
        "plane dev",
        "addon banner",
        "addon catalog",
    ] {
        let arguments = format!("get {object}");
        let mut printed = print(hub, &arguments)?;
        printed.as_object_mut().map(|fields| fields.remove("status"));
        state[arguments] = printed;
    }
    Ok(state)
}

/// Adds the agent's reports and some of the audit log to [`lasting_state`].
pub(super) fn whole_state(hub: &Hub) -> Result<Value> {
    let mut state = lasting_state(hub)?;
    for arguments in [
        "get addon banner",
        "get addon catalog",
        "audit --user nightly",
        "audit --resource grants --writes",
    ] {
        state[arguments] = print(hub, arguments)?;
    }
    Ok(state)
}

/// Returns the UID and content of the sample's objects, keyed by the kubectl command that lists them.
pub(super) fn objects(plane: &KubeEnv) -> Result<Value> {
    let mut objects = Map::new();
    for namespace in ["shop", "web", "banner", "catalog"] {
        let arguments = format!("get -n {namespace} configmaps,secrets,services,deployments,jobs");
        let list: Value = plane.kubectl(&format!("{arguments} -o json")).ok()?.parse()?;
        let items = list["items"].as_array().into_iter().flatten().map(|object| {
            let metadata = &object["metadata"];
            json!({
                "kind": object["kind"],
                "metadata": {"name": metadata["name"], "uid": metadata["uid"]},
                "data": object["data"],
                "spec": object["spec"],
            })
        });
        objects.insert(arguments, json!({"items": Vec::from_iter(items)}));
    }
    Ok(objects.into())
}
