//! Merges the objects that many combinations of switches give into one Helm template.
//!
//! Each line of YAML remembers the combinations in which it appears, and gets the `if` that selects
//! exactly those. So the conditions in the chart are derived from the builders, and never restated.

use std::collections::BTreeSet;

use serde_json::Value;

/// A set of switches that are on, with one bit for each.
pub(super) type Combination = u64;

/// These keys lead their map, and the others follow in alphabetical order.
const LEADING_KEYS: [&str; 5] = ["apiVersion", "kind", "name", "namespace", "metadata"];

/// Says what a Helm value puts in the place of a sample.
pub(super) enum Placeholder {
    /// The sample, as all or part of a string, becomes this string expression.
    Text { sample: String, expression: String },
    /// The sample, as a whole number or list, becomes this expression, unquoted.
    Whole { sample: Value, expression: String },
    /// The entry with this key or name becomes a loop over `map`. If the map's keys are the entries' whole
    /// names, they override their siblings.
    Entries { sample: String, map: String, entry: &'static str },
}

#[derive(PartialEq)]
enum Line {
    /// `KEY: VALUE`, or `KEY:` above its children.
    Field {
        key: String,
        value: Option<String>,
    },
    /// An item of a list or a whole document, with what tells it from its siblings.
    Item {
        id: String,
    },
    Range {
        map: String,
        entry: &'static str,
    },
}

struct Node {
    line: Line,
    children: Vec<Node>,
    present_in: BTreeSet<Combination>,
}

pub(super) struct Template<'a> {
    /// Each switch's condition, in Helm's syntax.
    conditions: Vec<&'a str>,
    placeholders: &'a [Placeholder],
    documents: Vec<Node>,
    combinations: BTreeSet<Combination>,
}

/// A conjunction: these switches are on, and those are off.
#[derive(Clone, Copy, Default)]
struct Term {
    on: Combination,
    off: Combination,
}

impl Term {
    fn holds(self, combination: Combination) -> bool {
        combination & self.on == self.on && combination & self.off == 0
    }
}

fn is_plain_scalar(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !["true", "false", "on", "off", "yes", "no", "y", "n", "null"]
            .contains(&text.to_lowercase().as_str())
}

fn parenthesised(expression: &str) -> String {
    if expression.contains(' ') { format!("({expression})") } else { expression.to_owned() }
}

/// Applies `and` or `or`, unless there is only one operand.
fn combined(operator: &str, operands: &[String]) -> String {
    match operands {
        [only] => only.clone(),
        _ => operands.iter().fold(operator.to_owned(), |all, one| all + " " + &parenthesised(one)),
    }
}

/// Adds the nodes of one combination. A new node goes right after the one that it followed there.
fn merge(into: &mut Vec<Node>, nodes: Vec<Node>) {
    let mut next = 0;
    for node in nodes {
        match into.iter().position(|known| known.line == node.line) {
            Some(index) => {
                into[index].present_in.extend(node.present_in);
                merge(&mut into[index].children, node.children);
                next = index + 1;
            }
            None => {
                into.insert(next, node);
                next += 1;
            }
        }
    }
}

impl<'a> Template<'a> {
    pub(super) fn new(conditions: Vec<&'a str>, placeholders: &'a [Placeholder]) -> Self {
        Self { conditions, placeholders, documents: Vec::new(), combinations: BTreeSet::new() }
    }

    /// Returns the combinations to add. Those with nearly all switches on come first, and settle the
    /// order of lines. Those with up to three on then show what each line depends on.
    /// The switches from `first_independent` on are tried only in pairs, which keeps the number small.
    pub(super) fn combinations(&self, first_independent: Option<usize>) -> Vec<Combination> {
        let count = self.conditions.len();
        let everything: Combination = (1 << count) - 1;
        let mut wanted = BTreeSet::from([0, everything]);
        for a in 0..count {
            wanted.insert(everything ^ 1 << a);
            for b in 0..=a {
                wanted.insert(1 << a | 1 << b);
                if first_independent.is_none_or(|first| a < first) {
                    wanted.extend((0..b).map(|c| 1 << a | 1 << b | 1 << c));
                }
            }
        }
        let mut all = Vec::from_iter(wanted);
        all.sort_by_key(|one| std::cmp::Reverse(one.count_ones()));
        all
    }

