//! HTTP requests to sources. Each request, also after a redirect, gets only the login for its own URL.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use towline_api::objects::Credential;
use towline_api::{WebUrl, is_loopback};
use towline_pki::{Certificate, Trust};
use towline_runtime::DialError;
use towline_runtime::web::{WebClient, WebError};
use url::{Position, Url};

use crate::access::{Access, Client, block_on};
use crate::error::Error;
use crate::{limits, local_logins};

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) headers: Vec<(HeaderName, String)>,
    pub(crate) body: Bytes,
    pub(crate) max_bytes: usize,
    /// The URL whose Credential is used for the requests to that same server.
    pub(crate) source: Url,
    /// The `Authorization` for that server, in place of the Credential's. An empty one sends none.
    pub(crate) authorization: Option<String>,
}

impl Request {
    pub(crate) fn get(url: Url, max_bytes: usize) -> Self {
        let source = url.clone();
        Self {
            method: Method::GET,
            url,
            headers: Vec::new(),
            body: Bytes::new(),
            max_bytes,
            source,
            authorization: None,
        }
    }

    pub(crate) fn with(mut self, name: HeaderName, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// The URL that has answered, after any redirects.
    pub(crate) url: Url,
    pub(crate) has_logged_in: bool,
}

/// Returns a URL without its query, which may be a signature.
fn shown(url: &Url) -> &str {
    &url[..Position::AfterPath]
}

impl Answer {
    pub(crate) fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the answer if it is a success. The error leaves out the body, which may repeat the login.
    pub(crate) fn ok(self) -> Result<Self, Error> {
        let advice = match (self.status.as_u16(), self.has_logged_in) {
            (200..300, _) => return Ok(self),
            (401 | 403, true) => "; the login for it is refused",
            (401 | 403, false) => "; it needs a login, and there is no credential for it",
            (404, false) => "; if it is private, it needs a credential",
            _ => "",
        };
        Err(Error::unavailable(format!("{} answers {}{advice}", shown(&self.url), self.status)))
    }
}

/// Returns the `Authorization` header that a Credential gives.
pub(crate) fn authorization(credential: &Credential) -> Option<String> {
    let user = credential.username.as_deref().unwrap_or("git");
    let basic = credential
        .password
        .as_ref()
        .map(|password| BASE64.encode(format!("{user}:{}", password.expose())));
    let bearer = credential.bearer_token.as_ref().map(|token| format!("Bearer {}", token.expose()));
    bearer.or(basic.map(|encoded| format!("Basic {encoded}")))
}

fn is_same_server(one: &Url, other: &Url) -> bool {
    let port = |url: &Url| url.port_or_known_default().unwrap_or(443);
    one.host_str().map(str::to_lowercase) == other.host_str().map(str::to_lowercase)
        && port(one) == port(other)
}

pub(crate) fn join(base: &Url, relative: &str) -> Result<Url, Error> {
    base.join(relative).map_err(|error| {
        Error::unavailable(format!("{} names an invalid URL: {error}", shown(base)))
    })
}

/// Returns `base` with more steps at the end of its path.
pub(crate) fn below(base: &Url, rest: &str) -> Result<Url, Error> {
    join(base, &format!("{}/{rest}", shown(base).trim_end_matches('/')))
}

impl Access<'_> {
    /// Returns the Credential with the longest path among those that cover `url`.
    pub(crate) fn credential(&self, url: &Url) -> Option<Credential> {
        let Client { credentials, uses_local_logins, memory } = &**self.client;
        let local = uses_local_logins.then(|| local_logins::known(memory, url)).unwrap_or_default();
        Credential::best_for(url, credentials.iter().chain(&local)).cloned()
    }

    pub(crate) fn check_host(&self, url: &Url) -> Result<(), Error> {
        let is_unspecified = matches!(url.host_str(), Some("0.0.0.0" | "[::]"));
        match (is_loopback(url) || is_unspecified) && !self.settings.allows_loopback {
            true => Err(Error::invalid(format!(
                "it refers to {}, which is on this machine",
                shown(url)
            ))),
            false => Ok(()),
        }
    }

