//! Helm's hooks, as its annotations describe them.

use towline_api::printable;

use crate::Manifest;

const EVENTS: [&str; 11] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
    "test",
    "test-failure",
    "test-success",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hook {
    events: Vec<String>,
    pub(crate) weight: i64,
    pub(crate) delete_on_success: bool,
    pub(crate) delete_on_failure: bool,
}

/// The events whose hooks a run starts with and ends with, such as `upgrade`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Events {
    pub(crate) pre: Option<&'static str>,
    pub(crate) post: Option<&'static str>,
}

fn words(list: Option<&str>) -> Vec<String> {
    let each = list.unwrap_or_default().split(',').map(|word| word.trim().to_lowercase());
    each.filter(|word| !word.is_empty()).collect()
}

impl Hook {
    pub(crate) fn of(manifest: &Manifest) -> Result<Option<Self>, String> {
        let events = words(manifest.annotation("helm.sh/hook"));
        if events.is_empty() {
            return Ok(None);
        }
        if let Some(event) = events.iter().find(|event| !EVENTS.contains(&event.as_str())) {
            return Err(format!(
                "it is a {} hook, which towline cannot run; take helm.sh/hook off it with a patch",
                printable(event, 80)
            ));
        }
        let policies = words(manifest.annotation("helm.sh/hook-delete-policy"));
        let weight = manifest
            .annotation("helm.sh/hook-weight")
            .map_or(Ok(0), |weight| weight.trim().parse());
        Ok(Some(Self {
            events,
            weight: weight.map_err(|_| "its helm.sh/hook-weight is not a whole number")?,
            delete_on_success: policies.iter().any(|policy| policy == "hook-succeeded"),
            delete_on_failure: policies.iter().any(|policy| policy == "hook-failed"),
        }))
    }

    pub(crate) fn runs(&self, when: &str, event: &str) -> bool {
        self.events.contains(&format!("{when}-{event}"))
    }

    pub(crate) fn is_due(&self, Events { pre, post }: Events) -> bool {
        pre.is_some_and(|event| self.runs("pre", event))
            || post.is_some_and(|event| self.runs("post", event))
    }

    pub(crate) fn is_only_a_test(&self) -> bool {
        self.events.iter().all(|event| event.starts_with("test"))
    }
}
