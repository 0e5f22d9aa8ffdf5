//! kubectl's JSONPath templates: text with paths, literals and ranges in braces.

use serde_json::Value;

use super::{ExpressionError, JsonPath, MAX_DEPTH, SyntaxError, check_size};

/// A path such as `.spec.replicas`, with or without braces.
#[derive(Debug, Clone)]
pub struct FieldPath(JsonPath);

impl std::str::FromStr for FieldPath {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        match JsonPath::starting(text)? {
            (path, "") => Ok(Self(path)),
            (_, rest) => Err(ExpressionError::new(
                text,
                text.len() - rest.len(),
                SyntaxError::TextAfterField,
            )),
        }
    }
}

impl FieldPath {
    /// Returns the selected values, or `None` if the path visits over a million.
    pub fn select<'a>(&self, object: &'a Value) -> Option<Vec<&'a Value>> {
        self.0.select(object)
    }
}

/// The template of `-o jsonpath=`.
#[derive(Debug, Clone)]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Values(Selection),
    Range(Selection, Vec<Part>),
}

#[derive(Debug, Clone)]
struct Selection {
    is_from_root: bool,
    /// The path, or `None` for the value that it would start at.
    path: Option<JsonPath>,
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn error(&self, problem: SyntaxError) -> ExpressionError {
        ExpressionError::new(self.text, self.text.len() - self.rest.len(), problem)
    }

    fn take(&mut self, start: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(start);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, start: &str) -> Result<(), ExpressionError> {
        let problem = SyntaxError::Expected { start: start.to_owned() };
        if self.take(start) { Ok(()) } else { Err(self.error(problem)) }
    }

    fn literal(&mut self, quote: char) -> Result<String, ExpressionError> {
        let mut literal = String::new();
        let mut characters = self.rest.chars();
        while let Some(next) = characters.next().filter(|next| *next != quote) {
            literal.extend(if next != '\\' {
                Some(next)
            } else {
                characters.next().map(unescaped)
            });
            self.rest = characters.as_str();
        }
        self.expect(&quote.to_string()).map(|()| literal)
    }

    fn selection(&mut self) -> Result<Selection, ExpressionError> {
        self.rest = self.rest.trim_start();
        let is_from_root = self.rest.starts_with('$');
        let after_start = self.rest.strip_prefix(['$', '@', '.']);
        if let Some(rest) = after_start.filter(|rest| rest.trim_start().starts_with('}')) {
            self.rest = rest;
            return Ok(Selection { is_from_root, path: None });
        }
        let lead = &self.text[..self.text.len() - self.rest.len()];
        let (path, rest) =
            JsonPath::starting(self.rest).map_err(|error| error.within(self.text, lead))?;
        self.rest = rest;
        Ok(Selection { is_from_root, path: Some(path) })
    }

    fn parts(&mut self, depth: usize) -> Result<Vec<Part>, ExpressionError> {
        if depth > MAX_DEPTH {
            return Err(self.error(SyntaxError::TooDeep { max: MAX_DEPTH }));
        }
        let mut parts = Vec::new();
        // As in kubectl, a range that has no end lasts to the end of the template.
        while let Some((text, rest)) = self.rest.split_once('{') {
            parts.push(Part::Text(text.to_owned()));
            self.rest = rest;
            if depth > 0 && self.take("end") {
                return self.expect("}").map(|()| parts);
            }
            let is_range = self.take("range ");
            let quote =
                ['"', '\''].into_iter().find(|quote| !is_range && self.take(&quote.to_string()));
            let part = match quote {
                Some(quote) => Part::Text(self.literal(quote)?),
                None => Part::Values(self.selection()?),
            };
            self.expect("}")?;
            parts.push(match part {
                Part::Values(selection) if is_range => {
                    Part::Range(selection, self.parts(depth + 1)?)
                }
                other => other,
            });
        }
        parts.push(Part::Text(std::mem::take(&mut self.rest).to_owned()));
        Ok(parts)
    }
}

fn unescaped(letter: char) -> char {
    match letter {
        'n' => '\n',
        't' => '\t',
        'r' => '\r',
        other => other,
    }
}

impl std::str::FromStr for Template {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        check_size(text)?;
        Parser { text, rest: text }.parts(0).map(Self)
    }
}

impl Selection {
    fn select<'a>(&self, root: &'a Value, current: &'a Value) -> Option<Vec<&'a Value>> {
        let start = if self.is_from_root { root } else { current };
        self.path.as_ref().map_or(Some(vec![start]), |path| path.select(start))
    }
}

type Show<'a> = &'a dyn Fn(&Value) -> String;

fn render(
    parts: &[Part],
    root: &Value,
    current: &Value,
    show: Show<'_>,
    out: &mut String,
) -> Option<()> {
    for part in parts {
        match part {
            Part::Text(text) => out.push_str(text),
            Part::Values(selection) => {
                let values = selection.select(root, current)?.into_iter().map(show);
                out.push_str(&Vec::from_iter(values).join(" "));
            }
            Part::Range(selection, body) => {
                for item in selection.select(root, current)? {
                    render(body, root, item, show, out)?;
                }
            }
        }
    }
    Some(())
}

impl Template {
    /// Fills the template in, with `show` writing each value. Returns `None` if a path visits over a million.
    pub fn render(&self, root: &Value, show: Show<'_>) -> Option<String> {
        let mut out = String::new();
        render(&self.0, root, root, show, &mut out).map(|()| out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_gives_what_kubectls_gives() {
        let list =
            serde_json::json!({"kind": "List", "items": [{"n": "a", "p": [1, 2]}, {"n": "b"}]});
        let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        for (text, expected) in [
            ("{.items[*].n}", "a b"),
            ("kind={.kind} {.missing}.", "kind=List ."),
            (r#"{range .items[*]}{.n}{"\t"}{.p}{'\n'}{end}!"#, "a\t[1,2]\nb\t\n!"),
            ("{range .items[*]}{range .p[*]}<{@}>{end}{.n}{end}", "<1><2>ab"),
            (r#"{.items[?(@.n=="b")].n}{"}"}"#, "b}"),
        ] {
            assert_eq!(text.parse::<Template>().unwrap().render(&list, &show).unwrap(), expected);
        }
        assert!("{.a} {.b".parse::<Template>().unwrap_err().to_string().contains("character 9"));
    }
}
