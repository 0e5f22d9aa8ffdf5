//! Who may do what in a bucket: its owner, the keys that it is granted to, and whoever its policy names.

mod action;
mod condition;
mod document;

pub(crate) use self::action::Action;
use self::action::Level;
pub(crate) use self::condition::Facts;
use self::document::Effect;
pub(crate) use self::document::Policy;
use crate::records::{AccessKey, Bucket};

/// Returns whether `pattern` matches all of `text`. In it, `*` stands for any text and `?` for one character.
pub(crate) fn glob_matches(pattern: &str, text: &str) -> bool {
    let mut rest = (pattern.chars(), text.chars());
    // This is where to go on if the last star has to take one more character.
    let mut retry = None;
    loop {
        let (pattern, text) = &mut rest;
        match pattern.next() {
            Some('*') => retry = Some(rest.clone()),
            wanted => match (wanted, text.next()) {
                (None, None) => return true,
                (Some(wanted), Some(found)) if wanted == found || wanted == '?' => {}
                _ => {
                    let Some((pattern, text)) = &mut retry else { return false };
                    if text.next().is_none() {
                        return false;
                    }
                    rest = (pattern.clone(), text.clone());
                }
            },
        }
    }
}

/// Decides the requests of one caller for one bucket.
pub(crate) struct Permissions {
    name: Option<String>,
    level: Option<Level>,
    bucket: String,
    policy: Option<Policy>,
    ignores_public_grants: bool,
}

impl Permissions {
    /// `key` is `None` for an anonymous caller.
    pub(crate) fn new(key: Option<&AccessKey>, bucket: &Bucket) -> s3s::S3Result<Self> {
        let level = key.and_then(|key| match key.is_admin || bucket.is_owned_by(key.id) {
            true => Some(Level::Own),
            false => bucket.grants.get(&key.id).copied().map(Level::from),
        });
        let policy = bucket.policy.as_deref().map(|text| Policy::parse(text, bucket.name.as_str()));
        Ok(Self {
            name: key.map(|key| key.name.to_string()),
            level,
            bucket: bucket.name.to_string(),
            policy: policy.transpose()?,
            ignores_public_grants: bucket
                .public_access_block
                .is_some_and(|block| block.restrict_public_buckets),
        })
    }

    /// Returns whether a decision may depend on the tags that an object already has.
    pub(crate) fn needs_existing_tags(&self) -> bool {
        self.policy.as_ref().is_some_and(Policy::tests_existing_tags)
    }

    /// Returns whether the caller may take an action on an object, or on the bucket itself.
    pub(crate) fn allows(&self, action: Action, object: Option<&str>, facts: &Facts<'_>) -> bool {
        let is_granted = self.level >= Some(action.level);
        // Whoever manages a bucket can always mend a policy that locks everybody out.
        let Some(policy) =
            self.policy.as_ref().filter(|_| !(is_granted && action.is_about_policy()))
        else {
            return is_granted;
        };
        let resource = object.map_or(self.bucket.clone(), |key| format!("{}/{key}", self.bucket));
        match policy.decide(
            self.name.as_deref(),
            action,
            &resource,
            facts,
            self.ignores_public_grants,
        ) {
            Some(Effect::Deny) => false,
            Some(Effect::Allow) => is_granted || action.level < Level::Own,
            None => is_granted,
        }
    }
}

#[cfg(test)]
mod tests;
