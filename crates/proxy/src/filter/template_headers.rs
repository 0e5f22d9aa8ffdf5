//! Gives the backend headers whose values are filled in for each request.

use http::{HeaderMap, HeaderName, header};

use super::{Exchange, Filter, Step};
use crate::script::{ScriptState, Template};

/// The headers that an edit is for.
#[derive(Debug, Clone, PartialEq)]
pub enum HeaderSelector {
    /// The header with this name.
    Name(HeaderName),
    /// The headers whose lower-case names start with this text. They can only be removed.
    Prefix(String),
}

impl HeaderSelector {
    pub(super) fn remove_from(&self, headers: &mut HeaderMap) {
        let is_selected = |name: &&HeaderName| match self {
            Self::Name(own) => own == *name,
            Self::Prefix(start) => {
                name.as_str().starts_with(start) && !towline_http1::frames_the_message(name)
            }
        };
        for name in Vec::from_iter(headers.keys().filter(is_selected).cloned()) {
            headers.remove(name);
        }
    }
}

/// What an edit does to the values that a header already has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EditMode {
    /// The values are removed.
    Replace,
    /// The values stay.
    Append,
    /// The values are removed, and a header that has none is not added.
    ReplaceIfPresent,
}

/// One change to headers. An empty value adds nothing.
#[derive(Debug, Clone, PartialEq)]
pub struct HeaderEdit {
    /// The headers that are changed.
    pub selector: HeaderSelector,
    /// The new value.
    pub value: Template,
    /// What becomes of the present values.
    pub mode: EditMode,
}

impl HeaderEdit {
    /// Returns an edit that replaces the header with this name.
    pub fn replace(name: HeaderName, value: Template) -> Self {
        Self { selector: HeaderSelector::Name(name), value, mode: EditMode::Replace }
    }

    /// Returns the header's name, unless the edit is for many headers.
    pub fn name(&self) -> Option<&HeaderName> {
        match &self.selector {
            HeaderSelector::Name(name) => Some(name),
            HeaderSelector::Prefix(_) => None,
        }
    }

    pub(super) fn apply(&self, headers: &mut HeaderMap, state: &mut ScriptState) {
        let value = Some(self.value.header_value(state)).filter(|value| !value.is_empty());
        let is_skipped = match self.name() {
            Some(name) if self.mode == EditMode::ReplaceIfPresent => !headers.contains_key(name),
            // A request must have a host.
            Some(name) => name == header::HOST && value.is_none(),
            None => false,
        };
        if is_skipped {
            return;
        }
        if self.mode != EditMode::Append {
            self.selector.remove_from(headers);
        }
        if let Some((name, value)) = self.name().zip(value) {
            headers.append(name, value);
        }
    }
}

/// Edits the headers that the backend gets.
#[derive(Default)]
pub struct TemplateHeaders {
    /// The edits that also change what `$http_NAME` stands for. They come first.
    pub inputs: Vec<HeaderEdit>,
    /// The other edits, in order.
    pub edits: Vec<HeaderEdit>,
}

impl Filter for TemplateHeaders {
    fn describe(&self) -> Option<String> {
        let mut names = Vec::from_iter(
            self.inputs
                .iter()
                .chain(&self.edits)
                .filter_map(HeaderEdit::name)
                .map(HeaderName::as_str),
        );
        names.dedup();
        Some(format!("edits the request's headers {}", names.join(", ")))
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let (state, headers) = exchange.variables_and_headers();
        for edit in &self.inputs {
            edit.apply(headers, state);
            if let Some(name) = edit.name() {
                state.headers.remove(name);
                state.headers.extend(headers.get(name).map(|value| (name.clone(), value.clone())));
            }
        }
        self.edits.iter().for_each(|edit| edit.apply(headers, state));
        Step::Continue
    }
}
