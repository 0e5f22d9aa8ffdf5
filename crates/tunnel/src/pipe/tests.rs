//! Pipes over in-memory sockets that are cut, resumed and left silent.

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{sleep, timeout};
use towline_api::Digest;
use towline_api::link::ChannelBinding;

use super::*;

const SECRET: [u8; 32] = [7; 32];

fn link() -> LinkId {
    [1; 8].into()
}

fn pair(near: DuplexStream, far: DuplexStream) -> (WebSocket, WebSocket) {
    (WebSocket::client(near), WebSocket::server(far))
}

fn sockets() -> (WebSocket, WebSocket) {
    let (near, far) = duplex(1 << 16);
    pair(near, far)
}

fn pipes() -> (Pipe, Pipe) {
    let (agent, hub) = sockets();
    (Pipe::new(agent), Pipe::new(hub))
}

/// Returns sockets whose connection is cut once either direction has carried `bytes`.
fn sockets_cut_after(bytes: u64) -> (WebSocket, WebSocket) {
    let (near, one) = duplex(5000);
    let (other, far) = duplex(5000);
    tokio::spawn(async move {
        let (from_one, mut to_one) = tokio::io::split(one);
        let (from_other, mut to_other) = tokio::io::split(other);
        let mut from_one = from_one.take(bytes);
        let mut from_other = from_other.take(bytes);
        tokio::select! {
            _ = tokio::io::copy(&mut from_one, &mut to_other) => {}
            _ = tokio::io::copy(&mut from_other, &mut to_one) => {}
        }
    });
    pair(near, far)
}

/// Writes `data` while it reads as many bytes, and then keeps polling the pipe for its peer's sake.
async fn exchange(pipe: Pipe, data: Vec<u8>, done: tokio::sync::oneshot::Sender<Vec<u8>>) {
    let (mut reader, mut writer) = tokio::io::split(pipe);
    let read = async {
        let mut received = vec![0; data.len()];
        reader.read_exact(&mut received).await.unwrap();
        done.send(received).unwrap();
        let _ = reader.read_u8().await;
    };
    tokio::join!(read, writer.write_all(&data)).1.unwrap();
}