    pub(super) fn add(&mut self, combination: Combination, objects: Vec<Value>) {
        self.combinations.insert(combination);
        let nodes = self.nodes(&objects.into(), combination);
        merge(&mut self.documents, nodes);
    }

    /// Returns the value as text, unless it needs lines of its own.
    fn inline(&self, value: &Value) -> Option<String> {
        for placeholder in self.placeholders {
            match placeholder {
                Placeholder::Whole { sample, expression } if sample == value => {
                    return Some(format!("{{{{ {expression} }}}}"));
                }
                Placeholder::Text { sample, expression } => {
                    let split = value.as_str().and_then(|text| text.split_once(sample));
                    let Some((before, after)) = split else { continue };
                    let expression = match (before, after) {
                        ("", "") => expression.clone(),
                        _ => format!("printf \"{before}%s{after}\" {}", parenthesised(expression)),
                    };
                    return Some(format!("{{{{ {expression} | quote }}}}"));
                }
                _ => {}
            }
        }
        match value {
            Value::String(text) if is_plain_scalar(text) => Some(text.clone()),
            Value::Object(fields) if !fields.is_empty() => None,
            Value::Array(items) => {
                let items: Option<Vec<_>> = items.iter().map(|item| self.inline(item)).collect();
                Some(format!("[{}]", items?.join(", ")))
            }
            other => Some(other.to_string()),
        }
    }

    fn range(&self, key: &str) -> Option<Line> {
        self.placeholders.iter().find_map(|placeholder| match placeholder {
            Placeholder::Entries { sample, map, entry } if sample == key => {
                Some(Line::Range { map: map.clone(), entry })
            }
            _ => None,
        })
    }

    fn nodes(&self, value: &Value, combination: Combination) -> Vec<Node> {
        let node = |line, children| Node { line, children, present_in: [combination].into() };
        let item = |item: &Value| {
            let id = match (item["name"].as_str(), item["kind"].as_str()) {
                (Some(name), _) => name.to_owned(),
                (None, Some(kind)) => format!("{kind} {}", item["metadata"]["name"]),
                // A rule of RBAC is known by its resources and verbs. Other nameless items are alone in their lists.
                (None, None) => format!("{} {}", item["resources"], item["verbs"]),
            };
            match self.range(&id) {
                Some(range) => node(range, Vec::new()),
                None => node(Line::Item { id }, self.nodes(item, combination)),
            }
        };
        let field = |(key, value): (&String, &Value)| match (self.range(key), self.inline(value)) {
            (Some(range), _) => node(range, Vec::new()),
            (None, Some(text)) => {
                node(Line::Field { key: key.clone(), value: Some(text) }, Vec::new())
            }
            (None, None) => {
                node(Line::Field { key: key.clone(), value: None }, self.nodes(value, combination))
            }
        };
        let mut fields = Vec::from_iter(value.as_object().into_iter().flatten());
        fields.sort_by_key(|(key, _)| {
            LEADING_KEYS.iter().position(|one| one == key).unwrap_or(usize::MAX)
        });
        let items = value.as_array().into_iter().flatten().map(item);
        items.chain(fields.into_iter().map(field)).collect()
    }

    /// Returns terms of which one holds in exactly these combinations.
    fn terms(&self, present_in: &BTreeSet<Combination>) -> Vec<Term> {
        let is_absent = |one| self.combinations.contains(&one) && !present_in.contains(&one);
        let mut smallest_first = Vec::from_iter(present_in.iter().copied());
        smallest_first.sort_by_key(|one| one.count_ones());
        let mut terms: Vec<Term> = Vec::new();
        for on in smallest_first {
            if !terms.iter().any(|term| term.holds(on)) {
                let switches = (0..self.conditions.len()).map(|index| 1 << index);
                terms
                    .push(Term { on, off: switches.filter(|switch| is_absent(on | switch)).sum() });
            }
        }
        let is_wrong =
            |one: &Combination| is_absent(*one) && terms.iter().any(|term| term.holds(*one));
        assert!(!self.combinations.iter().any(is_wrong), "a line depends on too many switches");
        terms
    }

