//! The Kubernetes programs and PostgreSQL, from conda-forge at pinned versions, in a cache outside the checkout.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use towline_runtime::Backoff;
use ureq::tls::{RootCerts, TlsConfig};

use crate::{Run, command};

/// A conda-forge package for linux-64. These programs need nothing else but libc.
pub struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd", "etcdctl"],
};
const SERVER: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
};
const CLIENT: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    programs: &["kubectl"],
};
const NODE: Package = Package {
    file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    programs: &["kubelet", "kube-proxy"],
};
const HELM: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &["helm"],
};
const COREDNS: Package = Package {
    file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
    programs: &["coredns"],
};
const PROMETHEUS: Package = Package {
    file: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
    sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
    programs: &["prometheus"],
};
const SEAWEEDFS: Package = Package {
    file: "seaweedfs-4.18-hfc2019e_0.conda",
    sha256: "9267bfd6eaa3b3c0fd8278f28cca98b8f63c8593b1ab02b309aad26043445288",
    programs: &["weed"],
};
const TRAEFIK: Package = Package {
    file: "traefik-3.7.1-h1266ff2_0.conda",
    sha256: "3b807f754028a8c3df7e3f3abc88c441b33dc6d85601ec14faaca91b106a448a",
    programs: &["traefik"],
};
const OAUTH2_PROXY: Package = Package {
    file: "oauth2-proxy-7.15.1-ha8f183a_0.conda",
    sha256: "8783036839c1f9ea9bf7225aa0c2ac33243628e574385eea63865077d99835f5",
    programs: &["oauth2-proxy"],
};
const RCLONE: Package = Package {
    file: "rclone-1.73.3-h519d9b9_0.conda",
    sha256: "62d4238a154f04d6c925a80912dc4c7622e7366c8395f6ed819466c99c778dd1",
    programs: &["rclone"],
};
const RESTIC: Package = Package {
    file: "restic-0.18.1-ha8f183a_0.conda",
    sha256: "1e2d4fe6361205cc1e40282284fe616f504999368f5bed1a5791b670a63f451c",
    programs: &["restic"],
};
const MINIO: Package = Package {
    file: "minio-server-2025.01.20.14.49.07-hbcca054_1.conda",
    sha256: "64ec235861580506d91aea596e7459afe2587322567246a35b247318606db43b",
    programs: &["minio"],
};
const GARAGE: Package = Package {
    file: "garage-2.2.0-he16cf4b_0.conda",
    sha256: "57da8bd12c48db813a0874949e30238f90bcf53194957f5cee1d37f8624e84c9",
    programs: &["garage"],
};
/// The newest build that is static, as the image needs it.
const KUSTOMIZE: Package = Package {
    file: "kustomize-5.4.3-ha8f183a_0.conda",
    sha256: "d3536f22aae550ffa08640430486ff9bba30db49e5e7607b7e63021838f0a5b0",
    programs: &["kustomize"],
};
const SOPS: Package = Package {
    file: "go-sops-3.13.1-hfc2019e_1.conda",
    sha256: "598feb84ead805c0e51c23eda80f109448a697752a54e98972ed2d0200d3e2a9",
    programs: &["sops"],
};
const AGE: Package = Package {
    file: "age-1.3.1-hfc2019e_1.conda",
    sha256: "08a4c0253f8a5059fb501092eaf370378d881a885134876d7324774fa5cfbbec",
    programs: &["age-keygen"],
};
const FLUX: Package = Package {
    file: "flux-2.8.8-hfc2019e_0.conda",
    sha256: "12cb961cfdf5d6b0db0c5472780fcb8c97df02be05c31da5e52c8fc766b88e5b",
    programs: &["flux"],
};
const K9S: Package = Package {
    file: "k9s-0.50.18-h643be8f_0.conda",
    sha256: "95264c486e4519328c30d8761446f0cb3e12ed197e3373f2ccbfc2206955327a",
    programs: &["k9s"],
};
const GITEA: Package = Package {
    file: "gitea-1.25.5-h6950dcc_0.conda",
    sha256: "cc3c56f4561c7ca362adb860708c3b686ff3ecaa31d70242cd59a77dd6c820ec",
    programs: &["gitea"],
};
const EARLIER_SERVER: Package = Package {
    file: "kubernetes-server-1.33.4-hc050d84_0.conda",
    sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
    programs: SERVER.programs,
};
const EARLIER_NODE: Package = Package {
    file: "kubernetes-node-1.33.4-hc050d84_0.conda",
    sha256: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
    programs: NODE.programs,
};

