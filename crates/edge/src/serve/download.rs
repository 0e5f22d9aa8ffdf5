//! A response's body on its way to the client.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::compress::Gzip;
use super::pool::{Link, Pool};
use super::record::Record;
use super::upload::{Progress, Watch};
use crate::settings::Upstream;

type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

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
    body: Incoming,
    /// Dropped before the body's end, it closes.
    link: Option<Box<Link>>,
    patience: Patience,
    is_waiting: bool,
}

impl Stream {
    pub(super) fn new(body: Incoming, link: Box<Link>, patience: Patience, pool: &Pool) -> Self {
        let mut stream = Self { body, link: Some(link), patience, is_waiting: false };
        if stream.body.is_end_stream() {
            stream.release(pool);
        }
        stream
    }

    fn release(&mut self, pool: &Pool) {
        self.link.take().into_iter().for_each(|link| pool.put(link));
    }

    pub(super) fn poll_frame(&mut self, pool: &Pool, cx: &mut Context<'_>) -> Polled {
        let mut polled = Pin::new(&mut self.body).poll_frame(cx);
        if let (Poll::Pending, Some(link)) = (&polled, &mut self.link) {
            link.drive(cx);
            polled = Pin::new(&mut self.body).poll_frame(cx);
            if polled.is_pending() {
                if !std::mem::replace(&mut self.is_waiting, true) {
                    // Once the response has begun, the request's end is no longer the last sign of life.
                    self.patience
                        .upload
                        .take_if(|watch| matches!(*watch.lock(), Progress::Done(_)));
                    self.patience.start(link);
                }
                return self
                    .patience
                    .poll_spent(link, cx)
                    .map(|()| Some(Err(io::ErrorKind::TimedOut.into())));
            }
        }
        let frame = ready!(polled).transpose().map_err(io::Error::other)?;
        self.is_waiting = false;
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.body.is_end_stream() {
            self.release(pool);
        }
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

impl Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { content, record: Some(record) } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let pool = &record.connection.worker.pool;
        let frame = match content {
            Content::Text(text) => text.take().map(|text| Ok(Frame::data(text))),
            Content::Stream(stream) => ready!(stream.poll_frame(pool, cx)),
            Content::Gzip(both) => ready!(both.0.poll_frame(|| both.1.poll_frame(pool, cx))),
        };
        match &frame {
            Some(Ok(frame)) => record.bytes += frame.data_ref().map_or(0, |data| data.len() as u64),
            Some(Err(error)) if error.kind() == io::ErrorKind::TimedOut => {
                record.cause = Some("the backend fell silent")
            }
            Some(Err(_)) => record.cause = Some("the backend broke off"),
            None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Text(text) => text.is_none(),
            Content::Stream(stream) => stream.body.is_end_stream(),
            Content::Gzip(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Text(text) => {
                SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64))
            }
            Content::Stream(stream) => stream.body.size_hint(),
            Content::Gzip(_) => SizeHint::default(),
        }
    }
}
