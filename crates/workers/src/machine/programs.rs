//! Provides a node's programs. Each is the machine's own if that fits, and otherwise its makers' release.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use flate2::read::GzDecoder;
use towline_api::RemoteUrl;
use towline_api::objects::KubernetesVersion;
use towline_runtime::Failure;

use super::Progress;
use super::layout::{CNI_PLUGINS, program, program_folder};
use super::record::Record;
use super::system::{copy_program, find_program, io_failure, remove, run, write_program};

const CONTAINERD: &str = "2.1.5";
const RUNC: &str = "1.3.3";
const CNI: &str = "1.8.0";
/// containerd comes last, so that its presence shows that the others are there.
const RUNTIME_PROGRAMS: [&str; 3] = ["containerd-shim-runc-v2", "ctr", "containerd"];
const PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
const MAX_DOWNLOAD_BYTES: usize = 256 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// A file that its makers publish, and the file that has its SHA-256 digest. Both are `HOST/PATH`.
struct Release {
    file: String,
    checksums: String,
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Finds a file's digest in a list as `sha256sum` writes it, or in a text that is only the digest.
fn published_digest<'a>(checksums: &'a str, name: &str) -> Option<&'a str> {
    checksums.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [digest] if digest == checksums.trim() => Some(digest),
        [digest, file] if file.trim_start_matches('*') == name => Some(digest),
        _ => None,
    })
}

/// Returns the version of a kubelet, or `None` if it does not run.
fn kubelet_version(path: &Path) -> Option<KubernetesVersion> {
    let printed = run(path, &["--version"]).ok()?;
    printed.trim().strip_prefix("Kubernetes ")?.split(['-', '+']).next()?.parse().ok()
}

fn link(target: &Path, name: &str) -> Result<(), Failure> {
    let path = program(name);
    let folder = program_folder();
    std::fs::create_dir_all(&folder).map_err(io_failure("make", &folder))?;
    remove(&path)?;
    std::os::unix::fs::symlink(target, &path).map_err(io_failure("make", &path))
}

/// Calls `take` with the name and content of each file in a `.tar.gz`.
fn unpack(
    archive: &[u8],
    mut take: impl FnMut(&str, &mut dyn std::io::Read) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let damaged = |error| Failure::failed(format!("cannot unpack the download: {error}"));
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let path = entry.path().map_err(damaged)?.into_owned();
        if let Some(name) = path.file_name().filter(|_| entry.header().entry_type().is_file()) {
            take(&name.to_string_lossy(), &mut entry)?;
        }
    }
    Ok(())
}

/// Installs programs for the node that `record` describes.
pub(super) struct Installer<'a> {
    pub(super) record: &'a mut Record,
    pub(super) progress: Progress<'a>,
}

