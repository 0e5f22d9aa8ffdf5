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
use super::forward::{Answer, Destination, forward};
use super::headers::value_of;
use super::reply::Reply;
use super::upload::Upload;
use super::visit::Visit;
use crate::backend::{Backend, Target};
use crate::passwords::{MAX_PASSWORD_BYTES, Passwords};
use crate::settings::{Protocol, Template};
use crate::table::Site;

/// Password hashes are slow on purpose, so they get one thread, and a line of this length.
const MAX_WAITING: usize = 256;
static WAITING: Semaphore = Semaphore::const_new(MAX_WAITING);
static HASHING: Semaphore = Semaphore::const_new(1);
/// Of an auth server's body, which is read only to keep the connection.
const MAX_SKIPPED_BYTES: usize = 64 << 10;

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

fn question(url: &Uri, site: &Site, head: &Parts, original: &str) -> Option<Request<Upload>> {
    let mut request = Request::new(Upload::default());
    *request.method_mut() = site.settings.access.external.method.clone();
    *request.uri_mut() = url.path_and_query().map_or("/", |target| target.as_str()).parse().ok()?;
    let headers = request.headers_mut();
    headers.clone_from(&head.headers);
    headers.remove(header::CONTENT_LENGTH);
    headers.remove(header::EXPECT);
    headers.insert(header::HOST, url.authority()?.as_str().parse().ok()?);
    let (method, target) = (head.method.as_str(), head.uri.path_and_query()?.as_str());
    // ingress-nginx's names, and Traefik's.
    for (name, value) in [
        ("x-original-url", original),
        ("x-original-method", method),
        ("x-auth-request-redirect", target),
        ("x-forwarded-method", method),
        ("x-forwarded-uri", target),
    ] {
        headers.insert(HeaderName::from_static(name), value.parse().ok()?);
    }
    Some(request)
}

async fn ask(
    worker: &Worker,
    site: &Site,
    url: &str,
    head: &Parts,
    original: &str,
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
        forward(worker, to, question(&url, site, head, original)?, &mut None).await.ok()?;
    let (verdict, body) = response.into_parts();
    let (mut body, mut skipped) = (Stream::new(body, link, patience, &worker.pool), 0);
    while skipped < MAX_SKIPPED_BYTES
        && let Some(Ok(frame)) = std::future::poll_fn(|cx| body.poll_frame(&worker.pool, cx)).await
    {
        skipped += frame.data_ref().map_or(1, bytes::Bytes::len);
    }
    Some(verdict)
}

/// Adds the auth server's headers to the request, and returns its cookies, which are for the client.
pub(super) async fn external(
    worker: &Worker,
    site: &Site,
    url: &Template,
    visit: &Visit,
    head: &mut Parts,
) -> Result<Vec<HeaderValue>, Reply> {
    let (settings, scheme) = (&site.settings.access.external, visit.scheme());
    let (target, authority) = (
        head.uri.path_and_query().map_or("/", |target| target.as_str()),
        visit.authority.to_str().unwrap_or_default(),
    );
    let original = format!("{scheme}://{authority}{target}");
    let verdict = ask(worker, site, &url.fill(scheme, visit.name(), target), head, &original).await;
    let verdict = verdict.ok_or_else(|| {
        Reply::new(StatusCode::INTERNAL_SERVER_ERROR, "the auth server does not answer")
    })?;
    let all = |name| verdict.headers.get_all(name).into_iter().cloned();
    let refusal = match (verdict.status, &settings.sign_in) {
        (status, _) if status.is_success() => {
            for name in &settings.response_headers {
                all(name.clone()).for_each(|value| _ = head.headers.append(name, value));
            }
            return Ok(all(header::SET_COOKIE).collect());
        }
        (StatusCode::UNAUTHORIZED, Some(sign_in)) => {
            let mut location = sign_in.fill(scheme, authority, target);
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
