//! The control packet of BFD (RFC 5880, section 4.1), without authentication.

use std::time::Duration;

const LENGTH: u8 = 24;
const VERSION: u8 = 1;
const POLL: u8 = 0x20;
const FINAL: u8 = 0x10;
const AUTHENTICATED: u8 = 0x04;
const DEMAND: u8 = 0x02;
const MULTIPOINT: u8 = 0x01;

/// The state of one end of a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    AdminDown = 0,
    Down = 1,
    Init = 2,
    Up = 3,
}

/// One control packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packet {
    pub(super) diagnostic: u8,
    pub(super) state: State,
    pub(super) is_poll: bool,
    pub(super) is_final: bool,
    pub(super) is_demand: bool,
    pub(super) detect_multiplier: u8,
    pub(super) my_discriminator: u32,
    pub(super) your_discriminator: u32,
    pub(super) desired_transmit: Duration,
    pub(super) required_receive: Duration,
}

impl Packet {
    /// Decodes a datagram. Returns `None` for one that the RFC says to discard.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let [[first, flags, detect_multiplier, length], mine, yours, transmit, receive, _echo] =
            *bytes.as_chunks::<4>().0.first_chunk()?;
        let micros = |word| Duration::from_micros(u32::from_be_bytes(word).into());
        let packet = Self {
            diagnostic: first & 0x1f,
            state: [State::AdminDown, State::Down, State::Init, State::Up][usize::from(flags >> 6)],
            is_poll: flags & POLL != 0,
            is_final: flags & FINAL != 0,
            is_demand: flags & DEMAND != 0,
            detect_multiplier,
            my_discriminator: u32::from_be_bytes(mine),
            your_discriminator: u32::from_be_bytes(yours),
            desired_transmit: micros(transmit),
            required_receive: micros(receive),
        };
        let is_valid = first >> 5 == VERSION
            && (usize::from(LENGTH)..=bytes.len()).contains(&length.into())
            && flags & (AUTHENTICATED | MULTIPOINT) == 0
            && detect_multiplier != 0
            && packet.my_discriminator != 0
            && (packet.your_discriminator != 0
                || matches!(packet.state, State::Down | State::AdminDown));
        is_valid.then_some(packet)
    }

    /// Encodes the packet. It asks for no echo packets.
    pub fn to_bytes(self) -> Vec<u8> {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags =
            flag(self.is_poll, POLL) | flag(self.is_final, FINAL) | flag(self.is_demand, DEMAND);
        let micros =
            |time: Duration| u32::try_from(time.as_micros()).unwrap_or(u32::MAX).to_be_bytes();
        let words = [
            [
                VERSION << 5 | self.diagnostic,
                (self.state as u8) << 6 | flags,
                self.detect_multiplier,
                LENGTH,
            ],
            self.my_discriminator.to_be_bytes(),
            self.your_discriminator.to_be_bytes(),
            micros(self.desired_transmit),
            micros(self.required_receive),
            [0; 4],
        ];
        words.concat()
    }
}
