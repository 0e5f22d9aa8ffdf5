//! A request's way through its host's firewall.

mod gzip;
mod log;
mod memory;
mod response;
mod threads;

use std::future::poll_fn;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, StatusCode, Uri, Version, header};
use http_body::{Body, Frame};
use towline_http1::RawTarget;
use towline_waf::{Cause, Detail, Extent, Inspection, Report, Request};

pub(super) use self::log::tell;
use self::memory::{Account, NoRoom};
use self::response::Tap;
pub(super) use self::response::response;
pub(crate) use self::threads::Inspectors;
use super::Shared;
use super::headers::{self, REQUEST_ID};
use super::record::Record;
use super::reply::Reply;
use super::upload::Upload;
use crate::firewall::Shield;
use crate::metrics::Refusal;
use crate::table::Site;

pub(super) const BLOCKED: &str = "the firewall has refused this request";

fn failed() -> Reply {
    Reply::new(StatusCode::INTERNAL_SERVER_ERROR, "the firewall has failed")
}

fn no_room(shared: &Shared) -> Reply {
    shared.metrics.refuse(Refusal::FirewallMemory);
    Reply::closing(
        StatusCode::SERVICE_UNAVAILABLE,
        "the firewall has no room for more bodies just now",
    )
}

/// What the firewall has of one request.
pub(super) struct Case {
    /// None once it is finished, and while another thread has it.
    inspection: Option<Inspection>,
    /// As it last was.
    report: Report,
    /// For the log.
    asked: String,
    tap: Option<Tap>,
    account: Account,
}

impl Case {
    /// Runs the last rules, and frees what the inspection holds.
    pub(super) fn finish(&mut self) -> &Report {
        if let Some(inspection) = self.inspection.take() {
            self.report = inspection.finish();
        }
        &self.report
    }

    /// The answer to a request that is blocked.
    fn refusal(&mut self, id: Option<&HeaderValue>) -> Result<(), Reply> {
        let Some(inspection) = &self.inspection else {
            return Err(failed());
        };
        let Some(refusal) = inspection.refusal() else { return Ok(()) };
        let (status, id) = (refusal.status, id.cloned().unwrap_or(HeaderValue::from_static("-")));
        let why = if refusal.by == Cause::Size { ", as it is too large to inspect" } else { "" };
        let text =
            format!("{status}: {BLOCKED}{why}\nRequest id: {}\n", id.to_str().unwrap_or_default());
        let has_body = ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&status);
        let reply = Reply::with_text(status, BLOCKED, if has_body { text } else { String::new() });
        let more = [
            Some((REQUEST_ID, id)),
            Some((header::CACHE_CONTROL, HeaderValue::from_static("no-store"))),
            refusal.location.clone().map(|location| (header::LOCATION, location)),
            refusal.closes.then_some((header::CONNECTION, HeaderValue::from_static("close"))),
        ];
        Err(more.into_iter().flatten().fold(reply, |reply, (name, value)| reply.with(name, value)))
    }
}

/// Reads until the body ends or is over `limit`. The backend still gets all of it.
async fn read_ahead(
    upload: &mut Upload,
    limit: usize,
    account: &Account,
    shared: &Shared,
) -> Result<Bytes, Reply> {
    let (mut buffer, mut trailers) = (account.buffer(), None);
    while buffer.len() <= limit
        && let Some(frame) = poll_fn(|cx| upload.poll_client(cx)).await?
    {
        match frame.into_data() {
            Ok(data) => buffer.add(&data).map_err(|NoRoom| no_room(shared))?,
            Err(frame) => trailers = Some(frame),
        }
    }
    let body = buffer.freeze();
    upload.put_back(
        (!body.is_empty()).then(|| Frame::data(body.clone())).into_iter().chain(trailers),
    );
    Ok(body)
}

pub(super) struct Arrival<'a> {
    pub(super) head: &'a mut Parts,
    /// If the head's is no longer the one that came.
    pub(super) raw_uri: Option<Uri>,
    /// Its messages go both ways before its body ends.
    pub(super) is_grpc: bool,
}

