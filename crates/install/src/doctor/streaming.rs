//! Measures what the network path to the hub does to a slow response.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout};
use towline_api::link::path_test::{PathTest, PathTestLine};
use towline_api::{Period, Status};
use towline_runtime::{causes, web};

use super::Verdict;
use super::endpoint::{ConnectError, HubEndpoint};

/// The allowance for a response, beyond the pauses that the test requests.
const SLACK: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 64 << 10;
const LINE_INTERVAL: Duration = Duration::from_millis(250);
const LINE_COUNT: u8 = 8;
const DEFAULT_IDLE_RANGE: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(5)..=Duration::from_secs(65);

/// Says why a streamed response did not arrive whole.
#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Request(#[from] http::Error),
    #[error("{}", causes(.0))]
    Http(#[from] hyper::Error),
    #[error("the connection was closed")]
    Closed,
    #[error("its answer is another program's")]
    NotAHub,
    #[error("the response was ended")]
    EndedEarly,
    #[error("{}", .0.message)]
    Refused(Status),
    #[error("no answer came")]
    NoAnswer,
}

/// The result of one path test. Times are measured from the request.
#[derive(Default)]
pub(super) struct StreamTrace {
    lines: Vec<(Duration, PathTestLine)>,
    /// When and why the response ended early, if it did.
    cut: Option<(Duration, StreamError)>,
    /// Whether the test timed out, with neither the remaining lines nor a close.
    is_silent: bool,
}

impl StreamTrace {
    pub(super) fn first(self) -> Result<PathTestLine, StreamError> {
        let cause = || self.cut.map_or(StreamError::NoAnswer, |(_, cause)| cause);
        self.lines.into_iter().next().map(|(_, line)| line).ok_or_else(cause)
    }
}