    fn client(&self, more_ca: &str) -> Result<WebClient, Error> {
        let pem = format!("{}\n{more_ca}", self.settings.ca);
        let key = format!("client {pem}");
        if let Some(known) = self.client.memory.get(&key) {
            return Ok(known);
        }
        let ca = match pem.trim() {
            "" => Vec::new(),
            _ => Certificate::all_from_pem(&pem)
                .map_err(|error| Error::invalid(format!("its ca is not valid: {error}")))?,
        };
        let client = WebClient::new(Trust::default().with(&ca).with_system_roots());
        self.client.memory.set(key, client.clone());
        Ok(client)
    }

    /// The inner error is that of the exchange, which the caller may want to look at.
    fn send_once(&self, request: &Request) -> Result<Result<Answer, WebError>, Error> {
        let url = &request.url;
        self.check_host(url)?;
        let target: WebUrl = url[..Position::AfterQuery].parse().map_err(|_| {
            Error::unavailable(format!(
                "it leads to {}, which is no https:// URL",
                url.origin().ascii_serialization()
            ))
        })?;
        let is_source =
            is_same_server(url, &request.source) && (url.scheme() == "https" || is_loopback(url));
        let credential =
            self.credential(url).or_else(|| self.credential(&request.source).filter(|_| is_source));
        let login = match request.authorization.clone().filter(|_| is_source) {
            Some(given) => Some(given).filter(|given| !given.is_empty()),
            None => credential.as_ref().and_then(authorization),
        };
        let mut sent = http::Request::new(request.body.clone());
        *sent.method_mut() = request.method.clone();
        for (name, value) in request
            .headers
            .iter()
            .cloned()
            .chain(login.clone().map(|login| (header::AUTHORIZATION, login)))
        {
            let value = HeaderValue::try_from(value).map_err(|_| {
                Error::unavailable(format!(
                    "its {name} has a line end or another control character"
                ))
            })?;
            sent.headers_mut().insert(name, value);
        }
        let client =
            self.client(credential.as_ref().and_then(|it| it.ca.as_deref()).unwrap_or_default())?;
        let answer = block_on(async {
            Ok(client.fetch_within(&target, sent, self.settings.timeout, request.max_bytes).await)
        })?;
        Ok(answer.map(|answer| {
            let (head, body) = answer.into_parts();
            Answer {
                status: head.status,
                headers: head.headers,
                body,
                url: url.clone(),
                has_logged_in: login.is_some(),
            }
        }))
    }

    /// Returns whether a server answers a TLS handshake with something else.
    pub(crate) fn lacks_tls(&self, request: &Request) -> Result<bool, Error> {
        Ok(matches!(self.send_once(request)?, Err(WebError::Dial(DialError::Tls(_)))))
    }

    /// Sends a request, and follows redirects.
    pub(crate) fn send(&self, mut request: Request) -> Result<Answer, Error> {
        let first = request.url.clone();
        for _ in 0..=limits::REDIRECTS {
            let answer = self.send_once(&request)?.map_err(|error| {
                let host = (!is_same_server(&request.url, &request.source))
                    .then(|| format!("at {}: ", shown(&request.url)));
                let text = format!("{}{error}", host.unwrap_or_default());
                match error {
                    WebError::TooLarge { .. } => Error::invalid(text),
                    WebError::Dial(DialError::Untrusted(_)) => Error::unavailable(format!(
                        "{text}; if a private CA has signed it, give that as ca"
                    )),
                    _ => Error::unavailable(text),
                }
            })?;
            match answer.header(header::LOCATION).filter(|_| answer.status.is_redirection()) {
                Some(location) => request.url = join(&request.url, location)?,
                None => return Ok(answer),
            }
        }
        Err(Error::unavailable(format!(
            "{} redirects more than {} times",
            shown(&first),
            limits::REDIRECTS
        )))
    }
}
