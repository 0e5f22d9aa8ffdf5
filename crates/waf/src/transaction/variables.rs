//! Fills the variables from a request and its response.

use std::net::IpAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};

use super::secret::{is_secret_name, may_contain_value};
use super::summary::Summary;
use super::text_store::{TextId, TextStore};
use crate::body::{
    self, BodyError, BodyProcessor, ExceededLimit, FieldSink, Limits, MultipartFlags,
};
use crate::syntax::Config;
use crate::transformation::{PercentEncoding, percent_decode};
use crate::variable::{FieldCollection, Scalar};

/// The most values in a collection that does not hold arguments, such as XML attributes.
const MAX_FIELDS: usize = 100_000;
/// The limit on all names together. A JSON value's name is its whole path, so the names can be far longer
/// than the body.
const MAX_NAME_BYTES: usize = 8 << 20;

/// A request's head, as the client sent it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The method, such as `GET`.
    pub method: &'a str,
    /// The path and the query, exactly as the client sent them.
    pub raw_target: &'a str,
    /// The path and the query as the backend gets them, which may be without dot segments.
    pub target: &'a str,
    /// The protocol, such as `HTTP/1.1`.
    pub protocol: &'a str,
    /// The request's headers, including `Host`.
    pub headers: &'a HeaderMap,
    /// The client's address, which rules read as `REMOTE_ADDR`.
    pub client: IpAddr,
    /// The request's id, which rules read as `UNIQUE_ID`.
    pub id: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) key: Option<TextId>,
    pub(super) value: TextId,
}

impl Field {
    /// Returns the field as a variable such as `ARGS_NAMES` has it.
    pub(super) fn name_as_value(self) -> Self {
        Self { value: self.key.unwrap_or(self.value), ..self }
    }
}

pub(super) struct Variables {
    pub(super) texts: TextStore,
    /// The variables with one value. A variable that the request lacks is empty, and so is still tested.
    pub(super) scalars: [TextId; Scalar::COUNT],
    pub(super) lists: [Vec<Field>; FieldCollection::COUNT],
    /// For each collection, the summaries of its values and of its names.
    pub(super) summaries: [[Summary; 2]; FieldCollection::COUNT],
    pub(super) multipart_flags: MultipartFlags,
    pub(super) processor: Option<BodyProcessor>,
    /// The bytes that have been added since the budget was last raised for them.
    pub(super) bytes: usize,
    content_type: Option<HeaderValue>,
    max_arguments: usize,
    argument_bytes: usize,
    name_bytes: usize,
    file_bytes: usize,
    has_secret: bool,
}

impl FieldSink for Variables {
    fn add_field(
        &mut self,
        list: FieldCollection,
        name: &[u8],
        value: &[u8],
    ) -> Result<(), BodyError> {
        let is_argument = matches!(list, FieldCollection::QueryArgs | FieldCollection::BodyArgs);
        self.name_bytes += name.len();
        if is_argument && self.lists[FieldCollection::Args as usize].len() >= self.max_arguments {
            return Err(BodyError::OverLimit(ExceededLimit::Arguments { max: self.max_arguments }));
        } else if self.lists[list as usize].len() >= MAX_FIELDS {
            return Err(BodyError::OverLimit(ExceededLimit::Fields { max: MAX_FIELDS }));
        } else if self.name_bytes > MAX_NAME_BYTES {
            return Err(BodyError::OverLimit(ExceededLimit::Names {
                max_mib: MAX_NAME_BYTES >> 20,
            }));
        }
        let field = self.push(list, name, value);
        if is_argument {
            self.argument_bytes += name.len() + value.len();
            self.lists[FieldCollection::Args as usize].push(field);
        }
        Ok(())
    }

    fn add_file(&mut self, name: &[u8], filename: &[u8], bytes: usize) -> Result<(), BodyError> {
        self.file_bytes += bytes;
        self.add_field(FieldCollection::Files, name, filename)?;
        self.add_field(FieldCollection::FileSizes, name, bytes.to_string().as_bytes())
    }
}

fn decoded(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    percent_decode(text, PercentEncoding::Path, &mut out);
    out
}

impl Variables {
    fn push(&mut self, list: FieldCollection, name: &[u8], value: &[u8]) -> Field {
        let is_named_so = is_secret_name(name);
        let is_secret =
            is_named_so || matches!(list, FieldCollection::Cookies | FieldCollection::Xml);
        // A cookie without a `=` is parsed as a name, so that name may be the credential.
        let is_name_secret = is_named_so && may_contain_value(name)
            || list == FieldCollection::Cookies && value.is_empty();
        let field = Field {
            key: Some(self.texts.add(name, is_name_secret)),
            value: self.texts.add(value, is_secret),
        };
        self.lists[list as usize].push(field);
        self.has_secret |= is_secret;
        self.bytes += name.len() + value.len() + 2;
        field
    }

    pub(super) fn set(&mut self, scalar: Scalar, text: &[u8], is_secret: bool) {
        self.scalars[scalar as usize] = self.texts.add(text, is_secret);
        self.bytes += text.len();
    }

    fn set_number(&mut self, scalar: Scalar, number: usize) {
        self.scalars[scalar as usize] = self.texts.add_number(number);
    }

    pub(super) fn set_processor(&mut self, processor: Option<BodyProcessor>) {
        self.processor = processor;
        self.set(
            Scalar::BodyProcessor,
            processor.map_or("", BodyProcessor::name).as_bytes(),
            false,
        );
    }

    pub(super) fn fail(&mut self, message: &str) {
        self.set_number(Scalar::BodyError, 1);
        self.set(Scalar::BodyErrorMessage, message.as_bytes(), false);
    }

