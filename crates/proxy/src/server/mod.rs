//! The downstream side of the proxy. Each worker thread serves its own connections from end to end.

mod connection;
mod explain;
mod handler;
mod handles;
mod http3;
mod listener;
mod port;
mod proxy_protocol;
mod record;
mod relay;
mod response_body;
mod routing;
mod scripted;
mod serving;
mod stream_record;
mod streams;
#[cfg(test)]
mod tests;
mod tls;
mod udp;
mod watchdog;

pub use self::explain::{ExplainedRequest, ExplainedStep, Explanation, Served, explain};
pub use self::listener::{Listener, Proxy};
