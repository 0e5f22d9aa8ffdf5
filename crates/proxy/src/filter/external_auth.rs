//! Asks another server whether a request may pass.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Method, Request, Response, StatusCode, Uri};

use super::auth_cache::AuthCache;
use super::template_headers::HeaderEdit;
use super::{Exchange, Filter, LocalReply, ResponseContent, Step};
use crate::backend::{Backend, Protocol, Target};
use crate::headers;
use crate::path::target_of;
use crate::script::{Statement, Template};
use crate::template::UrlTemplate;
use crate::upstream::{
    Destination, Pool, RequestBody, UpstreamBody, UpstreamOptions, UpstreamRequest,
    UpstreamResponse, Verification, forward,
};

/// How much of an auth server's body is read. The body is read only so that the connection can be
/// reused.
const MAX_SKIPPED_BYTES: usize = 64 << 10;
/// The header that detects loops. It lists a fingerprint of each auth URL that is waiting on this
/// request.
const AUTH_TRAIL: HeaderName = HeaderName::from_static("towline-auth-trail");
/// An auth server may itself be behind an auth URL, up to this depth.
const MAX_DEPTH: usize = 3;
const LOOP: &str = "the auth URL leads back to a route that asks it";

/// Lets a request pass if the auth server answers it with 2xx.
pub struct ExternalAuth {
    /// The auth server's URL, which is filled in for each request.
    pub url: UrlTemplate,
    /// The method of the request to the auth server.
    pub method: Method,
    /// Where a client is sent if the auth server answers 401.
    pub sign_in: Option<UrlTemplate>,
    /// The query parameter in which the sign-in page gets the original URL.
    pub sign_in_parameter: String,
    /// Whether the auth server's `Host` header leaves out the URL's port.
    pub omits_port_from_host: bool,
    /// The client's headers that the auth server sees and the backend does not.
    pub removed_headers: Vec<HeaderName>,
    /// The auth server's headers that the backend gets. They belong in `removed_headers` too.
    pub copied_headers: Vec<HeaderName>,
    /// The statements that run first. If they answer, that is the verdict and no server is asked.
    pub statements: Box<[Statement]>,
    /// The edits of the headers that the auth server gets.
    pub edits: Vec<HeaderEdit>,
    /// The variables that are set once the auth server has answered.
    pub variables: Vec<(Arc<str>, Template)>,
    /// The cache of verdicts, if there is one.
    pub cache: Option<AuthCache>,
}

/// The cookies of an auth server that has let the request pass, which are for the client.
#[derive(Clone)]
struct AuthCookies(Vec<HeaderValue>);

fn failure(cause: &'static str) -> LocalReply {
    LocalReply::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
}

fn original_url(exchange: &Exchange<'_>) -> String {
    let authority = exchange.info.authority.to_str().unwrap_or_default();
    format!("{}://{authority}{}", exchange.info.scheme(), target_of(&exchange.request.head.uri))
}

async fn send(
    pool: &Pool,
    options: &UpstreamOptions,
    url: &Uri,
    request: &mut UpstreamRequest,
) -> Option<Parts> {
    let is_tls = url.scheme_str() == Some("https");
    let backend = Backend::of(Target::Name(
        url.host()?.trim_matches(['[', ']']).into(),
        url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
    ));
    let to = Destination {
        backend: &backend,
        options,
        protocol: Protocol { is_http2: false, is_tls },
        wanted: None,
        verification: &Verification::SystemRoots,
    };
    let UpstreamResponse { response, upstream, timeouts } =
        forward(pool, to, request, &mut None).await.ok()?;
    let mut body = UpstreamBody::new(upstream, timeouts, pool);
    let mut skipped = 0;
    while skipped < MAX_SKIPPED_BYTES
        && let Some(Ok(frame)) = std::future::poll_fn(|cx| body.poll_frame(pool, cx)).await
    {
        skipped += frame.data_ref().map_or(1, bytes::Bytes::len);
    }
    Some(response.into_parts().0)
}

