//! Streams on a link in memory. With the clock paused, a sleep ends only once every task is stuck.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::TcpSocket;
use tokio::sync::mpsc;
use towline_tunnel::{
    Acceptor, MemoryBudget, Opener, Responder, STREAM_WINDOW, StreamError, StreamReceiver,
    StreamSender, splice,
};

const WINDOW: usize = STREAM_WINDOW as usize;

struct LinkEnds {
    opener: Opener,
    accepted: mpsc::Receiver<(Request<StreamReceiver>, Responder)>,
}

impl LinkEnds {
    async fn new(budget: Arc<MemoryBudget>) -> Self {
        let (near, far) = duplex(1 << 16);
        let (opener, driver) = Opener::start(near, budget, Arc::default()).await.unwrap();
        tokio::spawn(driver);
        let mut acceptor =
            Acceptor::start(far, MemoryBudget::new(usize::MAX), Arc::default()).await.unwrap();
        let (sender, accepted) = mpsc::channel(10_000);
        tokio::spawn(async move {
            while let Ok(stream) = acceptor.accept().await {
                let _ = sender.send(stream).await;
            }
        });
        Self { opener, accepted }
    }

    /// Opens a stream, and returns the two ends of its response's body.
    async fn download(&mut self) -> (StreamSender, StreamReceiver) {
        let (pending, _) = self.opener.open(request(), false, None).unwrap();
        let sender = self.accepted.recv().await.unwrap().1.respond(Response::new(())).unwrap();
        (sender, pending.wait().await.unwrap().into_body())
    }

    async fn stalled_download(&mut self) -> StreamReceiver {
        let (mut sender, receiver) = self.download().await;
        tokio::spawn(async move { sender.send(vec![7; 2 * WINDOW].into(), true).await });
        settle().await;
        receiver
    }

    async fn assert_works(&mut self) {
        let (mut sender, receiver) = self.download().await;
        sender.send("hello".into(), true).await.unwrap();
        assert_eq!(receiver.collect().await.unwrap().to_bytes(), "hello");
    }
}

fn request() -> Request<()> {
    Request::get("https://peer/").body(()).unwrap()
}

