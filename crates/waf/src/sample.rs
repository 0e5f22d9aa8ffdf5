//! A request that is written in a file, to try rules on.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use memchr::memmem;
use towline_runtime::files::decode;

use crate::body::BodyProcessor;
use crate::diagnostic::{Diagnostic, Location};
use crate::firewall::Firewall;
use crate::report::{Report, ReportDetail};
use crate::syntax::EngineMode;
use crate::transaction::{BodyExtent, Request, Transaction};

const MAX_HEADERS: usize = 1000;
/// The default client address, from the range that is reserved for examples.
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// A request that is written in a file, as `towline waf check` reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SampleRequest {
    /// The request's method.
    pub method: Method,
    /// The path and the query, as the client sends them.
    pub target: String,
    /// The target that the backend gets, if it differs from `target`.
    pub resolved_target: Option<String>,
    /// The protocol, such as `HTTP/1.1`.
    pub protocol: String,
    /// The headers, with a `Content-Length` that fits the body.
    pub headers: HeaderMap,
    /// The body, as a client would send it.
    pub body: Bytes,
    /// The client's address, which is 192.0.2.1 unless the caller changes it.
    pub client: IpAddr,
}

/// The body of a request file.
enum SampleBody<'a> {
    Text(String),
    Binary(&'a [u8]),
}

/// Splits a request file into its head, as text, and its body. If the file is not text, the body stays as
/// it is.
fn split(file: &[u8]) -> (String, SampleBody<'_>) {
    if let Some(text) = decode(file) {
        let start = text.len() - text.trim_start().len();
        let (head, body) =
            text.split_at(text[start..].find("\n\n").map_or(text.len(), |at| start + at + 2));
        return (head.to_owned(), SampleBody::Text(body.to_owned()));
    }
    let ends = [&b"\r\n\r\n"[..], b"\n\n"]
        .map(|end| memmem::find(file, end).map(|at| (at, at + end.len())));
    let (head, body) = ends.into_iter().flatten().min().unwrap_or((file.len(), file.len()));
    (String::from_utf8_lossy(&file[..head]).into_owned(), SampleBody::Binary(&file[body..]))
}

impl SampleRequest {
    /// Returns whether the file begins with a request line, which a file of rules never does.
    pub fn is_likely(file: &[u8]) -> bool {
        let head = split(file).0;
        let mut words = head.split_whitespace();
        words.next().is_some_and(|method| method.bytes().all(|byte| byte.is_ascii_uppercase()))
            && words
                .next()
                .is_some_and(|target| target.starts_with(['/', '*']) || target.contains("://"))
    }

    /// Parses a request line, headers, an empty line and a body. `Content-Length` is set to the body's
    /// length.
    ///
    /// `name` is the file name that errors show.
    pub fn parse(name: &str, file: &[u8]) -> Result<Self, Diagnostic> {
        let diagnostic =
            |line: u32, text: &str| Location { file: name.into(), line }.diagnostic(text);
        let (head, body) = split(file);
        let mut lines = head.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        let (first, number) = lines.next().unwrap_or(("", 1));
        let wrong = || {
            diagnostic(number, "a request begins with a line such as GET /search?q=a%20b HTTP/1.1")
        };
        let (method, target, protocol) = match first.split_whitespace().collect::<Vec<_>>()[..] {
            [method, target] => (method, target, "HTTP/1.1"),
            [method, target, "HTTP/2"] => (method, target, "HTTP/2.0"),
            [method, target, protocol] if protocol.starts_with("HTTP/") => {
                (method, target, protocol)
            }
            _ => return Err(wrong()),
        };
        let mut headers = HeaderMap::new();
        for (count, (line, number)) in lines.enumerate() {
            let header =
                line.split_once(':').filter(|_| count < MAX_HEADERS).and_then(|(name, value)| {
                    Some((
                        name.parse::<HeaderName>().ok()?,
                        HeaderValue::from_bytes(value.trim().as_bytes()).ok()?,
                    ))
                });
            let cause = "this is no header like Name: value; an empty line comes before the body";
            header
                .map(|(name, value)| headers.append(name, value))
                .ok_or_else(|| diagnostic(number, cause))?;
            if headers.contains_key(header::TRANSFER_ENCODING) {
                let advice = "leave Transfer-Encoding out, and write the body without chunks";
                return Err(diagnostic(number, advice));
            }
        }
        let target = match target.split_once("://").filter(|_| !target.starts_with('/')) {
            Some((_, rest)) => {
                let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                headers.entry(header::HOST).or_insert(host.parse().map_err(|_| wrong())?);
                format!("{}{path}", if path.starts_with('/') { "" } else { "/" })
            }
            None if target.starts_with(['/', '*']) => target.to_owned(),
            None => return Err(wrong()),
        };
        let kind =
            headers.get(header::CONTENT_TYPE).and_then(|kind| BodyProcessor::of(kind.as_bytes()));
        let body: Bytes = match body {
            SampleBody::Text(text) if kind == Some(BodyProcessor::Multipart) => {
                text.replace('\n', "\r\n").into()
            }
            SampleBody::Text(text) => text.trim_end_matches('\n').to_owned().into(),
            SampleBody::Binary(bytes) => bytes.to_vec().into(),
        };
        if !body.is_empty() || method == Method::POST {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let method = method.parse().map_err(|_| wrong())?;
        Ok(Self {
            method,
            target,
            resolved_target: None,
            protocol: protocol.to_owned(),
            headers,
            body,
            client: CLIENT,
        })
    }

    pub(crate) fn served_target(&self) -> &str {
        self.resolved_target.as_ref().unwrap_or(&self.target)
    }

    /// Begins a transaction and runs phases 1 and 2, as the edge does before it calls the backend.
    pub fn begin(&self, firewall: &Arc<Firewall>, mode: EngineMode) -> Transaction {
        let request = Request {
            method: self.method.as_str(),
            raw_target: &self.target,
            target: self.served_target(),
            protocol: &self.protocol,
            headers: &self.headers,
            client: self.client,
            id: b"0123456789abcdef0123456789abcdef",
        };
        let mut transaction =
            Transaction::begin(firewall.clone(), mode, &request, ReportDetail::Targets);
        transaction.process_request_body(self.body.clone(), BodyExtent::Whole);
        transaction
    }

    /// Runs the request through the firewall in blocking mode, without a response, and returns the report.
    pub fn inspect(&self, firewall: &Arc<Firewall>) -> Report {
        self.begin(firewall, EngineMode::Block).finish()
    }
}
