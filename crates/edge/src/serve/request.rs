//! One request, from its head to its response's.

use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::connection::Connection;
use super::download::{Content, Download, Stream};
use super::forward::{Answer, Destination, Outgoing, forward, splice};
use super::linger::Lingering;
use super::pool::Link;
use super::record::Record;
use super::reply::Reply;
use super::routing::{Plan, bad, not_found, plan};
use super::streams::{Turn, pass_turn};
use super::upload::{Fault, Upload};
use super::visit::Visit;
use super::{auth, compress, cors, gate, headers, inspect, sticky};
use crate::settings::Protocol;
use crate::table::Site;

const DEFAULT_MAX_BODY_BYTES: u64 = 100 << 20;

/// What the response needs of the request.
#[derive(Default)]
struct Notes {
    is_https: bool,
    is_limited: bool,
    takes_gzip: bool,
    origin: Option<HeaderValue>,
    cookies: Vec<HeaderValue>,
    upgrade: Option<(OnUpgrade, Box<Link>)>,
}

/// The protocol that the client wants to switch to. Never h2c, which would carry requests past every rule.
fn upgrade_asked(head: &Parts) -> Option<HeaderValue> {
    let protocol =
        head.headers.get(header::UPGRADE).filter(|_| head.version == Version::HTTP_11)?;
    let is_http = headers::tokens(&head.headers, &header::UPGRADE).any(|name| {
        ["h2", "http", "tls"].iter().any(|start| name.to_ascii_lowercase().starts_with(start))
    });
    (headers::has_token(&head.headers, &header::CONNECTION, "upgrade") && !is_http)
        .then(|| protocol.clone())
}

fn is_grpc(head: &Parts) -> bool {
    head.version == Version::HTTP_2
        && head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|media| media.as_bytes().starts_with(b"application/grpc"))
}

fn upload(site: &Site, head: &Parts, body: Lingering) -> Result<Upload, Reply> {
    if body.is_end_stream() {
        return Ok(Upload::default());
    }
    // A call may stream for days, and be quiet for hours.
    let is_grpc = is_grpc(head);
    let most = match site.settings.max_body_bytes {
        None if !is_grpc => DEFAULT_MAX_BODY_BYTES,
        None | Some(0) => u64::MAX,
        Some(most) => most,
    };
    if body.size_hint().lower() > most {
        return Err(Fault::TooLarge.into());
    }
    Ok(Upload::new(body, most, (!is_grpc).then_some(site.settings.client_timeout)))
}

