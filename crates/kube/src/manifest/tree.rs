//! One YAML document as it is written, with its lines.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::Value;

use super::budget::{Budget, ENTRY_BYTES, MAP_BYTES, VALUE_BYTES, text_bytes};
use super::error::{ParseError, Problem};
use super::scalar;

/// The limit on nesting, which is twice what the deepest CRDs have.
const MAX_DEPTH: usize = 128;
const YAML_TAGS: &str = "tag:yaml.org,2002:";

#[derive(Debug)]
pub(super) struct Node {
    pub(super) line: usize,
    shape: Shape,
    /// The node's memory with every alias written out. `depth` is counted the same way.
    bytes: usize,
    depth: usize,
}

#[derive(Debug)]
enum Shape {
    /// A value, with its spelling if JSON would spell it differently. A dropped tag is spelt `!`.
    Scalar(Value, Option<Box<str>>),
    List(Vec<Arc<Node>>),
    /// A map's entries. Of two entries with one key, the later counts.
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
struct Entry {
    key: String,
    line: usize,
    node: Arc<Node>,
    is_merged: bool,
}

fn entry_bytes(key: &str) -> usize {
    ENTRY_BYTES + text_bytes(key)
}

impl Shape {
    /// Returns the memory that the node takes, without its entries and items.
    fn own_bytes(&self) -> usize {
        VALUE_BYTES
            + match self {
                Self::Scalar(value, _) => value.as_str().map_or(0, text_bytes),
                Self::List(_) => 0,
                Self::Map(_) => MAP_BYTES,
            }
    }
}

impl Node {
    fn new(line: usize, shape: Shape) -> Arc<Self> {
        let mut node = Self { line, bytes: shape.own_bytes(), shape, depth: 1 };
        node.bytes += node.entries().iter().map(|entry| entry_bytes(&entry.key)).sum::<usize>();
        node.bytes += node.children().map(|child| child.bytes).sum::<usize>();
        node.depth += node.children().map(|child| child.depth).max().unwrap_or(0);
        Arc::new(node)
    }

    pub(super) fn blank(line: usize) -> Arc<Self> {
        Self::new(line, Shape::Scalar(Value::Null, None))
    }

    fn entries(&self) -> &[Entry] {
        if let Shape::Map(entries) = &self.shape { entries } else { &[] }
    }

    fn items(&self) -> &[Arc<Self>] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    fn children(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.items().iter().chain(self.entries().iter().map(|entry| &entry.node))
    }

    pub(super) fn item(&self, index: usize) -> Option<Arc<Self>> {
        self.items().get(index).cloned()
    }

    pub(super) fn to_value(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value, _) => value.clone(),
            Shape::List(items) => items.iter().map(|item| item.to_value()).collect(),
            Shape::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.node.to_value())).collect()
            }
        }
    }

    /// Walks `path`. Returns the line of the last step that exists, and the node at the end if every step
    /// exists.
    pub(super) fn follow(&self, path: &[impl AsRef<str>]) -> (usize, Option<&Self>) {
        let mut line = self.line;
        let mut node = self;
        for step in path.iter().map(AsRef::as_ref) {
            let entry = node
                .entries()
                .iter()
                .rfind(|entry| entry.key == step)
                .map(|entry| (entry.line, &*entry.node));
            let item =
                || node.items().get(step.parse::<usize>().ok()?).map(|item| (item.line, &**item));
            let Some((next_line, next_node)) = entry.or_else(item) else { return (line, None) };
            line = next_line;
            node = next_node;
        }
        (line, Some(node))
    }

    pub(super) fn repeated_key(&self) -> Option<(usize, &str)> {
        let mut seen = HashSet::new();
        let again =
            self.entries().iter().find(|entry| !entry.is_merged && !seen.insert(&entry.key));
        again
            .map(|entry| (entry.line, entry.key.as_str()))
            .or_else(|| self.children().find_map(|child| child.repeated_key()))
    }

    pub(super) fn dropped_tag(&self) -> Option<usize> {
        match &self.shape {
            Shape::Scalar(_, Some(spelling)) if &**spelling == "!" => Some(self.line),
            _ => self.children().find_map(|child| child.dropped_tag()),
        }
    }

    pub(super) fn coerced_scalar(&self) -> Option<(usize, &str, &Value)> {
        match &self.shape {
            Shape::Scalar(value, Some(spelling)) => Some((self.line, spelling, value)),
            _ => self.children().find_map(|child| child.coerced_scalar()),
        }
    }
}

struct TreeBuilder<'a> {
    budget: &'a mut Budget,
    parser: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    anchors: HashMap<usize, Arc<Node>>,
}