impl ExternalAuth {
    /// Builds the request for the auth server. `fingerprint` stands for the auth URL.
    fn request(
        &self,
        exchange: &Exchange<'_>,
        fingerprint: &str,
    ) -> Option<(Uri, UpstreamRequest)> {
        let Exchange { info, request: UpstreamRequest { head, .. }, .. } = exchange;
        let target = target_of(&head.uri);
        let url: Uri =
            self.url.fill(&head.method, info.scheme(), info.name(), target).parse().ok()?;
        let mut request = Request::new(());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = target_of(&url).parse().ok()?;
        let headers = request.headers_mut();
        headers.clone_from(&head.headers);
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::EXPECT);
        headers.append(AUTH_TRAIL, fingerprint.parse().ok()?);
        let host = if self.omits_port_from_host { url.host()? } else { url.authority()?.as_str() };
        let method = head.method.as_str();
        // These are the names that ingress-nginx and Traefik use. Each replaces what the client has
        // sent.
        for (name, value) in [
            ("host", host),
            ("x-original-url", &original_url(exchange)),
            ("x-original-uri", target),
            ("x-original-method", method),
            ("x-scheme", info.scheme()),
            ("x-sent-from", "nginx-ingress-controller"),
            ("x-auth-request-redirect", target),
            ("x-forwarded-method", method),
            ("x-forwarded-uri", target),
        ] {
            headers.remove(name.replace('-', "_"));
            headers.insert(HeaderName::from_static(name), value.parse().ok()?);
        }
        Some((url, UpstreamRequest { head: request.into_parts().0, body: RequestBody::default() }))
    }

    /// Returns the verdict of the statements, of the cache, or else of the auth server.
    async fn verdict(&self, exchange: &mut Exchange<'_>) -> Result<Arc<Parts>, LocalReply> {
        let fingerprint = towline_pki::fingerprint(self.url.as_str().as_bytes()).to_string();
        let trail = Vec::from_iter(headers::tokens(&exchange.request.head.headers, &AUTH_TRAIL));
        if trail.contains(&&*fingerprint) || trail.len() >= MAX_DEPTH {
            return Err(LocalReply::new(StatusCode::LOOP_DETECTED, LOOP));
        }
        let unanswered =
            || failure("the auth server does not answer, or its certificate is not trusted");
        let (url, mut request) = self.request(exchange, &fingerprint).ok_or_else(unanswered)?;
        let mut key = None;
        if !self.statements.is_empty() || !self.edits.is_empty() || self.cache.is_some() {
            let host = exchange.info.normalized_name().into_owned();
            key = self.cache.as_ref().and_then(|cache| cache.key(&host, exchange.variables()));
            let answered = exchange.variables().in_subrequest(|state| {
                Statement::run_all(&self.statements, state);
                self.edits.iter().for_each(|edit| edit.apply(&mut request.head.headers, state));
            });
            if let Some(status) = answered {
                let (mut verdict, ()) = Response::new(()).into_parts();
                verdict.status = status;
                return Ok(Arc::new(verdict));
            }
        }
        if let Some(cached) = key.as_ref().and_then(AuthCache::get) {
            return Ok(cached);
        }
        let sending = send(&exchange.worker.pool, &exchange.route.upstream, &url, &mut request);
        let verdict = sending.await.ok_or_else(unanswered)?;
        if let Some((cache, key)) = self.cache.as_ref().zip(key) {
            cache.put(key, &verdict);
        }
        Ok(Arc::new(verdict))
    }

    fn sign_in_url(&self, sign_in: &UrlTemplate, exchange: &Exchange<'_>) -> String {
        let Exchange { info, request: UpstreamRequest { head, .. }, .. } = exchange;
        let authority = info.authority.to_str().unwrap_or_default();
        let mut location =
            sign_in.fill(&head.method, info.scheme(), authority, target_of(&head.uri));
        let parameter = &self.sign_in_parameter;
        if !["?", "&"].iter().any(|sign| sign_in.as_str().contains(&format!("{sign}{parameter}=")))
        {
            location += &format!("{}{parameter}=", if location.contains('?') { '&' } else { '?' });
            location.extend(form_urlencoded::byte_serialize(original_url(exchange).as_bytes()));
        }
        location
    }

    fn refusal(&self, verdict: &Parts, exchange: &Exchange<'_>) -> LocalReply {
        let passing = |reply: LocalReply, name: HeaderName| {
            let values = verdict.headers.get_all(&name).into_iter().cloned();
            values.fold(reply, |reply, value| reply.with(name.clone(), value))
        };
        let refusal = match (verdict.status, &self.sign_in) {
            (StatusCode::LOOP_DETECTED, _) => return failure(LOOP),
            (StatusCode::UNAUTHORIZED, Some(sign_in)) => LocalReply::redirect(
                StatusCode::FOUND,
                "it needs a sign-in",
                self.sign_in_url(sign_in, exchange),
            ),
            (status, _) if matches!(status.as_u16(), 401 | 403 | 302 | 303 | 307) => {
                let refusal = LocalReply::new(status, "the auth server refuses it");
                [header::WWW_AUTHENTICATE, header::LOCATION].into_iter().fold(refusal, passing)
            }
            _ => return failure("the auth server says neither yes nor no"),
        };
        passing(refusal, header::SET_COOKIE)
    }

    fn pass_on(&self, granted: &HeaderMap, exchange: &mut Exchange<'_>) {
        let headers = &mut exchange.request.head.headers;
        for name in &self.removed_headers {
            headers.remove(name);
        }
        for name in &self.copied_headers {
            for value in granted.get_all(name) {
                headers.append(name, value.clone());
            }
        }
        if granted.contains_key(header::SET_COOKIE) {
            let cookies = granted.get_all(header::SET_COOKIE).iter().cloned().collect();
            exchange.state.insert(AuthCookies(cookies));
        }
    }

    async fn authorize(&self, exchange: &mut Exchange<'_>) -> Result<(), LocalReply> {
        let verdict = self.verdict(exchange).await?;
        if !self.variables.is_empty() {
            let state = exchange.variables();
            state.upstream = Some((verdict.status, verdict.headers.clone()));
            for (name, template) in &self.variables {
                let value = template.fill(state);
                state.set(name, value);
            }
            state.upstream = None;
        }
        if !verdict.status.is_success() {
            return Err(self.refusal(&verdict, exchange));
        }
        self.pass_on(&verdict.headers, exchange);
        Ok(())
    }
}

impl Filter for ExternalAuth {
    fn describe(&self) -> Option<String> {
        let url = self.url.as_str().split('?').next().unwrap_or_default();
        Some(format!("the auth server {url}"))
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        Step::Wait(Box::pin(self.authorize(exchange)))
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let AuthCookies(cookies) = exchange.state.remove()?;
        for cookie in cookies {
            response.headers_mut().append(header::SET_COOKIE, cookie);
        }
        None
    }
}
