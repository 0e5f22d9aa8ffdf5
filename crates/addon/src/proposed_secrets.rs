//! Recognising the secrets of a proposed revision in the objects that it would adopt.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_api::objects::Addon;
use towline_kube::manifest;
use towline_sops::replace_stand_ins;

use crate::secrets::SecretTexts;

/// The secrets of a revision that is rendered only with stand-ins.
#[derive(Default)]
pub struct ProposedSecrets {
    pub(crate) texts: SecretTexts,
    /// Each stand-in has one secret, so a diff compares a live value with one guess at most.
    by_stand_in: HashMap<String, String>,
}

fn decoded(text: &str) -> Option<String> {
    String::from_utf8(BASE64.decode(text).ok()?).ok()
}

impl ProposedSecrets {
    /// Compares an Addon with its copy that has stand-ins.
    pub fn between(real: &Addon, masked: &Addon) -> Self {
        let mut secrets = Self { texts: SecretTexts::of(real), by_stand_in: HashMap::new() };
        let parts = |addon: &Addon| {
            let files = real.source.decrypted.masked_files.keys();
            let documents =
                files.map(|name| manifest::values(name, addon.source.files.get(name)?).ok());
            json!([addon.secret_values, addon.patches, addon.overrides, Vec::from_iter(documents)])
        };
        secrets.pair(&parts(real), &parts(masked));
        secrets
    }

    fn pair(&mut self, real: &Value, masked: &Value) {
        match (real, masked) {
            (Value::Object(fields), _) => {
                fields.iter().for_each(|(key, inner)| self.pair(inner, &masked[key]))
            }
            (Value::Array(items), Value::Array(others)) => {
                items.iter().zip(others).for_each(|(item, other)| self.pair(item, other))
            }
            (Value::String(real), Value::String(masked)) if real != masked => {
                self.by_stand_in.insert(masked.clone(), real.clone());
                self.by_stand_in.extend(decoded(masked).zip(decoded(real)));
            }
            _ => {}
        }
    }

    fn stands_for(&self, masked: &str, real: &str) -> bool {
        let secret = |stand_in: &str| self.by_stand_in.get(stand_in).map_or("", String::as_str);
        replace_stand_ins(masked, secret) == real
    }

    /// Gives a live object the stand-ins of the proposed one, wherever it has their secrets in the same place.
    /// The adoption of an object that already holds its secrets then shows no change.
    pub(crate) fn take_stand_ins(&self, live: &mut Value, proposed: &Value) {
        match (live, proposed) {
            (Value::Object(fields), _) => fields
                .iter_mut()
                .for_each(|(key, inner)| self.take_stand_ins(inner, &proposed[key])),
            (Value::Array(items), Value::Array(others)) => items
                .iter_mut()
                .zip(others)
                .for_each(|(item, other)| self.take_stand_ins(item, other)),
            (Value::String(text), Value::String(other)) if text != other => {
                let plain = decoded(other).zip(decoded(text));
                if self.stands_for(other, text)
                    || plain.is_some_and(|(masked, real)| self.stands_for(&masked, &real))
                {
                    text.clone_from(other);
                }
            }
            _ => {}
        }
    }
}
