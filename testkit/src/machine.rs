//! A machine with systemd as its process 1 and a real sshd, in namespaces of its own. It needs root.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{Netns, Run, command, eventually, scratch};

/// Runs once in the machine, before systemd. `/seed` holds the keys.
const FIRST_BOOT: &str = r#"
printf '%s\n' '[Service]' 'RuntimeDirectory=sshd' 'ExecStart=/usr/sbin/sshd -D -f /seed/sshd_config' >/etc/systemd/system/test-sshd.service
printf '%s\n' 'HostKey /seed/host_key' 'AuthorizedKeysFile /seed/authorized' 'AuthenticationMethods publickey' 'StrictModes no' >/seed/sshd_config
mkdir /etc/systemd/system/multi-user.target.wants
ln -s ../test-sshd.service /usr/lib/systemd/system/systemd-journald.service /etc/systemd/system/multi-user.target.wants
rm -rf /etc/machine-id /etc/resolv.conf /etc/cni /etc/containerd /etc/environment /usr/local/bin/*
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
"#;

/// The network namespace outlasts the machine's processes, so it is reset as a new kernel would be. From its
/// router, and so from a control plane, the machine then accepts only SSH.
const RESET_NETWORK: &str = r#"
for link in $(ip -brief link | cut -d' ' -f1 | grep -vE '^(lo$|eth0@|veth)'); do ip link delete "${link%@*}"; done
for table in filter nat mangle; do iptables -t $table -F; iptables -t $table -X; done
iptables -A INPUT -s "$(ip route show default | cut -d' ' -f3)" -p tcp ! --dport 22 --syn -j REJECT
"#;

/// A running machine. It is switched off, and its disk is deleted, when this value is dropped.
pub struct Machine {
    /// The machine's IPv4 address.
    pub address: String,
    network: Netns,
    script: Option<Child>,
    key: PathBuf,
    dir: TempDir,
}

impl Machine {
    /// Boots a machine whose root logs in with the private key `key`. The shell commands in `setup` run in
    /// the machine before its first boot.
    pub fn start(network: Netns, address: &str, key: &Path, setup: &str) -> Result<Self> {
        let dir = scratch("machine")?;
        let seed = dir.path().join("root/seed");
        fs::create_dir_all(&seed)?;
        fs::create_dir(dir.path().join("layers"))?;
        command("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(seed.join("host_key"))
            .ok()?;
        fs::copy(key.with_extension("pub"), seed.join("authorized"))?;
        fs::write(dir.path().join("root/first-boot.sh"), format!("{FIRST_BOOT}{setup}"))?;
        fs::write(dir.path().join("machine.sh"), include_str!("machine.sh"))?;
        let mut machine =
            Self { address: address.to_owned(), network, script: None, key: key.to_owned(), dir };
        fs::write(
            machine.dir.path().join("known_hosts"),
            format!("{address} {}\n", machine.host_key()?),
        )?;
        machine.switch_on().map(|()| machine)
    }

    /// Boots the machine, and waits until its sshd answers. The caller's network must reach the machine.
    pub fn switch_on(&mut self) -> Result<()> {
        self.network.shell(RESET_NETWORK)?;
        let log = File::create(self.dir.path().join("log"))?;
        let mut script = command("bash");
        script.arg("machine.sh").current_dir(&self.dir).stdin(Stdio::piped());
        script.stdout(log.try_clone()?).stderr(log);
        self.script = Some(self.network.enter(|| Ok(script.spawn()?))?);
        eventually("the machine has booted", || self.ssh("true").ok().map(drop))
            .with_context(|| fs::read_to_string(self.dir.path().join("log")).unwrap_or_default())
    }

    /// Kills all of the machine's processes, as a power cut would. Its disk stays.
    pub fn switch_off(&mut self) {
        // Waiting closes the script's stdin, which makes the script kill the machine.
        let _ = self.script.take().map(|mut script| script.wait());
    }

    /// Returns the machine's public host key.
    pub fn host_key(&self) -> Result<String> {
        Ok(fs::read_to_string(self.file("/seed/host_key.pub"))?.trim().to_owned())
    }

    /// Returns where a path of the machine is on this system. It must be outside `/usr`, `/etc` and `/run`.
    pub fn file(&self, path: &str) -> PathBuf {
        self.dir.path().join("root").join(path.trim_start_matches('/'))
    }

    /// Returns the `ssh` command that runs a script in the machine as root.
    pub fn ssh(&self, script: &str) -> Command {
        let mut ssh = command("ssh");
        ssh.args(["-F", "none", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o"]);
        ssh.arg(format!("UserKnownHostsFile={}", self.dir.path().join("known_hosts").display()));
        ssh.arg("-i").arg(&self.key).arg(format!("root@{}", self.address)).arg(script);
        ssh
    }

    /// Returns the end of the machine's journal, for a test that has failed.
    pub fn journal(&self) -> String {
        self.ssh("journalctl --lines=60 --no-pager").ok().unwrap_or_else(|error| error.to_string())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.switch_off();
    }
}