pub(super) async fn request(
    (site, shield): (&Site, &Shield),
    arrival: Arrival<'_>,
    upload: &mut Upload,
    record: &mut Record,
) -> Result<(), Reply> {
    fn target(uri: &Uri) -> &str {
        uri.path_and_query().map_or("/", |target| target.as_str())
    }
    let (Arrival { head, raw_uri, is_grpc }, shared) = (arrival, &*record.connection.worker.shared);
    let id = &*record.id.insert(headers::request_id(&head.headers));
    let account = Account::new(shared.inspectors.memory.clone(), site.ban_scope, record.client);
    // The rules see the request as it is once unpacked. CRS would refuse it for this header alone.
    let unpacked_headers = gzip::is_packed(&head.headers).then(|| {
        let mut headers = head.headers.clone();
        headers.remove(header::CONTENT_ENCODING);
        headers
    });
    let as_spelt = head.extensions.get().map(RawTarget::as_bytes).map(str::from_utf8);
    let request = Request {
        method: head.method.as_str(),
        raw_target: (as_spelt.and_then(Result::ok))
            .unwrap_or(target(raw_uri.as_ref().unwrap_or(&head.uri))),
        target: target(&head.uri),
        protocol: match head.version {
            Version::HTTP_2 => "HTTP/2.0",
            Version::HTTP_10 => "HTTP/1.0",
            _ => "HTTP/1.1",
        },
        headers: unpacked_headers.as_ref().unwrap_or(&head.headers),
        client: record.client,
        id: id.as_bytes(),
    };
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let case = record.case.insert(Box::new(Case {
        inspection: None,
        report: Report::default(),
        asked: [request.method, " ", host.unwrap_or_default(), head.uri.path()].concat(),
        tap: None,
        account,
    }));
    let detail = if shared.traffic.logs_matched_values { Detail::Values } else { Detail::Names };
    let inspection = case.inspection.insert(Inspection::begin(
        shield.firewall.clone(),
        shield.mode,
        &request,
        detail,
    ));
    let head_bytes =
        request.target.len() + head.headers.values().map(HeaderValue::len).sum::<usize>();
    let (body, extent) = match inspection.request_limit().filter(|_| !upload.is_end_stream()) {
        None => (Bytes::new(), Extent::Whole),
        Some(_) if is_grpc => {
            inspection.note("the messages of a gRPC call are not inspected");
            (Bytes::new(), Extent::Whole)
        }
        Some(limit)
            if upload.size_hint().lower() > limit as u64 && inspection.refuses_large_requests() =>
        {
            (Bytes::new(), Extent::Start)
        }
        Some(limit) => match read_ahead(upload, limit, &case.account, shared).await? {
            body if unpacked_headers.is_none() || body.is_empty() => (body, Extent::Whole),
            packed => {
                let (account, is_cut) = (case.account.clone(), packed.len() > limit);
                let unpacking =
                    shared.inspectors.run(limit, move || gzip::unpack(&packed, limit, &account));
                let gzip::Unpacked { body, is_broken } =
                    unpacking.await.ok_or_else(failed)?.map_err(|NoRoom| no_room(shared))?;
                let is_whole = !is_cut && body.len() <= limit;
                if is_whole && is_broken {
                    inspection.flawed("the body is not valid gzip");
                } else if is_whole && gzip::is_form(&head.headers) {
                    head.headers.remove(header::CONTENT_ENCODING);
                    head.headers.remove(header::CONTENT_LENGTH);
                    upload.replace_read(body.clone());
                }
                (body, if is_whole { Extent::Whole } else { Extent::Start })
            }
        },
    };
    if let Some(mut inspection) = case.inspection.take() {
        case.report = inspection.report().clone();
        let inspecting = shared.inspectors.run(head_bytes + body.len(), move || {
            inspection.request_body(body, extent);
            inspection
        });
        case.inspection = inspecting.await;
    }
    case.refusal(Some(id))?;
    if !case.inspection.as_ref().is_some_and(Inspection::wants_response) && case.finish().is_empty()
    {
        record.case = None;
    }
    Ok(())
}
