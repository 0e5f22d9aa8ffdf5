//! Fuzzes what a router sends to the balancer. A BGP session must end in the same way however the bytes are
//! cut, and a BFD packet must survive being written again.

use std::time::Instant;

use towline_balancer::Flags;
use towline_balancer::packet::{BfdPacket, BgpSession};

/// Feeds `input` to a new session in pieces of `size` bytes. Returns the error, if any, and all output.
fn converse(input: &[u8], size: usize) -> (Option<String>, Vec<u8>) {
    let flags = Flags {
        asn: "64500".parse().ok(),
        peers: vec!["192.0.2.1,asn=external".to_owned()],
        ..Flags::default()
    };
    let now = Instant::now();
    let mut session = BgpSession::sample(&flags.config().expect("the flags are valid"), now);
    let error = input.chunks(size).find_map(|piece| session.receive(piece, now).err());
    (error.map(|error| error.to_string()), session.output().to_vec())
}

/// Reads the input as a BGP stream, and as a BFD packet.
pub fn check(input: &[u8]) {
    assert_eq!(converse(input, 1), converse(input, input.len().max(1)));
    if let Some(packet) = BfdPacket::read(input) {
        assert_eq!(BfdPacket::read(&packet.to_bytes()), Some(packet));
    }
}

/// Returns a whole BGP session, and a BFD packet.
pub fn seeds() -> Vec<Vec<u8>> {
    let message = |kind, body: &[u8]| {
        let length = u16::try_from(19 + body.len()).expect("a seed is short");
        [&[0xff; 16][..], &length.to_be_bytes(), &[kind], body].concat()
    };
    let capabilities = [
        1, 4, 0, 2, 0, 1, 65, 4, 0, 0, 0xfb, 0xf5, 64, 6, 0, 120, 0, 1, 1, 0x80, 5, 6, 0, 1, 0, 1,
        0, 2, 73, 3, 1, b'r', 0,
    ];
    let session = [
        message(1, &[&[4, 0xfb, 0xf5, 0, 90, 192, 0, 2, 1, 35, 2, 33][..], &capabilities].concat()),
        message(4, &[]),
        message(2, &[0, 2, 8, 10, 0, 4, 0x40, 1, 1, 0, 24, 198, 51, 100]),
        message(5, &[0, 2, 0, 1]),
        message(3, &[6, 2, 3, b'b', b'y', b'e']),
    ];
    let bfd =
        [[0x20, 0x40, 3, 24], [0, 0, 0, 1], [0; 4], [0, 15, 66, 64], [0, 4, 147, 224], [0; 4]];
    vec![session.concat(), bfd.concat()]
}