impl Installer<'_> {
    fn get(&self, place: &str) -> Result<Bytes, Failure> {
        let url = match &self.record.mirror {
            Some(mirror) => format!("{}/{place}", mirror.to_string().trim_end_matches('/')),
            None => format!("https://{place}"),
        };
        let url: RemoteUrl = url.parse().map_err(Failure::input)?;
        towline_fetch::download(&url, MAX_DOWNLOAD_BYTES, DOWNLOAD_TIMEOUT).map_err(|error| {
            Failure::access(format!("{error}; install that program yourself, or pass --mirror"))
        })
    }

    fn download(&self, Release { file, checksums }: Release) -> Result<Bytes, Failure> {
        (self.progress)(&format!("downloading {file}"));
        let listed = String::from_utf8_lossy(&self.get(&checksums)?).into_owned();
        let content = self.get(&file)?;
        let name = file.rsplit('/').next().unwrap_or_default();
        let digest = towline_pki::digest(&content).to_string();
        match published_digest(&listed, name) == Some(&digest) {
            true => Ok(content),
            false => {
                Err(Failure::failed(format!("{file} does not have the digest in {checksums}")))
            }
        }
    }

    pub(super) fn containerd(&self) -> Result<(), Failure> {
        if RUNTIME_PROGRAMS.iter().all(|name| program(name).exists()) {
            return Ok(());
        }
        if let Some(own) =
            RUNTIME_PROGRAMS.map(find_program).into_iter().collect::<Option<Vec<_>>>()
        {
            return own.iter().zip(RUNTIME_PROGRAMS).try_for_each(|(path, name)| link(path, name));
        }
        let file = format!(
            "github.com/containerd/containerd/releases/download/v{CONTAINERD}/containerd-static-{CONTAINERD}-linux-{}.tar.gz",
            architecture()
        );
        let archive = self.download(Release { checksums: format!("{file}.sha256sum"), file })?;
        unpack(&archive, |name, content| match RUNTIME_PROGRAMS.contains(&name) {
            true => write_program(&program(name), content),
            false => Ok(()),
        })
    }

    pub(super) fn runc(&self) -> Result<(), Failure> {
        if program("runc").exists() {
            return Ok(());
        }
        if let Some(own) = find_program("runc") {
            return link(&own, "runc");
        }
        let folder = format!("github.com/opencontainers/runc/releases/download/v{RUNC}");
        let content = self.download(Release {
            file: format!("{folder}/runc.{}", architecture()),
            checksums: format!("{folder}/runc.sha256sum"),
        })?;
        write_program(&program("runc"), &content[..])
    }

    /// Adds the standard CNI plugins that are missing. It replaces none.
    pub(super) fn cni_plugins(&mut self) -> Result<(), Failure> {
        let target = |name: &str| Path::new(CNI_PLUGINS).join(name);
        let missing: Vec<_> = PLUGINS.into_iter().filter(|name| !target(name).exists()).collect();
        missing.iter().try_for_each(|name| self.record.claim(&target(name)))?;
        let mut packaged = ["/usr/lib/cni", "/usr/libexec/cni"].map(Path::new).into_iter();
        if let Some(folder) =
            packaged.find(|folder| missing.iter().all(|name| folder.join(name).exists()))
        {
            return missing
                .iter()
                .try_for_each(|name| copy_program(&folder.join(name), &target(name)));
        }
        let file = format!(
            "github.com/containernetworking/plugins/releases/download/v{CNI}/cni-plugins-linux-{}-v{CNI}.tgz",
            architecture()
        );
        let archive = self.download(Release { checksums: format!("{file}.sha256"), file })?;
        unpack(&archive, |name, content| match missing.contains(&name) {
            true => write_program(&target(name), content),
            false => Ok(()),
        })
    }

    /// Returns the path of a kubelet of exactly this version, beside the one that the node runs.
    pub(super) fn kubelet(&self, version: KubernetesVersion) -> Result<PathBuf, Failure> {
        let path = program(&format!("kubelet-{version}"));
        if !path.exists() {
            // The machine's own kubelet is copied, so that a package's upgrade cannot get ahead of the plane.
            match find_program("kubelet").filter(|own| kubelet_version(own) == Some(version)) {
                Some(own) => copy_program(&own, &path)?,
                None => {
                    let file = format!(
                        "dl.k8s.io/release/v{version}/bin/linux/{}/kubelet",
                        architecture()
                    );
                    let release = Release { checksums: format!("{file}.sha256"), file };
                    write_program(&path, &self.download(release)?[..])?;
                }
            }
        }
        if kubelet_version(&path) != Some(version) {
            remove(&path)?;
            return Err(Failure::failed(format!(
                "the download is not a kubelet {version} that runs on this machine"
            )));
        }
        Ok(path)
    }
}

/// Makes the node's next kubelet the one at `path`, and deletes the other versions.
pub(super) fn select_kubelet(path: &Path) -> Result<(), Failure> {
    link(path, "kubelet-next")?;
    let current = program("kubelet");
    std::fs::rename(program("kubelet-next"), &current).map_err(io_failure("replace", &current))?;
    let is_other = |other: &PathBuf| {
        other != path
            && other.file_name().is_some_and(|name| name.to_string_lossy().starts_with("kubelet-"))
    };
    super::system::entries(program_folder()).into_iter().filter(is_other).try_for_each(remove)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_found_in_each_form_that_is_published() {
        for (checksums, expected) in [
            ("ab12\n", Some("ab12")),
            ("ab12  runc.amd64\r\n", Some("ab12")),
            ("Hash: SHA256\n\ncd34  runc.arm64\nab12 *runc.amd64\n\nc2lnbmVk\n", Some("ab12")),
            ("cd34  runc.arm64\nc2lnbmVk\n", None),
            ("", None),
        ] {
            assert_eq!(published_digest(checksums, "runc.amd64"), expected, "{checksums}");
        }
    }
}
