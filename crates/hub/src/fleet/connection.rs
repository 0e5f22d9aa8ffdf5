//! A connection that carries requests: an agent's link, or a hop to another replica.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use http::header::HeaderValue;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Request, Response, StatusCode, Uri};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_api::Status;
use towline_api::link::{STREAM_HEADER, StreamType};
use towline_api::request::Upgrade;
use towline_tunnel::{
    Compression, MAX_STREAMS, Opener, PendingResponse, StreamError, StreamReceiver, StreamSender,
};

use super::compressible::CompressionPolicy;
use crate::in_flight::{InFlight, InFlightGuard};

/// The most requests that one connection carries at once. Some streams are left free for the control stream.
pub(crate) const STREAMS: u32 = MAX_STREAMS - 16;

/// The number of streams after which a connection is replaced. HTTP/2 has ids for 2^30 streams, which a busy
/// connection uses up in days.
const MAX_LIFETIME_STREAMS: u32 = 1_000_000_000;

/// Builds the request head for a stream of this type, to this path at the agent.
pub(crate) fn stream_head(
    kind: StreamType,
    path: PathAndQuery,
    headers: http::HeaderMap,
) -> Request<()> {
    let mut uri = http::uri::Parts::default();
    uri.scheme = Some(Scheme::HTTPS);
    uri.authority = Some(Authority::from_static("agent"));
    uri.path_and_query = Some(path);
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

/// How a request may be retried when its link fails or drains.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RetryClass {
    /// The request stays on its link to the end.
    Write,
    /// The request can be sent on another link, until it is answered.
    Read,
    /// The request is a watch or a followed log, which can continue over another link at any time.
    Followed,
}

impl RetryClass {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Followed => "followed",
        }
    }

    /// Parses a class's name. An unknown name from a newer replica is treated as a write, which is always
    /// safe.
    pub(crate) fn named(name: &str) -> Self {
        [Self::Read, Self::Followed]
            .into_iter()
            .find(|known| known.name() == name)
            .unwrap_or(Self::Write)
    }
}

pub(crate) struct MuxConnection {
    pub(crate) opener: Opener,
    compression: Option<CompressionPolicy>,
    pub(crate) streams: InFlight,
    opened: AtomicU32,
    /// A token that is cancelled when the connection must be replaced. Many stream ids are still left by
    /// then.
    pub(crate) needs_replacement: CancellationToken,
    /// A token that is cancelled when the connection's agent is stopping.
    draining: CancellationToken,
    /// A token that is cancelled when movable requests should go to another link. It is replaced if the link
    /// recovers.
    leaving: Mutex<CancellationToken>,
}

impl MuxConnection {
    pub(crate) fn new(opener: Opener, compression: Option<CompressionPolicy>) -> Arc<Self> {
        let draining = CancellationToken::new();
        let leaving = Mutex::new(draining.child_token());
        Arc::new(Self {
            opener,
            compression,
            streams: InFlight::default(),
            opened: AtomicU32::new(0),
            needs_replacement: CancellationToken::new(),
            draining,
            leaving,
        })
    }

    /// Reserves a stream, or returns `None` if the connection is full.
    pub(crate) fn reserve_stream(self: &Arc<Self>) -> Option<StreamPermit> {
        let _counted = self.streams.try_enter(STREAMS)?;
        if self.opened.fetch_add(1, Ordering::Relaxed) == MAX_LIFETIME_STREAMS {
            self.needs_replacement.cancel();
        }
        Some(StreamPermit { _counted, connection: self.clone() })
    }

    /// Moves watches and logs to another link. Other requests finish on this connection.
    pub(crate) fn drain(&self) {
        self.draining.cancel();
    }

    /// Moves watches, logs and unanswered reads to another link.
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

/// One request's stream on a [`MuxConnection`].
pub(crate) struct StreamPermit {
    connection: Arc<MuxConnection>,
    _counted: InFlightGuard,
}

impl StreamPermit {
    /// Opens the stream. If this fails, nothing was sent.
    pub(crate) fn open(
        &self,
        head: Request<()>,
        payload: Payload,
    ) -> Result<(PendingResponse, Option<StreamSender>), StreamError> {
        let opener = &self.connection.opener;
        match payload {
            Payload::Upgrade(protocol) => opener
                .connect(head, protocol.name())
                .map(|(pending, sender)| (pending, Some(sender))),
            _ => {
                let compression = (self.connection.compression)
                    .filter(|policy| {
                        policy.when == Compression::Always || !opener.pacer().is_fast()
                    })
                    .and_then(|policy| policy.offer_for(&head));
                opener.open(head, payload == Payload::Body, compression)
            }
        }
    }

    /// Returns a future that resolves when a movable request should go to another link.
    pub(crate) fn leaving(&self) -> tokio_util::sync::WaitForCancellationFutureOwned {
        self.connection.leaving.lock().clone().cancelled_owned()
    }

    /// Waits for the response's head. There is no timeout, since deadlines are up to the caller and the API
    /// server.
    pub(crate) async fn answer(
        &self,
        pending: PendingResponse,
        retry_class: RetryClass,
    ) -> Result<Response<StreamReceiver>, StreamError> {
        let left = async {
            if retry_class != RetryClass::Write {
                self.leaving().await;
            }
            if retry_class == RetryClass::Write
                || retry_class == RetryClass::Read && self.connection.draining.is_cancelled()
            {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            answer = pending.wait() => answer,
            () = left => Err(evacuated()),
        }
    }
}

pub(crate) fn evacuated() -> StreamError {
    StreamError::Link(towline_tunnel::LinkError::AgentUnavailable)
}

pub(crate) fn too_many_open(whose: impl std::fmt::Display, limit: u32) -> Status {
    Status::new(
        StatusCode::TOO_MANY_REQUESTS,
        format!("{whose} has {limit} requests open, which is the limit"),
    )
}
