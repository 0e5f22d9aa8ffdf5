//! kubectl's dialect of JSONPath, as far as it selects values.

use std::cmp::Ordering;

use serde_json::Value;

use super::{ExpressionError, MAX_DEPTH, SyntaxError, check_size};

/// The most values that one evaluation may visit.
const BUDGET: usize = 1_000_000;
const OPERATORS: [(&str, &[Ordering]); 6] = [
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];

#[derive(Debug, Clone)]
pub(crate) struct JsonPath(Vec<Step>);

#[derive(Debug, Clone)]
enum Step {
    Field(String),
    /// A key in brackets. If there is no such key, its dots separate fields, as they always do for kubectl.
    Quoted(String),
    Children,
    /// Selects a value and everything nested in it.
    Descendants,
    Index(i64),
    Slice(Option<i64>, Option<i64>, usize),
    Union(Vec<Step>),
    Filter(Operand, Option<(&'static [Ordering], Operand)>),
}

#[derive(Debug, Clone)]
enum Operand {
    Path(JsonPath),
    Literal(Value),
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn error_at<T>(&self, problem: SyntaxError) -> Result<T, ExpressionError> {
        Err(ExpressionError::new(self.text, self.at, problem))
    }

    fn skip_spaces(&mut self) {
        self.at = self.text.len() - self.rest().trim_start().len();
    }

    fn take(&mut self, start: &str) -> bool {
        let is_present = self.rest().starts_with(start);
        self.at += if is_present { start.len() } else { 0 };
        is_present
    }

    fn expect(&mut self, start: &str) -> Result<(), ExpressionError> {
        self.skip_spaces();
        if self.take(start) {
            Ok(())
        } else {
            self.error_at(SyntaxError::Expected { start: start.to_owned() })
        }
    }

    /// Reads up to the first character for which `ends` holds. A backslash escapes the next character.
    fn word(&mut self, ends: impl Fn(char) -> bool) -> String {
        let mut word = String::new();
        let mut characters = self.rest().chars();
        while let Some(next) = characters.next().filter(|next| !ends(*next)) {
            word.extend(if next == '\\' { characters.next() } else { Some(next) });
            self.at = self.text.len() - characters.as_str().len();
        }
        word
    }

    fn quoted(&mut self) -> Result<Option<String>, ExpressionError> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) else {
            return Ok(None);
        };
        let text = self.word(|next| quote.starts_with(next));
        self.expect(quote).map(|()| Some(text))
    }

    fn field(&mut self) -> Result<Step, ExpressionError> {
        match self.word(|next| next.is_whitespace() || ".,[]${}@()=!<>".contains(next)) {
            name if name.is_empty() => self.error_at(SyntaxError::ExpectedField),
            name if name == "*" => Ok(Step::Children),
            name => Ok(Step::Field(name)),
        }
    }

    fn integer(&mut self) -> Result<Option<i64>, ExpressionError> {
        self.skip_spaces();
        let digits = self.word(|next| !next.is_ascii_digit() && next != '-');
        (!digits.is_empty())
            .then(|| digits.parse().or_else(|_| self.error_at(SyntaxError::NotAnInteger)))
            .transpose()
    }

    fn subscript(&mut self) -> Result<Step, ExpressionError> {
        self.skip_spaces();
        if let Some(name) = self.quoted()? {
            return Ok(Step::Quoted(name));
        }
        if self.take("*") {
            return Ok(Step::Slice(None, None, 1));
        }
        let start = self.integer()?;
        if !self.take(":") {
            return start.map_or_else(
                || self.error_at(SyntaxError::ExpectedSubscript),
                |index| Ok(Step::Index(index)),
            );
        }
        let end = self.integer()?;
        let stride = if self.take(":") { self.integer()? } else { None };
        let stride = usize::try_from(stride.unwrap_or(1)).ok().filter(|stride| *stride > 0);
        stride.map_or_else(
            || self.error_at(SyntaxError::InvalidStep),
            |stride| Ok(Step::Slice(start, end, stride)),
        )
    }

