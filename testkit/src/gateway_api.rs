//! Gateway API's CRDs and its conformance suite, at the version that `conformance/gateway/go.mod` pins.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::pinned_images::{OFFICIAL, cached, with_programs};
use crate::{Cluster, Image, KubeEnv, Netns, Run, SingleNodeCluster, programs};

/// The folder of the Go module that drives the suite.
pub const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/gateway");
const SOURCES: [&str; 2] = [
    include_str!("../../conformance/gateway/go.mod"),
    include_str!("../../conformance/gateway/suite_test.go"),
];
const ECHO: &str = "sigs.k8s.io/gateway-api/conformance/echo-basic";
/// The tags under which the suite's manifests ask for the echo server.
const ECHO_TAGS: [&str; 3] = ["v1.5.1", "v1.6.0-dev.2", "v1.6.0-dev.3"];

/// Returns a `go` command in the driver's folder. It keeps the caller's variables, which say where modules are.
pub fn go(arguments: &str) -> Command {
    let mut go = Command::new("go");
    go.args(arguments.split(' ')).current_dir(DRIVER).env("CGO_ENABLED", "0");
    go
}

/// Runs Go with no time limit, since a first build takes minutes.
pub(crate) fn output_of(go: &mut Command) -> Result<Vec<u8>> {
    let output = go.output().context("cannot run go; install Go 1.26 or later")?;
    ensure!(output.status.success(), "{go:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

fn built(name: &str, arguments: &str, package: &str) -> Result<PathBuf> {
    let folder = programs::pinned_folder("gateway-api", SOURCES.into_iter());
    let _lock = programs::lock()?;
    if !folder.join(name).exists() {
        std::fs::create_dir_all(&folder)?;
        output_of(go(arguments).arg("-o").arg(folder.join("partial")).arg(package))?;
        std::fs::rename(folder.join("partial"), folder.join(name))?;
    }
    Ok(folder.join(name))
}

/// Returns the path of the suite's program, which is built if it is missing.
pub fn suite() -> Result<PathBuf> {
    built("suite", "test -c -vet=off", ".")
}

/// Returns the archives of the images that the suite's pods run, under the names that its manifests use.
pub fn images() -> Result<Vec<PathBuf>> {
    let echo = built("echo", "build", ECHO)?;
    let name = format!("gateway-echo-{}", towline_pki::fingerprint(SOURCES[0].as_bytes()));
    let echo = cached(&name, || {
        let mut image = Image::busybox(&["/echo-basic"])?;
        image.layer.program("echo-basic", &echo)?;
        let names = ECHO_TAGS.map(|tag| format!("{OFFICIAL}/gateway-api/echo-basic:{tag}"));
        image.archive(&names.each_ref().map(String::as_str), false)
    })?;
    let dns = cached("gateway-coredns", || {
        let image = with_programs(Image::busybox(&["/bin/coredns"])?, &["coredns"])?;
        image.archive(&[&format!("{OFFICIAL}/coredns/coredns:v1.12.2")], false)
    })?;
    Ok(vec![echo, dns])
}

/// Returns the folder with the CRDs of the channel `standard` or `experimental`. `version` is such as
/// `v1.4.1`, and defaults to the pinned one.
pub fn definitions(channel: &str, version: Option<&str>) -> Result<PathBuf> {
    let version = version.map(|version| format!("@{version}")).unwrap_or_default();
    let module =
        output_of(&mut go(&format!("mod download -json sigs.k8s.io/gateway-api{version}")))?;
    let module: serde_json::Value = serde_json::from_slice(&module)?;
    let folder = module["Dir"].as_str().context("go did not say where the module is")?;
    Ok(Path::new(folder).join("config/crd").join(channel))
}

/// Applies the CRDs in a folder of [`definitions`], and waits until they are served.
pub fn install(kube_env: &KubeEnv, definitions: &Path) -> Result<()> {
    let mut apply = kube_env.kubectl("apply --server-side --force-conflicts");
    for file in definitions.read_dir()? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        // The admission policy would refuse the older versions that tests go back to.
        if name.starts_with("gateway.networking.k8s.io_") && !name.contains("_vap_") {
            apply.arg("-f").arg(file.path());
        }
    }
    apply.ok()?;
    kube_env.kubectl("wait --for condition=Established --all crd").ok().map(drop)
}

/// A control plane in a network namespace of its own, where Gateways can take any port of any loopback address.
pub struct GatewayCluster {
    /// The control plane, whose client works from outside too.
    pub cluster: Cluster,
    /// The namespace. It also has [`SingleNodeCluster::NODE_IP`], since an endpoint may not be on loopback.
    pub inside: Netns,
}

impl GatewayCluster {
    /// Starts a cluster that has no CRD.
    pub fn start() -> Result<Self> {
        let inside = Netns::new()?;
        inside.shell(&format!("ip address add {}/32 dev lo", SingleNodeCluster::NODE_IP))?;
        let mut cluster = inside.enter(Cluster::start)?;
        cluster.direct.move_into(&inside);
        Ok(Self { cluster, inside })
    }

    /// Starts a cluster that has the CRDs of a channel, at the pinned version.
    pub fn with_definitions(channel: &str) -> Result<Self> {
        let started = Self::start()?;
        install(&started.cluster.direct, &definitions(channel, None)?)?;
        Ok(started)
    }
}
