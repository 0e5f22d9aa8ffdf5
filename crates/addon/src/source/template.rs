//! Jinja templates whose values cannot change the YAML around them.
//!
//! A text, a list or a map is printed as a short placeholder. The output is parsed, and only then are
//! the values put in. So `no` stays text, and a line break or a quote in a password adds no field.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, OutputSpan, OutputSpanKind, UndefinedBehavior,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_api::objects::{Values, is_chart, is_template};
use towline_api::{closest_match, printable};
use towline_kube::manifest::{Document, Reader};
use towline_runtime::Failure;

use super::context::RenderContext;
use super::file::{MAX_MIB, SourceFile};
use crate::hint::Audience;

/// At most this many unread values are named.
const MAX_UNREAD: usize = 20;
/// The most steps that one file may take. A loop that makes 10,000 objects takes about a tenth of this.
const FUEL: u64 = 20_000_000;
const OPEN: char = '\u{f8f0}';
const CLOSE: char = '\u{f8f1}';

#[derive(Default)]
struct Placeholders {
    values: Vec<Value>,
    bytes: usize,
}

impl Placeholders {
    fn add(&mut self, value: Value) -> Result<String, Error> {
        // Output that was captured is printed a second time.
        let value =
            value.as_str().map_or_else(|| value.clone(), |text| self.fill_text(text).into());
        self.bytes +=
            value.as_str().map_or_else(|| value.to_string().len(), str::len) + size_of::<Value>();
        if self.bytes > MAX_MIB << 20 {
            return Err(Error::new(
                ErrorKind::InvalidOperation,
                format!("it prints over {MAX_MIB} MiB"),
            ));
        }
        self.values.push(value);
        Ok(format!("{OPEN}{}{CLOSE}", self.values.len() - 1))
    }

    /// Returns the value of the placeholder that starts `text`, and the text after it. [`OPEN`] is
    /// already stripped.
    fn take<'a>(&self, text: &'a str) -> Option<(&Value, &'a str)> {
        let (index, rest) = text.split_once(CLOSE)?;
        Some((self.values.get(index.parse::<usize>().ok()?)?, rest))
    }

    fn fill_text(&self, text: &str) -> String {
        let mut pieces = text.split(OPEN);
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match self.take(piece) {
                Some((Value::String(value), rest)) => filled.extend([value, rest]),
                Some((value, rest)) => filled.extend([&value.to_string(), rest]),
                None => filled.extend([&OPEN.to_string(), piece]),
            }
        }
        filled
    }

    fn fill(&self, value: Value) -> Value {
        match value {
            Value::String(text) => match text.strip_prefix(OPEN).and_then(|text| self.take(text)) {
                Some((whole, "")) => whole.clone(),
                _ => self.fill_text(&text).into(),
            },
            Value::Array(items) => items.into_iter().map(|item| self.fill(item)).collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, value)| (self.fill_text(&key), self.fill(value)))
                .collect(),
            other => other,
        }
    }
}

pub(super) struct TemplateEngine {
    environment: Environment<'static>,
    context: minijinja::Value,
    printed: Arc<Mutex<Placeholders>>,
    audience: Audience,
}

fn has_undefined(value: &minijinja::Value, depth: usize) -> bool {
    let inner = |item: minijinja::Value| match value.kind() {
        ValueKind::Map => value.get_item(&item).unwrap_or_default(),
        _ => item,
    };
    let is_collection =
        matches!(value.kind(), ValueKind::Map | ValueKind::Seq | ValueKind::Iterable) && depth > 0;
    value.is_undefined()
        || is_collection
            && value
                .try_iter()
                .is_ok_and(|mut items| items.any(|item| has_undefined(&inner(item), depth - 1)))
}

impl TemplateEngine {
    pub(super) fn new(context: &RenderContext<'_>) -> Self {
        let audience = context.audience;
        let addon = json!({"name": context.name, "namespace": context.namespace});
        let context = json!({"values": context.values, "cluster": context.facts, "addon": addon});
        let mut environment = Environment::new();
        let printed = Arc::<Mutex<Placeholders>>::default();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_syntax(
            SyntaxConfig::builder()
                .keep_trailing_newline(true)
                .build()
                .expect("it has the usual delimiters"),
        );
        environment.set_fuel(Some(FUEL));
        environment.set_debug(true);
        // The `debug` function would print every value, including secrets.
        environment.remove_global("debug");
        let known = printed.clone();
        environment.add_filter("b64encode", move |text: String| {
            BASE64.encode(known.lock().fill_text(&text))
        });
        let known = printed.clone();
        environment.set_formatter(move |out, _, value| {
            let text = match value.kind() {
                // An inline `if` with no `else` gives an undefined value.
                ValueKind::Undefined => String::new(),
                ValueKind::String if value.is_safe() => value.to_string(),
                _ if has_undefined(value, 32) => return Err(ErrorKind::UndefinedError.into()),
                _ => match serde_json::to_value(value)
                    .map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?
                {
                    plain @ (Value::Null | Value::Bool(_) | Value::Number(_)) => plain.to_string(),
                    other => known.lock().add(other)?,
                },
            };
            out.write_str(&text).map_err(Error::from)
        });
        Self { environment, context: Serde(&context).into(), printed, audience }
    }

