//! Reading an object that may lack any field, or have it in any type.

use serde_json::Value;

pub(crate) trait Fields {
    /// Empty unless it is text.
    fn text(&self) -> &str;
    /// Empty unless it is a list.
    fn items(&self) -> &[Value];
    /// Also from text, as some operators write a generation.
    fn number(&self) -> Option<i64>;
    /// Go leaves out a zero.
    fn count(&self) -> i64 {
        self.number().unwrap_or(0)
    }
}

impl Fields for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn number(&self) -> Option<i64> {
        // No count is negative, and differences of these cannot overflow.
        self.as_i64().or_else(|| self.as_str()?.parse().ok()).filter(|number| *number >= 0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Condition<'a>(pub(crate) &'a Value);

impl<'a> Condition<'a> {
    /// In any case, as kubectl finds it.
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

    /// Its reason and message, or else its type and status.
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

/// Why what `holder` says is about an earlier spec, if it is. `holder` is a status or a condition.
pub(crate) fn lag(object: &Value, holder: &Value) -> Option<String> {
    let (generation, observed) =
        (object["metadata"]["generation"].number()?, holder["observedGeneration"].number()?);
    (observed < generation)
        .then(|| format!("its controller has seen generation {observed}, and not yet {generation}"))
}

pub(crate) fn has_status(object: &Value) -> bool {
    object["status"].as_object().is_some_and(|fields| !fields.is_empty())
}

/// The UID of the object that controls it.
pub(crate) fn controller(object: &Value) -> Option<&str> {
    let owner = object["metadata"]["ownerReferences"]
        .items()
        .iter()
        .find(|owner| owner["controller"] == true)?;
    owner["uid"].as_str()
}

pub(crate) fn group(object: &Value) -> &str {
    towline_kube::split_api_version(object["apiVersion"].text()).0
}
