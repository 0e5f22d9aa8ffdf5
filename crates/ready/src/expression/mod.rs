//! CEL and JSONPath, in which users write conditions and queries. An expression is checked before it is used.

mod cel;
mod conditions;
mod error;
mod filter;
mod jsonpath;
mod template;

pub(crate) use self::cel::Cel;
pub use self::error::ExpressionError;
pub(crate) use self::error::{EvaluationError, SyntaxError};
pub use self::filter::{FilterResult, ObjectFilter};
pub(crate) use self::jsonpath::JsonPath;
pub use self::template::{FieldPath, Template};

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 32;

fn check_size(text: &str) -> Result<(), ExpressionError> {
    match text.len() {
        ..=MAX_BYTES => Ok(()),
        _ => Err(ExpressionError::new(text, MAX_BYTES, SyntaxError::TooLong { max: MAX_BYTES })),
    }
}
