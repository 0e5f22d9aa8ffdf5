//! What can be wrong in a manifest.

/// A problem at a line of the text that was parsed.
#[derive(Debug)]
pub(super) struct ParseError {
    pub(super) line: usize,
    pub(super) problem: Problem,
}

impl ParseError {
    pub(super) fn new(line: usize, problem: Problem) -> Self {
        Self { line, problem }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("it is not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("it is not valid YAML: {}", .0.info())]
    Yaml(Box<granit_parser::ScanError>),
    #[error("it is not valid YAML: it ends too soon")]
    Truncated,
    #[error("it is not valid YAML")]
    UnexpectedEvent,
    #[error("put --- on a line of its own before each document")]
    MissingSeparator,
    #[error("it is nested over {limit} deep")]
    TooDeep { limit: usize },
    #[error(
        "there are too many values: up to here, with aliases written out, they would take over {limit_mib} MiB of memory; split the manifests over several runs"
    )]
    TooLarge { limit_mib: usize },
    #[error("an alias is inside its own anchor")]
    RecursiveAlias,
    #[error("a key must be text or a number; is this a template?")]
    ComplexKey,
    #[error("<< takes a map, or a list of maps")]
    InvalidMerge,
    #[error("a !!binary value must be base64")]
    InvalidBinary,
    #[error("the value is not a !!{tag}")]
    TagMismatch { tag: String },
    #[error("{text} is a number that JSON cannot hold; put it in quotes")]
    NotFinite { text: String },
    #[error("the object has no kind")]
    NoKind,
    #[error("this is not an object with an apiVersion and a kind")]
    NotAnObject,
}
