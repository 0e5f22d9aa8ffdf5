//! The variables, and their names.

use self::Variable::{Multipart, Names, Persistent, Single, Values};
use crate::keyword::{KeywordError, named};

/// The only two XPaths that `XML` takes as its key.
pub(crate) const XML_TEXT: &str = "/*";
pub(crate) const XML_ATTRIBUTES: &str = "//@*";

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
    BodyProcessor,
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

/// An irregularity in a multipart body, which rules read as a `MULTIPART_*` variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MultipartFlag {
    Any,
    BoundaryQuoted,
    BoundaryWhitespace,
    DataAfter,
    DataBefore,
    HeaderFolding,
    InvalidQuoting,
    LfLine,
    MissingSemicolon,
    /// A flag that is never set, because its cause makes the body malformed here, or cannot occur.
    Never,
}

/// A collection of named values, such as the arguments or the headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FieldCollection {
    Args,
    BodyArgs,
    Cookies,
    FileSizes,
    Files,
    /// A collection that is always empty, because only `@geoLookup` would fill it.
    Geo,
    Headers,
    PartHeaders,
    QueryArgs,
    ResponseHeaders,
    Xml,
}

impl FieldCollection {
    pub(crate) const COUNT: usize = Self::Xml as usize + 1;
}

/// A collection whose variables outlast a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PersistentCollection {
    Global,
    Ip,
    Resource,
    Session,
    User,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variable {
    Single(Scalar),
    Multipart(MultipartFlag),
    Values(FieldCollection),
    Names(FieldCollection),
    Tx,
    Persistent(PersistentCollection),
    Matched,
    MatchedName,
    AllMatched,
    AllMatchedNames,
}

