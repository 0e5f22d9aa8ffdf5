//! A response's body on its way to the client.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::record::RequestRecord;
use super::streams::{WaitingFor, set_waiting_for};
use crate::filter::throttle::Pacer;
use crate::upstream::{PolledFrame, ResponseContent, UpstreamBody};
use crate::waf;

pub(super) struct ResponseBody {
    pub(super) content: ResponseContent,
    /// After an upgrade, the task that joins the connections has the record instead.
    pub(super) record: Option<Box<RequestRecord>>,
}

impl ResponseBody {
    /// Returns how many bytes the firewall has read ahead and still holds.
    fn waiting_bytes(&self) -> Option<u64> {
        self.record.as_ref()?.stream.firewall.as_ref()?.waiting_bytes()
    }

    fn pacer(&mut self) -> Option<&mut Pacer> {
        self.record.as_mut()?.stream.pacer.as_deref_mut()
    }

    fn poll_paced(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        loop {
            if let Some(pacer) = self.pacer().filter(|pacer| !pacer.waiting.is_empty()) {
                set_waiting_for(WaitingFor::Backend);
                let piece = ready!(pacer.poll_piece(cx));
                set_waiting_for(WaitingFor::Client);
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            match (ready!(self.poll_content(cx)?).map(Frame::into_data), self.pacer()) {
                (Some(Ok(data)), Some(pacer)) => pacer.waiting = data,
                (other, _) => return Poll::Ready(other.and_then(Result::err).map(Ok)),
            }
        }
    }

    fn poll_content(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let Self { content, record: Some(record) } = self else {
            return Poll::Ready(None);
        };
        let worker = &*record.connection.worker;
        let mut next = |body: &mut UpstreamBody| match &mut record.stream.firewall {
            Some(firewall) => {
                firewall.poll_frame(body, &worker.pool, &worker.shared.inspectors, cx)
            }
            None => body.poll_frame(&worker.pool, cx),
        };
        set_waiting_for(WaitingFor::Backend);
        let frame = match (&mut content.upstream, &mut content.transform) {
            (None, _) => content.text.take().map(|text| Ok(Frame::data(text))),
            (Some(body), None) => ready!(next(body)),
            (Some(body), Some(transform)) => ready!(transform.poll_frame(&mut || next(body))),
        };
        set_waiting_for(WaitingFor::Client);
        match &frame {
            Some(Ok(frame)) => record.bytes += frame.data_ref().map_or(0, |data| data.len() as u64),
            Some(Err(error)) if error.kind() == io::ErrorKind::TimedOut => {
                record.cause = Some("the backend fell silent")
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                record.cause = Some(waf::BLOCKED)
            }
            Some(Err(_)) => record.cause = Some("the backend broke off"),
            None => {}
        }
        Poll::Ready(frame)
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let body = self.get_mut();
        if body.pacer().is_some() { body.poll_paced(cx) } else { body.poll_content(cx) }
    }

    fn is_end_stream(&self) -> bool {
        let pacer = self.record.as_ref().and_then(|record| record.stream.pacer.as_ref());
        if pacer.is_some_and(|pacer| !pacer.waiting.is_empty()) {
            return false;
        }
        let Some(body) = &self.content.upstream else { return self.content.text.is_none() };
        self.content.transform.is_none() && body.has_ended() && self.waiting_bytes().is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let ResponseContent { text, upstream, transform } = &self.content;
        let Some(body) = upstream else {
            return SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64));
        };
        body.bytes_left()
            .filter(|_| transform.is_none())
            .map(|left| SizeHint::with_exact(left + self.waiting_bytes().unwrap_or(0)))
            .unwrap_or_default()
    }
}
