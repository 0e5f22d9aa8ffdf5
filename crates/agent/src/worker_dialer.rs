//! The connections that a worker makes for its plane: to its own kubelet and into the plane's networks.

use std::net::{Ipv4Addr, SocketAddr};

use http::Request;
use towline_api::link::StreamType;
use towline_api::objects::Networks;
use towline_api::{NodeName, Status, printable};
use towline_tunnel::{Responder, StreamError, StreamReceiver};

use crate::stream::{refuse, splice_to};

/// The destinations that a worker may dial.
#[derive(Clone)]
pub(crate) struct WorkerDialer {
    pub(crate) node: NodeName,
    pub(crate) kubelet: SocketAddr,
    pub(crate) networks: Networks,
}

impl WorkerDialer {
    fn resolve(&self, target: &str) -> Option<SocketAddr> {
        let (host, port) = target.rsplit_once(':')?;
        match (host.parse::<Ipv4Addr>(), port.parse().ok()?) {
            (Ok(address), port) => self.networks.contains(address).then(|| (address, port).into()),
            (_, port) => {
                (host == self.node.as_str() && port == self.kubelet.port()).then_some(self.kubelet)
            }
        }
    }

    pub(crate) async fn dial(
        self,
        request: Request<StreamReceiver>,
        responder: Responder,
    ) -> Result<(), StreamError> {
        let target = printable(request.uri().path().trim_start_matches('/'), 300);
        match self
            .resolve(&target)
            .filter(|_| StreamType::of(request.headers()) == Some(StreamType::Dial))
        {
            Some(address) => splice_to(&address.to_string(), request.into_body(), responder).await,
            None => {
                let message = format!(
                    "worker {} dials only its kubelet and its plane's networks, and not {target}",
                    self.node
                );
                tracing::warn!("{message}");
                refuse(responder, Status::forbidden(message)).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_kubelet_and_the_planes_networks_are_dialled() {
        let kubelet = "127.0.0.1:10250".parse().unwrap();
        let dialer =
            WorkerDialer { node: "one".parse().unwrap(), kubelet, networks: Networks::default() };
        assert_eq!(dialer.resolve("one:10250"), Some(kubelet));
        for inside in ["100.96.3.4:9443", "100.64.0.9:443"] {
            assert_eq!(dialer.resolve(inside), inside.parse().ok());
        }
        for outside in [
            "one:22",
            "two:10250",
            "127.0.0.1:10250",
            "10.0.0.1:80",
            "[::ffff:100.96.0.1]:80",
            "100.96.0.1",
            "localhost:10250",
        ] {
            assert_eq!(dialer.resolve(outside), None, "{outside}");
        }
    }
}
