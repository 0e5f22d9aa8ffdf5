//! nginx's variables, and the few that ingress-nginx adds.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::{HeaderMap, Version, header};
use towline_pki::CertificateIdentity;

use super::escape;
use super::state::ScriptState;
use crate::headers::{FORWARDED_FOR, cookies};

type Value<'a> = Cow<'a, [u8]>;
type Reader = for<'a> fn(&'a ScriptState) -> Value<'a>;
type FamilyReader = for<'a> fn(&'a ScriptState, &'a str) -> Option<Value<'a>>;

#[derive(Clone)]
pub(super) enum Variable {
    BuiltIn(Reader),
    /// A variable such as `$http_NAME`, with that name.
    Member(FamilyReader, Arc<str>),
    /// A variable that a statement or a named group sets.
    Own(Arc<str>),
}

fn text(text: &str) -> Value<'_> {
    text.as_bytes().into()
}

fn shown(value: impl ToString) -> Value<'static> {
    value.to_string().into_bytes().into()
}

fn scheme(is_https: bool) -> Value<'static> {
    text(if is_https { "https" } else { "http" })
}

/// Returns the values of a header. `name` may have `_` for each `-`.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<Value<'a>> {
    let name = name.replace('_', "-");
    let separator = if name == "cookie" { "; " } else { ", " };
    let values = Vec::from_iter(headers.get_all(name).iter().map(|value| value.as_bytes()));
    (!values.is_empty()).then(|| values.join(separator.as_bytes()).into())
}

fn sent<'a>(state: &'a ScriptState, name: &str) -> Value<'a> {
    header(&state.headers, name).unwrap_or_default()
}

fn protocol(state: &ScriptState) -> &'static str {
    match state.version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2.0",
        Version::HTTP_3 => "HTTP/3.0",
        _ => "HTTP/1.1",
    }
}

fn remote_user(state: &ScriptState) -> Option<Value<'static>> {
    let value = state.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (_, encoded) = value.split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("basic"))?;
    let mut decoded = BASE64.decode(encoded.trim()).ok()?;
    decoded.truncate(decoded.iter().position(|byte| *byte == b':')?);
    Some(decoded.into())
}

fn of_certificate(state: &ScriptState, part: fn(&CertificateIdentity) -> &String) -> Value<'_> {
    text(state.certificate.as_ref().map_or("", |peer| part(&peer.identity)))
}

fn named_value<'a>(pair: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (start, rest) = pair.split_at_checked(name.len())?;
    rest.strip_prefix(b"=").filter(|_| start.eq_ignore_ascii_case(name.as_bytes()))
}

