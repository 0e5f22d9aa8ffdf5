//! A request's way through its host's firewall.

mod log;
mod response;
mod room;

use std::future::poll_fn;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, StatusCode, Uri, Version, header};
use http_body::{Body, Frame};
use towline_waf::{Cause, Detail, Extent, Inspection, Report, Request};

pub(super) use self::log::tell;
use self::response::Tap;
pub(super) use self::response::response;
use self::room::Held;
pub(crate) use self::room::Inspectors;
use super::Shared;
use super::headers::{self, REQUEST_ID};
use super::record::Record;
use super::reply::Reply;
use super::upload::Upload;
use crate::firewall::Shield;
use crate::metrics::Refusal;

pub(super) const BLOCKED: &str = "the firewall has refused this request";

/// What the firewall has of one request.
pub(super) struct Case {
    /// None once it is finished, and while another thread has it.
    inspection: Option<Inspection>,
    /// As it last was.
    report: Report,
    /// For the log.
    asked: String,
    tap: Option<Tap>,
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
            return Err(Reply::new(StatusCode::INTERNAL_SERVER_ERROR, "the firewall has failed"));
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
async fn read_ahead(upload: &mut Upload, limit: usize, shared: &Shared) -> Result<Bytes, Reply> {
    let (mut held, mut trailers) = (Held::default(), None);
    while held.len() <= limit
        && let Some(frame) = poll_fn(|cx| upload.poll_client(cx)).await?
    {
        match frame.into_data() {
            Ok(data) => held.add(&data, &shared.inspectors).ok_or_else(|| {
                shared.metrics.refuse(Refusal::FirewallMemory);
                Reply::closing(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the firewall has no room for more bodies just now",
                )
            })?,
            Err(frame) => trailers = Some(frame),
        }
    }
    let body = held.freeze();
    upload.put_back(
        (!body.is_empty()).then(|| Frame::data(body.clone())).into_iter().chain(trailers),
    );
    Ok(body)
}

pub(super) struct Arrival<'a> {
    pub(super) head: &'a Parts,
    /// If the head's is no longer the one that came.
    pub(super) raw_uri: Option<Uri>,
    /// Its messages go both ways before its body ends.
    pub(super) is_grpc: bool,
}

pub(super) async fn request(
    shield: &Shield,
    arrival: Arrival<'_>,
    upload: &mut Upload,
    record: &mut Record,
) -> Result<(), Reply> {
    fn target(uri: &Uri) -> &str {
        uri.path_and_query().map_or("/", |target| target.as_str())
    }
    let (Arrival { head, raw_uri, is_grpc }, shared) = (arrival, &*record.connection.worker.shared);
    let id = &*record.id.insert(headers::request_id(&head.headers));
    let request = Request {
        method: head.method.as_str(),
        raw_target: target(raw_uri.as_ref().unwrap_or(&head.uri)),
        target: target(&head.uri),
        protocol: match head.version {
            Version::HTTP_2 => "HTTP/2.0",
            Version::HTTP_10 => "HTTP/1.0",
            _ => "HTTP/1.1",
        },
        headers: &head.headers,
        client: record.client,
        id: id.as_bytes(),
    };
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let case = record.case.insert(Box::new(Case {
        inspection: None,
        report: Report::default(),
        asked: [request.method, " ", host.unwrap_or_default(), head.uri.path()].concat(),
        tap: None,
    }));
    let detail = if shared.traffic.logs_matched_values { Detail::Values } else { Detail::Names };
    let inspection = case.inspection.insert(Inspection::begin(
        shield.firewall.clone(),
        shield.mode,
        &request,
        detail,
    ));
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
        Some(limit) => (read_ahead(upload, limit, shared).await?, Extent::Whole),
    };
    if let Some(inspection) = case.inspection.take() {
        let bytes = body.len()
            + request.target.len()
            + head.headers.values().map(HeaderValue::len).sum::<usize>();
        case.report = inspection.report().clone();
        case.inspection =
            shared.inspectors.run(inspection, bytes, move |it| it.request_body(body, extent)).await;
    }
    case.refusal(Some(id))?;
    if !case.inspection.as_ref().is_some_and(Inspection::wants_response) && case.finish().is_empty()
    {
        record.case = None;
    }
    Ok(())
}
