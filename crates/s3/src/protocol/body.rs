//! Guards the body of a request against senders that stall, stop short or lie about its digest.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use s3s::{Body, S3Result, s3_error};
use tokio::time::{Instant, timeout};

use super::chunked::Rechunker;
use super::exchange::Exchange;
use super::upload::Expected;
use crate::checksum::Hasher;
use crate::limits;

/// The error that `s3s` sees. The real one is kept in the [`Exchange`].
#[derive(Debug, thiserror::Error)]
#[error("the request's body failed")]
struct BodyFailed;

struct Guard {
    incoming: Incoming,
    exchange: Arc<Exchange>,
    rechunker: Option<Rechunker>,
    document: Option<(Hasher, Expected)>,
    /// How long the service has waited for the client, and what has come, since it last made progress.
    waited: Duration,
    arrived: usize,
}

impl Guard {
    async fn receive(&mut self) -> S3Result<Option<Bytes>> {
        let began = Instant::now();
        let frame =
            timeout(limits::PROGRESS_TIME.saturating_sub(self.waited), self.incoming.frame()).await;
        let frame =
            frame.map_err(|_| s3_error!(RequestTimeout, "The request's body came too slowly."))?;
        let frame = frame
            .transpose()
            .map_err(|_| s3_error!(IncompleteBody, "The request's body was cut short."))?;
        let data = frame.map(|frame| frame.into_data().unwrap_or_default());
        let length = data.as_ref().map_or(0, Bytes::len);
        self.waited += began.elapsed();
        self.arrived += length;
        if self.arrived >= limits::PROGRESS_BYTES {
            self.waited = Duration::ZERO;
            self.arrived = 0;
        }
        let mut state = self.exchange.state();
        state.received_bytes += length as u64;
        state.has_unread_body = data.is_some() && !self.incoming.is_end_stream();
        if let Some(expected) = state.expected_document.take() {
            self.document = Some((expected.hasher(), expected));
        }
        if self.document.is_some() && state.received_bytes > limits::DOCUMENT_BYTES as u64 {
            return Err(s3_error!(
                MaxMessageLengthExceeded,
                "A request's XML holds at most 4 MiB."
            ));
        }
        Ok(data)
    }

    /// Returns the next pieces of the body, or `None` at its end.
    async fn next(&mut self) -> S3Result<Option<Vec<Bytes>>> {
        let Some(data) = self.receive().await? else {
            self.rechunker.iter().try_for_each(Rechunker::finish)?;
            let document = self.document.take();
            return document
                .map_or(Ok(()), |(hasher, expected)| expected.verify(&hasher.finish()))
                .map(|()| None);
        };
        self.document.iter_mut().for_each(|(hasher, _)| hasher.update(&data));
        match &mut self.rechunker {
            Some(rechunker) => rechunker.push(data).map(Some),
            None => Ok(Some(vec![data])),
        }
    }
}

pub(super) fn guard(incoming: Incoming, headers: &HeaderMap, exchange: &Arc<Exchange>) -> Body {
    let rechunker = Rechunker::for_request(headers);
    if incoming.is_end_stream() && rechunker.is_none() {
        return Body::from(Bytes::new());
    }
    let guard = Guard {
        incoming,
        exchange: exchange.clone(),
        rechunker,
        document: None,
        waited: Duration::ZERO,
        arrived: 0,
    };
    let batches = stream::try_unfold(guard, async |mut guard: Guard| match guard.next().await {
        Ok(pieces) => Ok(pieces.map(|pieces| (stream::iter(pieces).map(Ok), guard))),
        Err(error) => {
            guard.exchange.fail_body(error);
            Err(BodyFailed)
        }
    });
    let frames = batches.try_flatten().map_ok(Frame::data).map_err(|error: BodyFailed| error);
    Body::http_body_unsync(StreamBody::new(frames.fuse()))
}
