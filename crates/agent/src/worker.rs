//! The agent on a plane's node. It dials the hub, and makes the connections that the plane's API server
//! asks for: to its own kubelet and into the plane's networks, and nowhere else.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use towline_api::objects::Networks;
use towline_api::v1::WorkerBootstrap;
use towline_api::{HubUrl, JoinToken, NodeName, Period};
use towline_pki::Certificate;
use towline_runtime::files::DataDir;
use towline_runtime::{Drain, Failure, files, yaml};

use crate::dial::HubDialer;
use crate::enrol::EnrolledAgent;
use crate::identity_store::IdentityStore;
use crate::kubelet::Kubelet;
pub use crate::kubelet::{BOOTSTRAP_KUBECONFIG, CA_FILE, KUBECONFIG, OWN_CERTIFICATE};
use crate::link::serve::LinkRole;
use crate::link::{drain_after, stay_linked};
use crate::worker_dialer::WorkerDialer;

/// The name of the file that holds the [`Settings`], in a worker's data directory.
pub const SETTINGS_FILE: &str = "worker.yaml";
/// The name of the kubelet's `resolvConf`, in the same directory. The worker creates this file, since the
/// rest of the directory is written on another machine.
pub const RESOLVERS_FILE: &str = "resolv.conf";
const DRAIN_TIMEOUT: Period = Period::from_secs(2);

/// The content of [`SETTINGS_FILE`], which `towline plane join` writes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    node: NodeName,
    networks: Networks,
    token: JoinToken,
    outer_ca: Option<String>,
}

impl Settings {
    /// Takes the worker's settings from the hub's answer to a join.
    pub fn of(bootstrap: &WorkerBootstrap) -> Self {
        let WorkerBootstrap { node, networks, token, outer_ca, .. } = bootstrap.clone();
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

/// The flags of `towline worker`.
pub struct Options {
    /// The directory that holds [`SETTINGS_FILE`] and the worker's identity.
    pub data_dir: PathBuf,
    /// The address at which this node's kubelet listens.
    pub kubelet: SocketAddr,
    /// The hub's URL, which replaces the address in the join token.
    pub hub: Option<HubUrl>,
    /// The shell command that restarts this node's kubelet.
    pub restart_kubelet: Option<String>,
}

/// Links [`RESOLVERS_FILE`] to the machine's upstream resolvers. With systemd-resolved,
/// `/etc/resolv.conf` names a stub on loopback, which no pod can reach.
fn link_resolvers(folder: &Path, root: &Path) -> std::io::Result<()> {
    let link = folder.join(RESOLVERS_FILE);
    let upstream = root.join("run/systemd/resolve/resolv.conf");
    if link.is_symlink() {
        std::fs::remove_file(&link)?;
    } else if link.exists() {
        // This file is the user's own.
        return Ok(());
    }
    let target = if upstream.exists() { upstream } else { root.join("etc/resolv.conf") };
    std::os::unix::fs::symlink(target, link)
}

/// Runs a worker until `stop` completes. Fails if the settings are unusable, or if the node must join again.
pub fn run(
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Failure>> {
    Box::pin(async move {
        let Options { data_dir, kubelet, hub, restart_kubelet } = options;
        let drain = Drain::default();
        let Settings { node, networks, token, outer_ca } =
            Settings::read(&data_dir.join(SETTINGS_FILE))?;
        let outer_ca =
            outer_ca.as_deref().map(Certificate::all_from_pem).transpose()?.unwrap_or_default();
        let store = IdentityStore::Folder(DataDir::open(&data_dir)?);
        let dialer = HubDialer { url_override: hub, outer_ca, is_direct: false };
        link_resolvers(&data_dir, Path::new("/")).map_err(|error| {
            Failure::failed(format!(
                "cannot make {}: {error}",
                data_dir.join(RESOLVERS_FILE).display()
            ))
        })?;
        let own_kubelet =
            Kubelet { node: node.clone(), folder: data_dir, restart_command: restart_kubelet };
        let work = async {
            let agent = EnrolledAgent::load_or_enrol(store, dialer, Some(token), None, &[]).await?;
            stay_linked(
                agent,
                LinkRole::Worker(WorkerDialer { node, kubelet, networks }),
                true,
                Vec::new(),
                &drain,
            )
            .await
        };
        tokio::select! {
                   result = work => result,
                   never = own_kubelet.keep_registered() => match never {},
        never = own_kubelet.follow_cas() => match never {},
                   () = drain_after(stop, &drain, DRAIN_TIMEOUT) => Ok(()),
               }
    })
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
}
