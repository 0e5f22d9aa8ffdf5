//! Redacts an Addon's secrets, and restores them when the redacted Addon is applied again.
//!
//! Files, secret values and patches of Secrets are each replaced by a placeholder that stands for what is stored.

use serde_json::Value;

use super::{Addon, Values};
use crate::objects::ValidationError;

pub const REDACTED: &str = "(hidden)";
const SECRET_FIELDS: [&str; 3] = ["data", "stringData", "jsonPatch"];

fn redact_secrets(values: &mut Values, patches: &mut [Value]) {
    values.values_mut().for_each(|value| *value = REDACTED.into());
    for patch in patches.iter_mut().filter(|patch| patch["kind"] == "Secret") {
        for field in SECRET_FIELDS {
            patch.get_mut(field).into_iter().for_each(|value| *value = REDACTED.into());
        }
    }
}

fn not_stored(path: &[&str], more: &[&str]) -> ValidationError {
    ValidationError::at(
        &[path, more].concat(),
        format!("it says {REDACTED}, but the hub has nothing stored for it; give it again"),
    )
}

/// The one in `stored` that stands where `given[index]` does among those like it. If their number has
/// changed, there is no telling.
fn stored_counterpart<'a, T>(
    stored: &'a [T],
    given: &[T],
    index: usize,
    are_alike: impl Fn(&T, &T) -> bool,
) -> Option<&'a T> {
    let is_like = |other: &&T| are_alike(other, &given[index]);
    let is_same_number =
        stored.iter().filter(is_like).count() == given.iter().filter(is_like).count();
    stored
        .iter()
        .filter(is_like)
        .nth(given[..index].iter().filter(is_like).count())
        .filter(|_| is_same_number)
}

fn restore(
    path: &[&str],
    values: &mut Values,
    patches: &mut [Value],
    stored: Option<(&Values, &[Value])>,
) -> Result<(), ValidationError> {
    for (key, value) in values.iter_mut().filter(|(_, value)| *value == REDACTED) {
        let earlier = stored.and_then(|(values, _)| values.get(key));
        *value = earlier.ok_or_else(|| not_stored(path, &["secretValues", key]))?.clone();
    }
    for index in 0..patches.len() {
        let are_alike =
            |a: &Value, b: &Value| a["kind"] == b["kind"] && a["metadata"] == b["metadata"];
        let earlier =
            stored.and_then(|(_, stored)| stored_counterpart(stored, patches, index, are_alike));
        let patch = &mut patches[index];
        for field in SECRET_FIELDS {
            if patch["kind"] == "Secret" && patch[field] == REDACTED {
                let value = earlier.and_then(|earlier| earlier.get(field));
                patch[field] = value
                    .ok_or_else(|| not_stored(path, &["patches", &index.to_string(), field]))?
                    .clone();
            }
        }
    }
    Ok(())
}

pub(super) fn redact(addon: &mut Addon) {
    addon.source.files.values_mut().for_each(|text| *text = REDACTED.to_owned());
    redact_secrets(&mut addon.secret_values, &mut addon.patches);
    addon
        .overrides
        .iter_mut()
        .for_each(|one| redact_secrets(&mut one.secret_values, &mut one.patches));
}

impl Addon {
    /// An override is known by its selector and not by its place, so no secret goes to other clusters.
    pub fn restore_redacted(&mut self, stored: Option<&Self>) -> Result<(), ValidationError> {
        let now = stored.and_then(|stored| stored.source.revision);
        if let Some((then, now)) = self.source.revision.zip(now).filter(|(then, now)| then != now) {
            let problem = format!(
                "what is {REDACTED} here is of revision {then}, and the hub has only {now}; apply the source itself, or get the Addon again"
            );
            return Err(ValidationError::at(&["spec", "source", "revision"], problem));
        }
        for (name, text) in self.source.files.iter_mut().filter(|(_, text)| *text == REDACTED) {
            let earlier = stored.and_then(|stored| stored.source.files.get(name));
            text.clone_from(
                earlier.ok_or_else(|| not_stored(&["spec", "source", "files"], &[name]))?,
            );
        }
        let earlier = stored.map(|stored| (&stored.secret_values, &stored.patches[..]));
        restore(&["spec"], &mut self.secret_values, &mut self.patches, earlier)?;
        for index in 0..self.overrides.len() {
            let earlier = stored
                .and_then(|stored| {
                    stored_counterpart(&stored.overrides, &self.overrides, index, |a, b| {
                        a.clusters == b.clusters
                    })
                })
                .map(|other| (&other.secret_values, &other.patches[..]));
            let one = &mut self.overrides[index];
            restore(
                &["spec", "overrides", &index.to_string()],
                &mut one.secret_values,
                &mut one.patches,
                earlier,
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_hidden_comes_back_to_its_own_clusters_or_not_at_all() {
        let patch =
            json!({"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "hunter3"}});
        let whole: Addon = serde_json::from_value(json!({
            "source": {"files": {"a.j2": "hunter1"}}, "clusters": {}, "secretValues": {"db": {"password": "hunter2"}},
            "overrides": [
                {"clusters": {"names": ["prod"]}, "secretValues": {"key": "hunter4"}, "patches": [patch, {"kind": "Secret", "metadata": {"name": "s"}, "data": {"b": "hunter6"}}]},
                {"clusters": {"names": ["dev"]}, "secretValues": {"key": "hunter5"}},
            ],
        }))
        .unwrap();
        let mut shown = whole.clone();
        redact(&mut shown);
        assert!(!json!(shown).to_string().contains("hunter"));
        assert_eq!(
            shown.clone().restore_redacted(None).unwrap_err().path,
            ["spec", "source", "files", "a.j2"]
        );

        let mut moved = shown.clone();
        moved.overrides[0].clusters = crate::objects::Selector::default();
        assert_eq!(
            moved.restore_redacted(Some(&whole)).unwrap_err().path[..3],
            ["spec", "overrides", "0"]
        );

        shown.overrides.reverse();
        shown.restore_redacted(Some(&whole)).unwrap();
        shown.overrides.reverse();
        assert_eq!(shown, whole);
    }
}
