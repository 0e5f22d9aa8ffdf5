//! The downstream side of the proxy. Each worker thread serves its own connections from end to end.

mod connection;
mod handler;
mod listener;
mod proxy_protocol;
mod record;
mod response_body;
mod routing;
mod streams;
#[cfg(test)]
mod tests;
mod tls;
mod watchdog;

pub use self::listener::{Listener, Proxy};
