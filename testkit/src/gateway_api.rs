//! Gateway API's CRDs and its conformance suite, at the version that `conformance/gateway/go.mod` pins.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::go_module::{GoModule, output_of};
use crate::pinned_images::{OFFICIAL, cached, with_programs};
use crate::{Cluster, Image, KubeEnv, Netns, Run, SingleNodeCluster};

/// The Go module that drives the suite.
pub const DRIVER: GoModule = GoModule {
    folder: concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/gateway"),
    sources: [
        include_str!("../../conformance/gateway/go.mod"),
        include_str!("../../conformance/gateway/suite_test.go"),
    ],
};
const ECHO: &str = "sigs.k8s.io/gateway-api/conformance/echo-basic";
/// The tags under which the suite's manifests ask for the echo server.
const ECHO_TAGS: [&str; 3] = ["v1.5.1", "v1.6.0-dev.2", "v1.6.0-dev.3"];

/// Returns the path of the suite's program, which is built if it is missing.
pub fn suite() -> Result<PathBuf> {
    DRIVER.built("suite", "test -c -vet=off", ".")
}

/// Returns the archives of the images that the suite's pods run, under the names that its manifests use.
pub fn images() -> Result<Vec<PathBuf>> {
    let echo = DRIVER.built("echo", "build", ECHO)?;
    let name = format!("gateway-echo-{}", towline_pki::fingerprint(DRIVER.sources[0].as_bytes()));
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
        output_of(&mut DRIVER.go(&format!("mod download -json sigs.k8s.io/gateway-api{version}")))?;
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
