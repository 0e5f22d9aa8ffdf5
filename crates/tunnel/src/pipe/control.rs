//! A pipe's control messages, which travel as WebSocket text. Its data travels in binary messages.

use std::fmt;

pub(super) type Block = [u8; 32];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PipeControl {
    /// How many bytes the sender has read.
    Ack(u64),
    /// From the hub, first on a socket that would resume.
    Challenge(Block),
    /// From the agent, and then from the hub: the sender's offsets, and its proof.
    Resume { read: u64, written: u64, proof: Block },
}

impl PipeControl {
    /// None for anything else, which a newer peer may send.
    pub fn parse(text: &str) -> Option<Self> {
        let block = |word: &str| hex::FromHex::from_hex(word).ok();
        let mut words = text.split(' ');
        let note = match words.next()? {
            "ack" => Self::Ack(words.next()?.parse().ok()?),
            "challenge" => Self::Challenge(block(words.next()?)?),
            "resume" => Self::Resume {
                read: words.next()?.parse().ok()?,
                written: words.next()?.parse().ok()?,
                proof: block(words.next()?)?,
            },
            _ => return None,
        };
        words.next().is_none().then_some(note)
    }
}

impl fmt::Display for PipeControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ack(offset) => write!(f, "ack {offset}"),
            Self::Challenge(nonce) => write!(f, "challenge {}", hex::encode(nonce)),
            Self::Resume { read, written, proof } => {
                write!(f, "resume {read} {written} {}", hex::encode(proof))
            }
        }
    }
}
