//! One request, from its head to its response's.

use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri, Version};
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
use super::upload::{Fault, Upload};
use super::visit::Visit;
use super::{auth, compress, cors, gate, headers, inspect, sticky};
use crate::backend::Backend;
use crate::path::Path;
use crate::settings::Protocol;
use crate::table::{Route, Site};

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

/// All that is taken from the table, which a request must not keep alive.
struct Plan {
    route: Arc<Route>,
    backend: Option<Arc<Backend>>,
    wanted: Option<u64>,
    rewritten: Option<String>,
    /// As it came, if its path has been resolved.
    raw_uri: Option<Uri>,
    /// It waits until limits have counted the request.
    redirect: Result<(), Reply>,
}

fn bad(cause: &'static str) -> Reply {
    Reply::new(StatusCode::BAD_REQUEST, cause)
}

fn with_query(mut target: String, head: &Parts) -> String {
    if let Some(query) = head.uri.query() {
        target.push(if target.contains('?') { '&' } else { '?' });
        target += query;
    }
    target
}

fn plan(visit: &mut Visit, head: &mut Parts, record: &mut Record) -> Result<Plan, Reply> {
    let table = record.connection.worker.shared.table.load();
    let (name, path) = (visit.plain_name(), Path::read(head.uri.path()).map_err(bad)?);
    gate::challenge(&table, &name, &path.decoded).map_or(Ok(()), Err)?;
    let found = table.find(&name, &path.decoded);
    let mut others = path
        .other_readings
        .iter()
        .filter_map(|path| table.find(&name, path))
        .map(|(_, entry)| &entry.route.site);
    if others.any(|other| {
        let own = found.map(|(_, entry)| &entry.route.site);
        let has_other_firewall =
            other.shield.is_some() && own.is_some_and(|own| own.shield != other.shield);
        has_other_firewall || other.is_guarded() && own.is_none_or(|own| !Arc::ptr_eq(other, own))
    }) {
        return Err(bad("the path can be read as that of a route with other access rules"));
    }
    let (server, entry) = found
        .ok_or_else(|| Reply::new(StatusCode::NOT_FOUND, "no Ingress has this host and path"))?;
    let (route, settings) = (entry.route.clone(), &entry.route.site.settings);
    record.site = Some(route.site.clone());
    visit.look_past_proxies(&route.site, head, record);

    let rewritten =
        settings.rewrite.as_ref().map(|template| route.matcher.rewrite(template, &path.decoded));
    // What a pattern has caught may be a dot segment where it is put.
    if rewritten.as_ref().is_some_and(|target| {
        Path::read(target.split('?').next().unwrap_or_default())
            .map_or(true, |path| path.resolved.is_some())
    }) {
        return Err(bad("the path would leave the one that it is rewritten to"));
    }
    let redirect = gate::by_redirects(settings, server, visit, (head, &path.decoded), record);
    let resolved = path.resolved.map(|resolved| with_query(resolved, head).parse()).transpose();
    let raw_uri = resolved
        .map_err(|_| bad("the path is malformed"))?
        .map(|uri| std::mem::replace(&mut head.uri, uri));
    let wanted = sticky::remembered(&settings.sticky, &head.headers);
    Ok(Plan {
        backend: sticky::choose(entry, &head.headers, wanted).backend.clone(),
        route,
        wanted,
        rewritten,
        raw_uri,
        redirect,
    })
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
    notes.origin =
        settings.cors.is_on.then(|| cors::allowed_origin(&settings.cors, &head.headers)).flatten();
    notes.takes_gzip = settings.compression.is_on
        && head.method != Method::HEAD
        && compress::is_accepted(&head.headers);

    gate::by_address(site, record)?;
    notes.is_limited = gate::is_limited(&settings.limits, record);
    if notes.is_limited {
        // The rare steps are boxed, or their state would be copied with every request's.
        Box::pin(gate::by_limits(site, head.version, record)).await?;
    }
    redirect?;
    cors::preflight(&settings.cors, &head).map_or(Ok(()), Err)?;
    gate::by_method(settings, &head)?;
    if settings.access.basic.is_on {
        Box::pin(auth::basic(site, &head.headers)).await?;
    }
    let backend = backend
        .ok_or_else(|| Reply::new(StatusCode::SERVICE_UNAVAILABLE, "the backend is no Service"))?;
    let protocol = settings
        .upstream
        .protocol
        .or_else(|| backend.members.load().protocol)
        .unwrap_or(Protocol::HTTP);
    let upgrade = upgrade_asked(&head)
        .filter(|_| !protocol.is_http2 && body.is_end_stream())
        .zip(head.extensions.remove::<OnUpgrade>());
    let takes_trailers =
        protocol.is_http2 && headers::has_token(&head.headers, &header::TE, "trailers");
    let mut body = upload(site, &head, body)?;
    if let Some(shield) = &site.shield {
        let arrival =
            inspect::Arrival { head: &head, raw_uri, is_grpc: protocol.is_http2 && is_grpc(&head) };
        Box::pin(inspect::request(shield, arrival, &mut body, record)).await?;
    }
    visit.introduce(site, &mut head, record);
    if let Some(url) = &settings.access.external.url {
        notes.cookies = Box::pin(auth::external(worker, site, url, &visit, &mut head)).await?;
    }

    if let Some(target) = rewritten {
        head.uri = with_query(target, &head).parse().map_err(|_| bad("the path is malformed"))?;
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

    let to = Destination {
        backend: &backend,
        settings: &settings.upstream,
        protocol,
        wanted,
        is_checked: false,
    };
    let Answer { response, link, patience } =
        forward(worker, to, &mut Outgoing { head, body }, &mut record.endpoint).await?;
    if let Some(endpoint) = record
        .endpoint
        .as_ref()
        .filter(|endpoint| settings.sticky.is_on && wanted != Some(endpoint.id))
    {
        notes.cookies.push(sticky::set_cookie(&settings.sticky, endpoint.id, visit.is_https));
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
    request: Request<Incoming>,
) -> Response<Download> {
    let (mut record, mut notes) = (Record::begin(connection.clone(), &request), Notes::default());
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
    response.map(|content| Download { content, record })
}
