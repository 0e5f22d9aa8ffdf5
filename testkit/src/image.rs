//! Container images made from this machine's programs, since tests reach no registry.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::{Run, command};

const BUSYBOX: &str = "/bin/busybox";

fn add(tar: &mut Builder<Vec<u8>>, path: &str, kind: EntryType, content: &[u8]) -> Result<()> {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(if kind.is_dir() { 0o1777 } else { 0o755 });
    header.set_size(content.len() as u64);
    header.set_uid(0);
    header.set_gid(0);
    if kind.is_symlink() {
        header.set_link_name(BUSYBOX)?;
    }
    Ok(tar.append_data(&mut header, path.trim_start_matches('/'), content)?)
}

/// An archive for `ctr images import`, of busybox and perhaps `program` with its libraries.
pub(crate) fn pack(tag: &str, entrypoint: &[&str], program: Option<&Path>) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    add(&mut layer, "tmp", EntryType::Directory, b"")?;
    add(&mut layer, BUSYBOX, EntryType::Regular, &fs::read(BUSYBOX)?)?;
    for applet in command(BUSYBOX).arg("--list").ok()?.lines().filter(|applet| *applet != "busybox")
    {
        add(&mut layer, &format!("bin/{applet}"), EntryType::Symlink, b"")?;
    }
    if let Some(program) = program {
        add(&mut layer, entrypoint[0], EntryType::Regular, &fs::read(program)?)?;
        for library in command("ldd")
            .arg(program)
            .ok()?
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            add(&mut layer, library, EntryType::Regular, &fs::read(library)?)?;
        }
    }
    let layer = layer.into_inner()?;
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Entrypoint": entrypoint, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", towline_pki::digest(&layer))]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
    let mut archive = Builder::new(Vec::new());
    add(&mut archive, "manifest.json", EntryType::Regular, manifest.to_string().as_bytes())?;
    add(&mut archive, "config.json", EntryType::Regular, config.to_string().as_bytes())?;
    add(&mut archive, "layer.tar", EntryType::Regular, &layer)?;
    Ok(archive.into_inner()?)
}
