//! What every object must have, whatever its kind.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;
use towline_api::{Namespace, ObjectName, printable};
use towline_kube::split_api_version;

use crate::manifest::text;

/// The keys that lead to the fault, and what it is.
pub(super) type Flaw = (Vec<String>, String);

fn flaw(path: &[&str], problem: impl ToString) -> Flaw {
    (path.iter().map(|step| (*step).to_owned()).collect(), problem.to_string())
}

/// The API server would repeat a value that is not text, and it may be a secret.
fn texts(object: &Value, path: &[&str]) -> Result<(), Flaw> {
    match path.iter().fold(object, |inner, key| &inner[key]) {
        Value::Null => Ok(()),
        Value::Object(map) => match map
            .iter()
            .find(|(_, value)| !value.is_string() && !value.is_null())
        {
            Some((key, _)) => Err(flaw(
                &[path, &[key]].concat(),
                format!("{}.{} must be text; put it in quotes", path.join("."), printable(key, 80)),
            )),
            None => Ok(()),
        },
        _ => Err(flaw(path, format!("{} must be a map", path.join(".")))),
    }
}

pub(super) fn object(object: &Value) -> Result<(), Flaw> {
    let (api_version, metadata) = (text(&object["apiVersion"]), &object["metadata"]);
    let (group, version) = split_api_version(api_version);
    let is_name = |text: &str| text.parse::<ObjectName>().is_ok();
    if !is_name(version) || api_version.contains('/') && !is_name(group) {
        return Err(flaw(&["apiVersion"], "the object needs an apiVersion, such as v1 or apps/v1"));
    }
    if group == "towline.dev" && object["kind"] == "Addon" {
        return Err(flaw(
            &["kind"],
            "an Addon is for the hub, through towline apply; keep it outside its own source",
        ));
    }
    if !is_name(&text(&object["kind"]).to_lowercase()) {
        return Err(flaw(&["kind"], "the object needs a kind, such as Deployment"));
    }
    let name = text(&metadata["name"]);
    if matches!(name, "" | "." | "..")
        || name.len() > 253
        || name.contains(['/', '%'])
        || name.contains(char::is_control)
    {
        return Err(flaw(
            &["metadata", "name"],
            "the object needs a metadata.name, as text of up to 253 bytes with no / or %",
        ));
    }
    match &metadata["namespace"] {
        Value::Null => {}
        Value::String(given) if given.is_empty() => {}
        Value::String(given) => drop(
            given
                .parse::<Namespace>()
                .map_err(|problem| flaw(&["metadata", "namespace"], problem))?,
        ),
        _ => {
            return Err(flaw(
                &["metadata", "namespace"],
                "the namespace must be text; put it in quotes",
            ));
        }
    }
    texts(object, &["metadata", "labels"])?;
    texts(object, &["metadata", "annotations"])?;
    if api_version == "v1" && matches!(text(&object["kind"]), "Secret" | "ConfigMap") {
        texts(object, &["data"])?;
    }
    if api_version == "v1" && object["kind"] == "Secret" {
        texts(object, &["stringData"])?;
        let is_broken =
            |value: &Value| BASE64.decode(text(value).replace(['\r', '\n'], "")).is_err();
        if let Some((key, _)) =
            object["data"].as_object().into_iter().flatten().find(|(_, value)| is_broken(value))
        {
            return Err(flaw(
                &["data", key],
                format!("data.{} is not base64; plain text goes in stringData", printable(key, 80)),
            ));
        }
    }
    Ok(())
}
