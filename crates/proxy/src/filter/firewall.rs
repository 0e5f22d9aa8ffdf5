//! Runs a request through the web application firewall.
//!
//! If the rules want to see the response, the filter leaves its transaction in the exchange, and
//! the server passes the backend's response through it before any response step runs.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Version, header};
use http_body::{Body, Frame};
use towline_http1::RawTarget;
use towline_waf::{BodyExtent, ReportDetail, Request, Transaction};

use super::{Exchange, Filter, LocalReply, Step};
use crate::headers;
use crate::limits::LimitScope;
use crate::metrics::Refusal;
use crate::path::target_of;
use crate::request::is_grpc;
use crate::upstream::{RequestBody, UpstreamRequest};
use crate::waf::{MemoryAccount, OutOfMemory, WafPolicy, WafTransaction, failed, gzip};
use crate::worker::SharedState;

/// Inspects the request as the client sent it, so it belongs before filters that change headers.
pub struct Firewall {
    /// The rules, and whether they block or only detect.
    pub policy: WafPolicy,
    /// The routes of one scope share an allowance of memory for bodies.
    pub memory_scope: LimitScope,
}

impl Filter for Firewall {
    fn describe(&self) -> Option<String> {
        Some("the firewall".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        Step::Wait(Box::pin(inspect(self, exchange)))
    }
}

fn out_of_memory(shared: &SharedState) -> LocalReply {
    shared.metrics.refuse(Refusal::FirewallMemory);
    LocalReply::closing(
        StatusCode::SERVICE_UNAVAILABLE,
        "the firewall has no room for more bodies just now",
    )
}

/// Reads until the body ends or is over `limit`. The backend still gets all of it.
async fn read_ahead(
    upload: &mut RequestBody,
    limit: usize,
    account: &MemoryAccount,
    shared: &SharedState,
) -> Result<Bytes, LocalReply> {
    let mut buffer = account.buffer();
    let mut trailers = None;
    while buffer.len() <= limit
        && let Some(frame) = poll_fn(|cx| upload.poll_client(cx)).await?
    {
        match frame.into_data() {
            Ok(data) => buffer.add(&data).map_err(|OutOfMemory| out_of_memory(shared))?,
            Err(frame) => trailers = Some(frame),
        }
    }
    let body = buffer.freeze();
    upload.put_back(
        (!body.is_empty()).then(|| Frame::data(body.clone())).into_iter().chain(trailers),
    );
    Ok(body)
}

/// Lets the other ready requests be inspected first. The rules then stay in the processor's cache, and a backend
/// is woken once for all those requests. `yield_now` would also ask the kernel for more events.
async fn after_other_requests() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

async fn inspect(config: &Firewall, exchange: &mut Exchange<'_>) -> Result<(), LocalReply> {
    let UpstreamRequest { head, body: upload } = &mut exchange.request;
    let stream = &mut *exchange.stream;
    let shared = &*exchange.worker.shared;
    // The messages of a gRPC call go both ways before its body ends.
    let is_grpc = exchange.protocol.is_http2 && is_grpc(head);
    let id = &*stream.id.get_or_insert_with(|| headers::request_id(&head.headers));
    let account =
        MemoryAccount::new(shared.inspectors.memory.clone(), config.memory_scope, stream.client);
    // The rules see the request as it is once unpacked. CRS would refuse it for this header alone.
    let unpacked_headers = gzip::is_packed(&head.headers).then(|| {
        let mut headers = head.headers.clone();
        headers.remove(header::CONTENT_ENCODING);
        headers
    });
    let raw_target = head.extensions.get().map(RawTarget::as_bytes).map(str::from_utf8);
    let request = Request {
        method: head.method.as_str(),
        raw_target: (raw_target.and_then(Result::ok))
            .unwrap_or(target_of(exchange.original_uri.as_deref().unwrap_or(&head.uri))),
        target: target_of(&head.uri),
        protocol: match head.version {
            Version::HTTP_2 => "HTTP/2.0",
            Version::HTTP_3 => "HTTP/3.0",
            Version::HTTP_10 => "HTTP/1.0",
            _ => "HTTP/1.1",
        },
        headers: unpacked_headers.as_ref().unwrap_or(&head.headers),
        client: stream.client,
        id: id.as_bytes(),
    };
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let summary = [request.method, " ", host.unwrap_or_default(), head.uri.path()].concat();
    let transaction = stream.firewall.insert(Box::new(WafTransaction::new(summary, account)));
    let detail =
        if shared.options.logs_matched_values { ReportDetail::Values } else { ReportDetail::Names };
    let inspection = transaction.inspection.insert(Transaction::begin(
        config.policy.firewall.clone(),
        config.policy.mode,
        &request,
        detail,
    ));
    let head_bytes =
        request.target.len() + head.headers.values().map(HeaderValue::len).sum::<usize>();
    let (body, extent) = match inspection.request_limit().filter(|_| !upload.is_end_stream()) {
        None => (Bytes::new(), BodyExtent::Whole),
        Some(_) if is_grpc => {
            inspection.note("the messages of a gRPC call are not inspected");
            (Bytes::new(), BodyExtent::Whole)
        }
        Some(limit)
            if upload.size_hint().lower() > limit as u64 && inspection.refuses_large_requests() =>
        {
            (Bytes::new(), BodyExtent::Partial)
        }
        Some(limit) => match read_ahead(upload, limit, &transaction.account, shared).await? {
            body if unpacked_headers.is_none() || body.is_empty() => (body, BodyExtent::Whole),
            packed => {
                let account = transaction.account.clone();
                let is_cut = packed.len() > limit;
                let unpacking =
                    shared.inspectors.run(limit, move || gzip::unpack(&packed, limit, &account));
                let gzip::Unpacked { body, is_broken } = unpacking
                    .await
                    .ok_or_else(failed)?
                    .map_err(|OutOfMemory| out_of_memory(shared))?;
                let is_whole = !is_cut && body.len() <= limit;
                if is_whole && is_broken {
                    inspection.set_request_body_error("the body is not valid gzip");
                } else if is_whole && gzip::is_form(&head.headers) {
                    head.headers.remove(header::CONTENT_ENCODING);
                    head.headers.remove(header::CONTENT_LENGTH);
                    upload.replace_read(body.clone());
                }
                (body, if is_whole { BodyExtent::Whole } else { BodyExtent::Partial })
            }
        },
    };
    if let Some(mut inspection) = transaction.inspection.take() {
        transaction.report = inspection.report().clone();
        let inspecting = shared.inspectors.run(head_bytes + body.len(), move || {
            inspection.process_request_body(body, extent);
            inspection
        });
        transaction.inspection = inspecting.await;
    }
    transaction.refusal(Some(id))?;
    if !transaction.inspection.as_ref().is_some_and(Transaction::wants_response)
        && transaction.finish().is_empty()
    {
        stream.firewall = None;
    }
    after_other_requests().await;
    Ok(())
}
