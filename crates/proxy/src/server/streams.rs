//! Runs each HTTP/2 stream as a task, and resets a stream whose client reads nothing of its response.
//!
//! A client can shut a stream's window and still read its socket, so the socket shows no stall.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};

use super::watchdog::{Activity, STALL_TIME};
use crate::metrics::Refusal;
use crate::worker::SharedState;

/// The side that a stream is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitingFor {
    /// The edge waits for the backend.
    Backend,
    /// hyper has been given a part of the response, and asks for the next once there is room for it.
    Client,
}

tokio::task_local! {
    /// The side that the stream waits for, if that has been set during the current poll of its task.
    static WAITING_FOR: Cell<Option<WaitingFor>>;
}

/// Records which side the current HTTP/2 stream waits for. Outside such a stream, it does nothing.
pub(super) fn set_waiting_for(side: WaitingFor) {
    let _ = WAITING_FOR.try_with(|current| current.set(Some(side)));
}

/// A stream that waits for its client. It is counted in its connection's activity meanwhile.
struct BlockedStream {
    activity: Arc<Mutex<Activity>>,
    deadline: Pin<Box<Sleep>>,
}

impl BlockedStream {
    fn begin(activity: &Arc<Mutex<Activity>>) -> Self {
        activity.lock().waiting_streams += 1;
        Self { activity: activity.clone(), deadline: Box::pin(sleep(STALL_TIME)) }
    }
}

impl Drop for BlockedStream {
    fn drop(&mut self) {
        self.activity.lock().waiting_streams -= 1;
    }
}

#[derive(Clone)]
pub(super) struct StreamExecutor {
    pub(super) activity: Arc<Mutex<Activity>>,
    pub(super) shared: Arc<SharedState>,
}

/// Runs the stream to its end. Returns false if the stream stalled and was dropped, which resets it.
async fn run(stream: impl Future, activity: &Arc<Mutex<Activity>>) -> bool {
    let mut stream = pin!(stream);
    let mut waiting = None;
    let watched = poll_fn(|cx| {
        if stream.as_mut().poll(cx).is_ready() {
            return Poll::Ready(true);
        }
        if let Some(side) = WAITING_FOR.with(Cell::take) {
            waiting = (side == WaitingFor::Client).then(|| BlockedStream::begin(activity));
        }
        let Some(waiting) = &mut waiting else { return Poll::Pending };
        waiting.deadline.as_mut().poll(cx).map(|()| false)
    });
    WAITING_FOR.scope(Cell::new(None), watched).await
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        // The stream is boxed, or the task would reserve memory for it twice.
        let Self { activity, shared } = self.clone();
        let stream = Box::pin(stream);
        tokio::spawn(async move {
            if !run(stream, &activity).await {
                shared.metrics.refuse(Refusal::Slow);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_stream_that_waits_too_long_for_its_client_is_ended() {
        let activity = Activity::new();
        for (side, pause, is_whole) in [
            (WaitingFor::Client, STALL_TIME / 2, true),
            (WaitingFor::Backend, STALL_TIME * 2, true),
            (WaitingFor::Client, STALL_TIME * 2, false),
        ] {
            let stream = async {
                for _ in 0..5 {
                    set_waiting_for(side);
                    sleep(pause).await;
                }
            };
            assert_eq!(run(stream, &activity).await, is_whole, "{side:?} {pause:?}");
            assert_eq!(activity.lock().waiting_streams, 0);
        }
    }
}
