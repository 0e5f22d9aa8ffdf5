//! Limits how fast a response's body is sent.

use std::num::NonZeroU64;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;
use tokio::time::{Instant, Sleep, sleep};

use super::{Exchange, Filter, ResponseContent};

/// A second's worth of bytes is sent in this many pieces.
const PIECES_PER_SECOND: u64 = 10;

/// Limits the rate of each response on its own.
#[derive(Debug, Clone, Copy)]
pub struct Throttle {
    /// The bytes per second.
    pub rate: NonZeroU64,
    /// How many bytes are sent at full speed first.
    pub free_bytes: u64,
}

impl Filter for Throttle {
    fn describe(&self) -> Option<String> {
        Some(format!("sends the response at {} bytes a second", self.rate))
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        _: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let timer = Box::pin(sleep(Duration::ZERO));
        exchange.stream.pacer =
            Some(Box::new(Pacer { limit: *self, timer, waiting: Bytes::new() }));
        None
    }
}

/// Paces one body.
pub(crate) struct Pacer {
    /// The limit, with the free bytes that are left.
    limit: Throttle,
    timer: Pin<Box<Sleep>>,
    /// What has been read from the backend, and has not yet been sent.
    pub(crate) waiting: Bytes,
}

impl Pacer {
    /// Returns the next piece of what is waiting, once that is due.
    pub(crate) fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        let Throttle { rate, free_bytes } = &mut self.limit;
        let most = match *free_bytes {
            0 => rate.get().div_ceil(PIECES_PER_SECOND),
            free => free,
        };
        let length = self.waiting.len().min(usize::try_from(most).unwrap_or(usize::MAX));
        let count = length as u64;
        if *free_bytes > 0 {
            *free_bytes -= count;
        } else {
            ready!(self.timer.as_mut().poll(cx));
            let pause = Duration::from_secs_f64(count as f64 / rate.get() as f64);
            // A little lateness is made up for, and a long pause of the backend earns nothing.
            let start = self.timer.deadline().max(Instant::now() - Duration::from_millis(10));
            self.timer.as_mut().reset(start + pause);
        }
        Poll::Ready(self.waiting.split_to(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_takes_as_long_as_its_paid_part_needs() {
        let limit = Throttle { rate: 1000.try_into().unwrap(), free_bytes: 5000 };
        let timer = Box::pin(sleep(Duration::ZERO));
        let mut pacer = Pacer { limit, timer, waiting: vec![0; 8000].into() };
        let start = Instant::now();
        while !pacer.waiting.is_empty() {
            std::future::poll_fn(|cx| pacer.poll_piece(cx)).await;
        }
        assert!((2800..=3000).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
    }
}
