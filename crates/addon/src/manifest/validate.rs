//! Checking the fields that every object must have, whatever its kind.

use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;
use towline_api::{Namespace, ObjectName, printable};
use towline_kube::split_api_version;

use super::text;

/// Why a document is not a Kubernetes object.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ValidationError {
    #[error("the object needs an apiVersion, such as v1 or apps/v1")]
    ApiVersion,
    #[error("an Addon is for the hub, through towline apply; keep it outside its own source")]
    NestedAddon,
    #[error("the object needs a kind, such as Deployment")]
    Kind,
    #[error("the object needs a metadata.name, as text of up to 253 bytes with no / or %")]
    Name,
    #[error(transparent)]
    Namespace(<Namespace as FromStr>::Err),
    #[error("the namespace must be text; put it in quotes")]
    NamespaceNotText,
    #[error("{} must be a map", .0.join("."))]
    NotMap(&'static [&'static str]),
    #[error("{}.{} must be text; put it in quotes", map.join("."), printable(key, 80))]
    NotText { map: &'static [&'static str], key: String },
    #[error("data.{} is not base64; plain text goes in stringData", printable(key, 80))]
    NotBase64 { key: String },
}

impl ValidationError {
    /// Returns the keys that lead to the faulty field.
    pub(crate) fn path(&self) -> Vec<&str> {
        match self {
            Self::ApiVersion => vec!["apiVersion"],
            Self::NestedAddon | Self::Kind => vec!["kind"],
            Self::Name => vec!["metadata", "name"],
            Self::Namespace(_) | Self::NamespaceNotText => vec!["metadata", "namespace"],
            Self::NotMap(map) => map.to_vec(),
            Self::NotText { map, key } => [map, &[key.as_str()][..]].concat(),
            Self::NotBase64 { key } => vec!["data", key],
        }
    }
}

/// Checks that a map holds only strings. The API server's own error would quote the value, which may be
/// a secret.
fn check_string_map(object: &Value, path: &'static [&'static str]) -> Result<(), ValidationError> {
    match path.iter().fold(object, |inner, key| &inner[key]) {
        Value::Null => Ok(()),
        Value::Object(map) => {
            match map.iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
                Some((key, _)) => Err(ValidationError::NotText { map: path, key: key.clone() }),
                None => Ok(()),
            }
        }
        _ => Err(ValidationError::NotMap(path)),
    }
}

pub(crate) fn validate_object(object: &Value) -> Result<(), ValidationError> {
    let api_version = text(&object["apiVersion"]);
    let metadata = &object["metadata"];
    let (group, version) = split_api_version(api_version);
    let is_name = |text: &str| text.parse::<ObjectName>().is_ok();
    if !is_name(version) || api_version.contains('/') && !is_name(group) {
        return Err(ValidationError::ApiVersion);
    }
    if group == "towline.dev" && object["kind"] == "Addon" {
        return Err(ValidationError::NestedAddon);
    }
    if !is_name(&text(&object["kind"]).to_lowercase()) {
        return Err(ValidationError::Kind);
    }
    let name = text(&metadata["name"]);
    if matches!(name, "" | "." | "..")
        || name.len() > 253
        || name.contains(['/', '%'])
        || name.contains(char::is_control)
    {
        return Err(ValidationError::Name);
    }
    match &metadata["namespace"] {
        Value::Null => {}
        Value::String(given) if given.is_empty() => {}
        Value::String(given) => {
            drop(given.parse::<Namespace>().map_err(ValidationError::Namespace)?)
        }
        _ => {
            return Err(ValidationError::NamespaceNotText);
        }
    }
    check_string_map(object, &["metadata", "labels"])?;
    check_string_map(object, &["metadata", "annotations"])?;
    if api_version == "v1" && matches!(text(&object["kind"]), "Secret" | "ConfigMap") {
        check_string_map(object, &["data"])?;
    }
    if api_version == "v1" && object["kind"] == "Secret" {
        check_string_map(object, &["stringData"])?;
        let is_broken =
            |value: &Value| BASE64.decode(text(value).replace(['\r', '\n'], "")).is_err();
        if let Some((key, _)) =
            object["data"].as_object().into_iter().flatten().find(|(_, value)| is_broken(value))
        {
            return Err(ValidationError::NotBase64 { key: key.clone() });
        }
    }
    Ok(())
}
