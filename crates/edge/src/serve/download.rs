//! A response's body on its way to the client.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;

use super::compress::Gzip;
use super::pool::{Link, Pool};
use super::record::Record;
use super::streams::{Turn, pass_turn};
use super::upload::{Progress, Watch};
use crate::settings::Upstream;

pub(super) type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

/// How long a backend may keep the edge waiting.
pub(super) struct Patience {
    pub(super) upload: Option<Watch>,
    read: Duration,
    send: Duration,
}

impl Patience {
    pub(super) fn new(upload: Option<Watch>, settings: &Upstream) -> Self {
        Self { upload, read: settings.read_timeout, send: settings.send_timeout }
    }

    pub(super) fn start(&self, link: &mut Link) {
        let time = if self.upload.is_some() { self.read.min(self.send) } else { self.read };
        link.timer.as_mut().reset(Instant::now() + time);
    }

    /// Time spent waiting for the client does not count.
    pub(super) fn poll_spent(&self, link: &mut Link, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(link.timer.as_mut().poll(cx));
            let deadline = match self.upload.as_ref().map(|watch| *watch.lock()) {
                Some(Progress::WithClient) => Instant::now() + self.read.min(self.send),
                Some(Progress::WithBackend(since)) => since + self.send,
                Some(Progress::Done(since)) => since + self.read,
                Some(Progress::Failed(_)) | None => return Poll::Ready(()),
            };
            if deadline <= Instant::now() {
                return Poll::Ready(());
            }
            link.timer.as_mut().reset(deadline);
        }
    }
}

/// A backend's body, with the connection that it comes on.
pub(super) struct Stream {
    /// None after the end. Dropped sooner, it closes.
    link: Option<Box<Link>>,
    patience: Patience,
    is_waiting: bool,
}

impl Stream {
    pub(super) fn new(link: Box<Link>, patience: Patience, pool: &Pool) -> Self {
        let mut stream = Self { link: Some(link), patience, is_waiting: false };
        stream.release(pool, false);
        stream
    }

    /// Gives the connection back if the response has ended.
    fn release(&mut self, pool: &Pool, has_ended: bool) {
        if let Some(link) = self.link.take_if(|link| has_ended || link.rest().0) {
            pool.put(link);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.link.is_none()
    }

    pub(super) fn bytes_left(&self) -> Option<u64> {
        self.link.as_ref().map_or(Some(0), |link| link.rest().1)
    }

    pub(super) fn poll_frame(&mut self, pool: &Pool, cx: &mut Context<'_>) -> Polled {
        let Some(link) = &mut self.link else { return Poll::Ready(None) };
        let Poll::Ready(frame) = link.poll_body(cx)? else {
            if !std::mem::replace(&mut self.is_waiting, true) {
                // Once the response has begun, the request's end is no longer the last sign of life.
                self.patience.upload.take_if(|watch| matches!(*watch.lock(), Progress::Done(_)));
                self.patience.start(link);
            }
            return self
                .patience
                .poll_spent(link, cx)
                .map(|()| Some(Err(io::ErrorKind::TimedOut.into())));
        };
        self.is_waiting = false;
        self.release(pool, frame.is_none());
        Poll::Ready(frame.map(Ok))
    }
}

pub(super) enum Content {
    Text(Option<Bytes>),
    Stream(Stream),
    Gzip(Box<(Gzip, Stream)>),
}

pub(super) struct Download {
    pub(super) content: Content,
    /// None after an upgrade, which has it.
    pub(super) record: Option<Box<Record>>,
}

impl Download {
    /// What the firewall has read ahead.
    fn waiting_bytes(&self) -> Option<u64> {
        self.record.as_ref()?.case.as_ref()?.waiting_bytes()
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { content, record: Some(record) } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let (worker, case) = (&*record.connection.worker, &mut record.case);
        let mut next = |stream: &mut Stream| match case {
            Some(case) => case.poll_frame(stream, worker, cx),
            None => stream.poll_frame(&worker.pool, cx),
        };
        pass_turn(Turn::Backend);
        let frame = match content {
            Content::Text(text) => text.take().map(|text| Ok(Frame::data(text))),
            Content::Stream(stream) => ready!(next(stream)),
            Content::Gzip(both) => ready!(both.0.poll_frame(|| next(&mut both.1))),
        };
        pass_turn(Turn::Client);
        match &frame {
            Some(Ok(frame)) => record.bytes += frame.data_ref().map_or(0, |data| data.len() as u64),
            Some(Err(error)) if error.kind() == io::ErrorKind::TimedOut => {
                record.cause = Some("the backend fell silent")
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                record.cause = Some(super::inspect::BLOCKED)
            }
            Some(Err(_)) => record.cause = Some("the backend broke off"),
            None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Text(text) => text.is_none(),
            Content::Stream(stream) => stream.has_ended() && self.waiting_bytes().is_none(),
            Content::Gzip(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Text(text) => {
                SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64))
            }
            Content::Stream(stream) => stream
                .bytes_left()
                .map(|left| SizeHint::with_exact(left + self.waiting_bytes().unwrap_or(0)))
                .unwrap_or_default(),
            Content::Gzip(_) => SizeHint::default(),
        }
    }
}
