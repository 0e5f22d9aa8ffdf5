//! A CEL expression that chooses objects.

use serde_json::Value;

use super::{Cel, ExpressionError};

/// Chooses objects by a CEL expression, with the variables and the limits of `--for cel=`.
#[derive(Debug, Clone)]
pub struct ObjectFilter(Cel);

/// What an [`ObjectFilter`] says of one object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FilterResult {
    /// The expression is true or false.
    Decided(bool),
    /// The expression reads a field that the object lacks. The string says which.
    MissingField(String),
    /// The expression has no value for another reason, which the string gives.
    Failed(String),
}

impl std::str::FromStr for ObjectFilter {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        text.parse().map(Self)
    }
}

impl ObjectFilter {
    /// Evaluates the expression for one object.
    pub fn test(&self, object: &Value) -> FilterResult {
        match self.0.holds(object) {
            Ok(holds) => FilterResult::Decided(holds),
            Err(error) if error.is_missing() => FilterResult::MissingField(error.to_string()),
            Err(error) => FilterResult::Failed(error.to_string()),
        }
    }
}
