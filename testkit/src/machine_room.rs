//! A network for [`Machine`]s, with a mirror of the programs that their nodes download. It needs root.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::pinned_images::cached;
use crate::{Archive, Hub, Image, Machine, Netns, Nginx, Process, Run, command, programs, scratch};

const MIRROR_PORT: u16 = 8444;
/// The versions are those that towline asks for. The programs behind them are this system's.
const CONTAINERD: &str = "github.com/containerd/containerd/releases/download/v2.1.5/containerd-static-2.1.5-linux-amd64.tar.gz";
const RUNC: &str = "github.com/opencontainers/runc/releases/download/v1.3.3/runc";
const CNI: &str = "github.com/containernetworking/plugins/releases/download/v1.8.0/cni-plugins-linux-amd64-v1.8.0.tgz";

/// The machines' switch, router and mirror. They are in the network namespace of the thread that starts them.
pub struct MachineRoom {
    /// The server of the mirror.
    pub mirror: Nginx,
    images: Vec<PathBuf>,
    dir: TempDir,
}

fn packed(name: &str, from: &str, prefix: &str, programs: &[&str]) -> Result<PathBuf> {
    cached(name, || {
        let mut archive = Archive::default();
        for program in programs {
            archive.program(&format!("{prefix}{program}"), &Path::new(from).join(program))?;
        }
        archive.gzipped()
    })
}

fn images() -> Result<Vec<PathBuf>> {
    let proxies = vec![Image::node_addons()?, Image::earlier_kube_proxy()?];
    Ok([Image::basics()?, Image::default_addons()?, proxies].concat())
}

impl MachineRoom {
    /// The router's address, at which the machines reach the hub and the mirror. It has no route to pods.
    pub const ADDRESS: &str = "10.200.0.1";
    /// With this setup, a machine has none of a node's programs.
    pub const BARE: &str =
        "rm -rf /usr/bin/containerd* /usr/bin/ctr /usr/sbin/runc /usr/bin/runc /usr/lib/cni\n";

    /// Downloads and builds what a room needs. Call this before entering a network namespace.
    pub fn fetch() -> Result<()> {
        programs::fetch(programs::ALL)?;
        programs::earlier_version()?;
        images().map(drop)
    }

    /// Sets up the room. The calling thread must be in a new network namespace.
    pub fn start() -> Result<Self> {
        let address = Self::ADDRESS;
        let script =
            format!("ip link add room up type bridge; ip address add {address}/24 dev room");
        command("sh").args(["-ec", &script]).ok()?;
        let dir = scratch("room")?;
        command("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(dir.path().join("key"))
            .ok()?;
        let caller = "location = /caller { return 200 $remote_addr; }";
        let plain = format!("server {{ listen {address}:80; {caller} }}");
        let room = Self {
            mirror: Nginx::start(address, MIRROR_PORT, "", &plain, "")?,
            images: images()?,
            dir,
        };
        for (version, folder) in
            [("1.33.4", programs::earlier_node()?), ("1.34.3", programs::folder())]
        {
            let place = format!("dl.k8s.io/release/v{version}/bin/linux/amd64/kubelet");
            room.publish(&folder.join("kubelet"), &place, &format!("{place}.sha256"))?;
        }
        let runtime = packed(
            "containerd.tgz",
            "/usr/bin",
            "bin/",
            &["containerd", "containerd-shim-runc-v2", "ctr"],
        )?;
        room.publish(&runtime, CONTAINERD, &format!("{CONTAINERD}.sha256sum"))?;
        room.publish(
            Path::new("/usr/sbin/runc"),
            &format!("{RUNC}.amd64"),
            &format!("{RUNC}.sha256sum"),
        )?;
        let plugins = packed(
            "cni.tgz",
            "/usr/lib/cni",
            "",
            &["bridge", "host-local", "loopback", "portmap"],
        )?;
        room.publish(&plugins, CNI, &format!("{CNI}.sha256")).map(|()| room)
    }

    fn publish(&self, file: &Path, place: &str, checksums: &str) -> Result<()> {
        let path = self.mirror.root().join(place);
        fs::create_dir_all(path.with_file_name(""))?;
        std::os::unix::fs::symlink(file, &path)?;
        let name = place.rsplit('/').next().unwrap_or_default();
        let digest = towline_pki::digest(&fs::read(file)?);
        Ok(fs::write(self.mirror.root().join(checksums), format!("{digest}  {name}\n"))?)
    }

    /// Returns the URL for `--mirror`.
    pub fn mirror_url(&self) -> String {
        format!("https://{}:{MIRROR_PORT}", Self::ADDRESS)
    }

    /// Boots a machine that trusts the mirror, and has the images of the addons in `/images`. Its address
    /// ends in `10 + number`.
    pub fn machine(&self, number: u8, setup: &str) -> Result<Machine> {
        let network = Netns::new()?;
        let address = format!("10.200.0.{}", 10 + number);
        let router = Self::ADDRESS;
        let cable = format!(
            "ip link add m{number} master room up type veth peer name eth0 netns {}",
            network.id()
        );
        command("sh").args(["-ec", &cable]).ok()?;
        network.shell(&format!(
            "ip address add {address}/24 dev eth0; ip link set eth0 up; ip route add default via {router}"
        ))?;
        let ca = fs::read_to_string(self.mirror.tls.ca())?;
        let setup = format!(
            "echo nameserver {router} >/etc/resolv.conf\necho '{ca}' >>/etc/ssl/certs/ca-certificates.crt\n{setup}"
        );
        let machine = Machine::start(network, &address, &self.dir.path().join("key"), &setup)?;
        fs::create_dir(machine.file("/images"))?;
        for (index, image) in self.images.iter().enumerate() {
            let copy = machine.file(&format!("/images/{index}"));
            fs::hard_link(image, &copy).or_else(|_| fs::copy(image, &copy).map(drop))?;
        }
        Ok(machine)
    }

    /// Returns the content of a pool's file for these machines, which are named `m1`, `m2` and so on.
    pub fn inventory(&self, machines: &[&Machine]) -> Result<Value> {
        let entry = |(index, machine): (usize, &&Machine)| {
            let name = format!("m{}", index + 1);
            Ok(json!({"name": name, "host": machine.address, "hostKey": machine.host_key()?}))
        };
        let machines = machines.iter().enumerate().map(entry).collect::<Result<Vec<_>>>()?;
        Ok(
            json!({"keyFile": "key", "mirror": self.mirror_url(), "images": "/images", "pauseImage": "pause:local", "machines": machines}),
        )
    }

    /// Starts the extension `ssh-pool`, with a token that has no role. Each start finds the same ledger.
    pub fn pool(&self, hub: &Hub, inventory: &Value) -> Result<Process> {
        let extension = json!({"apiVersion": "towline.dev/v1", "kind": "Extension", "metadata": {"name": "ssh-pool"}, "spec": {"provides": "workers"}});
        hub.cli("apply -f -").run_with(&extension.to_string())?.ok()?;
        let token = hub.cli("token create --group extension:ssh-pool").ok()?;
        fs::write(self.dir.path().join("machines.yaml"), inventory.to_string())?;
        let mut pool = hub.cli("extension ssh-pool --machines machines.yaml --data-dir pool");
        pool.env("TOWLINE_TOKEN", token.trim()).current_dir(&self.dir);
        Ok(Process::start(&mut pool, &self.dir.path().join("pool.log"))?)
    }
}
