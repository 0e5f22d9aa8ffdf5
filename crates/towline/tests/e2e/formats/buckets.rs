//! The S3 service's data directory, of which each `s3-*.tar.gz` here is a sample.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use towline_testkit::{Run, S3Reply, S3Service, command};

use crate::{World, assert_says, binary, repository};

suite! {
    Unprivileged: [the_s3_index_opens_and_is_rebuilt_from_the_store],
}

const FLAGS: &str = "--plain-http --store local=file://{}/data/store";
const POLICY: &str = r#"{"Statement":[{"Effect":"Allow","Principal":"*","Action":"s3:GetObject","Resource":"arn:aws:s3:::kept/public"}]}"#;
const LIFECYCLE: &str = "<LifecycleConfiguration><Rule><ID>old</ID><Filter><Prefix>logs/</Prefix></Filter><Status>Enabled</Status><Expiration><Days>30</Days></Expiration></Rule></LifecycleConfiguration>";
const CUSTOMER_KEY: [(&str, &str); 3] = [
    ("x-amz-server-side-encryption-customer-algorithm", "AES256"),
    ("x-amz-server-side-encryption-customer-key", "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="),
    ("x-amz-server-side-encryption-customer-key-md5", "cLyPS3KoaSFGi/joRB3OUQ=="),
];

fn two_frames() -> String {
    "0123456789".repeat(7000)
}

/// Every sample holds this, so add to it and do not change it.
fn write(archive: &Path) -> Result<()> {
    let mut service = S3Service::start(binary(), FLAGS)?;
    service.cli("class set spread --spread local").ok()?;
    service.cli("bucket create kept --class spread --max-size 1Gi").ok()?;
    service.cli("key create reader --read kept").ok()?;
    let client = service.client()?;
    client.put(
        "/kept?versioning",
        "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>",
    )?;
    client.put("/kept?policy", POLICY)?;
    client.put("/kept?lifecycle", LIFECYCLE)?;
    let described = [
        ("x-amz-meta-colour", "red"),
        ("x-amz-tagging", "team=shop"),
        ("x-amz-checksum-algorithm", "CRC32"),
    ];
    client.send("PUT /kept/public", &described, two_frames())?.ok()?;
    client.put("/kept/deleted", "an earlier version")?;
    // A scrub writes a checkpoint, and what follows is only in segments.
    service.cli("scrub --wait").ok()?;
    client.ask("DELETE /kept/deleted")?.ok()?;
    client.send("PUT /kept/secret", &CUSTOMER_KEY, "under the client's key")?.ok()?;
    let upload =
        S3Reply::elements(&client.ask("POST /kept/parts?uploads")?.ok()?.text(), "UploadId")
            .concat();
    let part = client.put(&format!("/kept/parts?partNumber=1&uploadId={upload}"), "one part")?;
    let parts = format!(
        "<CompleteMultipartUpload><Part><PartNumber>1</PartNumber><ETag>{}</ETag></Part></CompleteMultipartUpload>",
        part.header("etag")
    );
    client.send(&format!("POST /kept/parts?uploadId={upload}"), &[], parts)?.ok()?;
    service.stop()?;
    let mut tar = command("tar");
    tar.args(["--exclude", "admin.env", "--owner=0", "--group=0", "-czf"]).arg(archive);
    tar.arg("-C").arg(service.path("")).arg("data").ok().map(drop)
}

fn check(archive: &Path, keeps_index: bool) -> Result<()> {
    let mut service = S3Service::new(binary(), FLAGS)?;
    command("tar").arg("-xzf").arg(archive).arg("-C").arg(service.path("")).ok()?;
    if !keeps_index {
        fs::remove_file(service.path("data/index.db"))?;
    }
    service.restart()?;
    let (admin, reader) = (service.client()?, service.key("show reader")?);
    let public = reader.anonymous().ask("GET /kept/public")?.ok()?;
    assert_eq!((public.text(), public.header("x-amz-meta-colour")), (two_frames(), "red"));
    assert_says(&reader.ask("GET /kept/public?tagging")?.text(), "shop");
    assert_eq!(reader.get("/kept/parts")?, b"one part");
    assert_eq!(
        reader.send("GET /kept/secret", &CUSTOMER_KEY, "")?.text(),
        "under the client's key"
    );
    assert_eq!(reader.ask("GET /kept/deleted")?.code(), "NoSuchKey");
    let versions = reader.ask("GET /kept?prefix=deleted&versions")?.text();
    let earlier =
        S3Reply::elements(&S3Reply::elements(&versions, "Version").concat(), "VersionId").concat();
    assert_eq!(admin.get(&format!("/kept/deleted?versionId={earlier}"))?, b"an earlier version");
    assert_says(&admin.ask("GET /kept?lifecycle")?.text(), "<Days>30</Days>");
    let listed = service.cli("bucket list").ok()?;
    ensure!(listed.contains("spread") && listed.contains("GiB"), "{listed}");
    service.cli("scrub --wait").ok().map(drop)
}

/// With `TOWLINE_S3_SAMPLE=FILE`, this also keeps the sample that the current code writes.
fn the_s3_index_opens_and_is_rebuilt_from_the_store(_: &World) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let current = std::env::var_os("TOWLINE_S3_SAMPLE").map_or(dir.path().join("now"), Into::into);
    write(&current)?;
    let entries = fs::read_dir(repository("crates/towline/tests/e2e/formats"))?.flatten();
    let samples = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("s3-"));
    let samples = Vec::from_iter(samples.map(|entry| entry.path()));
    ensure!(!samples.is_empty(), "there are no samples");
    for archive in samples.iter().chain([&current]) {
        check(archive, true)?;
        check(archive, false)?;
    }
    Ok(())
}
