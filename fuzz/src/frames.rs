//! Fuzzes what a link's peer sends: control messages, length-framed messages, and whole WebSocket streams,
//! both to an open pipe and to a resume. No input may resume a link, since the peer does not have the key.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_api::link::{Hello, LinkAddress};
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{Pipe, PipeControl, message};

/// Returns the hub's end of a WebSocket on which `input` arrives.
fn socket(input: &[u8]) -> WebSocket {
    WebSocket::server(tokio::io::join(std::io::Cursor::new(input.to_vec()), tokio::io::sink()))
}

/// Feeds the input to each parser, to an open pipe and to a resume.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(control) = PipeControl::parse(&text) {
        assert_eq!(PipeControl::parse(&control.to_string()), Some(control));
    }
    let _ = LinkAddress::from_query(&text);

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("it needs nothing of the system").block_on(async {
        let _ = message::read::<Hello>(&mut &input[..]).await;
        let mut pipe = Pipe::new(socket(input));
        let resumer = pipe.resumer([0; 8].into(), &[0; 32]);
        pipe.write_all(&[0; 100]).await.expect("it has room");
        pipe.flush().await.expect("its socket takes everything");
        let mut read = Vec::new();
        let ended = tokio::time::timeout(Duration::from_secs(1), pipe.read_to_end(&mut read)).await;
        assert!(
            ended.is_err() && resumer.is_disconnected(),
            "whatever ends a socket only cuts the pipe"
        );
        assert!(read.len() <= input.len());
        assert!(resumer.accept(socket(input)).await.is_err());
    });
}

/// Returns valid frames, control messages, a resume query and a `Hello`.
pub fn seeds() -> Vec<Vec<u8>> {
    // This builds a client's frame of under 126 bytes, with a mask of zeros.
    let frame = |opcode: u8, payload: &[u8]| {
        [&[0x80 | opcode, 0x80 | payload.len().to_le_bytes()[0], 0, 0, 0, 0], payload].concat()
    };
    let resume = PipeControl::Resume { read: 5, written: 9, proof: [1; 32] }.to_string();
    let hello =
        message::encode(&Hello::Renew { csr: String::new() }).map(Vec::from).unwrap_or_default();
    vec![
        [frame(2, b"data"), frame(1, b"ack 40"), frame(9, b""), frame(1, b"ack 100")].concat(),
        frame(1, resume.as_bytes()),
        resume.into_bytes(),
        PipeControl::Challenge([2; 32]).to_string().into_bytes(),
        b"resume=0101010101010101.0202020202020202".to_vec(),
        hello,
    ]
}
