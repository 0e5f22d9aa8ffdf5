//! Attaching a new socket to a pipe.
//!
//! Whatever terminates the outer TLS sees the link's id, so the id proves nothing. Each side sends a MAC
//! over the hub's fresh nonce, the id and its own offsets, under a key from the inner TLS. For a bound pipe, the
//! MAC also covers the new socket's TLS session.

use std::sync::Arc;

use aws_lc_rs::hmac;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_websockets::Message;
use towline_api::LinkId;
use towline_api::link::ChannelBinding;

use super::control::{Block, PipeControl};
use super::replay_buffer::Offsets;
use super::{Shared, SocketState};
use crate::websocket::WebSocket;
use crate::{BadOffset, LinkError};

/// Why a pipe could not be resumed on a new socket.
#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    /// The new socket failed during the handshake.
    #[error("the connection was cut")]
    Disconnected,
    /// The peer sent a wrong proof, or an unexpected message.
    #[error("the peer did not prove that it owns the link")]
    Unproven,
    /// The peer asked to resume from an impossible offset.
    #[error(transparent)]
    Offset(#[from] BadOffset),
    /// The pipe has ended or, at the agent, is not waiting for a socket.
    #[error("the link has ended")]
    Ended,
    /// The pipe is bound, and the ends do not share this socket's TLS session. Both have stopped using the socket.
    #[error("the connection's TLS does not reach the peer")]
    Unbound(WebSocket),
}

/// What both proofs of one resume cover, besides their own offsets.
struct Attempt {
    nonce: Block,
    binding: Option<ChannelBinding>,
}

#[derive(Clone, Copy)]
enum Side {
    Agent,
    Hub,
}

/// Watches a [`Pipe`](super::Pipe) for cuts, and attaches new sockets to it.
pub struct Resumer {
    shared: Arc<Mutex<Shared>>,
    disconnects: watch::Receiver<Option<LinkError>>,
    link: LinkId,
    key: hmac::Key,
}

async fn receive_control(socket: &mut WebSocket) -> Result<PipeControl, ResumeError> {
    // A proxy may ping first. Each ping queues a pong, so only a few are tolerated.
    for _ in 0..8 {
        let message =
            socket.messages.next().await.and_then(Result::ok).ok_or(ResumeError::Disconnected)?;
        if message.is_text() || message.is_binary() {
            return message.as_text().and_then(PipeControl::parse).ok_or(ResumeError::Unproven);
        }
    }
    Err(ResumeError::Unproven)
}

async fn send_control(socket: &mut WebSocket, control: PipeControl) -> Result<(), ResumeError> {
    socket
        .messages
        .send(Message::text(control.to_string()))
        .await
        .map_err(|_| ResumeError::Disconnected)
}

impl Resumer {
    pub(super) fn new(shared: Arc<Mutex<Shared>>, link: LinkId, secret: &[u8; 32]) -> Self {
        let (sender, disconnects) = watch::channel(None);
        shared.lock().disconnects = Some(sender);
        Self { shared, disconnects, link, key: hmac::Key::new(hmac::HMAC_SHA256, secret) }
    }

    /// Returns the bytes that the pipe has carried, in both directions together.
    pub fn bytes_transferred(&self) -> u64 {
        let Offsets { read, written } = self.shared.lock().buffer.offsets();
        read + written
    }

    /// Returns whether the pipe has lost its socket, and has no new one yet.
    pub fn is_disconnected(&self) -> bool {
        self.disconnects.borrow().is_some()
    }

