//! Container images, written with no container engine. The same files always give the same bytes.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::{Run, command};

const BUSYBOX: &str = "/bin/busybox";
const TOWLINE: &str = "/usr/local/bin/towline";

/// A tar archive whose entries belong to root, and have no time.
pub struct Archive(Builder<Vec<u8>>);

impl Default for Archive {
    fn default() -> Self {
        Self(Builder::new(Vec::new()))
    }
}

impl Archive {
    fn append(&mut self, path: &str, kind: EntryType, mode: u32, content: &[u8]) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        if kind.is_symlink() {
            header.set_link_name(BUSYBOX)?;
        }
        Ok(self.0.append_data(&mut header, path.trim_start_matches('/'), content)?)
    }

    /// Adds a file that is not executable.
    pub fn file(&mut self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.append(path, EntryType::Regular, 0o644, content.as_ref())
    }

    /// Adds an executable copy of the file `from`.
    pub fn program(&mut self, path: &str, from: &Path) -> Result<()> {
        self.append(path, EntryType::Regular, 0o755, &fs::read(from)?)
    }

    /// Finishes the archive, and returns it compressed with gzip.
    pub fn gzipped(self) -> Result<Vec<u8>> {
        gzip(&self.0.into_inner()?)
    }

    /// Adds an OCI blob, and returns the blob's descriptor.
    fn blob(&mut self, media: &str, content: &[u8]) -> Result<Value> {
        let digest = towline_pki::digest(content);
        self.file(&format!("blobs/sha256/{digest}"), content)?;
        Ok(
            json!({"mediaType": format!("application/vnd.oci.image.{media}"), "digest": format!("sha256:{digest}"), "size": content.len()}),
        )
    }
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

/// Returns the fully qualified name by which a container runtime looks for `NAME:TAG`.
fn qualified_name(name: &str) -> String {
    match name.split_once('/') {
        None => format!("docker.io/library/{name}"),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => name.to_owned(),
        Some(_) => format!("docker.io/{name}"),
    }
}

/// A container image with one layer.
pub struct Image {
    pub(crate) layer: Archive,
    config: Value,
    /// The CPU architecture, as `uname -m` prints it.
    pub architecture: String,
}

impl Image {
    fn new(config: Value) -> Self {
        Self { layer: Archive::default(), config, architecture: std::env::consts::ARCH.to_owned() }
    }

    /// Returns towline's image, which holds the binary and Mozilla's CAs, and no shell.
    pub fn towline(binary: &Path) -> Result<Self> {
        let labels = json!({
            "org.opencontainers.image.title": "towline",
            "org.opencontainers.image.version": env!("CARGO_PKG_VERSION"),
            "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
        });
        let mut image = Self::new(
            json!({"Entrypoint": [TOWLINE], "Env": ["PATH=/usr/local/bin"], "User": "65532:65532", "Labels": labels}),
        );
        let roots =
            webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(towline_pki::Certificate::from_der);
        let roots = towline_pki::Certificate::bundle(&roots.collect::<Result<Vec<_>, _>>()?);
        image.layer.file("etc/ssl/certs/ca-certificates.crt", roots)?;
        image.layer.program(TOWLINE, binary)?;
        Ok(image)
    }

    /// Adds the programs that a hub runs, each by its name, and the folder for temporary files that they need.
    pub fn with_tools(mut self, tools: &[(&str, PathBuf)]) -> Result<Self> {
        self.layer.append("tmp", EntryType::Directory, 0o1777, b"")?;
        for (name, program) in tools {
            self.layer.program(&format!("/usr/local/bin/{name}"), program)?;
        }
        Ok(self)
    }

    /// Adds the shared libraries that `binary` loads. A static binary has none.
    pub(crate) fn with_libraries_of(mut self, binary: &Path) -> Result<Self> {
        let listed = command("ldd").arg(binary).run()?.stdout;
        for library in listed.split_whitespace().filter(|word| word.starts_with('/')) {
            self.layer.program(library, library.as_ref())?;
        }
        Ok(self)
    }

    pub(crate) fn busybox(entrypoint: &[&str]) -> Result<Self> {
        let mut image = Self::new(json!({"Entrypoint": entrypoint, "Env": ["PATH=/bin"]}));
        image.layer.append("tmp", EntryType::Directory, 0o1777, b"")?;
        image.layer.program(BUSYBOX, BUSYBOX.as_ref())?;
        for applet in
            command(BUSYBOX).arg("--list").ok()?.lines().filter(|applet| *applet != "busybox")
        {
            image.layer.append(&format!("bin/{applet}"), EntryType::Symlink, 0o755, b"")?;
        }
        Ok(image)
    }

    /// Returns an OCI layout in a tar archive, which `docker load` reads too. Each name is `NAME:TAG`.
    pub fn archive(self, names: &[&str], is_compressed: bool) -> Result<Vec<u8>> {
        let plain = self.layer.0.into_inner()?;
        let mut archive = Archive::default();
        let architecture = match &*self.architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", towline_pki::digest(&plain))]});
        let config = json!({"os": "linux", "architecture": architecture, "config": self.config, "rootfs": rootfs});
        let config = archive.blob("config.v1+json", config.to_string().as_bytes())?;
        let layer = match is_compressed {
            true => archive.blob("layer.v1.tar+gzip", &gzip(&plain)?)?,
            false => archive.blob("layer.v1.tar", &plain)?,
        };
        let path = |blob: &Value| {
            format!("blobs/{}", blob["digest"].as_str().unwrap_or_default().replace(':', "/"))
        };
        archive.file(
            "manifest.json",
            json!([{"Config": path(&config), "RepoTags": names, "Layers": [path(&layer)]}])
                .to_string(),
        )?;
        let manifest = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": config, "layers": [layer]});
        let manifest = archive.blob("manifest.v1+json", manifest.to_string().as_bytes())?;
        let named = names.iter().map(|name| {
            let mut one = manifest.clone();
            one["annotations"] = json!({"io.containerd.image.name": qualified_name(name), "org.opencontainers.image.ref.name": name.rsplit(':').next()});
            one
        });
        archive.file(
            "index.json",
            json!({"schemaVersion": 2, "manifests": named.collect::<Vec<_>>()}).to_string(),
        )?;
        archive.file("oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#)?;
        Ok(archive.0.into_inner()?)
    }
}
