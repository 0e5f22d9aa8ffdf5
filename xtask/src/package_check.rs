//! Builds the packages, and has other programs use them. It needs root.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use towline_testkit::{Netns, Run, command};

use crate::package::{Args, dist, image};

pub(crate) fn run() -> Result<()> {
    let temp = tempfile::tempdir()?;
    let args = Args {
        output: temp.path().to_owned(),
        target: None,
        helm: None,
        kustomize: None,
        debug: true,
    };
    let at = |name: &str| temp.path().join(name);
    let run = |program: &str, arguments: &str| {
        command(program).args(arguments.split(' ')).current_dir(&temp).ok()
    };
    let oci = image(&args, None)?.display().to_string();
    let release = dist(&args)?.display().to_string();
    run("sha256sum", &format!("--check {oci}.sha256 {release}.sha256"))?;

    fs::create_dir(at("release"))?;
    run("tar", &format!("-xzf {release} -C release --strip-components 1"))?;
    run("bash", "-n release/completions/towline.bash")?;
    run(
        &at("release/helm").to_string_lossy(),
        "lint --strict release/deploy/chart --set part=agent",
    )?;

    // A copy checks every digest.
    run("skopeo", &format!("--insecure-policy inspect docker-archive:{oci}"))?;
    run("skopeo", &format!("--insecure-policy copy oci-archive:{oci} dir:copy"))?;
    let manifest: Value = serde_json::from_slice(&fs::read(at("copy/manifest.json"))?)?;
    let layer = manifest["layers"][0]["digest"].as_str().context("it has no layer")?;
    fs::create_dir(at("root"))?;
    run("tar", &format!("-xzf copy/{} -C root", layer.trim_start_matches("sha256:")))?;
    ensure!(
        fs::read(at("root/usr/local/bin/towline"))? == fs::read(at("release/towline"))?,
        "the two binaries differ"
    );

    // The image's own user can render a chart with the image's helm.
    run("cp", "-R release/deploy/chart root/chart")?;
    let render = "--userspec 65532:65532 root /usr/local/bin/towline addon render a -f /chart";
    let objects = run("chroot", &format!("{render} --set part=hub --set url=https://hub.test"))?;
    ensure!(objects.contains("kind: 'Service'"), "the image renders no chart: {objects}");

    run("cp", "-R release/examples/gitops/apps/greeter root/greeter")?;
    let built =
        run("chroot", "--userspec 65532:65532 root /usr/local/bin/kustomize build /greeter")?;
    ensure!(built.contains("kind: Deployment"), "the image builds no kustomization: {built}");

    // The binary must resolve names with no shared library, even if nsswitch.conf names modules that need one.
    fs::write(at("root/etc/nsswitch.conf"), "hosts: mdns4_minimal [!UNAVAIL=return] resolve\n")?;
    fs::write(at("root/etc/hosts"), "127.0.0.9 hub.test\n")?;
    let mut doctor = command("chroot");
    doctor.arg(at("root")).args("/usr/local/bin/towline doctor --hub https://hub.test".split(' '));
    let output = Netns::new()?.enter(|| doctor.run())?;
    ensure!(
        output.stdout.contains("hub.test is 127.0.0.9"),
        "the binary does not run alone: {output:?}"
    );

    for unit in ["towline-hub.service", "towline-agent.service"] {
        let text = fs::read_to_string(at("release/deploy/systemd").join(unit))?;
        fs::write(at(unit), text.replace("/usr/local/bin", &at("release").to_string_lossy()))?;
        let output = command("systemd-analyze").arg("verify").arg(at(unit)).run()?;
        ensure!(output.code == Some(0) && !output.stderr.contains(unit), "{output:?}");
    }
    eprintln!(
        "The image, the archive and the units are sound, and the binary runs with no library."
    );
    Ok(())
}