/// The packages for kubectl alone.
pub const KUBECTL: &[Package] = &[CLIENT];
/// The packages for helm alone.
pub const HELM_ALONE: &[Package] = &[HELM];
/// The packages for etcd, the control plane's programs and kubectl.
pub const CONTROL_PLANE: &[Package] = &[ETCD, SERVER, CLIENT];
/// The packages for a cluster with a node, and for helm, Prometheus and SeaweedFS.
pub const ALL: &[Package] = &[ETCD, SERVER, CLIENT, NODE, HELM, COREDNS, PROMETHEUS, SEAWEEDFS];

pub(crate) const OPENSSL: (&str, &str) = (
    "openssl-3.6.5-h781a0a9_0.conda",
    "9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c",
);

/// The packages from PyPI: the clients under test, checkers for the scripts that drive them, and schema checkers.
const PYTHON_PACKAGES: &[&str] = &[
    "aioquic==1.10.0",
    "awscli==1.46.3",
    "boto3==1.45.11",
    "check-jsonschema==0.40.0",
    "openapi-spec-validator==0.9.0",
    "kubernetes==35.0.0",
    "mypy==2.3.0",
    "ruff==0.16.9",
];

/// The emulator of Azure Blob Storage, from npm.
const AZURITE: &str = "azurite@3.37.0";

const MAX_DOWNLOAD_BYTES: u64 = 500 << 20;
const DOWNLOAD_TRIES: u32 = 4;

/// Returns the cache folder, which is `TOWLINE_CACHE` or else `towline` in the user's cache folder.
pub fn cache() -> PathBuf {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache =
        || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let chosen = variable("TOWLINE_CACHE")
        .unwrap_or_else(|| user_cache().unwrap_or_else(std::env::temp_dir).join("towline"));
    std::path::absolute(&chosen).unwrap_or(chosen)
}

/// Returns a folder in the cache whose name changes with `pins`, so that checkouts can share the cache.
pub(crate) fn pinned_folder<'a>(kind: &str, pins: impl Iterator<Item = &'a str>) -> PathBuf {
    let digest = towline_pki::digest(pins.collect::<String>().as_bytes());
    cache().join(format!("{kind}-{}", hex::encode(&digest.0[..4])))
}

/// Returns the folder that holds the programs. `TOWLINE_PROGRAMS` replaces it with the user's own folder.
pub fn folder() -> PathBuf {
    std::env::var_os("TOWLINE_PROGRAMS").map_or_else(
        || pinned_folder("programs", ALL.iter().map(|package| package.file)),
        PathBuf::from,
    )
}

/// Locks the cache against other threads and processes. Hold the lock while filling a folder.
pub(crate) fn lock() -> Result<File> {
    fs::create_dir_all(cache()).with_context(|| {
        format!("cannot make the cache {}; set TOWLINE_CACHE", cache().display())
    })?;
    let file = File::create(cache().join("lock"))?;
    file.lock()?;
    Ok(file)
}

/// Fetches those of `packages` that are not in [`folder`] yet.
pub fn fetch(packages: &[Package]) -> Result<()> {
    fetch_into(&folder(), packages)
}

/// Returns the folder with the previous minor version's control plane, which is fetched if it is missing.
pub fn earlier_version() -> Result<PathBuf> {
    let folder = pinned_folder("programs", [EARLIER_SERVER.file].into_iter());
    fetch_into(&folder, &[EARLIER_SERVER]).map(|()| folder)
}

/// Returns the folder with the previous minor version's kubelet and kube-proxy, which is fetched if it is missing.
pub fn earlier_node() -> Result<PathBuf> {
    let folder = pinned_folder("programs", [EARLIER_NODE.file].into_iter());
    fetch_into(&folder, &[EARLIER_NODE]).map(|()| folder)
}

/// Returns the path of Traefik, which is fetched if it is missing. Only a benchmark needs it.
pub fn traefik() -> Result<PathBuf> {
    single(TRAEFIK)
}

/// Returns the path of oauth2-proxy, which is fetched if it is missing.
pub fn oauth2_proxy() -> Result<PathBuf> {
    single(OAUTH2_PROXY)
}

/// Returns the path of rclone, which is fetched if it is missing.
pub fn rclone() -> Result<PathBuf> {
    single(RCLONE)
}

