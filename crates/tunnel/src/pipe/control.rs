//! A pipe's control messages, which travel as WebSocket text. Its data travels in binary messages.

use std::fmt;

pub(super) type Block = [u8; 32];

/// A control message of a pipe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PipeControl {
    /// The number of bytes that the message's sender has read.
    Ack(u64),
    /// A request for an immediate echo.
    Probe {
        /// The number of bytes that were sent before the probe.
        offset: u64,
        /// The bytes that the line holds in the probe's direction, as far as its sender knows.
        capacity: u64,
    },
    /// The answer to the probe with this offset.
    Echo(u64),
    /// The hub's nonce, which is the first message on a socket that asks to resume.
    Challenge(Block),
    /// The sender's offsets and its proof. The agent sends this message first, and then the hub.
    Resume {
        /// The number of bytes that the sender has read.
        read: u64,
        /// The number of bytes that the sender has written.
        written: u64,
        /// A MAC over the sender's side, the nonce, the link's id and both offsets.
        proof: Block,
    },
    /// The hub's answer to a proof that does not fit the socket's TLS session. A TLS handshake follows.
    Encrypt,
    /// The sender of a bound pipe has no more data.
    End,
}

impl PipeControl {
    /// Parses a control message. Returns `None` for any other text, which a newer peer may send.
    pub fn parse(text: &str) -> Option<Self> {
        let block = |word: &str| hex::FromHex::from_hex(word).ok();
        let mut words = text.split(' ');
        let control = match words.next()? {
            "ack" => Self::Ack(words.next()?.parse().ok()?),
            "probe" => Self::Probe {
                offset: words.next()?.parse().ok()?,
                capacity: words.next()?.parse().ok()?,
            },
            "echo" => Self::Echo(words.next()?.parse().ok()?),
            "challenge" => Self::Challenge(block(words.next()?)?),
            "resume" => Self::Resume {
                read: words.next()?.parse().ok()?,
                written: words.next()?.parse().ok()?,
                proof: block(words.next()?)?,
            },
            "encrypt" => Self::Encrypt,
            "end" => Self::End,
            _ => return None,
        };
        words.next().is_none().then_some(control)
    }
}

impl fmt::Display for PipeControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ack(offset) => write!(f, "ack {offset}"),
            Self::Probe { offset, capacity } => write!(f, "probe {offset} {capacity}"),
            Self::Echo(offset) => write!(f, "echo {offset}"),
            Self::Encrypt => f.write_str("encrypt"),
            Self::End => f.write_str("end"),
            Self::Challenge(nonce) => write!(f, "challenge {}", hex::encode(nonce)),
            Self::Resume { read, written, proof } => {
                write!(f, "resume {read} {written} {}", hex::encode(proof))
            }
        }
    }
}