    /// Waits until the pipe has no socket, and returns why it has none.
    pub async fn disconnected(&self) -> LinkError {
        let why = self
            .disconnects
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|why| why.clone());
        why.unwrap_or(LinkError::Closed)
    }

    /// Waits until the pipe has a socket.
    pub async fn connected(&self) {
        let _ = self.disconnects.clone().wait_for(Option::is_none).await;
    }

    fn is_bound(&self) -> bool {
        self.shared.lock().is_bound
    }

    fn attempt(&self, nonce: Block, socket: &WebSocket) -> Attempt {
        Attempt { nonce, binding: socket.binding.filter(|_| self.is_bound()) }
    }

    fn signed(&self, side: Side, attempt: &Attempt, read: u64, written: u64) -> Vec<u8> {
        let link = self.link.to_string();
        let offsets = [read, written].map(u64::to_be_bytes);
        let session = attempt.binding.as_ref().map_or(&[][..], |binding| &binding.0.0);
        [&[side as u8], &attempt.nonce[..], link.as_bytes(), offsets.as_flattened(), session]
            .concat()
    }

    fn prove(
        &self,
        side: Side,
        attempt: &Attempt,
        Offsets { read, written }: Offsets,
    ) -> PipeControl {
        let mut proof = [0; 32];
        proof.copy_from_slice(
            hmac::sign(&self.key, &self.signed(side, attempt, read, written)).as_ref(),
        );
        PipeControl::Resume { read, written, proof }
    }

    /// Verifies the peer's proof, and returns how far the peer has read.
    fn check(
        &self,
        side: Side,
        attempt: &Attempt,
        control: PipeControl,
    ) -> Result<u64, ResumeError> {
        let PipeControl::Resume { read, written, proof } = control else {
            return Err(ResumeError::Unproven);
        };
        // Two ends that both know no session agree, and have proved nothing about the socket.
        if self.is_bound() && attempt.binding.is_none() {
            return Err(ResumeError::Unproven);
        }
        hmac::verify(&self.key, &self.signed(side, attempt, read, written), &proof)
            .map_err(|_| ResumeError::Unproven)?;
        Ok(read)
    }

    /// Resumes the pipe on `socket`, at the hub's end. The pipe is untouched, whether it is cut or not,
    /// until the proof has been verified.
    pub async fn accept(&self, mut socket: WebSocket) -> Result<(), ResumeError> {
        let mut nonce = [0; 32];
        aws_lc_rs::rand::fill(&mut nonce).map_err(|_| ResumeError::Disconnected)?;
        send_control(&mut socket, PipeControl::Challenge(nonce)).await?;
        let attempt = self.attempt(nonce, &socket);
        let peer_read = match self.check(Side::Agent, &attempt, receive_control(&mut socket).await?)
        {
            Err(_) if self.is_bound() => {
                send_control(&mut socket, PipeControl::Encrypt).await?;
                return Err(ResumeError::Unbound(socket));
            }
            checked => checked?,
        };

        let mut shared = self.shared.lock();
        if matches!(shared.socket, SocketState::Ended(_)) {
            return Err(ResumeError::Ended);
        }
        shared.buffer.rewind_sending(peer_read)?;
        shared.buffer.rewind_reading();
        let answer = self.prove(Side::Hub, &attempt, shared.buffer.offsets());
        let queued = socket.messages.start_send_unpin(Message::text(answer.to_string()));
        // The socket is attached even if the send failed, because the buffer no longer fits the old socket.
        shared.attach(socket);
        queued.map_err(|_| ResumeError::Disconnected)
    }

    /// Resumes a disconnected pipe on `socket`, at the agent's end.
    pub async fn resume(&self, mut socket: WebSocket) -> Result<(), ResumeError> {
        let PipeControl::Challenge(nonce) = receive_control(&mut socket).await? else {
            return Err(ResumeError::Unproven);
        };
        let offsets = {
            let mut shared = self.shared.lock();
            if !matches!(shared.socket, SocketState::Disconnected) {
                return Err(ResumeError::Ended);
            }
            shared.buffer.rewind_reading();
            shared.buffer.offsets()
        };
        let attempt = self.attempt(nonce, &socket);
        send_control(&mut socket, self.prove(Side::Agent, &attempt, offsets)).await?;
        let peer_read = match receive_control(&mut socket).await? {
            PipeControl::Encrypt => return Err(ResumeError::Unbound(socket)),
            answer => self.check(Side::Hub, &attempt, answer)?,
        };

        let mut shared = self.shared.lock();
        if !matches!(shared.socket, SocketState::Disconnected) {
            return Err(ResumeError::Ended);
        }
        shared.buffer.rewind_sending(peer_read)?;
        shared.attach(socket);
        Ok(())
    }
}
