//! A connection that carries requests: an agent's link, or a hop to another replica.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use http::header::HeaderValue;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Request, Response, Uri};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_api::link::{STREAM_HEADER, StreamType};
use towline_api::request::Upgrade;
use towline_tunnel::{Inbox, MAX_STREAMS, Opener, Outbox, PendingResponse, StreamError};

/// Some are left free for the control stream.
pub(crate) const STREAMS: u32 = MAX_STREAMS - 16;

/// HTTP/2 has ids for 2^30 streams, which a busy connection uses up in days.
const STREAMS_IN_A_LIFE: u32 = 1_000_000_000;

/// A count of open streams.
#[derive(Default)]
pub(crate) struct Streams(Arc<AtomicU32>);

/// Counted until it is dropped.
pub(crate) struct OpenStream(Arc<AtomicU32>);

impl Streams {
    pub(crate) fn open(&self, limit: u32) -> Option<OpenStream> {
        let stream = OpenStream(self.0.clone());
        (self.0.fetch_add(1, Ordering::Relaxed) < limit).then_some(stream)
    }

    pub(crate) fn count(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The head of a stream of this type, for this path at the agent.
pub(crate) fn stream_head(
    kind: StreamType,
    path: PathAndQuery,
    headers: http::HeaderMap,
) -> Request<()> {
    let mut uri = http::uri::Parts::default();
    (uri.scheme, uri.authority, uri.path_and_query) =
        (Some(Scheme::HTTPS), Some(Authority::from_static("agent")), Some(path));
    let mut request = Request::new(());
    *request.uri_mut() = Uri::from_parts(uri).expect("it has all three parts");
    *request.headers_mut() = headers;
    request.headers_mut().insert(STREAM_HEADER, HeaderValue::from_static(kind.name()));
    request
}

/// What follows a request's head.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Payload {
    Nothing,
    Body,
    Upgrade(Upgrade),
}

/// What may be done with a request whose link is in trouble.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nature {
    /// It stays on its link to the end.
    Write,
    /// It can be sent on another link, until it is answered.
    Read,
    /// It can go on over another link at any time.
    Followed,
}

impl Nature {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Followed => "followed",
        }
    }

    /// Whatever a newer replica means, treating it as a write is safe.
    pub(crate) fn named(name: &str) -> Self {
        [Self::Read, Self::Followed]
            .into_iter()
            .find(|known| known.name() == name)
            .unwrap_or(Self::Write)
    }
}

pub(crate) struct Carrier {
    pub(crate) opener: Opener,
    pub(crate) streams: Streams,
    opened: AtomicU32,
    /// Cancelled when it must be replaced. It has room for many more streams meanwhile.
    pub(crate) worn_out: CancellationToken,
    /// Cancelled when its agent is stopping.
    draining: CancellationToken,
    /// Cancelled when the requests that can leave should, and replaced if the link recovers.
    leaving: Mutex<CancellationToken>,
}

impl Carrier {
    pub(crate) fn new(opener: Opener) -> Arc<Self> {
        let draining = CancellationToken::new();
        let leaving = Mutex::new(draining.child_token());
        let (streams, opened, worn_out) = Default::default();
        Arc::new(Self { opener, streams, opened, worn_out, draining, leaving })
    }

    /// None while it carries all the streams that it can.
    pub(crate) fn lane(self: &Arc<Self>) -> Option<Lane> {
        let _counted = self.streams.open(STREAMS)?;
        if self.opened.fetch_add(1, Ordering::Relaxed) == STREAMS_IN_A_LIFE {
            self.worn_out.cancel();
        }
        Some(Lane { _counted, carrier: self.clone() })
    }

    /// Watches and logs go elsewhere. Other requests finish here.
    pub(crate) fn drain(&self) {
        self.draining.cancel();
    }

    /// Watches, logs and unanswered reads go elsewhere.
    pub(crate) fn evacuate(&self) {
        self.leaving.lock().cancel();
    }

    pub(crate) fn recover(&self) {
        let mut leaving = self.leaving.lock();
        if leaving.is_cancelled() {
            *leaving = self.draining.child_token();
        }
    }
}

/// One request's place on a carrier.
pub(crate) struct Lane {
    carrier: Arc<Carrier>,
    _counted: OpenStream,
}

impl Lane {
    /// If this fails, nothing was sent.
    pub(crate) fn open(
        &self,
        head: Request<()>,
        payload: Payload,
    ) -> Result<(PendingResponse, Option<Outbox>), StreamError> {
        let opener = &self.carrier.opener;
        match payload {
            Payload::Upgrade(protocol) => opener
                .connect(head, protocol.name())
                .map(|(pending, outbox)| (pending, Some(outbox))),
            _ => opener.open(head, payload == Payload::Body),
        }
    }

    /// Ends when a request that can leave should.
    pub(crate) fn leaving(&self) -> tokio_util::sync::WaitForCancellationFutureOwned {
        self.carrier.leaving.lock().clone().cancelled_owned()
    }

    /// It waits without limit: deadlines are the caller's and the API server's business.
    pub(crate) async fn answer(
        &self,
        pending: PendingResponse,
        nature: Nature,
    ) -> Result<Response<Inbox>, StreamError> {
        let left = async {
            if nature != Nature::Write {
                self.leaving().await;
            }
            if nature == Nature::Write
                || nature == Nature::Read && self.carrier.draining.is_cancelled()
            {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            answer = pending.wait() => answer,
            () = left => Err(left_behind()),
        }
    }
}

pub(crate) fn left_behind() -> StreamError {
    StreamError::Link("its agent is stopping, or has not been heard from".to_owned())
}
