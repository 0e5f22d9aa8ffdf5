//! The heads of HTTP/1 messages to and from a backend.

use std::io::Write;
use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode};

use crate::{RawTarget, frames_the_message, is_hop_by_hop};

const MAX_HEADERS: usize = 256;

/// How a response's body ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Length {
    Known(u64),
    Chunked,
    UntilClosed,
}

/// Writes a request's head. The framing header follows from `length` alone, whatever the headers say.
pub(super) fn write_request(head: &Parts, length: Option<u64>, out: &mut Vec<u8>) {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    out.extend_from_slice(head.method.as_str().as_bytes());
    out.push(b' ');
    match head.extensions.get::<RawTarget>() {
        Some(raw) => raw.write(&head.uri, out),
        None => out.extend_from_slice(target.as_bytes()),
    }
    out.extend_from_slice(b" HTTP/1.1\r\n");
    let mut declares_length = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    for (name, value) in &head.headers {
        if *name == header::CONTENT_LENGTH || *name == header::TRANSFER_ENCODING {
            declares_length = true;
            continue;
        }
        out.extend_from_slice(name.as_ref());
        out.extend_from_slice(b": ");
        out.extend_from_slice(value.as_bytes());
        out.extend_from_slice(b"\r\n");
    }
    match length {
        Some(0) if !declares_length => {}
        Some(length) => drop(write!(out, "content-length: {length}\r\n")),
        None => out.extend_from_slice(b"transfer-encoding: chunked\r\n"),
    }
    out.extend_from_slice(b"\r\n");
}

fn field(all: &Bytes, field: &httparse::Header<'_>) -> Option<(HeaderName, HeaderValue)> {
    Some((
        HeaderName::from_bytes(field.name.as_bytes()).ok()?,
        HeaderValue::from_maybe_shared(all.slice_ref(field.value)).ok()?,
    ))
}

pub(super) struct Head {
    /// The response's head. Hop-by-hop headers are left out, unless the response switches protocols.
    pub(super) response: Response<()>,
    pub(super) length: Length,
    pub(super) keeps_open: bool,
}

/// Parses a response's head. Returns `None` if the head is malformed or the body's length is ambiguous.
/// `empty_headers` supplies the map to fill.
pub(super) fn read_response(
    bytes: &Bytes,
    method: &Method,
    empty_headers: impl FnOnce(StatusCode) -> HeaderMap,
) -> Option<Head> {
    let mut fields = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let outcome = httparse::ParserConfig::default().parse_response_with_uninit_headers(
        &mut parsed,
        bytes,
        &mut fields,
    );
    let status = StatusCode::from_u16(parsed.code?)
        .ok()
        .filter(|_| outcome.is_ok_and(|outcome| outcome.is_complete()))?;
    let mut headers = empty_headers(status);
    let mut length = Length::UntilClosed;
    let mut keeps_open = parsed.version == Some(1);
    let is_switch = status == StatusCode::SWITCHING_PROTOCOLS;
    let mut named = Vec::new();
    for raw in &*parsed.headers {
        if raw.name.eq_ignore_ascii_case("connection") && !is_switch {
            for token in raw
                .value
                .split(|byte| *byte == b',')
                .map(<[u8]>::trim_ascii)
                .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"))
            {
                keeps_open &= !token.eq_ignore_ascii_case(b"close");
                named.extend(
                    HeaderName::from_bytes(token).ok().filter(|name| !frames_the_message(name)),
                );
            }
            continue;
        }
        let (name, value) = field(bytes, raw)?;
        let declared = match name {
            header::CONTENT_LENGTH => Some(Length::Known(
                str::from_utf8(raw.value)
                    .ok()
                    .filter(|text| !text.starts_with('+'))?
                    .parse()
                    .ok()?,
            )),
            header::TRANSFER_ENCODING => {
                Some(raw.value.eq_ignore_ascii_case(b"chunked").then_some(Length::Chunked)?)
            }
            _ => None,
        };
        match declared {
            Some(declared) if length == Length::UntilClosed => length = declared,
            Some(Length::Known(again)) if length == Length::Known(again) => continue,
            Some(_) => return None,
            None => {}
        }
        if is_switch || !is_hop_by_hop(name.as_str()) {
            headers.append(name, value);
        }
    }
    named.into_iter().for_each(|name| drop(headers.remove(name)));
    if method == Method::HEAD
        || status.is_informational()
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    {
        length = Length::Known(0);
    }
    let mut response = Response::new(());
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Some(Head { response, length, keeps_open: keeps_open && length != Length::UntilClosed })
}

pub(super) fn read_trailers(bytes: &Bytes) -> Option<HeaderMap> {
    let mut fields = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let httparse::Status::Complete((_, fields)) =
        httparse::parse_headers(bytes, &mut fields).ok()?
    else {
        return None;
    };
    fields
        .iter()
        .map(|raw| field(bytes, raw))
        .filter(|field| field.as_ref().is_none_or(|(name, _)| !frames_the_message(name)))
        .collect()
}
