//! One request as scripts see it: its variables, its changed target, and any answer that it has been given.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use percent_encoding::percent_decode;
use towline_waf::{Budget, BudgetExceeded, Pcre};

use super::{Script, TargetChange, escape};
use crate::exchange::Exchange;
use crate::filter::client_certificate::PeerCertificate;
use crate::headers;
use crate::reply::LocalReply;

const TOO_MUCH_WORK: &str = "a snippet takes too much work for this request";

/// The media types that nginx gives to a returned text, by the extension of the request's path.
const TYPES: [(&str, &str); 8] = [
    (".txt", "text/plain"),
    (".html", "text/html"),
    (".htm", "text/html"),
    (".css", "text/css"),
    (".xml", "text/xml"),
    (".js", "application/javascript"),
    (".json", "application/json"),
    (".svg", "image/svg+xml"),
];

/// What a script answers in place of a backend.
pub(crate) enum Answer {
    /// The proxy's own page for this status, with its cause.
    Page(StatusCode, &'static str),
    Text(StatusCode, Vec<u8>),
    Redirect(StatusCode, Vec<u8>),
}

pub(crate) struct ScriptState {
    pub(crate) method: Method,
    pub(super) version: Version,
    /// The headers as the client has sent them.
    pub(crate) headers: HeaderMap,
    pub(super) request_uri: String,
    pub(super) host: String,
    pub(super) authority: HeaderValue,
    pub(super) port: u16,
    pub(super) is_tls: bool,
    pub(super) is_https: bool,
    pub(super) peer: IpAddr,
    pub(crate) client: IpAddr,
    pub(crate) id: HeaderValue,
    pub(crate) certificate: Option<Arc<PeerCertificate>>,
    /// The path, wholly decoded.
    pub(super) uri: Vec<u8>,
    pub(super) args: Vec<u8>,
    /// Whether the backend gets a target that is built from `uri` and `args`, and not the client's.
    pub(super) is_target_changed: bool,
    /// Whether `uri` has changed since the location was chosen.
    pub(super) is_uri_changed: bool,
    /// Whether the request has been rewritten or led to an error page.
    pub(super) is_internal: bool,
    pub(super) values: HashMap<Arc<str>, Vec<u8>>,
    /// What the last pattern has matched, followed by its groups.
    pub(super) groups: Vec<Vec<u8>>,
    /// The response of the backend or the auth server that has answered last.
    pub(crate) upstream: Option<(StatusCode, HeaderMap)>,
    pub(crate) status: Option<StatusCode>,
    pub(crate) answer: Option<Answer>,
    /// The steps that have been taken. They are kept only for an explanation.
    pub(crate) trace: Option<Vec<String>>,
    budget: Budget,
}

impl ScriptState {
    pub(crate) fn of(exchange: &Exchange<'_>) -> Box<Self> {
        let Exchange { request, info, stream, downstream, .. } = exchange;
        let head = &request.head;
        Box::new(Self {
            method: head.method.clone(),
            version: head.version,
            headers: head.headers.clone(),
            request_uri: exchange.original_target().to_owned(),
            host: info.normalized_name().into_owned(),
            authority: info.forwarded_authority.as_ref().unwrap_or(&info.authority).clone(),
            port: info.forwarded_port.or(info.port).unwrap_or(if info.is_https { 443 } else { 80 }),
            is_tls: downstream.is_tls,
            is_https: info.is_https,
            peer: downstream.peer,
            client: stream.client,
            id: stream.id.clone().unwrap_or_else(|| headers::request_id(&head.headers)),
            certificate: None,
            uri: percent_decode(exchange.path()).collect(),
            args: head.uri.query().unwrap_or_default().into(),
            is_target_changed: false,
            is_uri_changed: false,
            is_internal: false,
            values: HashMap::new(),
            groups: Vec::new(),
            upstream: None,
            status: None,
            answer: None,
            trace: None,
            budget: Budget::default(),
        })
    }

    pub(super) fn note(&mut self, step: impl FnOnce(&Self) -> String) {
        if self.trace.is_some() {
            let step = step(self);
            self.trace.get_or_insert_default().push(step);
        }
    }

    /// Gives the request an answer, unless it has one. So nothing replaces a failure.
    pub(super) fn answer_with(&mut self, answer: Answer) {
        self.answer.get_or_insert(answer);
    }

    pub(super) fn fail(&mut self, cause: &'static str) {
        self.answer_with(Answer::Page(StatusCode::INTERNAL_SERVER_ERROR, cause));
    }

    pub(super) fn charge(&mut self, bytes: usize) {
        if self.budget.read(bytes).is_err() {
            self.fail(TOO_MUCH_WORK);
        }
    }

