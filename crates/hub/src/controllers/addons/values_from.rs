//! Reading the values that an Addon takes from a cluster's own Secrets and ConfigMaps.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::StatusCode;
use serde::Serialize;
use serde_json::Value;
use towline_addon::render::{SetValue, merge_values};
use towline_addon::{RenderInput, SecretTexts, mask_values};
use towline_api::objects::{Addon, Values, ValuesKind, ValuesSource};
use towline_api::{Namespace, ParseError};
use towline_kube::{Client, manifest};

/// The key from which stand-ins are made. Each use has its own, so that no guess can be tested against one.
pub(super) type MaskKey = [u8; 32];

/// The values of one cluster. As under Flux, a whole map goes under the Addon's own values, and a single
/// value goes over them.
#[derive(Default)]
pub(super) struct ClusterValues(Vec<(ValuesSource, Values)>);

/// The values of one cluster, merged.
#[derive(Default, Serialize)]
pub(super) struct MergedValues {
    under: Values,
    over: Values,
    /// The keys that lead to each single value.
    typed_keys: Vec<Vec<String>>,
}

impl ClusterValues {
    /// With a key, the values from Secrets are replaced by their stand-ins.
    pub(super) fn merged(&self, mask_key: Option<&MaskKey>) -> MergedValues {
        let mut all = MergedValues::default();
        for (source, values) in &self.0 {
            let mut values = values.clone();
            mask_key
                .filter(|_| source.kind == ValuesKind::Secret)
                .into_iter()
                .for_each(|key| mask_values(&mut values, key));
            all.typed_keys.extend(source.target_path.as_deref().map(SetValue::keys));
            merge_values(
                if source.target_path.is_some() { &mut all.over } else { &mut all.under },
                &values,
            );
        }
        all
    }

    pub(super) fn merge_into(&self, input: &mut RenderInput, mask_key: Option<&MaskKey>) {
        let MergedValues { under, over, typed_keys } = self.merged(mask_key);
        let own = std::mem::replace(&mut input.values, under);
        merge_values(&mut input.values, &own);
        merge_values(&mut input.values, &over);
        input.typed_keys = typed_keys;
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("{0}")]
    Invalid(String),
    /// The cluster gave no answer, so the values that were read before still hold.
    #[error("cannot read its valuesFrom: {0}")]
    Unanswered(String),
}

/// Returns the values that set `path` to `text`. Its type is as under `helm --set`, unless it is in quotes.
pub(super) fn single_value(path: &str, text: &str) -> Result<Values, ParseError> {
    if path.contains('=') {
        return Err(ParseError::new("a key cannot have a ="));
    }
    let quoted =
        ['"', '\''].into_iter().find_map(|mark| text.strip_prefix(mark)?.strip_suffix(mark));
    let parse = if quoted.is_some() { SetValue::text } else { SetValue::typed };
    parse(&format!("{path}={}", quoted.unwrap_or(text))).map(|SetValue(values)| values)
}

/// Returns one entry's values, or `None` if it is optional and missing. No error quotes what it has read.
async fn read_one(
    client: &Client,
    source: &ValuesSource,
    namespace: &Namespace,
) -> Result<Option<Values>, ReadError> {
    let ValuesSource { kind, name, .. } = source;
    let namespace = source.namespace.as_ref().unwrap_or(namespace);
    let key = source.key();
    let invalid = |problem: String| {
        ReadError::Invalid(format!("the {kind:?} {namespace}/{name} in its valuesFrom {problem}"))
    };
    let missing = |problem: String| if source.optional { Ok(None) } else { Err(invalid(problem)) };
    let plural = if *kind == ValuesKind::Secret { "secrets" } else { "configmaps" };
    let object = match client.get(&format!("/api/v1/namespaces/{namespace}/{plural}/{name}")).await
    {
        Err(error) if error.is_status(StatusCode::NOT_FOUND) => {
            return missing("does not exist".to_owned());
        }
        Err(error) if error.is_transient() => return Err(ReadError::Unanswered(error.to_string())),
        answer => answer.map_err(|error| invalid(format!("cannot be read: {error}")))?,
    };
    let Some(stored) = object["data"][key].as_str() else {
        return missing(format!("has no key {key:?}"));
    };
    let text = match kind {
        ValuesKind::Secret => {
            BASE64.decode(stored).ok().and_then(|bytes| String::from_utf8(bytes).ok())
        }
        ValuesKind::ConfigMap => Some(stored.to_owned()),
    };
    let text = text.ok_or_else(|| invalid(format!("has no UTF-8 text in its key {key:?}")))?;
    if let Some(path) = &source.target_path {
        return single_value(path, &text)
            .map(Some)
            .map_err(|problem| invalid(format!("has a bad targetPath: {problem}")));
    }
    let not_a_map = || {
        invalid(format!(
            "has no YAML map in its key {key:?}; for a single value, give a targetPath"
        ))
    };
    let mut all = Values::new();
    for document in manifest::values(key, &text).map_err(|_| not_a_map())? {
        let Value::Object(values) = document else { return Err(not_a_map()) };
        merge_values(&mut all, &values);
    }
    Ok(Some(all))
}

pub(super) async fn read_all(
    client: &Client,
    addon: &Addon,
    secrets: &mut SecretTexts,
) -> Result<ClusterValues, ReadError> {
    let mut all = ClusterValues::default();
    for source in &addon.values_from {
        let Some(values) = read_one(client, source, &addon.default_namespace()).await? else {
            continue;
        };
        if source.kind == ValuesKind::Secret {
            secrets.add_values(&values);
        }
        all.0.push((source.clone(), values));
    }
    Ok(all)
}
