//! Counts and logs each request, once its response has been sent or abandoned.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Frame, SizeHint};
use s3s::{Body, StdError};

use super::exchange::Exchange;

pub(crate) struct LoggedBody {
    body: Body,
    exchange: Arc<Exchange>,
    status: StatusCode,
    sent_bytes: u64,
}

/// Returns the code in an error that `s3s` has made by itself.
fn error_code(body: &Body) -> Option<String> {
    let xml = body.bytes()?;
    let (_, rest) = str::from_utf8(&xml).ok()?.split_once("<Code>")?;
    Some(rest.split_once('<')?.0.to_owned())
}

pub(super) fn track(response: Response<Body>, exchange: Arc<Exchange>) -> Response<LoggedBody> {
    let status = response.status();
    if !status.is_success() {
        let mut state = exchange.state();
        state.error_code = state.error_code.take().or_else(|| error_code(response.body()));
    }
    response.map(|body| LoggedBody { body, exchange, status, sent_bytes: 0 })
}

impl http_body::Body for LoggedBody {
    type Data = Bytes;
    type Error = StdError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StdError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        self.sent_bytes += data.map_or(0, Bytes::len) as u64;
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        http_body::Body::size_hint(&self.body)
    }
}

impl Drop for LoggedBody {
    fn drop(&mut self) {
        let Self { exchange, status, sent_bytes, .. } = &*self;
        let state = exchange.state();
        let operation = state.operation.unwrap_or("Other");
        let seconds = exchange.began.elapsed().as_secs_f64();
        let metrics = &exchange.context.storage.metrics;
        let label = ("operation", operation.to_owned());
        metrics
            .requests
            .get_or_create(&[label.clone(), ("code", status.as_str().to_owned())])
            .inc();
        metrics.request_seconds.get_or_create(&[label]).observe(seconds);
        metrics.received_bytes.inc_by(state.received_bytes);
        metrics.sent_bytes.inc_by(*sent_bytes);
        if let Some(cause) = &state.cause {
            tracing::warn!(request = %exchange.id, bucket = state.bucket, object = state.object, "{operation} failed: {cause}");
        }
        // The query is left out, since that of a presigned URL is a credential.
        if exchange.context.logs_requests {
            tracing::info!(
                request = %exchange.id,
                source = %exchange.source.to_canonical(),
                key = state.key.as_ref().map(|name| name.as_str()),
                method = exchange.method.as_str(),
                operation,
                bucket = state.bucket,
                object = state.object,
                status = status.as_u16(),
                error = state.error_code,
                received_bytes = state.received_bytes,
                sent_bytes,
                milliseconds = (seconds * 1e4).round() / 10.0,
                "request"
            );
        }
    }
}
