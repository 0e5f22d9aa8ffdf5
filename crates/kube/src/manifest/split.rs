//! Cutting a text into its JSON or YAML documents.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::budget::{Budget, json_bytes};
use super::error::{ParseError, Problem};
use super::tree::{Node, build};

/// Each document's value, and the tree that knows its lines.
type Documents = Vec<(Value, Arc<Node>)>;

pub(super) fn split(text: &str, budget: &mut Budget) -> Result<Documents, ParseError> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml(text, budget);
    }
    let before = budget.clone();
    json(text, budget).or_else(|error| match budget.spend(0) {
        Err(_) => Err(error),
        // YAML can also start with `{` or `[`.
        Ok(()) => {
            *budget = before;
            yaml(text, budget).map_err(|other| if budget.spend(0).is_ok() { error } else { other })
        }
    })
}

fn json(text: &str, budget: &mut Budget) -> Result<Documents, ParseError> {
    let invalid = |lines_before: usize, error: serde_json::Error| {
        ParseError::new(lines_before + error.line(), Problem::Json(error))
    };
    // This finds where each document ends, and allocates nothing.
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut found = Vec::new();
    let mut start = 0;
    let mut line = 1;
    while let Some(checked) = stream.next() {
        checked.map_err(|error| invalid(0, error))?;
        let part = &text[start..stream.byte_offset()];
        budget.spend(json_bytes(part)).map_err(|problem| ParseError::new(line, problem))?;
        // The tree is built only for its line numbers. JSON is also YAML, except for rare escapes.
        let tree = build(part, line, &mut Budget::default()).ok().flatten();
        let value = serde_json::from_str(part).map_err(|error| invalid(line - 1, error))?;
        found.push((value, tree.unwrap_or_else(|| Node::blank(line))));
        start = stream.byte_offset();
        line += part.matches('\n').count();
    }
    Ok(found)
}

/// Splits at `---` lines and then parses, as kubectl does, so an anchor ends with its document.
fn yaml(text: &str, budget: &mut Budget) -> Result<Documents, ParseError> {
    let mut found = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    let mut end = 0;
    let mut take = |part: &str, line| {
        // Files that are joined keep their byte-order marks.
        let part = part.trim_start_matches('\u{feff}');
        if !part.lines().all(|line| line.starts_with('%') || is_blank(line)) {
            found.extend(build(part, line, budget)?.map(|tree| (tree.to_value(), tree)));
        }
        Ok(())
    };
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if line.trim_start_matches('\u{feff}').strip_prefix("---").is_some_and(is_blank) {
            take(&text[start..end], first_line)?;
            start = end + line.len();
            first_line = index + 2;
        }
        end += line.len();
    }
    take(&text[start..], first_line).map(|()| found)
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with('#')
}
