//! The variables, and their names.

use self::Variable::{Multipart, Names, One, Stored, Values};
use crate::problem::named;

/// A variable with one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scalar {
    ArgsSize,
    Basename,
    Body,
    BodyError,
    BodyErrorMessage,
    BodyLength,
    Client,
    Duration,
    Filename,
    FilesSize,
    Id,
    IsPartial,
    Line,
    Method,
    Processor,
    Protocol,
    Query,
    RawUri,
    ResponseBody,
    ResponseStatus,
    ResponseType,
    ServerName,
    Time,
    Uri,
}

impl Scalar {
    pub(crate) const COUNT: usize = Self::Uri as usize + 1;
}

/// What is odd about a multipart body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Oddity {
    Any,
    BoundaryQuoted,
    BoundaryWhitespace,
    DataAfter,
    DataBefore,
    HeaderFolding,
    InvalidQuoting,
    LfLine,
    MissingSemicolon,
    /// What makes the body malformed here, or cannot happen.
    Never,
}

/// Values with names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum List {
    Args,
    BodyArgs,
    Cookies,
    FileSizes,
    Files,
    /// Always empty, as only `@geoLookup` would fill it.
    Geo,
    Headers,
    PartHeaders,
    QueryArgs,
    ResponseHeaders,
    Xml,
}

impl List {
    pub(crate) const COUNT: usize = Self::Xml as usize + 1;
}

/// Variables that outlast a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Collection {
    Global,
    Ip,
    Resource,
    Session,
    User,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variable {
    One(Scalar),
    Multipart(Oddity),
    Values(List),
    Names(List),
    Tx,
    Stored(Collection),
    Matched,
    MatchedName,
    AllMatched,
    AllMatchedNames,
}

const VARIABLES: &[(&str, Variable)] = &[
    ("ARGS", Values(List::Args)),
    ("ARGS_COMBINED_SIZE", One(Scalar::ArgsSize)),
    ("ARGS_GET", Values(List::QueryArgs)),
    ("ARGS_GET_NAMES", Names(List::QueryArgs)),
    ("ARGS_NAMES", Names(List::Args)),
    ("ARGS_POST", Values(List::BodyArgs)),
    ("ARGS_POST_NAMES", Names(List::BodyArgs)),
    ("DURATION", One(Scalar::Duration)),
    ("FILES", Values(List::Files)),
    ("FILES_COMBINED_SIZE", One(Scalar::FilesSize)),
    ("FILES_NAMES", Names(List::Files)),
    ("FILES_SIZES", Values(List::FileSizes)),
    ("GEO", Values(List::Geo)),
    ("GLOBAL", Stored(Collection::Global)),
    ("INBOUND_DATA_ERROR", One(Scalar::IsPartial)),
    ("IP", Stored(Collection::Ip)),
    ("MATCHED_VAR", Variable::Matched),
    ("MATCHED_VAR_NAME", Variable::MatchedName),
    ("MATCHED_VARS", Variable::AllMatched),
    ("MATCHED_VARS_NAMES", Variable::AllMatchedNames),
    ("MULTIPART_BOUNDARY_QUOTED", Multipart(Oddity::BoundaryQuoted)),
    ("MULTIPART_BOUNDARY_WHITESPACE", Multipart(Oddity::BoundaryWhitespace)),
    ("MULTIPART_DATA_AFTER", Multipart(Oddity::DataAfter)),
    ("MULTIPART_DATA_BEFORE", Multipart(Oddity::DataBefore)),
    ("MULTIPART_FILE_LIMIT_EXCEEDED", Multipart(Oddity::Never)),
    ("MULTIPART_FILENAME", Values(List::Files)),
    ("MULTIPART_HEADER_FOLDING", Multipart(Oddity::HeaderFolding)),
    ("MULTIPART_INVALID_HEADER_FOLDING", Multipart(Oddity::Never)),
    ("MULTIPART_INVALID_PART", Multipart(Oddity::Never)),
    ("MULTIPART_INVALID_QUOTING", Multipart(Oddity::InvalidQuoting)),
    ("MULTIPART_LF_LINE", Multipart(Oddity::LfLine)),
    ("MULTIPART_MISSING_SEMICOLON", Multipart(Oddity::MissingSemicolon)),
    ("MULTIPART_PART_HEADERS", Values(List::PartHeaders)),
    ("MULTIPART_STRICT_ERROR", Multipart(Oddity::Any)),
    ("MULTIPART_UNMATCHED_BOUNDARY", Multipart(Oddity::Never)),
    ("QUERY_STRING", One(Scalar::Query)),
    ("REMOTE_ADDR", One(Scalar::Client)),
    ("REMOTE_HOST", One(Scalar::Client)),
    ("REQBODY_ERROR", One(Scalar::BodyError)),
    ("REQBODY_ERROR_MSG", One(Scalar::BodyErrorMessage)),
    ("REQBODY_PROCESSOR", One(Scalar::Processor)),
    ("REQBODY_PROCESSOR_ERROR", One(Scalar::BodyError)),
    ("REQBODY_PROCESSOR_ERROR_MSG", One(Scalar::BodyErrorMessage)),
    ("REQUEST_BASENAME", One(Scalar::Basename)),
    ("REQUEST_BODY", One(Scalar::Body)),
    ("REQUEST_BODY_LENGTH", One(Scalar::BodyLength)),
    ("REQUEST_COOKIES", Values(List::Cookies)),
    ("REQUEST_COOKIES_NAMES", Names(List::Cookies)),
    ("REQUEST_FILENAME", One(Scalar::Filename)),
    ("REQUEST_HEADERS", Values(List::Headers)),
    ("REQUEST_HEADERS_NAMES", Names(List::Headers)),
    ("REQUEST_LINE", One(Scalar::Line)),
    ("REQUEST_METHOD", One(Scalar::Method)),
    ("REQUEST_PROTOCOL", One(Scalar::Protocol)),
    ("REQUEST_URI", One(Scalar::Uri)),
    ("REQUEST_URI_RAW", One(Scalar::RawUri)),
    ("RESOURCE", Stored(Collection::Resource)),
    ("RESPONSE_BODY", One(Scalar::ResponseBody)),
    ("RESPONSE_CONTENT_TYPE", One(Scalar::ResponseType)),
    ("RESPONSE_HEADERS", Values(List::ResponseHeaders)),
    ("RESPONSE_HEADERS_NAMES", Names(List::ResponseHeaders)),
    ("RESPONSE_STATUS", One(Scalar::ResponseStatus)),
    ("SERVER_NAME", One(Scalar::ServerName)),
    ("SESSION", Stored(Collection::Session)),
    ("TIME_EPOCH", One(Scalar::Time)),
    ("TX", Variable::Tx),
    ("UNIQUE_ID", One(Scalar::Id)),
    ("USER", Stored(Collection::User)),
    ("XML", Values(List::Xml)),
];

impl Variable {
    pub(crate) fn named(name: &str) -> Result<Self, String> {
        named("variable", name, VARIABLES)
    }

    pub(crate) fn name(self) -> &'static str {
        VARIABLES.iter().find(|row| row.1 == self).map_or("", |row| row.0)
    }

    pub(crate) fn has_keys(self) -> bool {
        !matches!(self, One(_) | Multipart(_) | Self::Matched | Self::MatchedName)
    }

    pub(crate) fn is_of_a_match(self) -> bool {
        matches!(self, Self::Matched | Self::MatchedName | Self::AllMatched | Self::AllMatchedNames)
    }
}
