//! A sleeping local plane, a plane's backup, and a recording of a plane's changes.

use anyhow::Result;
use towline_testkit::sample::Sample;
use towline_testkit::{Hub, KubeEnv, Run, command, scratch};

use super::{WokenPlane, check_contains, check_output, for_each_release, installations};
use crate::access::json_of;
use crate::plane::{default_addons, files_holding};
use crate::{World, assert_says, binary, repository};

suite! {
    Unprivileged: [a_sleeping_plane_wakes_with_its_objects_and_installations, a_backup_restores_on_an_empty_hub, a_recording_restores_on_an_empty_hub],
}

/// `direct` has the CA and a service account token from the release, so it works only if the plane has kept its keys.
fn check_plane(hub: &Hub, direct: &KubeEnv, sample: &Sample) -> Result<()> {
    check_output(&sample.read_json("cluster.json")?["objects"], |get| direct.kubectl(get))?;
    assert_eq!(direct.kubectl("get -n shop configmap prices -o jsonpath={.data.tea}").ok()?, "3");
    let plane = json_of(&mut hub.cli("get plane dev -o json"))?;
    assert_eq!(plane["spec"]["domain"], "dev.internal");
    check_contains(&plane["spec"], &sample.read_json("sqlite.json")?["get plane dev"]["spec"])
}

/// A wake takes most of the time, so one serves for all that the plane holds.
fn a_sleeping_plane_wakes_with_its_objects_and_installations(_: &World) -> Result<()> {
    for_each_release(|sample| {
        let plane = WokenPlane::start(sample)?;
        let WokenPlane { hub, direct } = &plane;
        hub.cli("plane reconcile dev --timeout 120s").ok()?;
        check_plane(hub, direct, sample)?;
        // A plane from before the default addons may have a network and storage of its own.
        assert_eq!(default_addons::installed(direct)?, ["fast=<none>"]);

        let caller = hub.http()?.bearer(&sample.credential("/kubeconfig")?);
        let prices = caller.get("/api/v1/namespaces/shop/configmaps/prices")?.text()?;
        assert_says(&prices, r#""tea":"3""#);

        installations::check(&plane, sample)?;
        check_secrets_are_encrypted(&plane)
    })
}

/// Hibernates the plane, and searches its files.
fn check_secrets_are_encrypted(WokenPlane { hub, direct }: &WokenPlane) -> Result<()> {
    let template = "go-template={{.data.password|base64decode}}";
    let password = direct.kubectl("get -n shop secret login -o").arg(template).ok()?;
    hub.cli("plane hibernate dev").ok()?;
    assert_eq!(files_holding(&hub.file("planes"), &password)?, "");
    assert_says(&files_holding(&hub.file("planes"), "/configmaps/shop/prices")?, "member/snap/db");
    Ok(())
}

fn a_backup_restores_on_an_empty_hub(_: &World) -> Result<()> {
    for_each_release(|sample| {
        let earlier = sample.unpack_hub()?;
        let folder = earlier.path().join("data");
        let backups = format!("--plane-backups={}/plane-backups", folder.display());
        let key = format!("--plane-backup-key-file={}/plane-backup.key", folder.display());
        let hub = Hub::start(binary(), &[&backups, &key])?;
        hub.cli("plane restore dev --timeout 120s").ok()?;
        check_plane(&hub, &sample.plane_client(&hub)?, sample)
    })
}

/// In the sample, the Secret `login` was created after the recording began, and changed after the second `at`.
fn a_recording_restores_on_an_empty_hub(_: &World) -> Result<()> {
    let dir = scratch("recording")?;
    let archive = repository("crates/towline/tests/e2e/formats/plane-recording-1.tar.gz");
    command("tar").arg("-xzf").arg(archive).arg("-C").arg(dir.path()).ok()?;
    let backups = format!("--plane-backups={}/plane-backups", dir.path().display());
    let key = format!("--plane-backup-key-file={}/plane-backup.key", dir.path().display());
    let hub = Hub::start(binary(), &[&backups, &key])?;
    hub.cli("plane restore dev --at").arg(std::fs::read_to_string(dir.path().join("at"))?).ok()?;
    let env = hub.kube_env("dev")?;
    assert_eq!(
        env.kubectl("get secret login -o").arg("go-template={{.data.value|base64decode}}").ok()?,
        "first"
    );
    Ok(())
}
