//! Rewriting a manifest into the form in which the API server stores it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;

use super::text;

/// Rewrites the fields that would hide drift, and drops the blank fields that a controller is meant to fill.
pub(crate) fn normalize(object: &mut Value) {
    let Some(fields) = object.as_object_mut() else { return };
    let is_blank = |value: &Value| {
        value.is_null()
            || value == ""
            || value == "Cg=="
            || value.as_array().is_some_and(Vec::is_empty)
    };
    let drop_blank = |parent: Option<&mut Value>, key: &str| {
        parent
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|parent| parent.retain(|own, value| own != key || !is_blank(value)));
    };
    match (text(&fields["apiVersion"]).split('/').next().unwrap_or_default(), text(&fields["kind"]))
    {
        // The server stores `stringData` as `data`, where an edit would not touch a field that towline owns.
        ("v1", "Secret") => {
            let Some(Value::Object(plain)) = fields.remove("stringData") else { return };
            plain
                .iter()
                .for_each(|(name, value)| object["data"][name] = BASE64.encode(text(value)).into());
        }
        ("rbac.authorization.k8s.io", "ClusterRole")
            if fields.get("aggregationRule").is_some_and(Value::is_object) =>
        {
            drop_blank(Some(object), "rules")
        }
        ("admissionregistration.k8s.io", _) => {
            let webhooks =
                fields.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
            webhooks.for_each(|webhook| drop_blank(webhook.get_mut("clientConfig"), "caBundle"));
        }
        ("apiextensions.k8s.io", _) => {
            drop_blank(object.pointer_mut("/spec/conversion/webhook/clientConfig"), "caBundle")
        }
        ("apiregistration.k8s.io", _) => drop_blank(object.get_mut("spec"), "caBundle"),
        _ => {}
    }
}