const VARIABLES: &[(&str, Variable)] = &[
    ("ARGS", Values(FieldCollection::Args)),
    ("ARGS_COMBINED_SIZE", Single(Scalar::ArgsSize)),
    ("ARGS_GET", Values(FieldCollection::QueryArgs)),
    ("ARGS_GET_NAMES", Names(FieldCollection::QueryArgs)),
    ("ARGS_NAMES", Names(FieldCollection::Args)),
    ("ARGS_POST", Values(FieldCollection::BodyArgs)),
    ("ARGS_POST_NAMES", Names(FieldCollection::BodyArgs)),
    ("DURATION", Single(Scalar::Duration)),
    ("FILES", Values(FieldCollection::Files)),
    ("FILES_COMBINED_SIZE", Single(Scalar::FilesSize)),
    ("FILES_NAMES", Names(FieldCollection::Files)),
    ("FILES_SIZES", Values(FieldCollection::FileSizes)),
    ("GEO", Values(FieldCollection::Geo)),
    ("GLOBAL", Persistent(PersistentCollection::Global)),
    ("INBOUND_DATA_ERROR", Single(Scalar::IsPartial)),
    ("IP", Persistent(PersistentCollection::Ip)),
    ("MATCHED_VAR", Variable::Matched),
    ("MATCHED_VAR_NAME", Variable::MatchedName),
    ("MATCHED_VARS", Variable::AllMatched),
    ("MATCHED_VARS_NAMES", Variable::AllMatchedNames),
    ("MULTIPART_BOUNDARY_QUOTED", Multipart(MultipartFlag::BoundaryQuoted)),
    ("MULTIPART_BOUNDARY_WHITESPACE", Multipart(MultipartFlag::BoundaryWhitespace)),
    ("MULTIPART_DATA_AFTER", Multipart(MultipartFlag::DataAfter)),
    ("MULTIPART_DATA_BEFORE", Multipart(MultipartFlag::DataBefore)),
    ("MULTIPART_FILE_LIMIT_EXCEEDED", Multipart(MultipartFlag::Never)),
    ("MULTIPART_FILENAME", Values(FieldCollection::Files)),
    ("MULTIPART_HEADER_FOLDING", Multipart(MultipartFlag::HeaderFolding)),
    ("MULTIPART_INVALID_HEADER_FOLDING", Multipart(MultipartFlag::Never)),
    ("MULTIPART_INVALID_PART", Multipart(MultipartFlag::Never)),
    ("MULTIPART_INVALID_QUOTING", Multipart(MultipartFlag::InvalidQuoting)),
    ("MULTIPART_LF_LINE", Multipart(MultipartFlag::LfLine)),
    ("MULTIPART_MISSING_SEMICOLON", Multipart(MultipartFlag::MissingSemicolon)),
    ("MULTIPART_PART_HEADERS", Values(FieldCollection::PartHeaders)),
    ("MULTIPART_STRICT_ERROR", Multipart(MultipartFlag::Any)),
    ("MULTIPART_UNMATCHED_BOUNDARY", Multipart(MultipartFlag::Never)),
    ("QUERY_STRING", Single(Scalar::Query)),
    ("REMOTE_ADDR", Single(Scalar::Client)),
    ("REMOTE_HOST", Single(Scalar::Client)),
    ("REQBODY_ERROR", Single(Scalar::BodyError)),
    ("REQBODY_ERROR_MSG", Single(Scalar::BodyErrorMessage)),
    ("REQBODY_PROCESSOR", Single(Scalar::BodyProcessor)),
    ("REQBODY_PROCESSOR_ERROR", Single(Scalar::BodyError)),
    ("REQBODY_PROCESSOR_ERROR_MSG", Single(Scalar::BodyErrorMessage)),
    ("REQUEST_BASENAME", Single(Scalar::Basename)),
    ("REQUEST_BODY", Single(Scalar::Body)),
    ("REQUEST_BODY_LENGTH", Single(Scalar::BodyLength)),
    ("REQUEST_COOKIES", Values(FieldCollection::Cookies)),
    ("REQUEST_COOKIES_NAMES", Names(FieldCollection::Cookies)),
    ("REQUEST_FILENAME", Single(Scalar::Filename)),
    ("REQUEST_HEADERS", Values(FieldCollection::Headers)),
    ("REQUEST_HEADERS_NAMES", Names(FieldCollection::Headers)),
    ("REQUEST_LINE", Single(Scalar::Line)),
    ("REQUEST_METHOD", Single(Scalar::Method)),
    ("REQUEST_PROTOCOL", Single(Scalar::Protocol)),
    ("REQUEST_URI", Single(Scalar::Uri)),
    ("REQUEST_URI_RAW", Single(Scalar::RawUri)),
    ("RESOURCE", Persistent(PersistentCollection::Resource)),
    ("RESPONSE_BODY", Single(Scalar::ResponseBody)),
    ("RESPONSE_CONTENT_TYPE", Single(Scalar::ResponseType)),
    ("RESPONSE_HEADERS", Values(FieldCollection::ResponseHeaders)),
    ("RESPONSE_HEADERS_NAMES", Names(FieldCollection::ResponseHeaders)),
    ("RESPONSE_STATUS", Single(Scalar::ResponseStatus)),
    ("SERVER_NAME", Single(Scalar::ServerName)),
    ("SESSION", Persistent(PersistentCollection::Session)),
    ("TIME_EPOCH", Single(Scalar::Time)),
    ("TX", Variable::Tx),
    ("UNIQUE_ID", Single(Scalar::Id)),
    ("USER", Persistent(PersistentCollection::User)),
    ("XML", Values(FieldCollection::Xml)),
];

impl Variable {
    pub(crate) fn named(name: &str) -> Result<Self, KeywordError> {
        named("variable", name, VARIABLES)
    }

    pub(crate) fn name(self) -> &'static str {
        VARIABLES.iter().find(|row| row.1 == self).map_or("", |row| row.0)
    }

    pub(crate) fn has_keys(self) -> bool {
        !matches!(self, Single(_) | Multipart(_) | Self::Matched | Self::MatchedName)
    }

    pub(crate) fn is_matched_var(self) -> bool {
        matches!(self, Self::Matched | Self::MatchedName | Self::AllMatched | Self::AllMatchedNames)
    }
}
