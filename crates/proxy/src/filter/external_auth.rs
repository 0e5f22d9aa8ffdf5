//! Asks another server whether a request may pass.

use futures_util::future::BoxFuture;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri};

use super::{Exchange, Filter, LocalReply, ResponseContent, Step};
use crate::backend::{Backend, Protocol, Target};
use crate::headers;
use crate::path::target_of;
use crate::request::RequestInfo;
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
    /// Whether the auth server's `Host` header leaves out the URL's port.
    pub omits_port_from_host: bool,
    /// The client's headers that the auth server sees and the backend does not.
    pub removed_headers: Vec<HeaderName>,
    /// The auth server's headers that the backend gets. They belong in `removed_headers` too.
    pub copied_headers: Vec<HeaderName>,
}

/// The cookies of an auth server that has let the request pass, which are for the client.
#[derive(Clone)]
struct AuthCookies(Vec<HeaderValue>);

impl Filter for ExternalAuth {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        Step::Wait(Box::pin(async move {
            let head = &mut exchange.request.head;
            let pool = &exchange.worker.pool;
            let granted =
                authorize(self, pool, &exchange.route.upstream, &exchange.info, head).await?;
            for name in &self.removed_headers {
                head.headers.remove(name);
            }
            for name in &self.copied_headers {
                for value in granted.get_all(name) {
                    head.headers.append(name, value.clone());
                }
            }
            if granted.contains_key(header::SET_COOKIE) {
                let cookies = granted.get_all(header::SET_COOKIE).iter().cloned().collect();
                exchange.state.insert(AuthCookies(cookies));
            }
            Ok(())
        }))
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

/// What the auth server is told of the request.
struct AuthRequest<'a> {
    config: &'a ExternalAuth,
    head: &'a Parts,
    original_url: &'a str,
    scheme: &'a str,
    /// The fingerprint of the auth URL.
    fingerprint: &'a str,
}

impl AuthRequest<'_> {
    fn request(&self, url: &Uri) -> Option<UpstreamRequest> {
        let mut request = Request::new(());
        *request.method_mut() = self.config.method.clone();
        *request.uri_mut() = target_of(url).parse().ok()?;
        let headers = request.headers_mut();
        headers.clone_from(&self.head.headers);
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::EXPECT);
        headers.append(AUTH_TRAIL, self.fingerprint.parse().ok()?);
        let host =
            if self.config.omits_port_from_host { url.host()? } else { url.authority()?.as_str() };
        let method = self.head.method.as_str();
        let target = self.head.uri.path_and_query()?.as_str();
        // These are the names that ingress-nginx and Traefik use. Each replaces what the client has
        // sent.
        for (name, value) in [
            ("host", host),
            ("x-original-url", self.original_url),
            ("x-original-uri", target),
            ("x-original-method", method),
            ("x-scheme", self.scheme),
            ("x-sent-from", "nginx-ingress-controller"),
            ("x-auth-request-redirect", target),
            ("x-forwarded-method", method),
            ("x-forwarded-uri", target),
        ] {
            headers.remove(name.replace('-', "_"));
            headers.insert(HeaderName::from_static(name), value.parse().ok()?);
        }
        Some(UpstreamRequest { head: request.into_parts().0, body: RequestBody::default() })
    }
}

async fn send_auth_request(
    pool: &Pool,
    options: &UpstreamOptions,
    url: &str,
    auth_request: AuthRequest<'_>,
) -> Option<http::response::Parts> {
    let url: Uri = url.parse().ok()?;
    let is_tls = url.scheme_str() == Some("https");
    let backend = Backend::of(Target::Name(
        url.host()?.trim_matches(['[', ']']).into(),
        url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
    ));
    let protocol = Protocol { is_http2: false, is_tls };
    let to = Destination {
        backend: &backend,
        options,
        protocol,
        wanted: None,
        verification: &Verification::SystemRoots,
    };
    let UpstreamResponse { response, upstream, timeouts } =
        forward(pool, to, &mut auth_request.request(&url)?, &mut None).await.ok()?;
    let mut body = UpstreamBody::new(upstream, timeouts, pool);
    let mut skipped = 0;
    while skipped < MAX_SKIPPED_BYTES
        && let Some(Ok(frame)) = std::future::poll_fn(|cx| body.poll_frame(pool, cx)).await
    {
        skipped += frame.data_ref().map_or(1, bytes::Bytes::len);
    }
    Some(response.into_parts().0)
}

/// Asks the auth server. Returns its headers if it allows the request, or else the reply for the client.
async fn authorize(
    config: &ExternalAuth,
    pool: &Pool,
    options: &UpstreamOptions,
    info: &RequestInfo,
    head: &Parts,
) -> Result<HeaderMap, LocalReply> {
    let url = &config.url;
    let fingerprint = &towline_pki::fingerprint(url.as_str().as_bytes()).to_string();
    let trail = Vec::from_iter(headers::tokens(&head.headers, &AUTH_TRAIL));
    if trail.contains(&&**fingerprint) || trail.len() >= MAX_DEPTH {
        return Err(LocalReply::new(StatusCode::LOOP_DETECTED, LOOP));
    }
    let scheme = info.scheme();
    let target = target_of(&head.uri);
    let authority = info.authority.to_str().unwrap_or_default();
    let original = format!("{scheme}://{authority}{target}");
    let auth_request = AuthRequest { config, head, original_url: &original, scheme, fingerprint };
    let verdict = send_auth_request(
        pool,
        options,
        &url.fill(&head.method, scheme, info.name(), target),
        auth_request,
    )
    .await;
    let verdict = verdict.ok_or_else(|| {
        LocalReply::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the auth server does not answer, or its certificate is not trusted",
        )
    })?;
    let all = |name| verdict.headers.get_all(name).into_iter().cloned();
    let refusal = match (verdict.status, &config.sign_in) {
        (status, _) if status.is_success() => return Ok(verdict.headers),
        (StatusCode::LOOP_DETECTED, _) => {
            return Err(LocalReply::new(StatusCode::INTERNAL_SERVER_ERROR, LOOP));
        }
        (StatusCode::UNAUTHORIZED, Some(sign_in)) => {
            let mut location = sign_in.fill(&head.method, scheme, authority, target);
            if !["?rd=", "&rd="].iter().any(|given| sign_in.as_str().contains(given)) {
                location += if location.contains('?') { "&rd=" } else { "?rd=" };
                location.extend(form_urlencoded::byte_serialize(original.as_bytes()));
            }
            LocalReply::redirect(StatusCode::FOUND, "it needs a sign-in", location)
        }
        (status, _) if matches!(status.as_u16(), 401 | 403 | 302 | 303 | 307) => {
            let passed = [header::WWW_AUTHENTICATE, header::LOCATION]
                .into_iter()
                .flat_map(|name| all(name.clone()).map(move |value| (name.clone(), value)));
            passed.fold(
                LocalReply::new(status, "the auth server refuses it"),
                |reply, (name, value)| reply.with(name, value),
            )
        }
        _ => {
            return Err(LocalReply::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the auth server says neither yes nor no",
            ));
        }
    };
    Err(all(header::SET_COOKIE)
        .fold(refusal, |reply, cookie| reply.with(header::SET_COOKIE, cookie)))
}
