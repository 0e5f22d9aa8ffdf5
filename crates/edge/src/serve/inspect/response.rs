//! A response's way through the firewall.
//!
//! A short one waits for its verdict. A stream passes as it comes, while its start is copied, and
//! is cut if the verdict is against it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Response, StatusCode, header};
use http_body::Frame;
use tokio::time::timeout;
use towline_waf::Inspection;

use super::Case;
use super::memory::BodyBuffer;
use crate::serve::Worker;
use crate::serve::download::{Polled, Stream};
use crate::serve::record::Record;
use crate::serve::reply::Reply;

/// How long a response of a known, short length is waited for.
const MAX_HOLD: Duration = Duration::from_secs(1);

enum Stage {
    /// Up to this many bytes.
    Copying(BodyBuffer, usize),
    Judging(BoxFuture<'static, Option<Inspection>>),
    Done,
}

pub(super) struct Tap {
    stage: Stage,
    /// What the backend has sent, and the client has not got.
    waiting: VecDeque<Frame<Bytes>>,
}

impl Case {
    /// Reads one frame, or waits for the verdict.
    fn poll_step(
        &mut self,
        stream: &mut Stream,
        worker: &Worker,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let (Some(tap), inspectors) = (&mut self.tap, &worker.shared.inspectors) else {
            return Poll::Ready(Ok(()));
        };
        match &mut tap.stage {
            Stage::Copying(copy, limit) => {
                let frame = ready!(stream.poll_frame(&worker.pool, cx)).transpose()?;
                let has_room = frame
                    .as_ref()
                    .and_then(Frame::data_ref)
                    .is_none_or(|data| copy.add(data).is_ok());
                tap.waiting.extend(frame);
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
                    tap.stage = Stage::Judging(Box::pin(inspectors.run(copy.len(), move || {
                        inspection.response_body(copy.as_ref());
                        inspection
                    })));
                }
            }
            Stage::Judging(verdict) => {
                self.inspection = ready!(verdict.as_mut().poll(cx));
                tap.stage = Stage::Done;
            }
            Stage::Done => {}
        }
        Poll::Ready(Ok(()))
    }

    fn is_at(&self, test: fn(&Stage) -> bool) -> bool {
        self.tap.as_ref().is_some_and(|tap| test(&tap.stage))
    }

    /// The bytes that it holds back, or None if it holds nothing.
    pub(in crate::serve) fn waiting_bytes(&self) -> Option<u64> {
        let tap = self.tap.as_ref()?;
        Some(tap.waiting.iter().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum())
    }

    /// It fails with `PermissionDenied` if the response is refused.
    pub(in crate::serve) fn poll_frame(
        &mut self,
        stream: &mut Stream,
        worker: &Worker,
        cx: &mut Context<'_>,
    ) -> Polled {
        while let Some(tap) = &mut self.tap {
            match tap.stage {
                Stage::Done if self.inspection.as_ref().is_none_or(|it| it.refusal().is_some()) => {
                    return Poll::Ready(Some(Err(io::ErrorKind::PermissionDenied.into())));
                }
                Stage::Done | Stage::Copying(..) if let Some(frame) = tap.waiting.pop_front() => {
                    return Poll::Ready(Some(Ok(frame)));
                }
                Stage::Done => {
                    self.tap = None;
                    self.finish();
                }
                Stage::Copying(..) | Stage::Judging(_) => {
                    ready!(self.poll_step(stream, worker, cx))?
                }
            }
        }
        stream.poll_frame(&worker.pool, cx)
    }
}

/// `stream` is None after an upgrade.
pub(in crate::serve) async fn response(
    head: &Response<()>,
    stream: Option<&mut Stream>,
    record: &mut Record,
) -> Result<(), Reply> {
    let (Some(case), worker) = (&mut record.case, &*record.connection.worker) else {
        return Ok(());
    };
    let Some(inspection) = &mut case.inspection else { return Ok(()) };
    let limit = inspection.response(head.status(), head.headers());
    let is_plain =
        head.headers().get(header::CONTENT_ENCODING).is_none_or(|coding| coding == "identity");
    let Some((limit, stream)) = limit.zip(stream).filter(|_| is_plain) else {
        case.refusal(record.id.as_ref())?;
        case.finish();
        return Ok(());
    };
    case.tap =
        Some(Tap { stage: Stage::Copying(case.account.buffer(), limit), waiting: VecDeque::new() });
    let is_short = stream.bytes_left().is_some_and(|bytes| bytes <= limit as u64);
    let mut pass = |case: &mut Case, stage: fn(&Stage) -> bool, cx: &mut Context<'_>| {
        while case.is_at(stage) {
            ready!(case.poll_step(stream, worker, cx))?;
        }
        Poll::Ready(io::Result::Ok(()))
    };
    let copying = poll_fn(|cx| match pass(case, |stage| matches!(stage, Stage::Copying(..)), cx) {
        Poll::Pending if !is_short => Poll::Ready(Ok(())),
        polled => polled,
    });
    let copied = timeout(MAX_HOLD, copying).await.unwrap_or(Ok(()));
    let judged = poll_fn(|cx| pass(case, |stage| matches!(stage, Stage::Judging(_)), cx)).await;
    let outcome = match copied.and(judged) {
        Ok(()) => case.refusal(record.id.as_ref()),
        Err(_) => Err(Reply::new(StatusCode::BAD_GATEWAY, "the backend broke off")),
    };
    outcome.inspect_err(|_| case.tap = None)
}
