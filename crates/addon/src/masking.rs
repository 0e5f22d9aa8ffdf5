//! Showing a diff of an addon that has secrets.
//!
//! Whoever asks for a diff may have written the templates, so the proposed revision is rendered only with
//! stand-ins for its secrets. The current revision is rendered both ways, and each value that differs between
//! those two renders comes from a secret, however a template has transformed it.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;
use towline_api::objects::{REDACTED, Values};
use towline_sops::{hide_stand_ins, number_stand_in, stand_in};

use crate::apply::compare::LAST_APPLIED;
use crate::manifest::Manifest;
use crate::manifest::ownership::OWNER;
use crate::proposed_secrets::ProposedSecrets;
use crate::secrets::SecretTexts;

/// A scalar, together with the key that it is under.
type Field = (String, Value);

/// Pairs the values that come from secrets with the values that come from their stand-ins.
#[derive(Default)]
pub struct Masking {
    masked_by_real: HashMap<Field, Value>,
    real_by_masked: HashMap<Field, Value>,
    secrets: SecretTexts,
    pub(crate) proposed: ProposedSecrets,
    unknown: UnknownSecrets,
}

/// Says which addons' objects may hold secrets that a [`Masking`] does not know.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum UnknownSecrets {
    /// The reader can read the cluster's objects anyway.
    #[default]
    Harmless,
    /// Only the secrets of the addon that is compared are known.
    OfOtherAddons,
    /// No revision is known from which the cluster's objects could come.
    OfAllAddons,
}

/// Calls `visit` for each text and number, with the key that it is under.
fn each_scalar(value: &mut Value, key: &str, visit: &mut dyn FnMut(&str, &mut Value)) {
    match value {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, inner)| each_scalar(inner, key, visit))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_scalar(item, key, visit)),
        Value::String(_) | Value::Number(_) => visit(key, value),
        Value::Null | Value::Bool(_) => {}
    }
}

fn replace(object: &mut Value, replacements: &HashMap<Field, Value>) {
    each_scalar(object, "", &mut |key, scalar| {
        if let Some(other) = replacements.get(&(key.to_owned(), scalar.clone())) {
            *scalar = other.clone();
        }
    });
}

/// Edits an object but for a Secret's values, which are never shown and must stay comparable.
fn outside_secret_data(object: &mut Value, edit: impl FnOnce(&mut Value)) {
    let data =
        (object["kind"] == "Secret").then(|| object.as_object_mut()?.remove("data")).flatten();
    edit(object);
    data.into_iter().for_each(|data| object["data"] = data);
}

/// Hides each text and number of an object, unless the proposed manifest has it under the same key.
pub(crate) fn hide_all_but_proposed(object: &mut Value, proposed: &Value) {
    let mut shown: HashSet<Field> = HashSet::new();
    each_scalar(&mut proposed.clone(), "", &mut |key, scalar| {
        shown.insert((key.to_owned(), scalar.take()));
    });
    outside_secret_data(object, |object| {
        each_scalar(object, "", &mut |key, scalar| {
            let is_shown = matches!(key, "apiVersion" | "kind" | "namespace")
                || shown.contains(&(key.to_owned(), scalar.clone()));
            if !is_shown {
                *scalar = REDACTED.into();
            }
        });
    });
}

/// Replaces each text and number in secret values by its stand-in. An empty text tells nothing, and stays.
pub fn mask_values(values: &mut Values, key: &[u8]) {
    let mut mask = |_: &str, scalar: &mut Value| match scalar {
        Value::String(text) if text.is_empty() => {}
        Value::String(text) => *text = stand_in(key, text.as_bytes()),
        number => *number = number_stand_in(key, number.to_string().as_bytes()).into(),
    };
    values.values_mut().for_each(|value| each_scalar(value, "", &mut mask));
}

/// Replaces the values of a Secret, or of each Secret in a list, by their stand-ins.
pub(crate) fn mask_secret(object: &mut Value, key: &[u8]) {
    object
        .get_mut("items")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(|item| mask_secret(item, key));
    object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .map(|all| all.remove(LAST_APPLIED));
    for encoded in object
        .get_mut("data")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|data| data.values_mut())
    {
        let secret = BASE64.decode(encoded.as_str().unwrap_or_default()).unwrap_or_default();
        *encoded = BASE64.encode(stand_in(key, &secret)).into();
    }
}

