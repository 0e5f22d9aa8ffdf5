//! Redacts an Addon's secrets, and restores them when the redacted Addon is applied again.
//!
//! Files, secret values and patches of Secrets are each replaced by a placeholder that stands for what is stored.

use serde_json::Value;

use super::{Addon, DecryptedParts, Values};
use crate::objects::ValidationError;

/// The placeholder for a secret. In an applied Addon, it means "keep the stored value".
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

/// Finds the stored counterpart of `given[index]`: the item at the same position among the items that are
/// alike. Returns `None` if the number of such items has changed, because the position then proves nothing.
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
    addon.source.decrypted = DecryptedParts::default();
    redact_secrets(&mut addon.secret_values, &mut addon.patches);
    addon
        .overrides
        .iter_mut()
        .for_each(|entry| redact_secrets(&mut entry.secret_values, &mut entry.patches));
}

impl Addon {
    /// Replaces each [`REDACTED`] placeholder by the value in `stored`, and fails if there is no such value.
    ///
    /// An override is matched by its selector and not by its position, so no secret goes to other clusters.
    pub fn restore_redacted(&mut self, stored: Option<&Self>) -> Result<(), ValidationError> {
        let stored_revision = stored.and_then(|stored| stored.source.revision);
        if let Some((given_revision, stored_revision)) = self
            .source
            .revision
            .zip(stored_revision)
            .filter(|(given_revision, stored_revision)| given_revision != stored_revision)
        {
            let problem = format!(
                "what is {REDACTED} here is of revision {given_revision}, and the hub has only {stored_revision}; apply the source itself, or get the Addon again"
            );
            return Err(ValidationError::at(&["spec", "source", "revision"], problem));
        }
        for (name, text) in self.source.files.iter_mut().filter(|(_, text)| *text == REDACTED) {
            let earlier = stored.and_then(|stored| stored.source.files.get(name));
            text.clone_from(
                earlier.ok_or_else(|| not_stored(&["spec", "source", "files"], &[name]))?,
            );
            let parts = stored.map(|stored| &stored.source.decrypted);
            if let Some((parts, masked)) =
                parts.and_then(|parts| Some((parts, parts.masked_files.get(name)?)))
            {
                self.source.decrypted.values.extend(parts.values.iter().cloned());
                self.source.decrypted.masked_files.insert(name.clone(), masked.clone());
            }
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
            let entry = &mut self.overrides[index];
            restore(
                &["spec", "overrides", &index.to_string()],
                &mut entry.secret_values,
                &mut entry.patches,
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
    fn a_redacted_secret_is_restored_for_its_own_clusters_or_not_at_all() {
        let patch =
            json!({"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "hunter3"}});
        let original: Addon = serde_json::from_value(json!({
            "source": {"files": {"a.j2": "hunter1"}}, "clusters": {}, "secretValues": {"db": {"password": "hunter2"}},
            "overrides": [
                {"clusters": {"names": ["prod"]}, "secretValues": {"key": "hunter4"}, "patches": [patch, {"kind": "Secret", "metadata": {"name": "s"}, "data": {"b": "hunter6"}}]},
                {"clusters": {"names": ["dev"]}, "secretValues": {"key": "hunter5"}},
            ],
        }))
        .unwrap();
        let mut redacted = original.clone();
        redact(&mut redacted);
        assert!(!json!(redacted).to_string().contains("hunter"));
        assert_eq!(
            redacted.clone().restore_redacted(None).unwrap_err().path,
            ["spec", "source", "files", "a.j2"]
        );

        let mut moved = redacted.clone();
        moved.overrides[0].clusters = crate::objects::Selector::default();
        assert_eq!(
            moved.restore_redacted(Some(&original)).unwrap_err().path[..3],
            ["spec", "overrides", "0"]
        );

        redacted.overrides.reverse();
        redacted.restore_redacted(Some(&original)).unwrap();
        redacted.overrides.reverse();
        assert_eq!(redacted, original);
    }
}
