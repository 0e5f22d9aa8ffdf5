//! The resumable pipe's protocol, with no I/O and no clock.
//!
//! Each side counts the bytes of each direction, and keeps the bytes that it wrote until the other side
//! acknowledges them. After a cut, both sides say how far they have read, and continue from there.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

use crate::BadOffset;

/// The most unacknowledged bytes that one side keeps, unless its line holds more than half as many.
pub const REPLAY_BYTES: usize = 8 << 20;
/// The most on any line. This also limits the link to that many bytes a round trip.
const MAX_REPLAY_BYTES: usize = 32 << 20;
/// The most bytes that may wait unsent, and so the size of the largest message.
const MESSAGE_BYTES: usize = 128 << 10;
const SMALL_BYTES: usize = 32 << 10;
const ACK_EVERY_BYTES: u64 = 256 << 10;
/// The socket counts as dead at this many ticks after the peer's last message.
pub(super) const SILENT_TICKS: u32 = 4;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outgoing {
    Data(Bytes),
    /// The number of bytes that have been read. An acknowledgement is also the heartbeat.
    Ack(u64),
}

/// How many bytes one end of a pipe has read and written.
#[derive(Debug, Clone, Copy)]
pub(super) struct Offsets {
    pub(super) read: u64,
    pub(super) written: u64,
}

#[derive(Debug, Default)]
pub(super) struct ReplayBuffer {
    /// The chunks that are written and not acknowledged, from the offset `acked` on. The first `sent_chunks`
    /// of them have been sent.
    unacked: VecDeque<Bytes>,
    sent_chunks: usize,
    /// The written bytes that follow `unacked`, and are not yet a chunk.
    pending: BytesMut,
    acked: u64,
    sent: u64,
    written: u64,
    /// The bytes that the line holds.
    line_capacity: usize,
    /// Whether the pipe cannot resume, in which case the peer need not acknowledge.
    is_replay_disabled: bool,

    unread: Bytes,
    /// The received bytes that follow `unread`.
    backlog: BytesMut,
    read: u64,
    reported: u64,
    heartbeat_due: bool,
    silent_ticks: u32,
}

impl ReplayBuffer {
    pub(super) fn disable_replay(&mut self) {
        self.is_replay_disabled = true;
        self.release(self.sent);
    }

