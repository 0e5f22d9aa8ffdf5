//! Four S3 servers, each with one copy on the same disk, over plain HTTP, and syncing before it acknowledges.

use std::any::Any;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;
use towline_testkit::{Process, Run, S3Client, S3Service, command, eventually, programs, scratch};

pub(super) const BUCKET: &str = "bench";
/// The key is valid only at servers that end with the run. Its form is the one that Garage needs.
const KEY_ID: &str = "GK000000000000000000000001";
const SECRET: &str = "1111111111111111111111111111111111111111111111111111111111111111";

pub(super) const ALL: [fn(&Path) -> Result<Server>; 4] = [towline, minio, seaweedfs, garage];

/// A running server that has the bucket [`BUCKET`].
pub(super) struct Server {
    pub(super) name: &'static str,
    pub(super) client: S3Client,
    pub(super) id: u32,
    _alive: Box<dyn Any>,
}

pub(super) fn fetch() -> Result<()> {
    programs::fetch(programs::ALL)?;
    programs::minio().and(programs::garage()).map(drop)
}

fn start(command: &mut Command, dir: &TempDir) -> Result<Process> {
    Ok(Process::start(command.current_dir(dir).env("HOME", dir.path()), &dir.path().join("log"))?)
}

fn peer(name: &'static str, port: u16, process: Process, dir: TempDir) -> Result<Server> {
    let client = S3Client::from_variables(&format!(
        "AWS_ENDPOINT_URL=http://127.0.0.1:{port}\nAWS_ACCESS_KEY_ID={KEY_ID}\nAWS_SECRET_ACCESS_KEY={SECRET}"
    ))?;
    eventually(&format!("{name} makes a bucket"), || client.put(&format!("/{BUCKET}"), ""))?;
    eventually(&format!("{name} stores"), || client.put(&format!("/{BUCKET}/first"), [0; 8192]))?;
    Ok(Server { name, client, id: process.id(), _alive: Box::new((process, dir)) })
}

fn towline(binary: &Path) -> Result<Server> {
    let service = S3Service::start(binary, "--plain-http")?;
    let client = service.client()?;
    client.put(&format!("/{BUCKET}"), "")?;
    Ok(Server { name: "towline", client, id: service.id()?, _alive: Box::new(service) })
}

/// MinIO syncs each file by default.
fn minio(_: &Path) -> Result<Server> {
    let dir = scratch("minio")?;
    let mut minio = command(programs::minio()?);
    minio.args(["server", "--address", "127.0.0.1:9000", "data"]);
    minio.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET)]);
    minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
    peer("MinIO", 9000, start(&mut minio, &dir)?, dir)
}

/// SeaweedFS is told to sync its volumes. It has no setting that syncs its default store of names.
fn seaweedfs(_: &Path) -> Result<Server> {
    let dir = scratch("seaweedfs")?;
    let user = json!({"name": "bench", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"]});
    fs::write(dir.path().join("s3.json"), json!({"identities": [user]}).to_string())?;
    let flags = "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 \
        -s3.config=s3.json -master.volumeSizeLimitMB=4096 -volume.max=100 -volume.minFreeSpace=0";
    let process = start(command("weed").args(flags.split_whitespace()), &dir)?;
    let server = peer("SeaweedFS", 8333, process, dir)?;
    let setting = format!("fs.configure -locationPrefix=/buckets/{BUCKET}/ -fsync -apply\n");
    let shown =
        command("weed").args(["shell", "-master=127.0.0.1:9333"]).run_with(&setting)?.ok()?;
    anyhow::ensure!(shown.contains("\"fsync\""), "SeaweedFS did not take the setting: {shown}");
    Ok(server)
}

fn garage(_: &Path) -> Result<Server> {
    let dir = scratch("garage")?;
    let config = dir.path().join("garage.toml");
    let settings = format!(
        r#"metadata_dir = "{0}/meta"
data_dir = "{0}/data"
metadata_fsync = true
data_fsync = true
compression_level = "none"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:3901"
rpc_public_addr = "127.0.0.1:3901"
rpc_secret = "{SECRET}"
[s3_api]
s3_region = "us-east-1"
api_bind_addr = "127.0.0.1:3900"
"#,
        dir.path().display()
    );
    fs::write(&config, settings)?;
    let program = programs::garage()?;
    let garage = |arguments: &str| {
        let mut garage = command(&program);
        garage
            .args(arguments.split(' '))
            .env("GARAGE_CONFIG_FILE", &config)
            .env("RUST_LOG", "warn");
        garage
    };
    let process = start(&mut garage("server"), &dir)?;
    eventually("Garage answers", || garage("status").ok())?;
    let node = garage("node id -q").ok()?;
    for step in [
        &format!("layout assign -z one -c 100G {}", node.split('@').next().unwrap_or_default()),
        "layout apply --version 1",
        &format!("key import --yes -n bench {KEY_ID} {SECRET}"),
        &format!("key allow --create-bucket {KEY_ID}"),
    ] {
        garage(step).ok()?;
    }
    peer("Garage", 3900, process, dir)
}
