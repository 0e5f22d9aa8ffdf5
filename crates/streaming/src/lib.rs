//! The stream protocols of exec, attach and port-forward, over WebSocket and SPDY.
//!
//! A [`SessionDecoder`] follows an exec or an attach between two other parties, and does no I/O. A
//! [`PortForward`] carries local connections to the pods of a Service or a workload. This crate knows neither
//! the hub nor the terminal.

mod forward;
mod frame;
mod session;
mod spdy;
mod websocket;

pub use forward::{ForwardError, ForwardEvent, ForwardTarget, PortForward, RemotePort};
pub use frame::MalformedFrame;
pub use session::{Channel, SessionDecoder, SessionEvent};
