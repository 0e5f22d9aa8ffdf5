//! One interface's speaker, with the sockets and the seal that connect it to the link.

use std::io;
use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;

use super::frame::{EtherType, parse_frame};
use super::interface::Interface;
use super::neighbour::Message;
use super::seal::Seal;
use super::sockets::PacketSockets;
use super::speaker::{Speaker, SpeakerEvent};

pub(super) struct Segment {
    pub(super) interface: Interface,
    pub(super) speaker: Speaker,
    sockets: PacketSockets,
    seal: Seal,
}

impl Segment {
    pub(super) fn open(interface: &Interface, now: Instant) -> io::Result<Self> {
        Ok(Self {
            interface: interface.clone(),
            speaker: Speaker::new(interface.mac, now),
            sockets: PacketSockets::open(interface)?,
            seal: Seal::new(interface.mac),
        })
    }

    /// Passes the frames that have arrived to the speaker. It is pending if there was none.
    pub(super) fn poll_frames(
        &mut self,
        cx: &mut Context<'_>,
        key: &[u8],
        rejected: &Counter,
    ) -> Poll<()> {
        let Self { interface, speaker, sockets, seal } = self;
        sockets.poll_frames(cx, |bytes| {
            // A bridge may hand a broadcast back to its sender.
            let Some((from, protocol, payload)) =
                parse_frame(bytes).filter(|(from, ..)| *from != interface.mac)
            else {
                return;
            };
            let message = match protocol {
                EtherType::Arp => Message::from_arp(payload),
                EtherType::Ipv6 => Message::from_ipv6(payload),
                EtherType::Claims => {
                    match seal.open(key, from, payload) {
                        Some(claim) => speaker.receive_claim(from, &claim, Instant::now()),
                        None => _ = rejected.inc(),
                    }
                    None
                }
            };
            message.into_iter().for_each(|message| speaker.receive(from, message, Instant::now()));
        })
    }

    /// Sends the speaker's output, and returns its events with the first error.
    pub(super) fn flush(&mut self, key: &[u8]) -> (Vec<SpeakerEvent>, io::Result<()>) {
        let output = std::mem::take(&mut self.speaker.output);
        let mut result = Ok(());
        for frame in
            output.claims.iter().map(|claim| self.seal.frame(key, claim)).chain(output.frames)
        {
            result = result.and(self.sockets.send(&frame));
        }
        for event in &output.events {
            match *event {
                SpeakerEvent::Acquired(IpAddr::V6(address)) => {
                    result = result.and(self.sockets.join(address))
                }
                SpeakerEvent::Released(IpAddr::V6(address))
                | SpeakerEvent::Yielded(IpAddr::V6(address), _) => {
                    self.sockets.leave(address);
                }
                _ => {}
            }
        }
        (output.events, result)
    }
}