    pub(crate) fn set(&mut self, name: &Arc<str>, value: Vec<u8>) {
        if &**name == "args" {
            self.args = value;
            self.is_target_changed = true;
        } else {
            self.values.insert(name.clone(), value);
        }
    }

    pub(super) fn set_uri(&mut self, uri: Vec<u8>) {
        self.uri = if uri.starts_with(b"/") { uri } else { [b"/", &uri[..]].concat() };
        self.is_target_changed = true;
        self.is_uri_changed = true;
        self.is_internal = true;
    }

    /// Returns whether the pattern matches, and keeps its groups if so.
    pub(crate) fn matches(&mut self, pattern: &Pcre, text: &[u8]) -> bool {
        let spans = match pattern.find(text, &mut self.budget) {
            Ok(Some(spans)) => spans,
            Ok(None) => return false,
            Err(BudgetExceeded) => {
                self.fail(TOO_MUCH_WORK);
                return false;
            }
        };
        let group = |span: Option<Range<usize>>| text[span.unwrap_or(0..0)].to_vec();
        self.groups = spans.into_iter().map(group).collect();
        for (name, number) in pattern.names() {
            let value = self.groups.get(*number).cloned().unwrap_or_default();
            self.values.insert(name.to_ascii_lowercase().into(), value);
        }
        true
    }

    /// Returns the path as rules are matched with it, in which `%` stays encoded.
    pub(crate) fn routed_path(&self) -> Vec<u8> {
        Vec::from_iter(self.uri.split(|byte| *byte == b'%')).join(&b"%25"[..])
    }

    pub(super) fn with_args(&self, path: String) -> String {
        if self.args.is_empty() { path } else { format!("{path}?{}", escape::target(&self.args)) }
    }

    /// Returns the backend's target, or `None` if that is the client's.
    pub(crate) fn target(&mut self, script: &Script) -> Option<String> {
        let path = match &script.target {
            Some(TargetChange::Whole(template)) => {
                let target = template.target(self);
                return Some(if target.starts_with('/') { target } else { format!("/{target}") });
            }
            // After a rewrite that stays in the location, the path no longer has the location's prefix.
            Some(TargetChange::Prefix { length, replacement }) if !self.is_uri_changed => {
                replacement.clone() + &escape::path(self.uri.get(*length..).unwrap_or_default())
            }
            _ => self.is_target_changed.then(|| escape::path(&self.uri))?,
        };
        Some(self.with_args(path))
    }

    /// Returns the value of `Location` for a URL or a path.
    pub(crate) fn location(&self, url: &[u8], is_relative: bool) -> HeaderValue {
        let scheme = if self.is_https { "https" } else { "http" };
        escape::header_value(&match url {
            [b'/', ..] if !is_relative && !self.host.is_empty() => {
                [format!("{scheme}://{}", self.host).as_bytes(), url].concat()
            }
            // Otherwise a request's own path could lead to another host.
            [b'/', ..] => {
                let slashes = url.iter().take_while(|byte| b"/\\".contains(byte)).count();
                [b"/", &url[slashes..]].concat()
            }
            _ => url.to_vec(),
        })
    }

    /// Turns the script's answer into a reply, if there is one.
    pub(crate) fn take_reply(&mut self, script: Option<&Script>) -> Option<LocalReply> {
        const RETURNED: &str = "a snippet answers it";
        Some(match self.answer.take()? {
            Answer::Page(status, cause) => LocalReply::new(status, cause),
            Answer::Redirect(status, url) => {
                let is_relative = script.is_some_and(|script| script.has_relative_redirects);
                LocalReply::new(status, RETURNED)
                    .with(header::LOCATION, self.location(&url, is_relative))
            }
            Answer::Text(status, text) => {
                let by_extension = TYPES.iter().find(|(end, _)| self.uri.ends_with(end.as_bytes()));
                let media_type = by_extension
                    .map(|(_, media_type)| HeaderValue::from_static(media_type))
                    .or_else(|| script?.default_type.clone())
                    .unwrap_or(const { HeaderValue::from_static("text/html") });
                LocalReply::content(status, RETURNED, media_type, text)
            }
        })
    }

    pub(crate) fn is_redirect(&self) -> bool {
        matches!(self.answer, Some(Answer::Redirect(..)))
    }

    /// Runs `test` with the path of a subrequest to an auth server, and returns the status that it answers.
    pub(crate) fn in_subrequest(&mut self, test: impl FnOnce(&mut Self)) -> Option<StatusCode> {
        let uri = std::mem::replace(&mut self.uri, b"/_external-auth".to_vec());
        let args = std::mem::take(&mut self.args);
        let earlier = self.answer.take();
        test(self);
        self.uri = uri;
        self.args = args;
        let (Answer::Page(status, _) | Answer::Text(status, _) | Answer::Redirect(status, _)) =
            std::mem::replace(&mut self.answer, earlier)?;
        Some(status)
    }
}
