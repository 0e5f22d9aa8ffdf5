//! The agent on a plane's node. It dials the hub, and makes the connections that the plane's API server
//! asks for: to its own kubelet and into the plane's networks, and nowhere else.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use http::Request;
use serde::{Deserialize, Serialize};
use towline_api::link::StreamType;
use towline_api::objects::Networks;
use towline_api::v1::Joining;
use towline_api::{HubUrl, JoinToken, NodeName, Period, Status, printable};
use towline_pki::Certificate;
use towline_runtime::files::{self, DataDir};
use towline_runtime::{Drain, Failure, yaml};
use towline_tunnel::{Inbox, Responder, StreamError};

use crate::dial::HubDialer;
use crate::enrol::Member;
use crate::serve::{Duty, join_to, refuse};
use crate::vault::Vault;

/// In a worker's folder.
pub const SETTINGS_FILE: &str = "worker.yaml";
/// The kubelet's `resolvConf`, in the same folder. The worker makes it, since the folder is written on another machine.
pub const RESOLVERS_FILE: &str = "resolv.conf";
const DRAIN_TIME: Period = Period::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    node: NodeName,
    networks: Networks,
    token: JoinToken,
    outer_ca: Option<String>,
}

impl Settings {
    pub fn of(joining: &Joining) -> Self {
        let Joining { node, networks, token, outer_ca, .. } = joining.clone();
        Self { node, networks, token, outer_ca }
    }

    fn read(path: &Path) -> Result<Self, files::Error> {
        let text = files::read_optional(path)?;
        let text = text.ok_or_else(|| {
            files::Error::content(path, "it is missing; towline plane join writes it")
        })?;
        yaml::read(&text).map_err(|problem| files::Error::content(path, problem))
    }
}

pub struct Options {
    pub data_dir: PathBuf,
    pub kubelet: SocketAddr,
    /// Replaces the address from the join token.
    pub hub: Option<HubUrl>,
}

/// Where a worker dials.
#[derive(Clone)]
pub(crate) struct Reach {
    node: NodeName,
    kubelet: SocketAddr,
    networks: Networks,
}

impl Reach {
    fn resolve(&self, target: &str) -> Option<SocketAddr> {
        let (host, port) = target.rsplit_once(':')?;
        match (host.parse::<Ipv4Addr>(), port.parse().ok()?) {
            (Ok(address), port) => self.networks.hold(address).then(|| (address, port).into()),
            (_, port) => {
                (host == self.node.as_str() && port == self.kubelet.port()).then_some(self.kubelet)
            }
        }
    }

    pub(crate) async fn dial(
        self,
        request: Request<Inbox>,
        responder: Responder,
    ) -> Result<(), StreamError> {
        let target = printable(request.uri().path().trim_start_matches('/'), 300);
        match self
            .resolve(&target)
            .filter(|_| StreamType::of(request.headers()) == Some(StreamType::Dial))
        {
            Some(address) => join_to(&address.to_string(), request.into_body(), responder).await,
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

/// With systemd-resolved, `/etc/resolv.conf` names a stub on loopback, which no pod can reach.
fn link_resolvers(folder: &Path, root: &Path) -> std::io::Result<()> {
    let (link, upstream) =
        (folder.join(RESOLVERS_FILE), root.join("run/systemd/resolve/resolv.conf"));
    if link.is_symlink() {
        std::fs::remove_file(&link)?;
    } else if link.exists() {
        // This file is the user's own.
        return Ok(());
    }
    let target = if upstream.exists() { upstream } else { root.join("etc/resolv.conf") };
    std::os::unix::fs::symlink(target, link)
}

/// Runs until `stop`, or until nothing but joining again would help.
pub async fn run(
    Options { data_dir, kubelet, hub }: Options,
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let (drain, Settings { node, networks, token, outer_ca }) =
        (Drain::default(), Settings::read(&data_dir.join(SETTINGS_FILE))?);
    let outer_ca =
        outer_ca.as_deref().map(Certificate::all_from_pem).transpose()?.unwrap_or_default();
    let (vault, dialer) = (
        Vault::Folder(DataDir::open(&data_dir)?),
        HubDialer { fixed: hub, outer_ca, is_direct: false },
    );
    link_resolvers(&data_dir, Path::new("/")).map_err(|error| {
        Failure::failed(format!("cannot make {}: {error}", data_dir.join(RESOLVERS_FILE).display()))
    })?;
    let work = async {
        let member = Member::establish(vault, dialer, Some(token), None, &[]).await?;
        crate::keep_linked(
            member,
            Duty::Worker(Reach { node, kubelet, networks }),
            true,
            Vec::new(),
            &drain,
        )
        .await
    };
    tokio::select! {
        result = work => result,
        () = crate::drain_on(stop, &drain, DRAIN_TIME) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_get_the_servers_behind_systemds_stub() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        for (file, text) in
            [("etc/resolv.conf", "stub"), ("run/systemd/resolve/resolv.conf", "real")]
        {
            std::fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            std::fs::write(root.join(file), text).unwrap();
            link_resolvers(root, root).unwrap();
            assert_eq!(std::fs::read_to_string(root.join(RESOLVERS_FILE)).unwrap(), text);
        }
    }

    #[test]
    fn only_its_kubelet_and_the_planes_networks_are_dialled() {
        let kubelet = "127.0.0.1:10250".parse().unwrap();
        let reach = Reach { node: "one".parse().unwrap(), kubelet, networks: Networks::default() };
        assert_eq!(reach.resolve("one:10250"), Some(kubelet));
        for inside in ["100.96.3.4:9443", "100.64.0.9:443"] {
            assert_eq!(reach.resolve(inside), inside.parse().ok());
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
            assert_eq!(reach.resolve(outside), None, "{outside}");
        }
    }
}