/// Builds one document, whose `text` starts at `line` of the file.
pub(super) fn build(
    text: &str,
    line: usize,
    budget: &mut Budget,
) -> Result<Option<Arc<Node>>, ParseError> {
    // Without a final line end, a block scalar would have none either. kubectl adds that line end.
    let ended = (!text.ends_with('\n')).then(|| format!("{text}\n"));
    let parser = Parser::new_from_str(ended.as_deref().unwrap_or(text));
    let mut builder =
        TreeBuilder { budget, parser, lines_before: line - 1, anchors: HashMap::new() };
    let mut root = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (_, line) if root.is_some() => {
                return Err(ParseError::new(line, Problem::MissingSeparator));
            }
            (event, line) => root = Some(builder.node(event, line, 1)?),
        }
    }
}

impl<'a> TreeBuilder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), ParseError> {
        match self.parser.find(|next| !matches!(next, Ok((event, _)) if is_trivia(event))) {
            Some(Ok((event, span))) => Ok((event, self.lines_before + span.start.line())),
            Some(Err(error)) => Err(ParseError::new(
                self.lines_before + error.marker().line(),
                Problem::Yaml(Box::new(error)),
            )),
            None => Err(ParseError::new(self.lines_before + 1, Problem::Truncated)),
        }
    }

    fn node(
        &mut self,
        event: Event<'a>,
        line: usize,
        depth: usize,
    ) -> Result<Arc<Node>, ParseError> {
        let error = |problem| ParseError::new(line, problem);
        let too_deep = || error(Problem::TooDeep { limit: MAX_DEPTH });
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let (shape, anchor) = match event {
            Event::Alias(anchor) => {
                let node = self
                    .anchors
                    .get(&anchor)
                    .cloned()
                    .ok_or_else(|| error(Problem::RecursiveAlias))?;
                self.budget.spend(node.bytes).map_err(error)?;
                return if depth + node.depth > MAX_DEPTH { Err(too_deep()) } else { Ok(node) };
            }
            Event::Scalar(text, style, anchor, tag) => {
                let has_own_tag =
                    tag.as_ref().is_some_and(|tag| tag.suffix_in_namespace(YAML_TAGS).is_none());
                let value = match tag {
                    Some(tag) => scalar::tagged(
                        &text,
                        tag.suffix_in_namespace(YAML_TAGS).as_deref().unwrap_or("str"),
                    ),
                    None if style == ScalarStyle::Plain => scalar::plain(&text),
                    None => Ok(text.as_ref().into()),
                };
                let value = value.map_err(error)?;
                let is_coerced = (value.is_number() || value.is_boolean())
                    && scalar::key(&value).as_deref() != Some(&text);
                let spelling =
                    if has_own_tag { Some("!".into()) } else { is_coerced.then(|| text.into()) };
                (Shape::Scalar(value, spelling), anchor)
            }
            Event::SequenceStart(_, anchor, _) => (Shape::List(self.items(depth)?), anchor),
            Event::MappingStart(_, anchor, _) => (Shape::Map(self.entries(depth)?), anchor),
            _ => return Err(error(Problem::UnexpectedEvent)),
        };
        self.budget.spend(shape.own_bytes()).map_err(error)?;
        let node = Node::new(line, shape);
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Arc<Node>>, ParseError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, ParseError> {
        let mut entries = Vec::new();
        loop {
            let (event, line) = self.next()?;
            if event == Event::MappingEnd {
                return Ok(entries);
            }
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let before = (event.anchor_id().is_none()).then(|| self.budget.clone());
            let key = match &self.node(event, line, depth + 1)?.shape {
                Shape::Scalar(value, _) => scalar::key(value),
                _ => None,
            };
            let key = key.ok_or_else(|| ParseError::new(line, Problem::ComplexKey))?;
            // The key's node is kept only if it has an anchor.
            if let Some(before) = before {
                *self.budget = before;
            }
            self.budget
                .spend(entry_bytes(&key))
                .map_err(|problem| ParseError::new(line, problem))?;
            let (event, value_line) = self.next()?;
            let node = self.node(event, value_line, depth + 1)?;
            if !is_merge {
                entries.push(Entry { key, line, node, is_merged: false });
                continue;
            }
            // For kubectl a merge overrides the keys above it, and in a list of merges the first wins.
            let maps = if let Shape::List(maps) = &node.shape {
                &maps[..]
            } else {
                std::slice::from_ref(&node)
            };
            for map in maps.iter().rev() {
                let Shape::Map(merged) = &map.shape else {
                    return Err(ParseError::new(line, Problem::InvalidMerge));
                };
                entries
                    .extend(merged.iter().map(|entry| Entry { is_merged: true, ..entry.clone() }));
            }
        }
    }
}

/// Returns whether `event` is a comment or the like, whichever of the parser's features are on.
fn is_trivia(event: &Event<'_>) -> bool {
    !(event.is_node()
        || event.is_alias()
        || matches!(event, Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd))
}
