//! Compresses responses with gzip or brotli, and flushes whenever the backend pauses so that no data is held back.

use std::task::Poll;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response, StatusCode};
use http_body::Frame;

pub use super::encoder::Coding;
use super::encoder::Encoder;
use super::{Exchange, Filter, ResponseContent, Step};
use crate::headers::{has_token, tokens};
use crate::headers::{media_type, weaken_etag};
use crate::upstream::{BodyTransform, PolledFrame};

/// Compresses backends' responses for clients that accept its coding. Of two such filters, the first wins.
pub struct Compression {
    /// The content coding.
    pub coding: Coding,
    /// A response whose `Content-Length` is below this is not compressed.
    pub min_bytes: u64,
    /// The level of compression. A higher one is slower, and gives a smaller body.
    pub level: u32,
    /// The media types to compress. An empty list means the usual kinds of text.
    pub types: Vec<String>,
}

/// Says which codings an exchange's client accepts, in the order of [`Coding`].
#[derive(Clone, Default)]
struct Accepted([bool; 2]);

fn is_accepted(request: &HeaderMap, coding: Coding) -> bool {
    tokens(request, &header::ACCEPT_ENCODING).any(|offer| {
        let (name, weight) = offer.split_once(';').unwrap_or((offer, "q=1"));
        name.trim().eq_ignore_ascii_case(coding.name())
            && weight.trim().trim_start_matches("q=").parse() != Ok(0.0_f32)
    })
}

fn should_compress(settings: &Compression, response: &HeaderMap) -> bool {
    let text = |name| response.get(name).and_then(|value| value.to_str().ok());
    let media = media_type(response);
    let is_text = match &settings.types[..] {
        [] => {
            media.starts_with("text/")
                || ["json", "xml", "javascript", "yaml", "wasm"]
                    .iter()
                    .any(|end| media.ends_with(end))
        }
        types => {
            media == "text/html" || types.iter().any(|listed| *listed == media || listed == "*")
        }
    };
    is_text
        && media != "text/event-stream"
        && !media.starts_with("application/grpc")
        && !response.contains_key(header::CONTENT_ENCODING)
        && !has_token(response, &header::CACHE_CONTROL, "no-transform")
        && text(header::CONTENT_LENGTH)
            .and_then(|length| length.parse().ok())
            .is_none_or(|length: u64| length >= settings.min_bytes)
}

impl Filter for Compression {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let head = &exchange.request.head;
        if head.method != Method::HEAD && is_accepted(&head.headers, self.coding) {
            exchange.state.get_or_insert_default::<Accepted>().0[self.coding as usize] = true;
        }
        Step::Continue
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        if response.status() != StatusCode::OK
            || response.body().upstream.is_none()
            || !should_compress(self, response.headers())
        {
            return None;
        }
        let headers = response.headers_mut();
        if !has_token(headers, &header::VARY, "accept-encoding") {
            headers.append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        }
        exchange.state.get::<Accepted>().filter(|accepted| accepted.0[self.coding as usize])?;
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::ACCEPT_RANGES);
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static(self.coding.name()));
        weaken_etag(headers);
        let compressor = Compressor {
            encoder: Some(Encoder::new(self.coding, self.level)),
            is_holding: false,
            trailers: None,
        };
        response.body_mut().add_transform(Box::new(compressor));
        None
    }
}

struct Compressor {
    /// The encoder, or `None` once the body has ended.
    encoder: Option<Encoder>,
    is_holding: bool,
    trailers: Option<Frame<Bytes>>,
}

impl BodyTransform for Compressor {
    fn poll_frame(&mut self, next: &mut dyn FnMut() -> PolledFrame) -> PolledFrame {
        while let Some(encoder) = &mut self.encoder {
            let mut is_last = false;
            match next()?.map(|frame| frame.map(Frame::into_data)) {
                Poll::Pending if !std::mem::take(&mut self.is_holding) => return Poll::Pending,
                Poll::Pending => encoder.writer().flush()?,
                Poll::Ready(Some(Ok(data))) => {
                    encoder.writer().write_all(&data)?;
                    self.is_holding = true;
                }
                Poll::Ready(last) => {
                    self.trailers = last.and_then(Result::err);
                    is_last = true;
                }
            }
            let mut output = encoder.take_output();
            if let Some(encoder) = self.encoder.take_if(|_| is_last) {
                output.extend(encoder.finish()?);
            }
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
        }
        Poll::Ready(self.trailers.take().map(Ok))
    }
}