/// Returns the path of restic, which is fetched if it is missing.
pub fn restic() -> Result<PathBuf> {
    single(RESTIC)
}

/// Returns the path of kustomize, which is fetched if it is missing.
pub fn kustomize() -> Result<PathBuf> {
    single(KUSTOMIZE)
}

/// Returns the path of an OpenSSL that has every cipher, which a system's own build may lack.
pub fn openssl() -> Result<PathBuf> {
    Ok(prefix("openssl", &[OPENSSL], |_| Ok(()))?.join("bin/openssl"))
}

/// Returns the path of sops, which is fetched if it is missing.
pub fn sops() -> Result<PathBuf> {
    single(SOPS)
}

/// Returns the path of age-keygen, which is fetched if it is missing.
pub fn age_keygen() -> Result<PathBuf> {
    single(AGE)
}

/// Returns the path of Flux's CLI, which is fetched if it is missing.
pub fn flux() -> Result<PathBuf> {
    single(FLUX)
}

/// Returns the path of k9s, which is fetched if it is missing.
pub fn k9s() -> Result<PathBuf> {
    single(K9S)
}

/// Returns the path of Gitea, which is fetched if it is missing.
pub fn gitea() -> Result<PathBuf> {
    single(GITEA)
}

/// Returns the path of MinIO's server, which is fetched if it is missing. Only a benchmark needs it.
pub fn minio() -> Result<PathBuf> {
    single(MINIO)
}

/// Returns the path of Garage, which is fetched if it is missing. Only a benchmark needs it.
pub fn garage() -> Result<PathBuf> {
    single(GARAGE)
}

/// Returns the path of a package's only program, which is fetched if it is missing.
fn single(package: Package) -> Result<PathBuf> {
    let own = std::env::var_os("TOWLINE_PROGRAMS").map(PathBuf::from);
    let folder = own.unwrap_or_else(|| pinned_folder("programs", [package.file].into_iter()));
    let program = folder.join(package.programs[0]);
    fetch_into(&folder, &[package]).map(|()| program)
}

fn fetch_into(folder: &Path, packages: &[Package]) -> Result<()> {
    let _lock = lock()?;
    for package in packages {
        let Some(missing) = package.programs.iter().find(|name| !folder.join(name).exists()) else {
            continue;
        };
        ensure!(
            std::env::var_os("TOWLINE_PROGRAMS").is_none(),
            "TOWLINE_PROGRAMS has no {missing}"
        );
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "programs are pinned for x86-64 Linux only; set TOWLINE_PROGRAMS to a folder that holds {missing}"
        );
        fs::create_dir_all(folder)?;
        unpack(package.file, package.sha256, |tar| take_programs(package, tar, folder))?;
    }
    Ok(())
}

/// Returns a folder that holds all of these packages, each given as a file name and a digest. If the
/// folder is missing, the packages are unpacked and the folder is passed to `finish`.
pub(crate) fn prefix(
    name: &str,
    packages: &[(&str, &str)],
    finish: fn(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = pinned_folder(name, packages.iter().map(|(file, _)| *file));
    let _lock = lock()?;
    if !folder.join("complete").exists() {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "{name} is pinned for x86-64 Linux only"
        );
        for (file, sha256) in packages {
            unpack(file, sha256, |tar| Ok(tar::Archive::new(tar).unpack(&folder)?))?;
        }
        finish(&folder)?;
        File::create(folder.join("complete"))?;
    }
    Ok(folder)
}

fn download(file: &str, sha256: &str) -> Result<Vec<u8>> {
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(cache()));
    let url = match file.strip_prefix("noarch/") {
        Some(name) => channel.platform_url(Subdir::NoArch).join(name)?,
        None => channel.platform_url(Subdir::Linux64).join(file)?,
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(Duration::from_secs(30)));
    let agent = config.timeout_global(Some(Duration::from_secs(1800))).build().new_agent();

    let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(10));
    for tries in 1.. {
        match read_with_progress(&agent, url.as_str(), file) {
            Ok(bytes) if towline_pki::digest(&bytes).to_string() == sha256 => {
                return Ok(bytes);
            }
            Ok(_) => break,
            Err(error)
                if tries == DOWNLOAD_TRIES
                    || matches!(error, ureq::Error::StatusCode(400..500)) =>
            {
                return Err(error.into());
            }
            Err(error) => eprintln!("{error}; trying again"),
        }
        std::thread::sleep(backoff.next_wait());
    }
    bail!("its SHA-256 digest is not the pinned one")
}

