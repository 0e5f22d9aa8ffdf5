//! The file that lists a pool's machines, and how to log in to them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use russh::keys::{PublicKey, decode_secret_key};
use serde::Deserialize;
use towline_api::objects::decode;
use towline_api::{Image, NodeName, RemoteUrl};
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
    port: Option<std::num::NonZeroU16>,
    user: Option<String>,
    host_key: String,
    node_ip: Option<Ipv4Addr>,
    binary: Option<PathBuf>,
}

/// One machine of a pool.
pub(super) struct Machine {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) login: Login,
    /// The towline binary for this machine. `None` means the pool's own.
    pub(super) binary: Option<PathBuf>,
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
        invalid(&"keyFile: it must hold a private key with no passphrase, as ssh-keygen writes it")
    })?);
    let mut inventory = Inventory::new();
    for (index, entry) in file.machines.iter().enumerate() {
        let invalid = |field: &str, problem: &str| {
            Failure::from(invalid(&format!("machines.{index}.{field}: {problem}")))
        };
        let port = entry.port.map_or(22, u16::from);
        let is_host = |letter: char| letter.is_ascii_alphanumeric() || "-._:".contains(letter);
        if entry.host.is_empty() || !entry.host.chars().all(is_host) {
            return Err(invalid("host", "write a host name or an IP address"));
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
        let binary = entry.binary.as_deref().map(beside);
        if binary.as_ref().is_some_and(|binary| !binary.is_file()) {
            return Err(invalid("binary", "there is no such file"));
        }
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
