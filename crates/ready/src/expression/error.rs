//! Why an expression cannot be parsed, or has no value for an object.

use std::fmt;

use towline_api::printable;
use towline_runtime::Failure;

/// The number of characters shown on each side of an error.
const CONTEXT: usize = 40;

/// A syntax error in an expression or a condition, with its position.
#[derive(Debug)]
pub struct ExpressionError {
    problem: SyntaxError,
    text: String,
    /// The position of the error, in characters.
    at: usize,
}

impl ExpressionError {
    /// Creates an error at the byte offset `at` of `text`.
    pub(crate) fn new(text: &str, at: usize, problem: SyntaxError) -> Self {
        let at = text[..text.floor_char_boundary(at)].chars().count();
        Self { problem, text: text.to_owned(), at }
    }

    /// Moves the error into the longer text `whole`, in which the expression comes after `lead`.
    pub(crate) fn within(self, whole: &str, lead: &str) -> Self {
        Self { text: whole.to_owned(), at: self.at + lead.chars().count(), ..self }
    }

    /// Returns a failure whose excerpt points at the error. `place` says where the expression was given.
    pub fn into_failure(self, place: impl fmt::Display) -> Failure {
        let start = self.at.saturating_sub(CONTEXT);
        let shown: String = self
            .text
            .chars()
            .skip(start)
            .take(2 * CONTEXT)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let excerpt = vec![shown, format!("{}^", " ".repeat(self.at - start))];
        Failure { excerpt, ..Failure::input(format!("{place}, {self}")) }
    }
}

impl fmt::Display for ExpressionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at character {}: {}", self.at + 1, printable(&self.problem.to_string(), 300))
    }
}

impl std::error::Error for ExpressionError {}

/// What is wrong at one place of a CEL expression, a JSONPath or a condition.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SyntaxError {
    #[error("a {start} should come here")]
    Expected { start: String },
    #[error("a field's name should come here")]
    ExpectedField,
    #[error("that was not a whole number")]
    NotAnInteger,
    #[error("an index, *, a name in quotes or ?(…) should come here")]
    ExpectedSubscript,
    #[error("the step must be above 0")]
    InvalidStep,
    #[error("@.FIELD, a number or text in quotes should come here; did the shell take the quotes?")]
    ExpectedOperand,
    #[error("write == here")]
    SingleEquals,
    #[error("it is nested over {max} deep")]
    TooDeep { max: usize },
    #[error("a path such as {{.status.phase}} should come here")]
    ExpectedPath,
    #[error("it has over {max} operations within each other")]
    TooManyOperations { max: usize },
    #[error("towline has no such type")]
    UnknownType,
    #[error("it cannot be read: {error}")]
    NoParserThread { error: std::io::Error },
    #[error("it is not CEL")]
    NotCel,
    #[error("it is over the limit of {max} bytes")]
    TooLong { max: usize },
    #[error("a condition's type should come here")]
    ExpectedConditionType,
    #[error("True, False or Unknown should come here")]
    ExpectedConditionStatus,
    #[error("a value should come here; for an empty one, use cel=")]
    ExpectedValue,
    #[error("=VALUE, or nothing, should follow the path")]
    TextAfterPath,
    #[error("the path should end here")]
    TextAfterField,
    #[error("=CIDR should come here, as in no-pod-endpoints=10.244.0.0/16")]
    ExpectedNetworks,
    #[error("= and what to wait for should come here")]
    ExpectedArgument,
    #[error("{known} takes no value")]
    UnexpectedValue { known: String },
    #[error("this is about a cluster, and only --for takes it")]
    ClusterCondition,
    #[error("a network such as 10.244.0.0/16 or fd00::/64 should come here")]
    InvalidNetwork,
    #[error("there is no variable {name}; did you mean {}?", variable_hint(name, suggestion.as_deref()))]
    UnknownVariable { name: String, suggestion: Option<String> },
    #[error("there is no function {name} with these arguments{}", hint(suggestion.as_deref()))]
    UnknownFunction { name: String, suggestion: Option<String> },
    /// The message is the CEL parser's.
    #[error("{message}")]
    CelGrammar { message: String },
    #[error("did you mean {suggestion}?")]
    MisspeltForm { suggestion: String },
    #[error("use one of {}, as in condition={form}", known.join(", "))]
    UnknownForm { form: String, known: &'static [&'static str] },
}

fn hint(suggestion: Option<&str>) -> String {
    suggestion.map(|closest| format!("; did you mean {closest}?")).unwrap_or_default()
}

fn variable_hint(name: &str, suggestion: Option<&str>) -> String {
    suggestion.map_or_else(|| format!("self.{name}, or the text '{name}'"), str::to_owned)
}

/// Why a CEL expression has no value for an object.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EvaluationError {
    #[error("there is no field {key}")]
    MissingField { key: String },
    #[error("there is no field at that index")]
    MissingIndex,
    #[error("in {function}, {message}")]
    Function { function: String, message: String },
    #[error("{signature}")]
    NoOverload { signature: String },
    #[error("it divides by zero")]
    DivisionByZero,
    #[error("an operation does not fit the types of its values")]
    TypeMismatch,
    #[error("it gives a {found}, and not true or false")]
    NotBoolean { found: String },
    #[error(transparent)]
    Declaration(cel::DeclarationError),
}

impl EvaluationError {
    /// Whether the expression reads something that is not there, or not yet.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::MissingField { .. } | Self::MissingIndex)
    }
}