    /// Spells the terms, without what the enclosing conditions have made `certain`.
    fn condition(&self, terms: &[Term], certain: Term) -> String {
        let spell = |term: &Term| {
            let among = |switches: Combination| {
                let all = self.conditions.iter().enumerate();
                all.filter(move |(index, _)| switches & (1 << index) != 0).map(|(_, text)| *text)
            };
            let on = among(term.on & !certain.on).map(str::to_owned);
            let off =
                among(term.off & !certain.off).map(|one| format!("not {}", parenthesised(one)));
            combined("and", &Vec::from_iter(on.chain(off)))
        };
        combined("or", &Vec::from_iter(terms.iter().map(spell)))
    }

    /// Writes siblings, whose parent is present in the combinations `scope`.
    fn write(&self, nodes: &[Node], scope: &BTreeSet<Combination>, is_top: bool) -> Vec<String> {
        let certain = match self.terms(scope)[..] {
            [only] => only,
            _ => Term::default(),
        };
        let overrides = nodes.iter().find_map(|node| match &node.line {
            Line::Range { map, entry } if entry.contains("quote $key") => Some(map.as_str()),
            _ => None,
        });
        let mut lines = Vec::new();
        // The combinations that no branch of the open `if` has taken.
        let mut remaining = BTreeSet::new();
        for group in nodes.chunk_by(|a, b| a.present_in == b.present_in) {
            let present_in = &group[0].present_in;
            let body = group.iter().flat_map(|node| self.write_node(node, overrides, is_top));
            if present_in == scope || matches!(group, [Node { line: Line::Range { .. }, .. }]) {
                lines.extend(body);
                remaining.clear();
                continue;
            }
            if *present_in == remaining {
                lines.pop();
                lines.push("{{- else }}".to_owned());
                remaining.clear();
            } else {
                let condition = self.condition(&self.terms(present_in), certain);
                lines.push(format!("{{{{- if {condition} }}}}"));
                remaining = scope - present_in;
            }
            lines.extend(body);
            lines.push("{{- end }}".to_owned());
        }
        lines
    }

    fn write_node(&self, node: &Node, overrides: Option<&str>, is_top: bool) -> Vec<String> {
        let children = self.write(&node.children, &node.present_in, false);
        let mut indented = Vec::from_iter(children.iter().map(|line| format!("  {line}")));
        let (name, lines) = match &node.line {
            Line::Range { map, entry } => {
                let range = format!("{{{{- range $key, $value := {map} }}}}");
                let lines = [range.as_str()].into_iter().chain(entry.lines()).chain(["{{- end }}"]);
                return lines.map(str::to_owned).collect();
            }
            Line::Field { key, value: Some(value) } => (key, vec![format!("{key}: {value}")]),
            Line::Field { key, value: None } => (key, [vec![format!("{key}:")], indented].concat()),
            Line::Item { id } if is_top => (id, [vec!["---".to_owned()], children].concat()),
            Line::Item { id } => {
                match children[0].starts_with("{{") {
                    true => indented.insert(0, "-".to_owned()),
                    false => indented[0] = format!("- {}", children[0]),
                }
                (id, indented)
            }
        };
        let Some(map) = overrides else { return lines };
        let guard = format!("{{{{- if not (hasKey {map} \"{name}\") }}}}");
        [vec![guard], lines, vec!["{{- end }}".to_owned()]].concat()
    }

    pub(super) fn lines(&self) -> Vec<String> {
        self.write(&self.documents, &self.combinations, true)
    }
}