    pub(super) fn set_line_capacity(&mut self, bytes: u64) {
        self.line_capacity = bytes.try_into().unwrap_or(usize::MAX);
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    pub(super) fn offsets(&self) -> Offsets {
        Offsets { read: self.read, written: self.written }
    }

    /// Buffers as much of `parts` as fits, and returns how many bytes that was. Few bytes may wait unsent,
    /// since they would delay every stream's next bytes.
    pub(super) fn write(&mut self, parts: &[IoSlice<'_>]) -> usize {
        let left = |limit: usize, from: u64| {
            limit.saturating_sub(usize::try_from(self.written - from).unwrap_or(usize::MAX))
        };
        let kept = self.line_capacity.saturating_mul(2).clamp(REPLAY_BYTES, MAX_REPLAY_BYTES);
        let room = left(MESSAGE_BYTES, self.sent).min(left(kept, self.acked));
        let count = parts.iter().map(|part| part.len()).sum::<usize>().min(room);
        // Growing a large buffer would copy it.
        if self.pending.len() >= SMALL_BYTES && self.pending.len() + count > self.pending.capacity()
        {
            self.unacked.push_back(std::mem::take(&mut self.pending).freeze());
        }
        self.pending.reserve(count);
        let mut wanted = count;
        for part in parts {
            let taken = part.len().min(wanted);
            self.pending.extend_from_slice(&part[..taken]);
            wanted -= taken;
        }
        self.written += count as u64;
        count
    }

    fn is_ack_due(&self) -> bool {
        self.heartbeat_due || self.read - self.reported >= ACK_EVERY_BYTES
    }

    pub(super) fn has_outgoing(&self) -> bool {
        self.sent < self.written || self.is_ack_due()
    }

    pub(super) fn next_outgoing(&mut self) -> Option<Outgoing> {
        if self.is_ack_due() {
            self.heartbeat_due = false;
            self.reported = self.read;
            return Some(Outgoing::Ack(self.read));
        }
        if self.sent_chunks == self.unacked.len() && !self.pending.is_empty() {
            self.unacked.push_back(std::mem::take(&mut self.pending).freeze());
        }
        let data = self.unacked.get(self.sent_chunks)?.clone();
        self.sent_chunks += 1;
        self.sent += data.len() as u64;
        if self.is_replay_disabled {
            self.release(self.sent);
        }
        Some(Outgoing::Data(data))
    }

    fn release(&mut self, offset: u64) {
        while let Some(front) = self.unacked.front_mut().filter(|_| self.acked < offset) {
            let count = usize::try_from(offset - self.acked).unwrap_or(usize::MAX).min(front.len());
            front.advance(count);
            self.acked += count as u64;
            if front.is_empty() {
                self.unacked.pop_front();
                self.sent_chunks -= 1;
            }
        }
        if self.unacked.is_empty() {
            self.unacked.shrink_to(16);
        }
    }

    /// Drops the bytes before `offset`. An invalid offset is an error, and changes nothing.
    pub(super) fn acknowledged(&mut self, offset: u64) -> Result<(), BadOffset> {
        if self.is_replay_disabled {
            return Ok(());
        }
        if !(self.acked..=self.sent).contains(&offset) {
            return Err(BadOffset { claimed: offset, least: self.acked, most: self.sent });
        }
        self.release(offset);
        Ok(())
    }

    /// Returns whether more data may be received. Only bytes that have been read are acknowledged, so a peer
    /// that keeps to the protocol never makes this false.
    pub(super) fn has_room_to_receive(&self) -> bool {
        self.unread.len() + self.backlog.len() <= MAX_REPLAY_BYTES
    }

    pub(super) fn received(&mut self, data: Bytes) {
        if self.has_unread() {
            self.backlog.extend_from_slice(&data);
        } else {
            self.unread = data;
        }
    }

    pub(super) fn has_unread(&self) -> bool {
        !(self.unread.is_empty() && self.backlog.is_empty())
    }

    /// Passes the next unread bytes, up to `max_bytes`, to `take`.
    pub(super) fn read(&mut self, max_bytes: usize, take: impl FnOnce(&[u8])) {
        if self.unread.is_empty() {
            self.unread = std::mem::take(&mut self.backlog).freeze();
        }
        let count = self.unread.len().min(max_bytes);
        take(&self.unread[..count]);
        self.read += count as u64;
        if count == self.unread.len() {
            // This releases the socket's buffer, which can then be used again.
            self.unread = Bytes::new();
        } else {
            self.unread.advance(count);
        }
    }

    pub(super) fn reset_silence(&mut self) {
        self.silent_ticks = 0;
    }

    /// Counts a tick of the heartbeat clock. Returns false once the peer has been silent for too long.
    pub(super) fn tick(&mut self) -> bool {
        self.heartbeat_due = true;
        self.silent_ticks += 1;
        self.silent_ticks < SILENT_TICKS
    }

    /// Discards the received bytes that are unread, which the peer will send again, and returns the offset
    /// to report to the peer. Nothing from the old socket may be received after this call.
    pub(super) fn rewind_reading(&mut self) -> u64 {
        self.unread = Bytes::new();
        self.backlog = BytesMut::new();
        self.reported = self.read;
        self.read
    }

    /// Rewinds to the offset that the peer has read, to send from there on a new socket. An invalid offset
    /// is an error, and changes nothing.
    pub(super) fn rewind_sending(&mut self, offset: u64) -> Result<(), BadOffset> {
        // The peer may have read more than has been sent since an earlier rewind, whose proof came late.
        let most = self.written - self.pending.len() as u64;
        if !(self.acked..=most).contains(&offset) {
            return Err(BadOffset { claimed: offset, least: self.acked, most });
        }
        self.sent_chunks = self.unacked.len();
        self.release(offset);
        self.sent = self.acked;
        self.sent_chunks = 0;
        self.silent_ticks = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One end of a simulated pipe, with all that it will write and all that it has read.
    #[derive(Default)]
    struct End {
        buffer: ReplayBuffer,
        script: Vec<u8>,
        written: usize,
        read: Vec<u8>,
        /// The messages that are in flight to the other end.
        wire: VecDeque<Outgoing>,
        /// The socket that this end uses. Two ends hear each other only on the same socket.
        socket: Option<u32>,
    }

    impl End {
        fn step(&mut self, other: &mut End, random: &mut fastrand::Rng) {
            match random.u8(..5) {
                0 => {
                    let end = self.script.len().min(self.written + random.usize(1..300));
                    let (a, b) = self.script[self.written..end].split_at((end - self.written) / 2);
                    self.written += self.buffer.write(&[IoSlice::new(a), IoSlice::new(b)]);
                }
                1 if self.socket.is_some() => self.wire.extend(self.buffer.next_outgoing()),
                2 if self.socket.is_some() && self.socket == other.socket => {
                    match other.wire.pop_front() {
                        Some(Outgoing::Data(data)) => self.buffer.received(data),
                        Some(Outgoing::Ack(offset)) => self.buffer.acknowledged(offset).unwrap(),
                        None => {}
                    }
                }
                3 => self.buffer.read(random.usize(1..400), |data| self.read.extend(data)),
                _ => self.buffer.heartbeat_due |= random.u8(..8) == 0,
            }
        }

        fn attach(&mut self, socket: Option<u32>) {
            self.socket = socket;
            self.wire.clear();
        }
    }

    /// Simulates a resume, which may itself be cut before the hub has the proof or before the agent has the
    /// answer.
    fn resume(agent: &mut End, hub: &mut End, socket: u32, reaches: u8) {
        agent.attach(None);
        let agent_read = agent.buffer.rewind_reading();
        if reaches > 0 {
            hub.buffer.rewind_sending(agent_read).unwrap();
            let hub_read = hub.buffer.rewind_reading();
            hub.attach(Some(socket));
            if reaches > 1 {
                agent.buffer.rewind_sending(hub_read).unwrap();
                agent.attach(Some(socket));
            }
        }
    }

    #[test]
    fn every_byte_arrives_once_and_in_order_whatever_is_cut_when() {
        let mut disconnects = 0;
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [mut agent, mut hub] = [(); 2].map(|()| {
                let mut script = vec![0; random.usize(..3000)];
                random.fill(&mut script);
                End { script, socket: Some(0), ..End::default() }
            });
            let rarity = random.u32(5..100);
            for step in 1.. {
                if agent.read.len() >= hub.script.len() && hub.read.len() >= agent.script.len() {
                    break;
                }
                assert!(step < 1_000_000, "seed {seed} is stuck");
                if random.u32(..rarity) == 0 || (agent.socket.is_none() && random.bool()) {
                    resume(&mut agent, &mut hub, step, random.u8(..4));
                    disconnects += 1;
                }
                agent.step(&mut hub, &mut random);
                hub.step(&mut agent, &mut random);
            }
            assert!(agent.read == hub.script && hub.read == agent.script, "seed {seed}");
        }
        assert!(disconnects > 20_000, "only {disconnects} cuts");
    }

    fn fill(buffer: &mut ReplayBuffer, most: usize) -> usize {
        let block = vec![0; 50_000];
        let mut total = 0;
        while total < most {
            match buffer.write(&[IoSlice::new(&block)]) {
                0 => break,
                count => total += count,
            }
            buffer.next_outgoing();
        }
        total
    }

    #[test]
    fn no_more_than_the_limit_is_kept_for_a_peer_that_does_not_acknowledge() {
        let mut buffer = ReplayBuffer::default();
        assert_eq!(fill(&mut buffer, usize::MAX), REPLAY_BYTES);
        buffer.acknowledged(70_001).unwrap();
        assert_eq!(fill(&mut buffer, usize::MAX), 70_001);
        assert_eq!(buffer.unacked.iter().map(Bytes::len).sum::<usize>(), REPLAY_BYTES);

        buffer.disable_replay();
        assert!(
            fill(&mut buffer, 2 * REPLAY_BYTES) >= 2 * REPLAY_BYTES && buffer.unacked.is_empty()
        );
    }

    #[test]
    fn an_offset_that_was_never_sent_or_is_already_dropped_is_refused() {
        let mut buffer = ReplayBuffer::default();
        buffer.write(&[IoSlice::new(b"abcdef")]);
        buffer.next_outgoing();
        buffer.acknowledged(2).unwrap();
        for wrong in [1, 7, u64::MAX] {
            assert!(buffer.acknowledged(wrong).is_err() && buffer.rewind_sending(wrong).is_err());
        }
        buffer.rewind_sending(3).unwrap();
        buffer.rewind_sending(4).unwrap();
        assert_eq!(buffer.next_outgoing(), Some(Outgoing::Data("ef".into())));
    }
}
