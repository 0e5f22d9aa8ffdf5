//! Basic auth, and asking another server whether a request may pass.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Request, StatusCode, Uri};
use tokio::sync::Semaphore;

use super::Worker;
use super::download::Stream;
use super::forward::{Answer, Destination, Outgoing, forward};
use super::headers::{self, value_of};
use super::reply::Reply;
use super::upload::Upload;
use super::visit::Visit;
use crate::backend::{Backend, Target};
use crate::passwords::{MAX_PASSWORD_BYTES, Passwords};
use crate::settings::{ExternalAuth, Protocol, Template};
use crate::table::Site;

/// Password hashes are slow on purpose, so they get one thread, and a line of this length.
const MAX_WAITING: usize = 256;
static WAITING: Semaphore = Semaphore::const_new(MAX_WAITING);
static HASHING: Semaphore = Semaphore::const_new(1);
/// Of an auth server's body, which is read only to keep the connection.
const MAX_SKIPPED_BYTES: usize = 64 << 10;
/// It lists a fingerprint of each auth URL whose answer is waiting for this request.
const ASKED: HeaderName = HeaderName::from_static("towline-auth-trail");
/// An auth server may itself be behind an auth URL, up to this depth.
const MAX_DEPTH: usize = 3;
const LOOP: &str = "the auth URL leads back to a route that asks it";

fn credentials(request: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = request.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded =
        BASE64.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (user, rest) = decoded.split_at(decoded.iter().position(|byte| *byte == b':')?);
    Some((String::from_utf8(user.to_vec()).ok()?, rest[1..].to_vec()))
        .filter(|_| rest.len() <= MAX_PASSWORD_BYTES + 1)
}

async fn is_right(
    passwords: Arc<Passwords>,
    user: String,
    password: Vec<u8>,
) -> Result<bool, Reply> {
    if passwords.remember(&user, &password) {
        return Ok(true);
    }
    let busy = || {
        Reply::new(StatusCode::SERVICE_UNAVAILABLE, "too many passwords are waiting to be checked")
    };
    let _waiting = WAITING.try_acquire().map_err(|_| busy())?;
    let turn = HASHING.acquire().await.map_err(|_| busy())?;
    let check = move || {
        let _turn = turn;
        passwords.remember(&user, &password) || passwords.admit(&user, &password)
    };
    tokio::task::spawn_blocking(check).await.map_err(|_| busy())
}

pub(super) async fn basic(site: &Site, request: &HeaderMap) -> Result<(), Reply> {
    if let Some((passwords, (user, password))) = site.passwords.clone().zip(credentials(request))
        && is_right(passwords, user, password).await?
    {
        return Ok(());
    }
    let realm = site
        .settings
        .access
        .basic
        .realm
        .as_deref()
        .unwrap_or("Restricted")
        .replace('\\', r"\\")
        .replace('"', "\\\"");
    let challenge = value_of(format!("Basic realm=\"{realm}\", charset=\"UTF-8\""));
    Err(Reply::new(StatusCode::UNAUTHORIZED, "it needs a user and a password")
        .with(header::WWW_AUTHENTICATE, challenge))
}

/// What the auth server is told of the request.
struct Question<'a> {
    head: &'a Parts,
    original_url: &'a str,
    scheme: &'a str,
    /// The fingerprint of the auth URL.
    mark: &'a str,
}

impl Question<'_> {
    fn request(&self, url: &Uri, site: &Site) -> Option<Outgoing> {
        let mut request = Request::new(());
        *request.method_mut() = site.settings.access.external.method.clone();
        *request.uri_mut() =
            url.path_and_query().map_or("/", |target| target.as_str()).parse().ok()?;
        let headers = request.headers_mut();
        headers.clone_from(&self.head.headers);
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::EXPECT);
        headers.append(ASKED, self.mark.parse().ok()?);
        let host =
            if site.settings.is_for_nginx() { url.host()? } else { url.authority()?.as_str() };
        let (method, target) =
            (self.head.method.as_str(), self.head.uri.path_and_query()?.as_str());
        // ingress-nginx's names, and Traefik's. Each replaces what the client has sent.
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
        Some(Outgoing { head: request.into_parts().0, body: Upload::default() })
    }
}

