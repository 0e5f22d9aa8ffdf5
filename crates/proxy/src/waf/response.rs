//! Passes a response through the firewall.
//!
//! A short response waits for its verdict. A stream passes as it arrives, while its start is copied, and
//! is cut if the verdict is against it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use tokio::time::timeout;
use towline_waf::Transaction;

use super::memory::BodyBuffer;
use super::{Inspectors, WafTransaction};
use crate::reply::LocalReply;
use crate::upstream::{PolledFrame, Pool, UpstreamBody};

/// How long a response of a known, short length is waited for.
const MAX_HOLD: Duration = Duration::from_secs(1);

enum Stage {
    /// The start of the body is being copied, up to this many bytes.
    Copying(BodyBuffer, usize),
    Inspecting(BoxFuture<'static, Option<Transaction>>),
    Done,
}

pub(super) struct ResponseInspection {
    stage: Stage,
    /// The frames that the backend has sent and the client has not yet received.
    waiting: VecDeque<Frame<Bytes>>,
}

impl WafTransaction {
    /// Reads one frame, or waits for the verdict.
    fn poll_step(
        &mut self,
        stream: &mut UpstreamBody,
        pool: &Pool,
        inspectors: &Inspectors,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let Some(response) = &mut self.response else {
            return Poll::Ready(Ok(()));
        };
        match &mut response.stage {
            Stage::Copying(copy, limit) => {
                let frame = ready!(stream.poll_frame(pool, cx)).transpose()?;
                let has_room = frame
                    .as_ref()
                    .and_then(Frame::data_ref)
                    .is_none_or(|data| copy.add(data).is_ok());
                response.waiting.extend(frame);
                if let Some(mut inspection) = self
                    .inspection
                    .take_if(|_| stream.has_ended() || copy.len() > *limit || !has_room)
                {
                    if !has_room {
                        inspection
                            .note("only the start of the response is inspected, for lack of room");
                    }
                    self.report = inspection.report().clone();
                    let copy = std::mem::replace(copy, self.account.buffer());
                    response.stage =
                        Stage::Inspecting(Box::pin(inspectors.run(copy.len(), move || {
                            inspection.process_response_body(copy.as_ref());
                            inspection
                        })));
                }
            }
            Stage::Inspecting(verdict) => {
                self.inspection = ready!(verdict.as_mut().poll(cx));
                response.stage = Stage::Done;
            }
            Stage::Done => {}
        }
        Poll::Ready(Ok(()))
    }

    fn is_at(&self, test: fn(&Stage) -> bool) -> bool {
        self.response.as_ref().is_some_and(|response| test(&response.stage))
    }

    /// Returns how many bytes are held back, or `None` if no response is being inspected.
    pub(crate) fn waiting_bytes(&self) -> Option<u64> {
        let response = self.response.as_ref()?;
        Some(
            response.waiting.iter().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum(),
        )
    }

    /// Returns the next frame for the client. It fails with `PermissionDenied` if the response is
    /// refused.
    pub(crate) fn poll_frame(
        &mut self,
        stream: &mut UpstreamBody,
        pool: &Pool,
        inspectors: &Inspectors,
        cx: &mut Context<'_>,
    ) -> PolledFrame {
        while let Some(response) = &mut self.response {
            match response.stage {
                Stage::Done
                    if self.inspection.as_ref().is_none_or(|it| it.intervention().is_some()) =>
                {
                    return Poll::Ready(Some(Err(io::ErrorKind::PermissionDenied.into())));
                }
                Stage::Done | Stage::Copying(..)
                    if let Some(frame) = response.waiting.pop_front() =>
                {
                    return Poll::Ready(Some(Ok(frame)));
                }
                Stage::Done => {
                    self.response = None;
                    self.finish();
                }
                Stage::Copying(..) | Stage::Inspecting(_) => {
                    ready!(self.poll_step(stream, pool, inspectors, cx))?
                }
            }
        }
        stream.poll_frame(pool, cx)
    }

    /// Inspects a backend's response, and returns the reply that replaces it if it is refused.
    ///
    /// `stream` is None after an upgrade. `id` is the request's id.
    pub(crate) async fn inspect_response(
        &mut self,
        head: &Response<()>,
        stream: Option<&mut UpstreamBody>,
        id: Option<&HeaderValue>,
        pool: &Pool,
        inspectors: &Inspectors,
    ) -> Result<(), LocalReply> {
        let Some(inspection) = &mut self.inspection else { return Ok(()) };
        let limit = inspection.process_response_headers(head.status(), head.headers());
        let is_plain =
            head.headers().get(header::CONTENT_ENCODING).is_none_or(|coding| coding == "identity");
        let Some((limit, stream)) = limit.zip(stream).filter(|_| is_plain) else {
            self.refusal(id)?;
            self.finish();
            return Ok(());
        };
        self.response = Some(ResponseInspection {
            stage: Stage::Copying(self.account.buffer(), limit),
            waiting: VecDeque::new(),
        });
        let is_short = stream.bytes_left().is_some_and(|bytes| bytes <= limit as u64);
        let mut pass =
            |transaction: &mut WafTransaction, stage: fn(&Stage) -> bool, cx: &mut Context<'_>| {
                while transaction.is_at(stage) {
                    ready!(transaction.poll_step(stream, pool, inspectors, cx))?;
                }
                Poll::Ready(io::Result::Ok(()))
            };
        let copying =
            poll_fn(|cx| match pass(self, |stage| matches!(stage, Stage::Copying(..)), cx) {
                Poll::Pending if !is_short => Poll::Ready(Ok(())),
                polled => polled,
            });
        let copied = timeout(MAX_HOLD, copying).await.unwrap_or(Ok(()));
        let judged =
            poll_fn(|cx| pass(self, |stage| matches!(stage, Stage::Inspecting(_)), cx)).await;
        let outcome = match copied.and(judged) {
            Ok(()) => self.refusal(id),
            Err(_) => Err(LocalReply::new(StatusCode::BAD_GATEWAY, "the backend broke off")),
        };
        outcome.inspect_err(|_| self.response = None)
    }
}