pub(super) async fn run(endpoint: &HubEndpoint, test: PathTest) -> StreamTrace {
    let mut trace = StreamTrace::default();
    let mut started = Instant::now();
    let exchange = async {
        let io = TokioIo::new(endpoint.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
        let request = Request::get(test.path())
            .header(header::HOST, endpoint.url.authority())
            .header(header::USER_AGENT, web::USER_AGENT);
        let request = request.body(Empty::<Bytes>::new())?;
        started = Instant::now();
        let lines = &mut trace.lines;
        let started = started;
        let read = async move {
            let (head, mut body) = sender.send_request(request).await?.into_parts();
            let mut unread = Vec::new();
            while let Some(frame) = body.frame().await.filter(|_| unread.len() < MAX_BYTES) {
                unread.extend(
                    frame.map_err(|_| StreamError::Closed)?.into_data().unwrap_or_default(),
                );
                while let Some(end) = unread
                    .iter()
                    .position(|byte| *byte == b'\n')
                    .filter(|_| head.status == StatusCode::OK)
                {
                    let line =
                        serde_json::from_slice(&unread[..end]).map_err(|_| StreamError::NotAHub)?;
                    lines.push((started.elapsed(), line));
                    if lines.len() > test.count.into() {
                        return Ok(());
                    }
                    unread.drain(..=end);
                }
            }
            Err(match head.status {
                StatusCode::OK => StreamError::EndedEarly,
                status => StreamError::Refused(Status::from_response(status, &unread)),
            })
        };
        tokio::join!(read, connection).0
    };
    match timeout(test.pause.duration() * test.count.into() + SLACK * 2, exchange).await {
        Ok(Ok(())) => {}
        Ok(Err(cause)) => trace.cut = Some((started.elapsed(), cause)),
        Err(_) => trace.is_silent = true,
    }
    trace
}

pub(super) async fn buffering(endpoint: &HubEndpoint) -> Verdict {
    let test = PathTest { pause: LINE_INTERVAL.into(), count: LINE_COUNT };
    let mut held = Duration::ZERO;
    // Try twice, so that a stall of this machine is not mistaken for buffering.
    for _ in 0..2 {
        let trace = run(endpoint, test).await;
        match (&trace.lines[..], trace.cut) {
            ([(first, _), .., (last, _)], None)
                if *last - *first >= LINE_INTERVAL * u32::from(LINE_COUNT) / 2 =>
            {
                return Verdict::ok("each line of a response arrives as it is sent");
            }
            ([(first, _), ..], None) => held = *first,
            (_, cut) => {
                let cause = cut.map_or(StreamError::NoAnswer, |(_, cause)| cause);
                return Verdict::failed(
                    format!("a response of 2 s did not arrive whole: {cause}"),
                    "raise the limit that the proxy puts on a response's time",
                );
            }
        }
    }
    Verdict::failed(
        format!(
            "a proxy buffers responses: it held the first line for {:.1} s, until the last; watches and logs -f will show nothing",
            held.as_secs_f64()
        ),
        "turn its response buffering off; for nginx: proxy_buffering off; and take X-Accel-Buffering out of proxy_ignore_headers",
    )
}

/// `quiet` is how long the test asked the hub to leave the response idle.
fn judge_idle(trace: &StreamTrace, quiet: Duration, keepalive: Duration) -> Verdict {
    let raise = "raise the proxy's idle timeout to an hour; for nginx: proxy_read_timeout 1h;";
    let lower = |under: Duration| {
        let half =
            Duration::from_millis((under.as_millis() / 200 * 100).try_into().unwrap_or(u64::MAX));
        let whole = Duration::from_secs(half.as_secs());
        format!(
            "{raise} or give the hub --keepalive {} (TOWLINE_KEEPALIVE)",
            Period::from(if whole.is_zero() { half } else { whole })
        )
    };
    let keepalive_text = if keepalive.is_zero() {
        "sends no fillers".to_owned()
    } else {
        format!("fills a quiet watch only after {}", Period::from(keepalive))
    };
    match &trace.cut {
        Some((after, _)) => {
            let message = format!(
                "an idle timeout cuts a response that is quiet for {:.0} s",
                after.as_secs_f64()
            );
            if keepalive.is_zero() || keepalive.mul_f64(1.1) >= *after {
                Verdict::failed(format!("{message}, and the hub {keepalive_text}"), lower(*after))
            } else {
                Verdict::warning(
                    format!("{message}; watches outlast that, but a quiet logs -f does not"),
                    raise,
                )
            }
        }
        None if trace.is_silent => Verdict::failed(
            format!(
                "a connection that is quiet for {} is dropped with no word, as by a firewall's idle timeout",
                Period::from(quiet)
            ),
            lower(quiet.min(keepalive.max(Duration::from_secs(2)))),
        ),
        None => Verdict::ok(format!(
            "none within {}; to measure longer, give --idle-time",
            Period::from(quiet)
        )),
    }
}

pub(super) async fn idle_timeout(
    endpoint: &HubEndpoint,
    keepalive: Period,
    idle_time: Option<Period>,
) -> Verdict {
    let default_idle = match keepalive.duration() {
        Duration::ZERO => *DEFAULT_IDLE_RANGE.end(),
        some => (some + Duration::from_secs(2))
            .clamp(*DEFAULT_IDLE_RANGE.start(), *DEFAULT_IDLE_RANGE.end()),
    };
    let quiet = idle_time.map_or(default_idle, Period::duration);
    if quiet.is_zero() {
        return Verdict::skipped("--idle-time is 0");
    }
    judge_idle(
        &run(endpoint, PathTest { pause: quiet.into(), count: 1 }).await,
        quiet,
        keepalive.duration(),
    )
}

#[cfg(test)]
mod tests {
    use super::super::CheckStatus::{Failed, Ok, Warning};
    use super::*;

    #[test]
    fn a_cut_fails_only_if_it_comes_before_the_hubs_keepalive() {
        let seconds = Duration::from_secs_f64;
        for (cut, is_silent, keepalive, expected, fix) in [
            (None, false, 15.0, Ok, ""),
            (Some(3.01), false, 15.0, Failed, "--keepalive 1s"),
            (Some(1.0), false, 15.0, Failed, "--keepalive 500ms"),
            (Some(15.1), false, 15.0, Failed, "--keepalive 7s"),
            (Some(60.0), false, 0.0, Failed, "--keepalive 30s"),
            (Some(3.0), false, 1.0, Warning, "proxy_read_timeout"),
            (None, true, 15.0, Failed, "--keepalive 7s"),
        ] {
            let trace = StreamTrace {
                cut: cut.map(|after| (seconds(after), StreamError::Closed)),
                is_silent,
                ..StreamTrace::default()
            };
            let verdict = judge_idle(&trace, seconds(17.0), seconds(keepalive));
            assert!(
                verdict.status == expected
                    && verdict.fix.as_deref().unwrap_or_default().contains(fix),
                "{cut:?} {verdict:?}"
            );
        }
    }
}