impl Masking {
    /// Compares two renders of one revision: with its secrets, which `secrets` lists, and with their stand-ins.
    pub fn between(real: &[Manifest], masked: &[Manifest], secrets: SecretTexts) -> Self {
        let mut masking = Self { secrets, ..Self::default() };
        for (index, one) in real.iter().enumerate() {
            // A secret may decide an object's name, or whether there is such an object at all.
            let is_same = |other: &&Manifest| other.key("") == one.key("");
            let in_place = masked.get(index).filter(|other| {
                real.len() == masked.len() && other.value["kind"] == one.value["kind"]
            });
            let other =
                in_place.filter(is_same).or_else(|| masked.iter().find(is_same)).or(in_place);
            masking.pair("", &one.value, other.map_or(&Value::Null, |other| &other.value));
        }
        masking
    }

    fn pair(&mut self, key: &str, real: &Value, masked: &Value) {
        match real {
            _ if real == masked => {}
            Value::Object(fields) => {
                fields.iter().for_each(|(key, inner)| self.pair(key, inner, &masked[key]))
            }
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(index, item)| self.pair(key, item, &masked[index])),
            Value::Null | Value::Bool(_) => {}
            _ if !masked.is_string() && !masked.is_number() => {
                self.masked_by_real.insert((key.to_owned(), real.clone()), REDACTED.into());
            }
            _ => {
                self.masked_by_real.insert((key.to_owned(), real.clone()), masked.clone());
                self.real_by_masked.insert((key.to_owned(), masked.clone()), real.clone());
            }
        }
    }

    /// Gives the secrets back to the values that the proposed revision leaves as they are, so that a dry run
    /// finds them valid and unchanged.
    pub fn unmask(&self, manifests: &mut [Manifest]) {
        manifests
            .iter_mut()
            .for_each(|manifest| replace(&mut manifest.value, &self.real_by_masked));
    }

    /// Adds the secrets of the proposed revision, and says whose secrets are not known.
    pub fn with(self, proposed: ProposedSecrets, unknown: UnknownSecrets) -> Self {
        Self { proposed, unknown, ..self }
    }

    /// Takes the secrets out of an object that is about to be shown.
    pub(crate) fn mask(&self, object: &mut Value) {
        outside_secret_data(object, |object| {
            replace(object, &self.masked_by_real);
            each_scalar(object, "", &mut |_, scalar| {
                if let Value::String(text) = scalar {
                    // The author chooses the proposed secrets, so these must not be matched against known ones.
                    *text = self.proposed.texts.hide_in(&self.secrets.hide_in(text));
                }
            });
        });
    }

    /// Returns whether a live object comes from a render whose secrets are not known.
    pub(crate) fn has_unknown_secrets(&self, live: &Value, is_adopted: bool) -> bool {
        live["metadata"]["annotations"].get(OWNER).is_some()
            && match self.unknown {
                UnknownSecrets::Harmless => false,
                UnknownSecrets::OfOtherAddons => is_adopted,
                UnknownSecrets::OfAllAddons => true,
            }
    }

    /// Adds to `secrets` each text that comes from a secret.
    pub fn add_derived_to(&self, secrets: &mut SecretTexts) {
        self.masked_by_real
            .iter()
            .for_each(|((_, real), masked)| secrets.add_derived(real, masked));
    }

    /// Returns a function that takes the secrets and their stand-ins out of a message.
    pub fn hider(&self) -> impl Fn(&str) -> String + use<> {
        let mut secrets = self.secrets.clone();
        self.add_derived_to(&mut secrets);
        move |message| hide_stand_ins(&secrets.hide_in(message))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(password: &str, setting: &str) -> Vec<Manifest> {
        let reversed: String = password.chars().rev().collect();
        let data = json!({"file": format!("{setting}\nkey={reversed}"), "only": reversed, "plain": setting});
        vec![json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}).into()]
    }

    #[test]
    fn a_transformed_secret_is_given_back_where_nothing_has_changed_and_is_never_shown() {
        let masking = Masking::between(
            &render("hunter2", "old"),
            &render("abc", "old"),
            SecretTexts::default(),
        );
        let mut proposed = render("abc", "new");
        masking.unmask(&mut proposed);
        assert_eq!(
            proposed[0].value["data"],
            json!({"file": "new\nkey=cba", "only": "2retnuh", "plain": "new"})
        );

        let mut live = render("hunter2", "old").remove(0).value;
        masking.mask(&mut live);
        assert_eq!(live, render("abc", "old")[0].value);
        assert_eq!(
            masking.hider()("old value \"2retnuh\", key=2retnuh"),
            "old value \"(hidden)\", (hidden)"
        );
    }
}