    fn operand(&mut self, depth: usize) -> Result<Operand, ExpressionError> {
        self.skip_spaces();
        if self.take("@") || self.rest().starts_with('.') {
            return self.path(depth + 1).map(Operand::Path);
        }
        if let Some(text) = self.quoted()? {
            return Ok(Operand::Literal(text.into()));
        }
        let began = self.at;
        match self.word(|next| next.is_whitespace() || ")]=!<>".contains(next)).parse() {
            Ok(value @ (Value::Bool(_) | Value::Number(_))) => Ok(Operand::Literal(value)),
            _ => Err(ExpressionError::new(self.text, began, SyntaxError::ExpectedOperand)),
        }
    }

    fn bracket(&mut self, depth: usize) -> Result<Step, ExpressionError> {
        let step = if self.take("?(") {
            let left = self.operand(depth)?;
            self.skip_spaces();
            let operator = OPERATORS.into_iter().find(|(operator, _)| self.take(operator));
            let test =
                operator.map(|(_, passing)| Ok((passing, self.operand(depth)?))).transpose()?;
            if test.is_none() && self.rest().starts_with('=') {
                return self.error_at(SyntaxError::SingleEquals);
            }
            self.expect(")").map(|()| Step::Filter(left, test))?
        } else {
            let mut steps = vec![self.subscript()?];
            while self.take(",") {
                steps.push(self.subscript()?);
            }
            if steps.len() == 1 { steps.remove(0) } else { Step::Union(steps) }
        };
        self.expect("]").map(|()| step)
    }

    fn path(&mut self, depth: usize) -> Result<JsonPath, ExpressionError> {
        if depth > MAX_DEPTH {
            return self.error_at(SyntaxError::TooDeep { max: MAX_DEPTH });
        }
        let mut steps = Vec::new();
        if depth == 0 && self.rest().starts_with(char::is_alphabetic) {
            steps.push(self.field()?);
        }
        loop {
            if self.take("[") {
                steps.push(self.bracket(depth)?);
            } else if self.take(".") {
                steps.extend(self.take(".").then_some(Step::Descendants));
                if !self.rest().starts_with('[') {
                    steps.push(self.field()?);
                }
            } else {
                return Ok(JsonPath(steps));
            }
        }
    }
}

fn children(value: &Value) -> Vec<&Value> {
    value.as_object().map_or_else(
        || value.as_array().into_iter().flatten().collect(),
        |fields| fields.values().collect(),
    )
}

impl Operand {
    fn first<'a>(&'a self, of: &'a Value, budget: &mut usize) -> Option<Option<&'a Value>> {
        match self {
            Self::Literal(value) => Some(Some(value)),
            Self::Path(path) => Some(path.select_within(of, budget)?.first().copied()),
        }
    }
}

impl Step {
    /// Adds the values that this step selects to `found`. Returns `None` once the budget in `budget` is spent.
    fn apply<'a>(
        &self,
        value: &'a Value,
        found: &mut Vec<&'a Value>,
        budget: &mut usize,
    ) -> Option<()> {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        let before = found.len();
        let place = |index: i64| {
            let distance = usize::try_from(index.unsigned_abs()).unwrap_or(usize::MAX);
            if index < 0 { items.len().checked_sub(distance) } else { Some(distance) }
        };
        match self {
            Self::Field(name) => found.extend(value.get(name)),
            Self::Quoted(name) => found
                .extend(value.get(name).or_else(|| name.split('.').try_fold(value, Value::get))),
            Self::Children => found.extend(children(value)),
            Self::Descendants => {
                found.push(value);
                *budget = budget.checked_sub(1)?;
                return children(value)
                    .into_iter()
                    .try_for_each(|child| self.apply(child, found, budget));
            }
            Self::Index(index) => found.extend(place(*index).and_then(|at| items.get(at))),
            Self::Slice(start, end, stride) => {
                let bound = |index: &Option<i64>, otherwise| {
                    index.map_or(otherwise, |index| place(index).unwrap_or(0))
                };
                found.extend(
                    items
                        .iter()
                        .take(bound(end, items.len()))
                        .skip(bound(start, 0))
                        .step_by(*stride),
                );
            }
            Self::Union(steps) => {
                return steps.iter().try_for_each(|step| step.apply(value, found, budget));
            }
            Self::Filter(one, test) => {
                for item in items {
                    let passes = match (one.first(item, budget)?, test) {
                        (Some(one), Some((passing, other))) => other
                            .first(item, budget)?
                            .and_then(|other| compare(one, other))
                            .is_some_and(|order| passing.contains(&order)),
                        (one, None) => one.is_some(),
                        (None, _) => false,
                    };
                    found.extend(passes.then_some(item));
                }
                *budget = budget.checked_sub(items.len())?;
            }
        }
        *budget = budget.checked_sub(1 + found.len() - before)?;
        Some(())
    }
}

fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    match (one, other) {
        (Value::String(one), Value::String(other)) => Some(one.cmp(other)),
        (Value::Bool(one), Value::Bool(other)) => Some(one.cmp(other)),
        _ => one.as_f64()?.partial_cmp(&other.as_f64()?),
    }
}

impl JsonPath {
    /// Parses the path at the start of `text`, with or without braces. Also returns the text after the path.
    pub(crate) fn starting(text: &str) -> Result<(Self, &str), ExpressionError> {
        check_size(text)?;
        let mut parser = Parser { text, at: 0 };
        // If the user quoted the path twice, the shell has left one pair of quotes.
        let quote = ["'", "\""].into_iter().find(|quote| parser.take(quote));
        let is_braced = parser.take("{");
        parser.skip_spaces();
        let _ = parser.take("$") || parser.take("@");
        let path = parser.path(0)?;
        if path.0.is_empty() {
            return parser.error_at(SyntaxError::ExpectedPath);
        }
        is_braced.then_some("}").into_iter().chain(quote).try_for_each(|end| parser.expect(end))?;
        Ok((path, parser.rest()))
    }

    pub(crate) fn may_read_status(&self) -> bool {
        !matches!(self.0.first(), Some(Step::Field(name)) if name != "status")
    }

    /// Returns the values that the path selects, or `None` if the evaluation exceeds its budget.
    pub(crate) fn select<'a>(&self, object: &'a Value) -> Option<Vec<&'a Value>> {
        self.select_within(object, &mut { BUDGET })
    }

    fn select_within<'a>(&self, root: &'a Value, budget: &mut usize) -> Option<Vec<&'a Value>> {
        self.0.iter().try_fold(vec![root], |values, step| {
            let mut found = Vec::new();
            values
                .into_iter()
                .try_for_each(|value| step.apply(value, &mut found, budget))
                .map(|()| found)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_syntax_error_has_its_position() {
        for (text, expected) in [
            ("{.status.phase", "at character 15: a } should come here"),
            ("{.status..}", "at character 11: a field's name"),
            ("{.a[?(@.type==Ready)]}", "at character 15: @.FIELD, a number or text in quotes"),
            ("{.a[?(@.type=\"x\")]}", "at character 13: write =="),
            ("{.é[x]}", "at character 5: an index"),
            ("{.a[::0]}", "above 0"),
            ("{.a['b]}", "a ' should come here"),
            ("{}", "a path such as"),
            (&".a[?(@".repeat(100), "nested over 32 deep"),
        ] {
            let message = JsonPath::starting(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn any_text_is_refused_or_evaluated_within_its_budget() {
        let object = (0..12).fold(json!(1), |inner, _| json!({"a": [inner, 2], "b": "x"}));
        assert!(JsonPath::starting(&"..*".repeat(12)).unwrap().0.select(&object).is_none());
        let pieces = [
            ".",
            "..",
            "a",
            "b",
            "*",
            "[",
            "]",
            "[0]",
            "[-1]",
            "[:]",
            "[?(@",
            ")]",
            "==",
            "<",
            "'x'",
            "2",
            ",",
            ":",
            "-",
            "\\",
            "é",
            " ",
            "99999999999999999999",
        ];
        let mut random = fastrand::Rng::with_seed(5);
        let mut selecting = 0;
        for _ in 0..30_000 {
            let text: String =
                (0..random.usize(1..9)).map(|_| random.choice(pieces).unwrap()).collect();
            match JsonPath::starting(&text) {
                Ok((path, _)) => {
                    selecting +=
                        usize::from(path.select(&object).is_some_and(|found| !found.is_empty()))
                }
                Err(error) => {
                    assert!(error.into_failure("here").excerpt[1].len() <= text.chars().count() + 1)
                }
            }
        }
        assert!(selecting > 1000);
    }
}