/// The variables with fixed names. Names that share a value are in one string, separated by spaces.
#[rustfmt::skip]
const BUILT_IN: &[(&str, Reader)] = &[
    ("uri document_uri", |state| state.uri.as_slice().into()),
    ("request_uri", |state| text(&state.request_uri)),
    ("escaped_request_uri", |state| shown(escape::component(state.request_uri.as_bytes()))),
    ("args query_string", |state| state.args.as_slice().into()),
    ("is_args", |state| text(if state.args.is_empty() { "" } else { "?" })),
    ("request_method", |state| text(state.method.as_str())),
    ("request", |state| shown(format!("{} {} {}", state.method, state.request_uri, protocol(state)))),
    ("server_protocol", |state| text(protocol(state))),
    ("host server_name", |state| text(&state.host)),
    ("best_http_host", |state| state.authority.as_bytes().into()),
    ("scheme", |state| scheme(state.is_tls)),
    ("pass_access_scheme", |state| scheme(state.is_https)),
    ("https", |state| text(if state.is_tls { "on" } else { "" })),
    ("server_port pass_server_port", |state| text(if state.is_tls { "443" } else { "80" })),
    ("pass_port", |state| shown(state.port)),
    ("remote_addr the_real_ip", |state| shown(state.client)),
    ("binary_remote_addr", |state| match state.client {
        std::net::IpAddr::V4(ip) => ip.octets().to_vec().into(),
        std::net::IpAddr::V6(ip) => ip.octets().to_vec().into(),
    }),
    ("realip_remote_addr", |state| shown(state.peer)),
    ("remote_user", |state| remote_user(state).unwrap_or_default()),
    ("proxy_add_x_forwarded_for", |state| match header(&state.headers, FORWARDED_FOR.as_str()) {
        Some(earlier) => [&earlier[..], b", ", &shown(state.client)].concat().into(),
        None => shown(state.client),
    }),
    ("req_id request_id", |state| state.id.as_bytes().into()),
    ("content_type", |state| sent(state, "content-type")),
    ("content_length", |state| sent(state, "content-length")),
    ("connection_upgrade", |state| text(if sent(state, "upgrade").is_empty() { "" } else { "upgrade" })),
    ("msec", |_| {
        let millis = jiff::Timestamp::now().as_millisecond();
        shown(format!("{}.{:03}", millis / 1000, millis % 1000))
    }),
    ("time_iso8601", |_| shown(jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S+00:00"))),
    ("status", |state| shown(format!("{:03}", state.status.map_or(0, |status| status.as_u16())))),
    ("upstream_status", |state| state.upstream.as_ref().map(|(status, _)| shown(status.as_u16())).unwrap_or_default()),
    ("ssl_client_verify", |state| match state.certificate.as_ref().map(|peer| peer.verdict) {
        None => text(if state.is_tls { "NONE" } else { "" }),
        Some(Ok(())) => text("SUCCESS"),
        Some(Err(cause)) => shown(format!("FAILED:{cause}")),
    }),
    ("ssl_client_s_dn", |state| of_certificate(state, |it| &it.subject)),
    ("ssl_client_i_dn", |state| of_certificate(state, |it| &it.issuer)),
    ("ssl_client_serial", |state| of_certificate(state, |it| &it.serial)),
    ("ssl_client_fingerprint", |state| of_certificate(state, |it| &it.fingerprint)),
    ("ssl_client_escaped_cert", |state| shown(escape::component(&of_certificate(state, |it| &it.pem)))),
];

/// The variables whose names end in the name of a header, a cookie or a query parameter.
#[rustfmt::skip]
const FAMILIES: &[(&str, FamilyReader)] = &[
    ("http_", |state, name| header(&state.headers, name)),
    ("upstream_http_", |state, name| header(&state.upstream.as_ref()?.1, name)),
    ("cookie_", |state, name| {
        let pairs = state.headers.get_all(header::COOKIE).into_iter().flat_map(|all| all.as_bytes().split(|byte| *byte == b';'));
        let any_case = || pairs.into_iter().find_map(|pair| named_value(pair.trim_ascii(), name));
        cookies(&state.headers, name).next().or_else(any_case).map(Cow::from)
    }),
    ("upstream_cookie_", |state, name| {
        let all = state.upstream.as_ref()?.1.get_all(header::SET_COOKIE).into_iter();
        let mut pairs = all.filter_map(|cookie| cookie.as_bytes().split(|byte| *byte == b';').next());
        pairs.find_map(|pair| named_value(pair, name)).map(Cow::from)
    }),
    ("arg_", |state, name| state.args.split(|byte| *byte == b'&').find_map(|pair| named_value(pair, name)).map(Cow::from)),
];

impl Variable {
    /// Returns the variable with this name, which is in lower case.
    pub(super) fn named(name: &str) -> Self {
        let built_in =
            BUILT_IN.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
        let member = || {
            let mut families = FAMILIES.iter();
            families.find_map(|(start, read)| {
                Some(Self::Member(*read, name.strip_prefix(start)?.into()))
            })
        };
        built_in
            .map(|(_, read)| Self::BuiltIn(*read))
            .or_else(member)
            .unwrap_or_else(|| Self::Own(name.into()))
    }

    pub(super) fn value<'a>(&'a self, state: &'a ScriptState) -> Value<'a> {
        match self {
            Self::BuiltIn(read) => read(state),
            Self::Member(read, name) => read(state, name).unwrap_or_default(),
            Self::Own(name) => state.values.get(name).map_or(&[][..], Vec::as_slice).into(),
        }
    }
}
