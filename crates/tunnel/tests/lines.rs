//! Streams over a pipe on a long or thin line. The clock is paused, so the times are exact.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{Acceptor, MemoryBudget, Opener, Pipe, STREAM_WINDOW, StreamReceiver};

/// Carries one direction, with a queue that never fills.
fn carry(
    mut from: ReadHalf<DuplexStream>,
    mut to: WriteHalf<DuplexStream>,
    delay: Duration,
    rate: u32,
) {
    let (sender, mut on_the_way) = mpsc::channel(1 << 20);
    tokio::spawn(async move {
        let (mut buffer, mut free_at) = (vec![0; rate as usize / 500], Instant::now());
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            free_at = free_at.max(Instant::now()) + Duration::from_secs(count as u64) / rate;
            let _ = sender.send((free_at + delay, buffer[..count].to_vec())).await;
        }
    });
    tokio::spawn(async move {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            let _ = to.write_all(&bytes).await;
        }
    });
}

/// Returns a link whose far end answers `/small` with a few bytes, and anything else without end.
async fn link(round_trip: Duration, rate: u32, budget: Arc<MemoryBudget>) -> Opener {
    let ((near, one), (other, far)) = (duplex(1 << 20), duplex(1 << 20));
    let ((from_one, to_one), (from_other, to_other)) =
        (tokio::io::split(one), tokio::io::split(other));
    carry(from_one, to_other, round_trip / 2, rate);
    carry(from_other, to_one, round_trip / 2, rate);
    let (near, far) = (Pipe::new(WebSocket::client(near)), Pipe::new(WebSocket::server(far)));
    let (near_pacer, far_pacer) = (near.pacer(), far.pacer());
    tokio::spawn(async move {
        let mut acceptor =
            Acceptor::start(far, MemoryBudget::new(1 << 20), far_pacer).await.unwrap();
        while let Ok((request, responder)) = acceptor.accept().await {
            let is_small = request.uri().path() == "/small";
            let data = Bytes::from(vec![0; if is_small { 100 } else { 128 << 10 }]);
            let mut sender = responder.respond(Response::new(())).unwrap();
            tokio::spawn(async move {
                while sender.send(data.clone(), is_small).await.is_ok() && !is_small {}
            });
        }
    });
    let (opener, driver) = Opener::start(near, budget, near_pacer).await.unwrap();
    tokio::spawn(driver);
    opener
}

async fn get(opener: &Opener, path: &str) -> StreamReceiver {
    let request = Request::get(format!("https://far{path}")).body(()).unwrap();
    opener.open(request, false, None).unwrap().0.wait().await.unwrap().into_body()
}

/// Reads for this many seconds, and returns the bytes a second.
async fn read_for(stream: &mut StreamReceiver, seconds: u64) -> u64 {
    let (end, mut bytes) = (Instant::now() + Duration::from_secs(seconds), 0);
    while let Ok(chunk) = tokio::time::timeout_at(end, stream.chunk()).await {
        bytes += chunk.unwrap().unwrap().len() as u64;
    }
    bytes / seconds
}

#[tokio::test(start_paused = true)]
async fn downloads_share_a_thin_line_and_do_not_delay_a_small_request() {
    let opener = link(Duration::from_millis(100), 1_250_000, MemoryBudget::new(192 << 20)).await;
    let mut downloads = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let mut stream = get(&opener, "/large").await;
        downloads.spawn(async move { read_for(&mut stream, 30).await });
    }
    sleep(Duration::from_secs(3)).await;
    let mut times = Vec::new();
    for _ in 0..150 {
        let start = Instant::now();
        get(&opener, "/small").await.chunk().await.unwrap().unwrap();
        times.push(start.elapsed().as_millis());
    }
    times.sort_unstable();
    assert!(times[142] <= 150, "{times:?}");
    let rates = downloads.join_all().await;
    assert!(rates.iter().all(|rate| *rate > 280_000), "{rates:?}");
}

#[tokio::test(start_paused = true)]
async fn windows_grow_with_a_long_line_and_shrink_for_stalled_readers_without_a_loss() {
    let budget = MemoryBudget::new(192 << 20);
    let opener = link(Duration::from_millis(400), 30_000_000, budget.clone()).await;
    let mut fast = get(&opener, "/large").await;
    read_for(&mut fast, 6).await;
    let rate = read_for(&mut fast, 2).await;
    assert!(rate > 25_000_000, "{rate}");

    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(get(&opener, "/large").await);
    }
    read_for(&mut fast, 4).await;
    assert!(budget.used() < 80 << 20, "{}", budget.used());
    assert!(read_for(&mut fast, 2).await > u64::from(STREAM_WINDOW));
    drop(fast);
    for mut stream in stalled {
        let mut bytes = 0;
        while bytes < 12 << 20 {
            bytes += tokio::time::timeout(Duration::from_secs(10), stream.chunk())
                .await
                .unwrap()
                .unwrap()
                .unwrap()
                .len();
        }
    }
}
