//! Reading an object that may lack any field, or have it in any type.

use serde_json::Value;

pub(crate) trait LenientValue {
    /// Returns the string, or an empty one for a value of another type.
    fn text(&self) -> &str;
    /// Returns the list's items, or none for a value of another type.
    fn items(&self) -> &[Value];
    /// Returns a non-negative integer. Strings are parsed too, since some operators write a generation as text.
    fn number(&self) -> Option<i64>;
    /// Returns the number, or zero if there is none, since Go omits a field that is zero.
    fn count(&self) -> i64 {
        self.number().unwrap_or(0)
    }
}

impl LenientValue for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn number(&self) -> Option<i64> {
        // No valid count is negative, and subtracting two non-negative numbers cannot overflow.
        self.as_i64().or_else(|| self.as_str()?.parse().ok()).filter(|number| *number >= 0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct StatusCondition<'a>(pub(crate) &'a Value);

impl<'a> StatusCondition<'a> {
    /// Finds the object's condition of this type. Like kubectl, this ignores case.
    pub(crate) fn of(object: &'a Value, name: &str) -> Option<Self> {
        Self::among(&object["status"]["conditions"], name)
    }

    pub(crate) fn among(conditions: &'a Value, name: &str) -> Option<Self> {
        conditions
            .items()
            .iter()
            .find(|condition| condition["type"].text().eq_ignore_ascii_case(name))
            .map(Self)
    }

    pub(crate) fn that_holds(object: &'a Value, name: &str) -> Option<Self> {
        Self::of(object, name).filter(|condition| condition.is("True"))
    }

    pub(crate) fn status(self) -> String {
        self.0["status"]
            .as_bool()
            .map_or_else(|| self.0["status"].text().to_owned(), |holds| holds.to_string())
    }

    pub(crate) fn is(self, status: &str) -> bool {
        self.status().eq_ignore_ascii_case(status)
    }

    pub(crate) fn reason(self) -> &'a str {
        self.0["reason"].text()
    }

    /// Returns the condition's reason and message, or else its type and status.
    pub(crate) fn why(self) -> String {
        Some(reason_and_message(self.0))
            .filter(|why| !why.is_empty())
            .unwrap_or_else(|| format!("{} is {}", self.0["type"].text(), self.status()))
    }
}

pub(crate) fn reason_and_message(holder: &Value) -> String {
    let parts = [holder["reason"].text(), holder["message"].text().trim()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

/// A status or a condition is about an earlier spec than the object has.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("its controller has seen generation {observed}, and not yet {generation}")]
pub(crate) struct StaleGeneration {
    observed: i64,
    generation: i64,
}

/// Compares the object's generation with the one that `holder`, a status or a condition, has observed.
pub(crate) fn stale_generation(object: &Value, holder: &Value) -> Option<StaleGeneration> {
    let generation = object["metadata"]["generation"].number()?;
    let observed = holder["observedGeneration"].number()?;
    (observed < generation).then_some(StaleGeneration { observed, generation })
}

pub(crate) fn has_status(object: &Value) -> bool {
    object["status"].as_object().is_some_and(|fields| !fields.is_empty())
}

pub(crate) fn group(object: &Value) -> &str {
    towline_kube::split_api_version(object["apiVersion"].text()).0
}