async fn answer(
    connection: &Connection,
    request: Request<Incoming>,
    record: &mut Record,
    notes: &mut Notes,
) -> Result<Response<Content>, Reply> {
    let (worker, (mut head, body)) = (&*connection.worker, request.into_parts());
    let body = Lingering::new(body, &head);
    let mut visit = Visit::read(connection, &mut head)?;
    let Plan { route, backend, wanted, rewritten, raw_uri, redirect } =
        plan(&mut visit, &mut head, record)?;
    let (site, settings) = (&*route.site, &route.site.settings);
    notes.is_https = visit.is_https;
    let cors = &settings.cors;
    notes.origin = cors.is_on.then(|| cors::allowed_origin(cors, &visit, &head.headers)).flatten();
    notes.takes_gzip = settings.compression.is_on
        && head.method != Method::HEAD
        && compress::is_accepted(&head.headers);

    gate::by_closure(&route)?;
    let preflight = || cors::preflight(cors, &head, notes.origin.is_some()).map_or(Ok(()), Err);
    // nginx answers these two before it looks at the client.
    let redirect = if settings.is_for_nginx() { Ok(preflight().and(redirect)?) } else { redirect };
    let passes = gate::passed_by_whitelist(settings, record);
    if !passes.lists {
        gate::by_address(site, record)?;
    }
    notes.is_limited = gate::is_limited(&settings.limits, record);
    if notes.is_limited {
        // The rare steps are boxed, or their state would be copied with every request's.
        Box::pin(gate::by_limits(site, head.version, record)).await?;
    }
    redirect?;
    if !passes.cors {
        cors::by_origin(cors, &head.headers, notes.origin.is_some())?;
    }
    preflight()?;
    if !passes.methods {
        gate::by_method(settings, &head)?;
    }
    let has_basic_auth = settings.access.basic.is_on && !route.skips_auth;
    if has_basic_auth && !passes.basic_auth {
        Box::pin(auth::basic(site, &head.headers)).await?;
    }
    let mut protocol = settings
        .upstream
        .protocol
        .or_else(|| backend.as_ref()?.members.load().protocol)
        .unwrap_or(Protocol::HTTP);
    protocol.is_tls |= settings.upstream.follows_scheme && connection.is_tls;
    let upgrade = upgrade_asked(&head)
        .filter(|_| !protocol.is_http2 && body.is_end_stream())
        .zip(head.extensions.remove::<OnUpgrade>());
    let takes_trailers =
        protocol.is_http2 && headers::has_token(&head.headers, &header::TE, "trailers");
    let mut body = upload(site, &head, body)?;
    if let Some(shield) = site.shield.as_ref().filter(|_| !passes.firewall) {
        let is_grpc = protocol.is_http2 && is_grpc(&head);
        let arrival = inspect::Arrival { head: &mut head, raw_uri, is_grpc };
        Box::pin(inspect::request((site, shield), arrival, &mut body, record)).await?;
    }
    visit.introduce(&route, &mut head, record);
    let external = &settings.access.external;
    let verdict = match external.url.as_ref().filter(|_| !route.skips_auth) {
        Some(url) => Some(Box::pin(auth::external(worker, site, url, &visit, &head)).await?),
        None => None,
    };
    // Only now, since the auth server may need the client's `Authorization`.
    if has_basic_auth && settings.access.basic.hides_credentials {
        head.headers.remove(header::AUTHORIZATION);
    }
    for name in &external.response_headers {
        head.headers.remove(name);
    }
    if let Some(verdict) = verdict {
        notes.cookies = auth::pass_on(&verdict, external, &mut head.headers);
    }

    let backend = backend.ok_or_else(|| match route.is_not_found() {
        true => not_found(),
        false => Reply::new(StatusCode::SERVICE_UNAVAILABLE, "the backend is no Service"),
    })?;
    if let Some(target) = rewritten {
        head.uri = target.parse().map_err(|_| bad("the path is malformed"))?;
    }
    if let Some(host) =
        settings.upstream.host.as_ref().or(Some(&visit.authority).filter(|host| host.is_empty()))
    {
        head.headers.insert(header::HOST, host.clone());
    }
    if let Some((protocol, _)) = &upgrade {
        head.headers.extend([
            (header::CONNECTION, HeaderValue::from_static("upgrade")),
            (header::UPGRADE, protocol.clone()),
        ]);
    }
    if takes_trailers {
        head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if !body.is_end_stream() {
        head.headers.remove(header::EXPECT);
    }
    headers::edit(&mut head.headers, &settings.headers.request);

    // The response takes over the request's headers.
    let remembered =
        settings.sticky.is_on.then(|| sticky::of_other_backends(settings, &backend, &head.headers));
    let to = Destination {
        backend: &backend,
        settings: &settings.upstream,
        protocol,
        wanted,
        is_checked: false,
    };
    let Answer { response, link, patience } =
        forward(worker, to, &mut Outgoing { head, body }, &mut record.endpoint).await?;
    if let Some((endpoint, others)) = record.endpoint.as_ref().zip(remembered)
        && wanted != Some(endpoint.id)
    {
        notes.cookies.push(sticky::set_cookie(&route, endpoint.id, &others, visit.is_https));
    }
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (_, client) = upgrade.ok_or_else(|| {
            Reply::new(StatusCode::BAD_GATEWAY, "the backend switched protocols unasked")
        })?;
        Box::pin(inspect::response(&response, None, record)).await?;
        notes.upgrade = Some((client, link));
        return Ok(response.map(|_| Content::Text(None)));
    }
    let mut stream = Stream::new(link, patience, &worker.pool);
    if record.case.is_some() {
        Box::pin(inspect::response(&response, Some(&mut stream), record)).await?;
    }
    Ok(response.map(|()| Content::Stream(stream)))
}

fn decorate(mut response: Response<Content>, site: &Site, notes: &mut Notes) -> Response<Content> {
    let (settings, headers) = (&site.settings, response.headers_mut());
    for (name, value) in &settings.headers.security {
        if settings.headers.enforced.contains(name) && value.is_some() {
            headers.remove(name);
        }
        if let Some(value) =
            value.as_ref().filter(|_| notes.is_https || name != header::STRICT_TRANSPORT_SECURITY)
        {
            headers.entry(name).or_insert_with(|| value.clone());
        }
    }
    if settings.cors.is_on {
        cors::mark(&settings.cors, notes.origin.take(), headers);
    }
    headers::edit(headers, &settings.headers.response);
    for cookie in notes.cookies.drain(..) {
        headers.append(header::SET_COOKIE, cookie);
    }
    if settings.compression.is_on {
        compress::compress(response, &settings.compression, notes.takes_gzip)
    } else {
        response
    }
}

pub(super) async fn handle(
    connection: Arc<Connection>,
    mut request: Request<Incoming>,
) -> Response<Download> {
    let (mut record, mut notes) =
        (Record::begin(connection.clone(), &mut request), Notes::default());
    let is_head = request.method() == Method::HEAD;
    let mut response =
        answer(&connection, request, &mut record, &mut notes).await.unwrap_or_else(|reply| {
            let (response, cause) = reply.into_parts();
            record.cause = Some(cause);
            if is_head { response.map(|_| Content::Text(None)) } else { response }
        });
    if let Some(site) = &record.site {
        let bans = &site.settings.limits.bans;
        if notes.is_limited
            && bans.is_on
            && (bans.statuses.contains(&response.status())
                || record.cause == Some(inspect::BLOCKED))
            && record.cause != Some(gate::BANNED)
        {
            Box::pin(connection.worker.limiter.strike(record.client, site)).await;
        }
        response = decorate(response, site, &mut notes);
    }
    record.answer(response.status());
    let record = match notes.upgrade {
        Some((client, link)) => {
            connection.activity.lock().framing.give_up();
            tokio::spawn(splice(client, link, record));
            None
        }
        None => Some(record),
    };
    pass_turn(Turn::Client);
    response.map(|content| Download { content, record })
}
