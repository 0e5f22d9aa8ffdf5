//! Sessions in each protocol, cut into pieces at random.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::*;
use crate::{spdy, websocket};

const EXIT_3: &[u8] =
    br#"{"status":"Failure","details":{"causes":[{"reason":"ExitCode","message":"3"}]}}"#;
const SIZE: &[u8] = br#"{"Width":120,"Height":40}"#;

fn masked(opcode: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [7, 1, 200, 9];
    let head = [0x80 | opcode, 0x80 | u8::try_from(payload.len()).unwrap()];
    let payload = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    head.into_iter().chain(mask).chain(payload).collect()
}

struct Exchange {
    protocol: Upgrade,
    subprotocol: &'static str,
    client: Vec<u8>,
    cluster: Vec<u8>,
}

fn over_websocket(subprotocol: &'static str) -> Exchange {
    let message = |channel: u8, data: &[u8]| match subprotocol.contains("base64") {
        true => [&[b'0' + channel], BASE64.encode(data).as_bytes()].concat(),
        false => [&[channel], data].concat(),
    };
    let client =
        [masked(2, &message(0, b"hunter2\n")), masked(9, b""), masked(2, &message(4, SIZE))];
    let split = message(1, b"two ");
    let cluster = [
        websocket::frame(2, &message(1, b"")),
        websocket::frame(2, &message(1, &b"one ".repeat(20_000))),
        // One message in two frames, with a ping between them.
        [&[2, 2], &split[..2]].concat(),
        websocket::frame(9, b"\x01ping"),
        websocket::frame(0, &split[2..]),
        websocket::frame(2, &message(2, b"three")),
        websocket::frame(2, &message(3, EXIT_3)),
    ];
    Exchange {
        protocol: Upgrade::WebSocket,
        subprotocol,
        client: client.concat(),
        cluster: cluster.concat(),
    }
}

/// Opens the streams in another order than Kubernetes' own client does.
fn over_spdy() -> Exchange {
    let types = [(1, "stdout"), (3, "resize"), (5, "error"), (7, "stdin"), (9, "stderr")];
    let mut client = types.map(|(id, name)| spdy::syn_stream(id, &[("streamtype", name)])).concat();
    client.extend(
        [spdy::data_frame(7, b"hunter2\n", false), spdy::data_frame(3, SIZE, false)].concat(),
    );
    let cluster = [
        spdy::control_frame(spdy::SYN_REPLY, &[0, 0, 0, 1, 9, 9]),
        spdy::data_frame(1, &b"one ".repeat(20_000), false),
        spdy::control_frame(spdy::PING, &[0, 0, 0, 2]),
        spdy::data_frame(11, b"two ", false),
        spdy::data_frame(9, b"three", true),
        spdy::data_frame(5, EXIT_3, true),
    ];
    Exchange { protocol: Upgrade::Spdy, subprotocol: "", client, cluster: cluster.concat() }
}

fn exchanges() -> [Exchange; 3] {
    [over_websocket("v5.channel.k8s.io"), over_websocket("v4.base64.channel.k8s.io"), over_spdy()]
}

/// Returns the decoder, and all that it has reported as text.
fn decode(exchange: &Exchange, piece: usize) -> Result<(SessionDecoder, String), MalformedFrame> {
    let mut decoder = SessionDecoder::new(exchange.protocol, exchange.subprotocol.as_bytes());
    let mut seen = String::new();
    let mut observe = |event: SessionEvent<'_>| match event {
        SessionEvent::Output(_, data) => seen.push_str(&String::from_utf8_lossy(data)),
        SessionEvent::Resize { width, height } => seen.push_str(&format!("{width}x{height} ")),
    };
    exchange.client.chunks(piece).try_for_each(|bytes| decoder.read_client(bytes, &mut observe))?;
    for mut bytes in exchange.cluster.chunks(piece) {
        while !bytes.is_empty() {
            decoder.read_cluster(&mut bytes, &mut observe)?;
        }
    }
    Ok((decoder, seen))
}

#[test]
fn output_and_sizes_are_reported_however_the_bytes_arrive_and_input_never_is() {
    let expected = format!("120x40 {}two three", "one ".repeat(20_000));
    for exchange in exchanges() {
        for piece in [1, 2, 3, 5, 7, 64, 4096, 1 << 20] {
            let (decoder, seen) = decode(&exchange, piece).unwrap();
            assert!(seen == expected, "{} in pieces of {piece}", exchange.subprotocol);
            assert_eq!(decoder.exit_code(), Some(3));
        }
    }
}

#[test]
fn a_frame_is_added_only_between_the_clusters_own() {
    for mut exchange in exchanges() {
        let whole = exchange.cluster.clone();
        let mut added = 0;
        for length in (0..40).chain(whole.len() - 200..whole.len()) {
            exchange.cluster = whole[..length].to_vec();
            let (decoder, _) = decode(&exchange, 1 << 20).unwrap();
            let Some(frame) = decoder.frame_for_client(Channel::Stdout, b"NOTICE") else {
                continue;
            };
            exchange.cluster = [&whole[..length], &frame, &whole[length..]].concat();
            let (decoder, seen) = decode(&exchange, 1 << 20).unwrap();
            assert!(
                seen.contains("NOTICE") && seen.replace("NOTICE", "").ends_with("one two three")
            );
            assert_eq!(decoder.exit_code(), Some(3));
            added += 1;
        }
        assert!(added >= 3);
    }
}

#[test]
fn output_cannot_hide_in_the_status() {
    let mut exchange = over_spdy();
    exchange.cluster = spdy::data_frame(5, &[b'x'; MAX_STATUS_BYTES + 1], false);
    assert!(decode(&exchange, 100).is_err());
}

#[test]
fn a_frame_that_breaks_its_protocol_is_an_error() {
    let compressed = [0xc2, 0x81, 0, 0, 0, 0, 0];
    let unmasked = [0x82, 1, 0];
    for bad in [&compressed[..], &unmasked, &masked(0, b"a"), &masked(5, b"a")] {
        let exchange = Exchange { client: bad.to_vec(), ..over_websocket("") };
        assert!(decode(&exchange, 3).is_err(), "{bad:?}");
    }
    let twice = [spdy::syn_stream(1, &[]), spdy::syn_stream(1, &[])].concat();
    let garbled = spdy::control_frame(spdy::SYN_STREAM, &[1; 30]);
    for bad in [twice, garbled, vec![0x80, 2, 0, 6, 0, 0, 0, 0], vec![0x80, 3, 0, 1, 0, 9, 0, 0]] {
        assert!(decode(&Exchange { client: bad.clone(), ..over_spdy() }, 3).is_err(), "{bad:?}");
    }
}

#[test]
fn damaged_bytes_never_panic() {
    let mut random = fastrand::Rng::with_seed(26);
    for _ in 0..300 {
        for mut exchange in exchanges() {
            let side = if random.bool() { &mut exchange.client } else { &mut exchange.cluster };
            let at = random.usize(..side.len().min(300));
            side[at] = random.u8(..);
            let _ = decode(&exchange, random.usize(500..5000));
        }
    }
}
