//! A caller's socket during an exec or an attach, which decodes what passes through it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_util::sync::CancellationToken;
use towline_streaming::{Channel, MalformedFrame, SessionDecoder, SessionEvent};

use crate::recordings::Recorder;

pub(super) struct Tap<S> {
    socket: S,
    pub(super) decoder: SessionDecoder,
    pub(super) recorder: Option<Recorder>,
    /// Whether the session must not outlast its recording.
    is_required: bool,
    /// The channel on which the user is told things.
    notice_channel: Channel,
    /// What the user is to be told, once the cluster is between two messages.
    notice: Option<String>,
    has_told_of_end: bool,
    /// The bytes that were recorded, and have yet to be written to the socket.
    unsent: BytesMut,
    pub(super) malformed: Option<MalformedFrame>,
    /// A token that is cancelled when a recorded session meets a malformed frame.
    pub(super) broken: CancellationToken,
}

impl<S: AsyncWrite + Unpin> Tap<S> {
    /// `notice` is the first thing that the user of a recorded session sees.
    pub(super) fn new(
        socket: S,
        decoder: SessionDecoder,
        recorder: Option<Recorder>,
        is_required: bool,
        notice: (Channel, String),
    ) -> Self {
        Self {
            socket,
            decoder,
            recorder,
            is_required,
            notice_channel: notice.0,
            notice: Some(notice.1),
            has_told_of_end: false,
            unsent: BytesMut::new(),
            malformed: None,
            broken: CancellationToken::new(),
        }
    }

    /// Notes a decoder's verdict. A session that is not recorded goes on, and is no longer decoded.
    fn check(&mut self, decoded: Result<(), MalformedFrame>) -> io::Result<()> {
        self.malformed = self.malformed.or(decoded.err());
        match self.malformed.filter(|_| self.recorder.is_some()) {
            Some(frame) => {
                self.broken.cancel();
                Err(io::Error::other(frame))
            }
            None => Ok(()),
        }
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.unsent.advance(count),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn add_notice(&mut self) {
        let text = self.notice.as_ref().map(String::as_bytes);
        if let Some(frame) =
            text.and_then(|text| self.decoder.frame_for_client(self.notice_channel, text))
        {
            self.unsent.extend_from_slice(&frame);
            self.notice = None;
        }
    }

    /// Records the cluster's bytes before any of them is sent on.
    fn record(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.check(Ok(()))?;
        if let Some(ending) = self.recorder.as_ref().and_then(Recorder::ending) {
            if self.is_required {
                return Err(io::Error::other("the recording has stopped"));
            }
            if !std::mem::replace(&mut self.has_told_of_end, true) {
                self.notice =
                    Some(format!("\r\ntowline has stopped recording this session: {ending}.\r\n"));
            }
        }
        while !bytes.is_empty() {
            self.add_notice();
            let before = bytes;
            let record =
                &mut |event: SessionEvent<'_>| self.recorder.iter().for_each(|it| it.record(event));
            let decoded = self.decoder.read_cluster(&mut bytes, record);
            self.check(decoded)?;
            self.unsent.extend_from_slice(&before[..before.len() - bytes.len()]);
        }
        self.add_notice();
        Ok(())
    }

    /// Tells the client why the session is cut, where the protocol allows that now, and closes the socket.
    pub(super) async fn close_with(&mut self, why: &str) -> io::Result<()> {
        let is_in_step = self.malformed.is_none() || self.recorder.is_some();
        self.unsent.extend(
            self.decoder.failure_for_client(why).filter(|_| is_in_step).unwrap_or_default(),
        );
        self.shutdown().await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Tap<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let tap = self.get_mut();
        let before = buffer.filled().len();
        ready!(Pin::new(&mut tap.socket).poll_read(cx, buffer))?;
        let record =
            &mut |event: SessionEvent<'_>| tap.recorder.iter().for_each(|it| it.record(event));
        let decoded = match tap.malformed {
            None => tap.decoder.read_client(&buffer.filled()[before..], record),
            Some(frame) => Err(frame),
        };
        Poll::Ready(tap.check(decoded).inspect_err(|_| buffer.set_filled(before)))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Tap<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let tap = self.get_mut();
        let Some(recorder) = &tap.recorder else {
            let count = ready!(Pin::new(&mut tap.socket).poll_write(cx, bytes))?;
            let mut sent = &bytes[..count];
            while !sent.is_empty() && tap.malformed.is_none() {
                tap.malformed = tap.decoder.read_cluster(&mut sent, &mut |_| {}).err();
            }
            return Poll::Ready(Ok(count));
        };
        ready!(recorder.poll_ready(cx));
        ready!(tap.poll_unsent(cx))?;
        Poll::Ready(tap.record(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