    pub(super) fn expand(
        &mut self,
        name: &str,
        source: &str,
        reader: &mut Reader,
    ) -> Result<Vec<Document>, Failure> {
        self.environment
            .add_template_owned(name.to_owned(), source.to_owned())
            .map_err(|error| explain(name, source, &error, self.audience))?;
        let rendered = self
            .environment
            .get_template(name)
            .and_then(|template| template.render_with_spans(self.context.clone()));
        let (text, spans) =
            rendered.map_err(|error| explain(name, source, &error, self.audience))?;
        if text.len() > MAX_MIB << 20 {
            return Err(Failure::input(format!("{name}: it prints over {MAX_MIB} MiB")));
        }
        let mut documents = reader.parse_rendered(name, &text, &source_lines(&text, &spans))?;
        let printed = self.printed.lock();
        documents
            .iter_mut()
            .for_each(|document| document.value = printed.fill(document.value.take()));
        Ok(documents)
    }
}

/// Checks a template's syntax without rendering it, for when no cluster's facts are available.
pub fn check_syntax(name: &str, source: &str) -> Result<(), Failure> {
    Environment::new()
        .template_from_named_str(name, source)
        .map(drop)
        .map_err(|error| explain(name, source, &error, Audience::default()))
}

fn collect_unread(values: &Values, path: &str, read: &BTreeSet<String>, unread: &mut Vec<String>) {
    for (key, value) in values {
        let path = format!("{path}.{key}");
        let inside = format!("{path}.");
        let is_entered =
            read.range(inside.clone()..).next().is_some_and(|it| it.starts_with(&inside));
        match value {
            _ if read.contains(&path) => {}
            Value::Object(inner) if is_entered => collect_unread(inner, &path, read, unread),
            _ if is_entered => {}
            _ => unread.push(path),
        }
    }
}

/// Returns a warning for each value that no template names in any branch. There are none if a source is a
/// chart, since a chart may read any value.
pub fn unread_values(files: &[SourceFile], values: &Values) -> Vec<String> {
    if values.is_empty() || files.iter().any(|file| is_chart(&file.name)) {
        return Vec::new();
    }
    let environment = Environment::new();
    let templates = files.iter().filter(|file| is_template(&file.name));
    let read: BTreeSet<String> = templates
        .filter_map(|file| environment.template_from_str(&file.text).ok())
        .flat_map(|template| template.undeclared_variables(true))
        .collect();
    let mut unread = Vec::new();
    if !read.contains("values") {
        collect_unread(values, "values", &read, &mut unread);
    }
    let warning = |path: String| {
        let (parent, last) = path.split_at(path.rfind('.').map_or(0, |dot| dot + 1));
        let siblings = read.iter().filter_map(|name| name.strip_prefix(parent)?.split('.').next());
        let key = &path["values.".len()..];
        let advice = closest_match(last, siblings).map(|near| format!("; did you mean {near}?"));
        format!("no template reads the value {}{}", printable(key, 200), advice.unwrap_or_default())
    };
    unread.into_iter().take(MAX_UNREAD).map(warning).collect()
}

/// Returns, for each line of the output, the line of the template that ended it.
fn source_lines(text: &str, spans: &[OutputSpan]) -> Vec<usize> {
    let mut lines = Vec::new();
    let mut last = 1;
    for span in spans {
        let step = usize::from(span.kind() == OutputSpanKind::Raw);
        last = span.line();
        for _ in text[span.output_range()].matches('\n') {
            lines.push(last);
            last += step;
        }
    }
    lines.push(last);
    lines
}

/// Words a template error. The engine's own report lists the variables, which may be secrets.
fn explain(name: &str, source: &str, error: &Error, audience: Audience) -> Failure {
    let line = error.line().map(|line| format!(":{line}")).unwrap_or_default();
    let part =
        printable(error.range().and_then(|range| source.get(range)).unwrap_or_default(), 100);
    let problem = match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, detail) => {
            let what = detail
                .map_or_else(|| format!("`{part}` is undefined"), |detail| printable(detail, 200));
            let is_fact = what.contains("cluster.") || part.contains("cluster.");
            let advice = match audience {
                _ if !is_fact => "set it",
                Audience::AddonObject => {
                    "this is not known of the cluster; give it with a label, or the agent's --cluster-domain"
                }
                _ => "this is not known of the cluster; give it with --fact or --cluster-domain",
            };
            format!("{what}; {advice}, or use | default(...)")
        }
        (ErrorKind::OutOfFuel, _) => {
            format!("the template takes over {FUEL} steps, which is the limit")
        }
        (kind, Some(detail)) => format!("{kind}: {}", printable(detail, 200)),
        (kind, None) => format!("{kind} in `{part}`"),
    };
    Failure::input(format!("{name}{line}: {problem}"))
}