async fn settle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn stalled_streams_hold_one_window_each_and_stop_no_other() {
    let budget = MemoryBudget::new(100 * WINDOW);
    let mut link = LinkEnds::new(budget.clone()).await;
    let mut stalled = Vec::new();
    for _ in 0..50 {
        stalled.push(link.stalled_download().await);
    }
    assert_eq!(budget.used(), 50 * WINDOW);
    link.assert_works().await;
    assert_eq!(stalled.remove(0).collect().await.unwrap().to_bytes().len(), 2 * WINDOW);
    drop(stalled);
    assert_eq!(budget.used(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_resets_only_the_stream_stalled_longest() {
    let mut link = LinkEnds::new(MemoryBudget::new(5 * WINDOW / 2)).await;
    let (_quiet, mut quiet_receiver) = link.download().await;
    let mut slow = link.stalled_download().await;
    let mut stuck = link.stalled_download().await;
    slow.chunk().await.unwrap().unwrap();
    let newest = link.stalled_download().await;

    assert_eq!(stuck.chunk().await, Some(Err(StreamError::Evicted)));
    assert!(slow.collect().await.is_ok());
    assert!(newest.collect().await.is_ok());
    assert!(tokio::time::timeout(Duration::from_secs(1), quiet_receiver.chunk()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn links_share_their_parents_budget() {
    let hub = MemoryBudget::new(3 * WINDOW / 2);
    let mut first = LinkEnds::new(hub.child(10 * WINDOW)).await.stalled_download().await;
    let second = LinkEnds::new(hub.child(10 * WINDOW)).await.stalled_download().await;
    assert_eq!(hub.used(), WINDOW);
    assert_eq!(first.chunk().await, Some(Err(StreamError::Evicted)));
    assert!(second.collect().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_trickle_of_tiny_frames_is_merged() {
    let mut link = LinkEnds::new(MemoryBudget::new(WINDOW)).await;
    let (mut sender, mut receiver) = link.download().await;
    for _ in 0..20_000 {
        sender.send(Bytes::from_static(b"x"), false).await.unwrap();
        sender.send(Bytes::new(), false).await.unwrap();
    }
    settle().await;
    link.assert_works().await;
    let first = receiver.chunk().await.unwrap().unwrap();
    let second = receiver.chunk().await.unwrap().unwrap();
    assert_eq!(first.len() + second.len(), 20_000);
}

#[tokio::test(start_paused = true)]
async fn many_callers_hanging_up_do_not_end_the_link() {
    let mut link = LinkEnds::new(MemoryBudget::new(WINDOW)).await;
    let callers: Vec<_> =
        (0..3000).map(|_| link.opener.open(request(), false, None).unwrap()).collect();
    settle().await;
    drop(callers);
    for _ in 0..3000 {
        link.accepted.recv().await.unwrap().1.abandoned().await;
    }
    link.assert_works().await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_off_is_an_error_and_not_an_end() {
    let mut link = LinkEnds::new(MemoryBudget::new(WINDOW)).await;
    let (source, broken) = link.download().await;
    let (sender, mut receiver) = link.download().await;
    drop(source);
    assert!(matches!(sender.send_body(broken).await, Err(StreamError::Source(_))));
    assert_eq!(receiver.chunk().await, Some(Err(StreamError::Reset)));
}

#[tokio::test(start_paused = true)]
async fn a_splice_passes_a_half_close_and_then_the_answer() {
    let mut link = LinkEnds::new(MemoryBudget::new(10 * WINDOW)).await;
    link.assert_works().await;
    let (mut client, near) = duplex(4096);
    let (far, mut server) = duplex(4096);
    let (pending, sender) = link.opener.connect(request(), "websocket").unwrap();
    let (accepted, responder) = link.accepted.recv().await.unwrap();
    assert_eq!(responder.protocol(), Some("websocket"));
    let far_end = tokio::spawn(splice(
        far,
        accepted.into_body(),
        responder.respond(Response::new(())).unwrap(),
    ));
    let near_end = tokio::spawn(splice(near, pending.wait().await.unwrap().into_body(), sender));

    tokio::spawn(async move {
        let mut question = Vec::new();
        server.read_to_end(&mut question).await.unwrap();
        server.write_all(question.len().to_string().as_bytes()).await.unwrap();
    });
    client.write_all(&vec![1; 5_000_000]).await.unwrap();
    client.shutdown().await.unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "5000000");
    tokio::try_join!(near_end, far_end).unwrap();
}

#[tokio::test]
async fn a_ping_does_not_cost_a_slow_reader_the_end_of_a_closed_sockets_output() {
    const SENT: usize = WINDOW + (1 << 20);
    let mut link = LinkEnds::new(MemoryBudget::new(10 * WINDOW)).await;
    link.assert_works().await;
    let listener = TcpSocket::new_v4().unwrap();
    let socket = TcpSocket::new_v4().unwrap();
    // The bytes that do not fit the window stay in the server's kernel.
    socket.set_recv_buffer_size(64 << 10).unwrap();
    listener.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = listener.listen(1).unwrap();
    let socket = socket.connect(listener.local_addr().unwrap()).await.unwrap();
    let (pending, mut sender) = link.opener.connect(request(), "websocket").unwrap();
    let (accepted, responder) = link.accepted.recv().await.unwrap();
    tokio::spawn(splice(
        socket,
        accepted.into_body(),
        responder.respond(Response::new(())).unwrap(),
    ));

    let mut server = listener.accept().await.unwrap().0;
    let data = vec![1; SENT];
    let mut receiver = pending.wait().await.unwrap().into_body();
    let mut received = 0;
    {
        let mut sending = std::pin::pin!(server.write_all(&data));
        // Read only as much as the server needs to finish, where its kernel holds less than that.
        while tokio::time::timeout(Duration::from_millis(200), &mut sending).await.is_err() {
            received += receiver.chunk().await.unwrap().unwrap().len();
        }
    }
    drop(server);
    // Each exchange lets the splice run as far as it can.
    for _ in 0..200 {
        link.assert_works().await;
    }
    for _ in 0..2 {
        sender.send(Bytes::from_static(&[0x89, 0x80, 1, 2, 3, 4]), false).await.unwrap();
        link.assert_works().await;
    }
    assert_eq!(received + receiver.collect().await.unwrap().to_bytes().len(), SENT);
}