    /// Fills the variables from a request's head. Also returns the error in parsing the query, if any.
    pub(super) fn new(request: &Request<'_>, config: &Config) -> (Self, Option<BodyError>) {
        let mut texts = TextStore::new();
        let mut values = Self {
            scalars: [texts.add(b"", false); _],
            texts,
            lists: Default::default(),
            summaries: Default::default(),
            multipart_flags: MultipartFlags::default(),
            processor: None,
            bytes: 0,
            content_type: request.headers.get(header::CONTENT_TYPE).cloned(),
            max_arguments: config.arguments,
            argument_bytes: 0,
            name_bytes: 0,
            file_bytes: 0,
            has_secret: false,
        };
        let error = values.read_line(request).err();
        values.read_headers(request);
        values.set_processor(
            values.content_type.as_ref().and_then(|kind| BodyProcessor::of(kind.as_bytes())),
        );
        values.set(Scalar::Client, request.client.to_string().as_bytes(), false);
        values.set(Scalar::Id, request.id, false);
        values.set_number(Scalar::ArgsSize, values.argument_bytes);
        let zero = values.texts.add_number(0);
        [Scalar::BodyError, Scalar::IsPartial]
            .into_iter()
            .for_each(|scalar| values.scalars[scalar as usize] = zero);
        (values, error)
    }

    fn read_line(&mut self, request: &Request<'_>) -> Result<(), BodyError> {
        let (path, query) = request.target.split_once('?').unwrap_or((request.target, ""));
        let parsed = body::form(query.as_bytes(), FieldCollection::QueryArgs, self);
        let is_secret = self.has_secret || parsed.is_err();
        let filename = decoded(path.as_bytes());
        self.set(Scalar::Method, request.method.as_bytes(), false);
        self.set(Scalar::Protocol, request.protocol.as_bytes(), false);
        self.set(
            Scalar::Line,
            [request.method, request.raw_target, request.protocol].join(" ").as_bytes(),
            is_secret,
        );
        self.set(Scalar::RawUri, request.raw_target.as_bytes(), is_secret);
        match decoded(request.target.as_bytes()) {
            // One text is transformed and searched once.
            uri if uri == request.raw_target.as_bytes() => {
                self.scalars[Scalar::Uri as usize] = self.scalars[Scalar::RawUri as usize];
                self.bytes += uri.len();
            }
            uri => self.set(Scalar::Uri, &uri, is_secret),
        }
        self.set(Scalar::Filename, &filename, false);
        self.set(Scalar::Query, query.as_bytes(), is_secret);
        self.set(
            Scalar::Basename,
            filename.rsplit(|byte| b"/\\".contains(byte)).next().unwrap_or_default(),
            false,
        );
        parsed
    }

    fn read_headers(&mut self, request: &Request<'_>) {
        let host = request.headers.get(header::HOST).map(HeaderValue::as_bytes);
        self.lists[FieldCollection::Headers as usize].reserve(request.headers.len());
        if let Some(host) = host {
            let port =
                host.iter().rposition(|byte| *byte == b':').filter(|_| !host.ends_with(b"]"));
            self.set(Scalar::ServerName, &host[..port.unwrap_or(host.len())], false);
        }
        for (name, value) in request.headers {
            self.push(FieldCollection::Headers, name.as_str().as_bytes(), value.as_bytes());
            for cookie in
                value.as_bytes().split(|byte| *byte == b';').take_while(|_| name == header::COOKIE)
            {
                let (name, value) = body::split_pair(cookie);
                if !name.trim_ascii_start().is_empty() {
                    self.push(FieldCollection::Cookies, name.trim_ascii_start(), value);
                }
            }
        }
    }

    pub(super) fn read_body(
        &mut self,
        body: Bytes,
        is_whole: bool,
        config: &Config,
    ) -> Result<(), BodyError> {
        let content_type = self.content_type.take();
        let mut multipart_flags = MultipartFlags::default();
        let limits = Limits { depth: config.depth, no_files_limit: config.no_files_limit };
        self.has_secret = false;
        let parsed = match self.processor.filter(|_| !body.is_empty()) {
            Some(BodyProcessor::Form) => body::form(&body, FieldCollection::BodyArgs, self),
            Some(BodyProcessor::Json) => body::json(&body, limits, self),
            Some(BodyProcessor::Xml) => body::xml(&body, limits, self),
            Some(BodyProcessor::Multipart) => {
                let content_type = content_type.as_ref().map_or(&[][..], HeaderValue::as_bytes);
                body::multipart(&body, content_type, limits, &mut multipart_flags, self)
            }
            None => Ok(()),
        };
        self.multipart_flags = multipart_flags;
        self.set_number(Scalar::ArgsSize, self.argument_bytes);
        self.set_number(Scalar::FilesSize, self.file_bytes);
        self.set_number(Scalar::IsPartial, (!is_whole).into());
        if !body.is_empty() {
            let is_known =
                matches!(self.processor, Some(BodyProcessor::Form | BodyProcessor::Json))
                    && parsed.is_ok();
            self.bytes += body.len();
            self.set_number(Scalar::BodyLength, body.len());
            self.scalars[Scalar::Body as usize] =
                self.texts.add_body(body, self.has_secret || !is_known);
        }
        parsed
    }

    pub(super) fn read_response(&mut self, status: u16, headers: &HeaderMap) {
        self.set_number(Scalar::ResponseStatus, status.into());
        if let Some(kind) = headers.get(header::CONTENT_TYPE) {
            self.set(Scalar::ResponseType, kind.as_bytes(), false);
        }
        for (name, value) in headers {
            self.push(FieldCollection::ResponseHeaders, name.as_str().as_bytes(), value.as_bytes());
        }
    }
}