fn read_with_progress(agent: &ureq::Agent, url: &str, name: &str) -> Result<Vec<u8>, ureq::Error> {
    eprintln!("Fetching {name}");
    let body = agent.get(url).call()?.into_body();
    let total =
        body.content_length().map_or_else(|| "?".to_owned(), |bytes| (bytes >> 20).to_string());
    let mut reader = body.into_reader().take(MAX_DOWNLOAD_BYTES);
    let mut bytes = Vec::new();
    let (step, end) = if io::stderr().is_terminal() { (1 << 20, '\r') } else { (16 << 20, '\n') };
    while reader.by_ref().take(step).read_to_end(&mut bytes)? > 0 {
        eprint!("  {} of {total} MiB{end}", bytes.len() >> 20);
    }
    Ok(bytes)
}

/// Downloads a package, and hands `take` its files as a tar stream.
fn unpack(file: &str, sha256: &str, take: impl FnOnce(&mut dyn Read) -> Result<()>) -> Result<()> {
    let archive =
        download(file, sha256).with_context(|| format!("cannot fetch {file} from conda-forge"))?;
    let open = || {
        let Some(stem) = file.trim_start_matches("noarch/").strip_suffix(".conda") else {
            return take(&mut bzip2::read::MultiBzDecoder::new(&archive[..]));
        };
        let mut zip = zip::ZipArchive::new(io::Cursor::new(&archive))?;
        take(&mut zstd::Decoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?)
    };
    open().with_context(|| format!("cannot unpack {file}"))
}

/// Extracts a package's programs. Each program appears under its name only once it is complete.
fn take_programs(package: &Package, tar: impl Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(name) = package.programs.iter().find(|name| path == Path::new("bin").join(name))
        {
            entry.unpack(folder.join("partial"))?;
            fs::rename(folder.join("partial"), folder.join(name))?;
        }
    }
    ensure!(
        package.programs.iter().all(|name| folder.join(name).exists()),
        "it lacks one of {:?}",
        package.programs
    );
    Ok(())
}

/// Returns the `bin` folder of a Python environment with the pinned packages, creating it if it is missing.
pub fn python() -> Result<PathBuf> {
    let folder = pinned_folder("python", PYTHON_PACKAGES.iter().copied());
    let _lock = lock()?;
    if !folder.join("complete").exists() {
        eprintln!("Installing {}", PYTHON_PACKAGES.join(" "));
        command("python3").args(["-m", "venv", "--clear"]).arg(&folder).ok()?;
        let mut pip = std::process::Command::new(folder.join("bin/pip"));
        ensure!(
            pip.args(["install", "--quiet"]).args(PYTHON_PACKAGES).status()?.success(),
            "pip failed"
        );
        File::create(folder.join("complete"))?;
    }
    Ok(folder.join("bin"))
}

/// Returns the `node_modules` of this npm manifest and lock file, installing it if it is missing.
pub(crate) fn node_modules(manifest: &str, locked: &str) -> Result<PathBuf> {
    let folder = pinned_folder("node", [locked].into_iter());
    let _lock = lock()?;
    if !folder.join("complete").exists() {
        eprintln!("Installing oidc-provider, playwright-core and their checkers");
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("package.json"), manifest)?;
        fs::write(folder.join("package-lock.json"), locked)?;
        let mut npm = std::process::Command::new("npm");
        npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"])
            .current_dir(&folder);
        ensure!(npm.status().context("cannot run npm")?.success(), "npm failed");
        File::create(folder.join("complete"))?;
    }
    Ok(folder.join("node_modules"))
}

/// Returns a `node_modules` that holds Azurite, installing it if it is missing.
pub fn azurite() -> Result<PathBuf> {
    let folder = pinned_folder("node", [AZURITE].into_iter());
    let _lock = lock()?;
    if !folder.join("complete").exists() {
        eprintln!("Installing {AZURITE}");
        let mut npm = std::process::Command::new("npm");
        npm.args([
            "install",
            AZURITE,
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
        ]);
        ensure!(
            npm.arg("--prefix").arg(&folder).status().context("cannot run npm")?.success(),
            "npm failed"
        );
        File::create(folder.join("complete"))?;
    }
    Ok(folder.join("node_modules"))
}
