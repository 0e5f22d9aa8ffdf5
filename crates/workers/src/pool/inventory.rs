//! The file that lists a pool's machines, and how to log in to them.

use std::collections::{BTreeMap, btree_map};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use russh::keys::{PublicKey, decode_secret_key};
use serde::Deserialize;
use towline_api::objects::decode;
use towline_api::{Digest, Image, NodeName, RemoteUrl};
use towline_fetch::ssh::Login;
use towline_runtime::{Failure, files, yaml};

const MAX_MACHINES: usize = 250;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct InventoryFile {
    key_file: PathBuf,
    user: Option<String>,
    mirror: Option<RemoteUrl>,
    images: Option<String>,
    pause_image: Option<Image>,
    machines: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    name: NodeName,
    host: String,
    port: Option<u16>,
    user: Option<String>,
    host_key: String,
    node_ip: Option<Ipv4Addr>,
    binary: Option<PathBuf>,
}

/// A towline binary, which all machines that use it share.
pub(super) struct Binary {
    pub(super) content: Vec<u8>,
    pub(super) digest: Digest,
    /// The CPU that it runs on, as `uname -m` prints it. It is known only for the pool's own binary.
    pub(super) architecture: Option<&'static str>,
}

impl Binary {
    /// Reads the file at `path`, or with `None` the running program.
    fn read(path: Option<&Path>) -> std::io::Result<Self> {
        let content = std::fs::read(path.unwrap_or(Path::new("/proc/self/exe")))?;
        let architecture = path.is_none().then_some(std::env::consts::ARCH);
        Ok(Self { digest: towline_pki::digest(&content), content, architecture })
    }
}

/// One machine of a pool.
pub(super) struct Machine {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) login: Login,
    pub(super) binary: Arc<Binary>,
    /// The flags for `towline node install`.
    pub(super) install_flags: Vec<String>,
}

/// A pool's machines, by the names that their Nodes get.
pub(super) type Inventory = BTreeMap<NodeName, Machine>;

/// Reads a key as `ssh-keyscan` or a `.pub` file has it, with or without a host name before it.
fn host_key(text: &str) -> Option<PublicKey> {
    let words: Vec<_> = text.split_whitespace().collect();
    words.windows(2).take(2).find_map(|pair| PublicKey::from_openssh(&pair.join(" ")).ok())
}

impl InventoryFile {
    fn install_flags(&self, entry: &Entry) -> Vec<String> {
        let flags = [
            self.mirror.as_ref().map(|url| format!("--mirror={url}")),
            self.images.as_ref().map(|folder| format!("--images={folder}")),
            self.pause_image.as_ref().map(|image| format!("--pause-image={image}")),
            entry.node_ip.map(|address| format!("--node-ip={address}")),
        ];
        flags.into_iter().flatten().collect()
    }
}

/// Reads and checks the file. The paths of local files in it are relative to the file.
pub(super) fn read(path: &Path) -> Result<Inventory, Failure> {
    let invalid = |problem: &dyn ToString| files::Error::content(path, problem.to_string());
    let value = yaml::read(&files::read_text(path)?).map_err(|error| invalid(&error))?;
    let file: InventoryFile = decode(&value).map_err(|error| invalid(&error))?;
    if !(1..=MAX_MACHINES).contains(&file.machines.len()) {
        return Err(invalid(&format!("machines: list from 1 to {MAX_MACHINES}")).into());
    }
    let beside = |name: &Path| path.parent().unwrap_or(Path::new("")).join(name);
    let key = decode_secret_key(files::read_text(&beside(&file.key_file))?.trim(), None);
    let key = Arc::new(key.map_err(|_| {
        invalid(&"keyFile: it must be the private key, not the .pub file, and have no passphrase")
    })?);
    let mut inventory = Inventory::new();
    let mut binaries = BTreeMap::new();
    for (index, entry) in file.machines.iter().enumerate() {
        let invalid = |field: &str, problem: &str| {
            Failure::from(invalid(&format!("machines.{index}.{field}: {problem}")))
        };
        let port = entry.port.unwrap_or(22);
        if port == 0 {
            return Err(invalid("port", "it must be from 1 to 65535"));
        }
        let in_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let is_name = !entry.host.is_empty() && entry.host.chars().all(in_name);
        if !is_name && entry.host.parse::<std::net::Ipv6Addr>().is_err() {
            return Err(invalid(
                "host",
                "write a host name or an IP address, and put any port in port",
            ));
        }
        if inventory.values().any(|other| other.host == entry.host && other.port == port) {
            return Err(invalid("host", "it is given twice"));
        }
        let pinned = host_key(&entry.host_key).ok_or_else(|| {
            invalid(
                "hostKey",
                "write the content of the machine's /etc/ssh/ssh_host_ed25519_key.pub",
            )
        })?;
        let binary = match binaries.entry(entry.binary.as_deref().map(beside)) {
            btree_map::Entry::Occupied(known) => Arc::clone(known.get()),
            btree_map::Entry::Vacant(place) => {
                let binary = Binary::read(place.key().as_deref());
                let binary = binary.map_err(|error| {
                    let path = entry.binary.as_deref().map(beside).unwrap_or_default();
                    invalid("binary", &format!("cannot read {}: {error}", path.display()))
                })?;
                Arc::clone(place.insert(Arc::new(binary)))
            }
        };
        let machine = Machine {
            host: entry.host.clone(),
            port,
            user: entry.user.as_ref().or(file.user.as_ref()).map_or("root", |user| user).to_owned(),
            login: Login { key: key.clone(), host_keys: vec![pinned] },
            binary,
            install_flags: file.install_flags(entry),
        };
        if inventory.insert(entry.name.clone(), machine).is_some() {
            return Err(invalid("name", "it is given twice"));
        }
    }
    Ok(inventory)
}