#[tokio::test(start_paused = true)]
async fn bytes_arrive_whole_over_sockets_that_are_cut_at_any_byte() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (agent, hub) = sockets_cut_after(random.u64(..200_000));
        let ends = [agent, hub].map(Pipe::new);
        let [agent_resumer, hub_resumer] =
            ends.each_ref().map(|pipe| pipe.resumer(link(), &SECRET));
        let [(up, at_agent), (down, at_hub)] = ends.map(|pipe| {
            let mut data = vec![0; 600_000];
            let (done, received) = tokio::sync::oneshot::channel();
            random.fill(&mut data);
            tokio::spawn(exchange(pipe, data.clone(), done));
            (data, received)
        });
        let reconnect = async {
            loop {
                agent_resumer.disconnected().await;
                // Some sockets are cut during the resume itself.
                let most = if random.bool() { 200 } else { 300_000 };
                let (agent, hub) = sockets_cut_after(random.u64(..most));
                let _ = tokio::join!(agent_resumer.resume(agent), hub_resumer.accept(hub));
            }
        };
        tokio::select! {
            () = reconnect => {}
            () = sleep(Duration::from_secs(3600)) => panic!("seed {seed} is stuck"),
            (at_agent, at_hub) = async { tokio::join!(at_agent, at_hub) } => {
                assert!(at_agent.unwrap() == down && at_hub.unwrap() == up, "seed {seed}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_does_not_read_still_gets_its_acknowledgements() {
    let (mut writer, mut reader) = pipes();
    let sent = vec![1; 2 * REPLAY_BYTES];
    let mut received = vec![0; REPLAY_BYTES + 1];
    reader.write_all(b"never read").await.unwrap();
    tokio::select! {
        _ = writer.write_all(&sent) => panic!("the reader stops before that"),
        read = reader.read_exact(&mut received) => drop(read.unwrap()),
    }
}

async fn assert_carries(from: &mut Pipe, to: &mut Pipe) {
    from.write_u8(9).await.unwrap();
    from.flush().await.unwrap();
    assert_eq!(timeout(TICK, to.read_u8()).await.unwrap().unwrap(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_resume_with_another_key_or_link_leaves_the_socket_in_place() {
    let (mut agent, mut hub) = pipes();
    let hub_resumer = hub.resumer(link(), &SECRET);
    for (id, secret) in [(link(), [8; 32]), ([2; 8].into(), SECRET)] {
        let (mut impostor, gone) = pipes();
        let agent_resumer = impostor.resumer(id, &secret);
        drop(gone);
        assert!(
            timeout(TICK, impostor.read_u8()).await.is_err() && agent_resumer.is_disconnected()
        );
        let (near, far) = sockets();
        let (resumed, accepted) = tokio::join!(agent_resumer.resume(near), hub_resumer.accept(far));
        assert!(resumed.is_err() && matches!(accepted, Err(ResumeError::Unproven)));
        assert_carries(&mut agent, &mut hub).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_proof_that_was_overheard_is_of_no_use() {
    let (mut agent, gone) = pipes();
    let agent_resumer = agent.resumer(link(), &SECRET);
    let (_near, hub) = pipes();
    let hub_resumer = hub.resumer(link(), &SECRET);
    drop(gone);
    assert!(timeout(TICK, agent.read_u8()).await.is_err());

    // A proxy passes the hub's challenge on, and keeps the answer.
    let (agent_end, mut from_agent) = sockets();
    let (mut to_hub, hub_end) = sockets();
    let overhear = async {
        from_agent.messages.send(to_hub.messages.next().await.unwrap().unwrap()).await.unwrap();
        let proof = from_agent.messages.next().await.unwrap().unwrap();
        to_hub.messages.send(proof.clone()).await.unwrap();
        drop(from_agent);
        proof
    };
    let (_, accepted, proof) =
        tokio::join!(agent_resumer.resume(agent_end), hub_resumer.accept(hub_end), overhear);
    accepted.unwrap();

    let (mut again, hub_end) = sockets();
    again.messages.send(proof).await.unwrap();
    assert!(matches!(hub_resumer.accept(hub_end).await, Err(ResumeError::Unproven)));
}

#[tokio::test(start_paused = true)]
async fn a_black_hole_is_found_within_ten_seconds_and_a_quiet_peer_is_kept() {
    // Both clocks tick together, so the last heartbeat comes just after a tick or just before one.
    for (watched, seconds) in [(0, 8), (1, 6)] {
        let (mut first, mut second) = pipes();
        let last_heartbeat = Instant::now() + 300 * TICK;
        tokio::select! {
            biased;
            _ = first.read_u8() => panic!("a quiet pipe failed"),
            _ = second.read_u8() => panic!("a quiet pipe failed"),
            () = tokio::time::sleep_until(last_heartbeat + TICK / 2) => {}
        }
        let error = [first, second][watched].read_u8().await.unwrap_err();
        assert!(error.to_string().contains("nothing was heard"));
        assert_eq!(last_heartbeat.elapsed().as_secs(), seconds);
    }
}

#[tokio::test]
async fn a_flood_of_pings_ends_the_pipe() {
    let (mut flood, far) = sockets();
    for _ in 0..=MAX_PINGS_A_TICK {
        flood.messages.send(Message::ping(Bytes::new())).await.unwrap();
    }
    assert!(Pipe::new(far).read_u8().await.unwrap_err().to_string().contains("too many pings"));
}

fn session(byte: u8) -> Option<ChannelBinding> {
    Some(ChannelBinding(Digest([byte; 32])))
}

#[tokio::test(start_paused = true)]
async fn a_bound_pipe_resumes_only_within_one_tls_session() {
    for (at_agent, at_hub, is_shared) in [
        (session(1), session(1), true),
        (session(1), session(2), false),
        (session(1), None, false),
        (None, session(1), false),
        (None, None, false),
    ] {
        let [(mut agent, _), (mut hub, _)] = [pipes(), pipes()];
        let [agent_resumer, hub_resumer] = [&agent, &hub].map(|pipe| {
            pipe.bind();
            pipe.resumer(link(), &SECRET)
        });
        assert!(timeout(5 * TICK, agent.read_u8()).await.is_err());
        let (near, far) = sockets();
        let resuming = async {
            tokio::join!(
                agent_resumer.resume(near.within(at_agent)),
                hub_resumer.accept(far.within(at_hub))
            )
        };
        let outcome = tokio::select! {
            outcome = resuming => outcome,
            _ = hub.read_u8() => panic!("the pipe failed"),
        };
        match outcome {
            (Ok(()), Ok(())) if is_shared => assert_carries(&mut hub, &mut agent).await,
            (Err(ResumeError::Unbound(_)), Err(ResumeError::Unbound(_))) if !is_shared => {}
            other => panic!("{at_agent:?} and {at_hub:?}: {other:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_bound_pipe_takes_its_peers_word_that_it_has_ended() {
    for is_bound in [true, false] {
        let (mut agent, mut hub) = pipes();
        agent.bind();
        if is_bound {
            hub.bind();
        }
        let resumer = hub.resumer(link(), &SECRET);
        agent.write_all(b"last").await.unwrap();
        let mut received = Vec::new();
        let reading = timeout(TICK, hub.read_to_end(&mut received));
        let (_, ended) = tokio::join!(timeout(TICK, agent.shutdown()), reading);
        assert_eq!(received, b"last");
        assert_eq!((ended.is_ok(), resumer.is_disconnected()), (is_bound, !is_bound));
    }
}
