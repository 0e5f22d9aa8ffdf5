//! Seeded runs of writes, deletes and listings, whose every answer is compared with a simple model.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fastrand::Rng;
use towline_testkit::{Run, S3Client, S3Reply, scratch};

use super::{delete_index, replica, with_bucket};
use crate::World;

suite! {
    Unprivileged: [sqlite_follows_the_model_also_after_a_rebuild, two_replicas_on_postgresql_follow_the_model],
}

/// The pieces of keys. They sort differently as bytes, as UTF-16 and in a locale.
const PIECES: [&str; 10] = ["a", "B", "/", "/", "\0", "\u{1}", "é", "\u{ffee}", "😀", "+ "];

#[derive(Clone)]
struct Version {
    id: String,
    /// The content and its ETag, which a delete marker lacks.
    data: Option<(String, String)>,
}

#[derive(Default)]
struct Model {
    /// Each object's versions, with the newest first.
    objects: BTreeMap<String, Vec<Version>>,
    versioning: Option<&'static str>,
}

fn text(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn element(xml: &str, name: &str) -> String {
    S3Reply::elements(xml, name).pop().unwrap_or_default()
}

impl Model {
    fn current(&self, key: &str) -> Option<&(String, String)> {
        self.objects.get(key)?.first()?.data.as_ref()
    }

    fn add(&mut self, key: &str, reply: &S3Reply, data: Option<(String, String)>) {
        let versions = self.objects.entry(key.to_owned()).or_default();
        let id = if self.versioning == Some("Enabled") {
            reply.header("x-amz-version-id")
        } else {
            "null"
        };
        assert!(
            !id.is_empty() && (id == "null" || versions.iter().all(|version| version.id != id))
        );
        versions.retain(|version| version.id != id);
        if data.is_some() || self.versioning.is_some() {
            versions.insert(0, Version { id: id.to_owned(), data });
        }
    }

    fn put(&mut self, client: &S3Client, rng: &mut Rng, key: &str, path: &str) -> Result<()> {
        let etag = self.current(key).map(|(_, etag)| etag.clone());
        let (header, expected) = match (rng.u8(..6), &etag) {
            (0, None) => (Some(("if-none-match", "*")), "ok"),
            (0, Some(_)) => (Some(("if-none-match", "*")), "PreconditionFailed"),
            (1, Some(etag)) => (Some(("if-match", etag.as_str())), "ok"),
            (2, Some(_)) => (Some(("if-match", "\"0123\"")), "PreconditionFailed"),
            (1 | 2, None) => (Some(("if-match", "\"0123\"")), "NoSuchKey"),
            _ => (None, "ok"),
        };
        let body = rng.u64(..).to_string();
        let reply = client.send(&format!("PUT {path}"), header.as_slice(), &body)?;
        assert_eq!(reply.code(), expected, "{key:?} {header:?}");
        if expected == "ok" {
            self.add(key, &reply, Some((body, reply.header("etag").to_owned())));
        }
        Ok(())
    }

    fn step(&mut self, client: &S3Client, rng: &mut Rng, may_version: bool) -> Result<()> {
        let known =
            rng.choice(Vec::from_iter(self.objects.keys().cloned())).filter(|_| rng.u8(..3) > 0);
        let key = known.unwrap_or_else(|| text(rng, 3) + PIECES[rng.usize(..PIECES.len())]);
        let path = format!("/box/{}", S3Client::escape(&key, true));
        let version = self.objects.get(&key).and_then(|versions| rng.choice(versions).cloned());
        match (rng.u8(..20), version) {
            (0, _) if may_version => {
                let status = ["Enabled", "Enabled", "Suspended"][rng.usize(..3)];
                client.put("/box?versioning", format!("<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>"))?;
                self.versioning = Some(status);
            }
            (1 | 2, _) => self.add(&key, &client.ask(&format!("DELETE {path}"))?.ok()?, None),
            (3 | 4, Some(Version { id, .. })) => {
                client.ask(&format!("DELETE {path}?versionId={id}"))?.ok()?;
                self.objects.entry(key).or_default().retain(|version| version.id != id);
            }
            (5, Some(Version { id, data })) => {
                let reply = client.ask(&format!("GET {path}?versionId={id}"))?;
                assert_eq!((reply.status == 200).then(|| reply.text()), data.map(|(body, _)| body));
            }
            (6 | 7, _) => self.check_object(client, &key)?,
            (8 | 9, _) => {
                self.check_listings(client, &text(rng, 1), &text(rng, 1), rng.usize(1..12))?
            }
            _ => self.put(client, rng, &key, &path)?,
        }
        Ok(())
    }

    fn check_object(&self, client: &S3Client, key: &str) -> Result<()> {
        let reply = client.ask(&format!("GET /box/{}", S3Client::escape(key, true)))?;
        let found = (reply.status != 404).then(|| (reply.text(), reply.header("etag").to_owned()));
        assert_eq!(found.as_ref(), self.current(key), "{key:?}");
        Ok(())
    }

    /// Returns the entries that a listing should have, and its common prefixes. `entries` describes one object.
    fn listing(
        &self,
        prefix: &str,
        delimiter: &str,
        entries: impl Fn(&[Version]) -> Vec<String>,
    ) -> (Vec<String>, Vec<String>) {
        let mut records = Vec::new();
        let mut prefixes = Vec::new();
        for (key, versions) in self
            .objects
            .iter()
            .filter(|(key, versions)| key.starts_with(prefix) && !entries(versions).is_empty())
        {
            match key[prefix.len()..].find(delimiter).filter(|_| !delimiter.is_empty()) {
                Some(at) => prefixes
                    .push(S3Client::escape(&key[..prefix.len() + at + delimiter.len()], true)),
                None => records.extend(
                    entries(versions)
                        .iter()
                        .map(|entry| format!("{} {entry}", S3Client::escape(key, true))),
                ),
            }
        }
        prefixes.dedup();
        (records, prefixes)
    }

    fn check_listings(
        &self,
        client: &S3Client,
        prefix: &str,
        delimiter: &str,
        limit: usize,
    ) -> Result<()> {
        let escape = |text: &str| S3Client::escape(text, false);
        let query = format!(
            "/box?encoding-type=url&max-keys={limit}&prefix={}&delimiter={}",
            escape(prefix),
            escape(delimiter)
        );
        // Follows the pages of a listing, and returns all their XML. Markers come back already escaped.
        let walk = |kind: &str, markers: &[(&str, &str)]| {
            let mut all = String::new();
            let mut next = String::new();
            loop {
                let page = String::from_utf8(client.get(&format!("{query}{kind}{next}"))?)?;
                assert!(
                    page.matches("<Key>").count() + page.matches("<CommonPrefixes>").count()
                        <= limit
                );
                all += &page;
                if element(&page, "IsTruncated") == "false" {
                    return anyhow::Ok(all);
                }
                next = markers
                    .iter()
                    .map(|(from, to)| format!("&{to}={}", element(&page, from).replace('/', "%2F")))
                    .collect();
            }
        };
        let read = |xml: &str, name: &str, fields: &[&str]| {
            let describe = |entry: String| {
                Vec::from_iter(fields.iter().map(|field| element(&entry, field))).join(" ")
            };
            Vec::from_iter(S3Reply::elements(xml, name).into_iter().map(describe))
        };
        let current = |versions: &[Version]| {
            Vec::from_iter(versions.first().and_then(|newest| Some(newest.data.clone()?.1)))
        };
        for xml in [
            walk("", &[("NextMarker", "marker")])?,
            walk("&list-type=2", &[("NextContinuationToken", "continuation-token")])?,
        ] {
            let found = (
                read(&xml, "Contents", &["Key", "ETag"]),
                read(&xml, "CommonPrefixes", &["Prefix"]),
            );
            assert_eq!(found, self.listing(prefix, delimiter, current), "{query}");
        }

        let xml = walk(
            "&versions",
            &[("NextKeyMarker", "key-marker"), ("NextVersionIdMarker", "version-id-marker")],
        )?;
        let every = |versions: &[Version]| {
            Vec::from_iter(versions.iter().map(|version| version.id.clone()))
        };
        assert_eq!(
            read(&xml, "CommonPrefixes", &["Prefix"]),
            self.listing(prefix, delimiter, every).1,
            "{query}"
        );
        for (name, has_data) in [("Version", true), ("DeleteMarker", false)] {
            let of_kind = |versions: &[Version]| {
                let numbered = versions
                    .iter()
                    .enumerate()
                    .filter(|(_, version)| version.data.is_some() == has_data);
                Vec::from_iter(
                    numbered.map(|(age, version)| format!("{} {}", version.id, age == 0)),
                )
            };
            assert_eq!(
                read(&xml, name, &["Key", "VersionId", "IsLatest"]),
                self.listing(prefix, delimiter, of_kind).0,
                "{query}"
            );
        }
        Ok(())
    }

    /// Takes steps through the clients in turn. The first quarter is without versioning.
    fn run(clients: &[S3Client], seed: u64, steps: usize) -> Result<Self> {
        let mut model = Self::default();
        let mut rng = Rng::with_seed(seed);
        for (step, client) in (0..steps).zip(clients.iter().cycle()) {
            model
                .step(client, &mut rng, step > steps / 4)
                .with_context(|| format!("in step {step} of seed {seed}"))?;
        }
        Ok(model)
    }

    fn check_everything(&self, client: &S3Client, status: &serde_json::Value) -> Result<()> {
        self.check_listings(client, "", "", 1000)?;
        self.objects.keys().try_for_each(|key| self.check_object(client, key))?;
        let sizes = Vec::from_iter(
            self.objects
                .values()
                .flatten()
                .filter_map(|version| Some(version.data.as_ref()?.0.len())),
        );
        assert_eq!([&status["objects"], &status["bytes"]], [sizes.len(), sizes.iter().sum()]);
        Ok(())
    }
}

fn sqlite_follows_the_model_also_after_a_rebuild(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket("")?;
    let model = Model::run(&[client], 1, 600)?;
    service.kill();
    delete_index(&service)?;
    service.cli("rebuild").ok()?;
    service.restart()?;
    model.check_everything(&service.client()?, &service.status()?)
}

fn two_replicas_on_postgresql_follow_the_model(world: &World) -> Result<()> {
    let store = scratch("store")?;
    let flags = format!("--store shared=file://{}", store.path().display());
    let database = world.database()?;
    let replicas = [replica(&database, &flags)?, replica(&database, "")?];
    let clients = [replicas[0].client()?, replicas[1].client()?];
    clients[0].put("/box", "")?;
    let model = Model::run(&clients, 2, 300)?;
    drop(replicas);

    // An empty database catches up with the journal by itself.
    let moved = replica(&world.database()?, &flags)?;
    model.check_everything(&moved.client()?, &moved.status()?)
}