async fn ask(
    worker: &Worker,
    site: &Site,
    url: &str,
    question: Question<'_>,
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
        settings: &site.settings.upstream,
        protocol,
        wanted: None,
        is_checked: true,
    };
    let Answer { response, link, patience } =
        forward(worker, to, &mut question.request(&url, site)?, &mut None).await.ok()?;
    let (mut body, mut skipped) = (Stream::new(link, patience, &worker.pool), 0);
    while skipped < MAX_SKIPPED_BYTES
        && let Some(Ok(frame)) = std::future::poll_fn(|cx| body.poll_frame(&worker.pool, cx)).await
    {
        skipped += frame.data_ref().map_or(1, bytes::Bytes::len);
    }
    Some(response.into_parts().0)
}

/// Adds the auth server's headers to the request, and returns its cookies, which are for the client.
pub(super) fn pass_on(
    verdict: &HeaderMap,
    settings: &ExternalAuth,
    request: &mut HeaderMap,
) -> Vec<HeaderValue> {
    for name in &settings.response_headers {
        verdict.get_all(name).iter().for_each(|value| _ = request.append(name, value.clone()));
    }
    verdict.get_all(header::SET_COOKIE).iter().cloned().collect()
}

/// It returns the auth server's headers, if that lets the request pass.
pub(super) async fn external(
    worker: &Worker,
    site: &Site,
    url: &Template,
    visit: &Visit,
    head: &Parts,
) -> Result<HeaderMap, Reply> {
    let mark = &towline_pki::fingerprint(url.as_str().as_bytes()).to_string();
    let trail = Vec::from_iter(headers::tokens(&head.headers, &ASKED));
    if trail.contains(&&**mark) || trail.len() >= MAX_DEPTH {
        return Err(Reply::new(StatusCode::LOOP_DETECTED, LOOP));
    }
    let (settings, scheme) = (&site.settings.access.external, visit.scheme());
    let (target, authority) = (
        head.uri.path_and_query().map_or("/", |target| target.as_str()),
        visit.authority.to_str().unwrap_or_default(),
    );
    let original = format!("{scheme}://{authority}{target}");
    let question = Question { head, original_url: &original, scheme, mark };
    let verdict =
        ask(worker, site, &url.fill(&head.method, scheme, visit.name(), target), question).await;
    let verdict = verdict.ok_or_else(|| {
        Reply::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the auth server does not answer, or its certificate is not trusted",
        )
    })?;
    let all = |name| verdict.headers.get_all(name).into_iter().cloned();
    let refusal = match (verdict.status, &settings.sign_in) {
        (status, _) if status.is_success() => return Ok(verdict.headers),
        (StatusCode::LOOP_DETECTED, _) => {
            return Err(Reply::new(StatusCode::INTERNAL_SERVER_ERROR, LOOP));
        }
        (StatusCode::UNAUTHORIZED, Some(sign_in)) => {
            let mut location = sign_in.fill(&head.method, scheme, authority, target);
            if !["?rd=", "&rd="].iter().any(|given| sign_in.as_str().contains(given)) {
                location += if location.contains('?') { "&rd=" } else { "?rd=" };
                location.extend(form_urlencoded::byte_serialize(original.as_bytes()));
            }
            Reply::redirect(StatusCode::FOUND, "it needs a sign-in", location)
        }
        (status, _) if matches!(status.as_u16(), 401 | 403 | 302 | 303 | 307) => {
            let passed = [header::WWW_AUTHENTICATE, header::LOCATION]
                .into_iter()
                .flat_map(|name| all(name.clone()).map(move |value| (name.clone(), value)));
            passed.fold(Reply::new(status, "the auth server refuses it"), |reply, (name, value)| {
                reply.with(name, value)
            })
        }
        _ => {
            return Err(Reply::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the auth server says neither yes nor no",
            ));
        }
    };
    Err(all(header::SET_COOKIE)
        .fold(refusal, |reply, cookie| reply.with(header::SET_COOKIE, cookie)))
}
