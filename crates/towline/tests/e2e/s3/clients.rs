//! The clients that people use: the AWS CLI, boto3, rclone and restic.

use std::fs;

use anyhow::Result;
use towline_testkit::{Run, S3Service, command, programs};

use super::{content, files, with_bucket};
use crate::{World, assert_says};

suite! {
    Root: [the_aws_cli_syncs_a_folder_there_and_back, boto3_uses_every_part_of_the_api],
    Unprivileged: [rclone_copies_checks_and_moves, restic_backs_up_checks_and_restores],
}

/// Fills the folder `source` with files whose names need escaping, and one that takes several parts.
fn write_source(service: &S3Service) -> Result<()> {
    let names = [
        "plain",
        "with space",
        "a+b=c&d",
        "100%25",
        "deep/er/naïve 日本",
        "deep/?#<>'\"",
        "empty",
        "large",
    ];
    for (seed, name) in (1..).zip(names) {
        let path = service.path("source").join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        let size = match name {
            "empty" => 0,
            "large" => 17 << 20,
            _ => 5000,
        };
        fs::write(path, content(seed, size))?;
    }
    Ok(())
}

fn check_same(service: &S3Service, copy: &str) -> Result<()> {
    command("diff").arg("-r").args([service.path("source"), service.path(copy)]).ok().map(drop)
}

fn the_aws_cli_syncs_a_folder_there_and_back(_: &World) -> Result<()> {
    let (service, _) = with_bucket("")?;
    write_source(&service)?;
    let aws = |arguments: &str| {
        service.command(programs::python()?.join("aws"))?.args(arguments.split(' ')).ok()
    };
    aws("s3 sync source s3://box/in")?;
    assert_eq!(aws("s3 sync source s3://box/in")?, "");
    fs::remove_file(service.path("source/with space"))?;
    assert_says(&aws("s3 sync source s3://box/in --delete")?, "delete: s3://box/in/with space");
    aws("s3 sync s3://box/in s3://box/copied")?;
    aws("s3 sync s3://box/copied back")?;
    check_same(&service, "back")?;

    let plain = &fs::read(service.path("source/plain"))?[..32];
    for path in files(&service.path("data/store"), "")
        .iter()
        .filter(|path| fs::metadata(path).is_ok_and(|file| file.len() < 100_000))
    {
        let stored = fs::read(path)?;
        let has = |text: &[u8]| stored.windows(text.len()).any(|window| window == text);
        assert!(!has(plain) && !has(b"\"etag\""), "{} is not encrypted", path.display());
    }
    Ok(())
}

fn boto3_uses_every_part_of_the_api(_: &World) -> Result<()> {
    let (service, _) = with_bucket("")?;
    fs::write(service.path("boto.py"), include_str!("boto.py"))?;
    service.command(programs::python()?.join("python"))?.arg("boto.py").ok().map(drop)
}

fn rclone_copies_checks_and_moves(_: &World) -> Result<()> {
    let (service, _) = with_bucket("")?;
    write_source(&service)?;
    let key = service.key("create app --write box")?;
    let (id, secret) = key.key.clone().unwrap();
    let rclone = |arguments: &str| {
        let mut rclone = service.command(programs::rclone()?)?;
        let settings = [
            ("TYPE", "s3"),
            ("PROVIDER", "Other"),
            ("ENDPOINT", &key.endpoint),
            ("ACCESS_KEY_ID", &id),
            ("SECRET_ACCESS_KEY", &secret),
        ];
        rclone.envs(settings.map(|(name, value)| (format!("RCLONE_CONFIG_TOWLINE_{name}"), value)));
        rclone.env_remove("AWS_CA_BUNDLE").args([
            "--ca-cert",
            "data/ca.crt",
            "--s3-upload-cutoff",
            "6M",
            "--retries",
            "1",
        ]);
        rclone.args(arguments.split(' ')).ok()
    };
    rclone("sync source towline:box/in")?;
    rclone("check source towline:box/in")?;
    rclone("move towline:box/in towline:box/moved")?;
    rclone("check source towline:box/moved --download")?;
    assert_eq!(rclone("lsf towline:box")?, "moved/\n");
    Ok(())
}

fn restic_backs_up_checks_and_restores(_: &World) -> Result<()> {
    let (service, client) = with_bucket("")?;
    write_source(&service)?;
    let restic = |arguments: &str| {
        let mut restic = service.command(programs::restic()?)?;
        restic
            .env("RESTIC_REPOSITORY", format!("s3:{}/backups", client.endpoint))
            .env("RESTIC_PASSWORD", "the password");
        restic.args(["--cacert", "data/ca.crt", "--no-cache"]).args(arguments.split(' ')).ok()
    };
    restic("init")?;
    restic("backup source")?;
    assert_says(&restic("check --read-data")?, "no errors were found");
    restic("restore latest --target restored")?;
    check_same(&service, "restored/source")
}
