//! Stores in clouds.

use anyhow::Result;
use towline_testkit::{Netns, Process, Run, S3Service, command, listening, programs, scratch};

use super::{check_all, delete_index, files, fill, flip, with_bucket};
use crate::plane::backups::{S3_PORT, SEAWEEDFS_KEY, with_seaweedfs};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_store_on_s3_with_a_private_ca_is_repaired_and_rebuilt_from],
    Conformance: [a_store_on_seaweedfs_is_rebuilt_from, a_store_on_azurite_is_rebuilt_from],
}

/// Mirrors onto a cloud, drains the folder, and rebuilds from the cloud alone. `between` runs while both have the data.
fn use_cloud(
    url: &str,
    variables: &[(&str, &str)],
    between: impl FnOnce(&S3Service) -> Result<()>,
) -> Result<()> {
    let mut service = S3Service::new(binary(), "")?;
    service.variables.extend(
        variables
            .iter()
            .map(|(name, value)| (format!("TOWLINE_STORE_CLOUD_{name}"), value.to_string())),
    );
    service.restart()?;
    let client = service.client()?;
    client.put("/box", "")?;
    let mut objects = fill(&client, "/box/copied")?;
    service.cli(&format!("store add cloud={url} --wait")).ok()?;
    objects.extend(fill(&client, "/box/written")?);
    between(&service)?;
    service.cli("store drain local --wait").ok()?;
    service.cli("scrub --deep --wait").ok()?;
    service.kill();
    delete_index(&service)?;
    std::fs::remove_dir_all(service.path("data/store"))?;
    service.cli(&format!("rebuild --store cloud={url}")).ok()?;
    service.restart()?;
    check_all(&client, &objects)
}

fn a_store_on_s3_with_a_private_ca_is_repaired_and_rebuilt_from(_: &World) -> Result<()> {
    let (cloud, client) = with_bucket("")?;
    let (id, secret) = client.key.clone().unwrap();
    let ca = cloud.path("data/ca.crt").display().to_string();
    let variables =
        [("AWS_ACCESS_KEY_ID", &*id), ("AWS_SECRET_ACCESS_KEY", &secret), ("AWS_CA_BUNDLE", &ca)];
    use_cloud(
        &format!("s3://box/some/prefix?endpoint={}", client.endpoint),
        &variables,
        |service| {
            files(&service.path("data/store"), "/blobs/")
                .iter()
                .try_for_each(|path| flip(path, 0))?;
            assert_says(&service.cli("scrub --wait").ok()?, "repaired 14");
            Ok(())
        },
    )
}

fn a_store_on_seaweedfs_is_rebuilt_from(_: &World) -> Result<()> {
    with_seaweedfs(|| {
        let variables =
            [("AWS_ACCESS_KEY_ID", SEAWEEDFS_KEY.0), ("AWS_SECRET_ACCESS_KEY", SEAWEEDFS_KEY.1)];
        use_cloud(&format!("s3://planes?endpoint=http://127.0.0.1:{S3_PORT}"), &variables, |_| {
            Ok(())
        })
    })
}

fn a_store_on_azurite_is_rebuilt_from(_: &World) -> Result<()> {
    const KEY: &str = "dGhlIGtleSBvZiBhbiBhY2NvdW50IG9uIGFuIGVtdWxhdG9y";
    let modules = programs::azurite()?;
    Netns::new()?.enter(|| {
        let dir = scratch("azurite")?;
        let mut azurite = command(modules.join(".bin/azurite-blob"));
        azurite.args([
            "--inMemoryPersistence",
            "--disableTelemetry",
            "--skipApiVersionCheck",
            "--silent",
            "--blobHost",
            "127.0.0.1",
        ]);
        let mut azurite = Process::start(
            azurite.env("AZURITE_ACCOUNTS", format!("tests:{KEY}")).current_dir(&dir),
            &dir.path().join("log"),
        )?;
        listening(&mut azurite, "127.0.0.1", 10_000)?;
        let endpoint = "http://127.0.0.1:10000/tests";
        let mut rclone = command(programs::rclone()?);
        let settings = [("ACCOUNT", "tests"), ("KEY", KEY), ("ENDPOINT", endpoint)];
        rclone.envs(settings.map(|(name, value)| (format!("RCLONE_AZUREBLOB_{name}"), value)));
        rclone.env("HOME", dir.path()).args(["mkdir", ":azureblob:container"]).ok()?;
        use_cloud(
            &format!("az://container/prefix?account=tests&endpoint={endpoint}"),
            &[("AZURE_STORAGE_ACCOUNT_KEY", KEY)],
            |_| Ok(()),
        )
    })
}
