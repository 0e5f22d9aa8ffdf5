//! Tests of the work that depends on time, with the time given and not waited for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use tempfile::TempDir;
use towline_runtime::files::DataDir;

use crate::blob::{self, Extent, NewBlob};
use crate::catalog::objects::{self, DeleteCondition, WriteCondition};
use crate::catalog::{blobs, buckets, uploads};
use crate::checksum::Hasher;
use crate::index::Transaction;
use crate::limits::DAY;
use crate::maintenance;
use crate::names::{BlobId, ClassName, Time};
use crate::records::{
    Attributes, Blob, Bucket, LockMode, Part, Records, Retention, Upload, Usage, Version,
    Versioning, object_key_in,
};
use crate::server::{StorageOptions, open};
use crate::storage::Storage;

struct Fixture {
    storage: Arc<Storage>,
    bucket: Bucket,
    _dir: TempDir,
}

impl Fixture {
    async fn new(versioning: Versioning, rules: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options = StorageOptions {
            data_dir: dir.path().into(),
            database: None,
            stores: vec![],
            master_key: None,
            master_key_secret: None,
        };
        let storage = open(&options, &DataDir::open(dir.path()).unwrap()).await.unwrap();
        let lifecycle = Some(format!("<LifecycleConfiguration>{rules}</LifecycleConfiguration>"))
            .filter(|_| !rules.is_empty());
        let create = move |transaction: &mut Transaction<'_>| {
            let bucket = Bucket {
                versioning,
                lifecycle,
                ..buckets::create(transaction, "box".parse().unwrap(), ClassName::default())?
            };
            buckets::save(transaction, &bucket);
            Ok(bucket)
        };
        Self { bucket: storage.index.write(create).await.unwrap(), storage, _dir: dir }
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Transaction<'_>, &Bucket) -> s3s::S3Result<T> + Send + 'static,
    ) -> s3s::S3Result<T> {
        let bucket = self.bucket.clone();
        self.storage.index.write(move |transaction| change(transaction, &bucket)).await
    }

    async fn write_blob(&self) -> NewBlob {
        let data = stream::iter([Ok(Bytes::from_static(b"data"))]);
        blob::write(&self.storage, &ClassName::default(), None, Hasher::new(None), None, data)
            .await
            .unwrap()
            .blob
            .unwrap()
    }

    async fn put(&self, key: &'static str, attributes: Attributes) -> BlobId {
        let blob = self.write_blob().await;
        let id = blob.record.id;
        let version = Version {
            parts: vec![Part { size: 4, blob: Some(id), ..Part::default() }],
            attributes,
            ..Version::default()
        };
        let put = move |transaction: &mut Transaction<'_>, bucket: &Bucket| {
            blobs::add(transaction, &blob.record)?;
            blob.keep();
            objects::put(transaction, bucket, key, version, &WriteCondition::default())
        };
        self.change(put).await.map(|_| id).unwrap()
    }

    async fn delete(&self, key: &'static str) {
        self.change(move |transaction, bucket| {
            objects::delete(transaction, bucket, key, None, &DeleteCondition::default(), false)
        })
        .await
        .unwrap();
    }

    /// Applies the rules as if `days` had passed, and returns the key of each version. A delete marker has a `!`.
    async fn after(&self, days: u32) -> String {
        maintenance::expire(&self.storage, Time::now().plus(DAY * days)).await.unwrap();
        let versions = self
            .change(
                |transaction, bucket| Ok(transaction.list(&Version::in_bucket(bucket.id), 100)?),
            )
            .await
            .unwrap();
        let describe = |(rest, version): &(Vec<u8>, Version)| {
            object_key_in(rest) + if version.is_delete_marker { "!" } else { "" }
        };
        Vec::from_iter(versions.iter().map(describe)).join(" ")
    }

    async fn has_file(&self, id: BlobId) -> bool {
        self.storage.stores.all()[0].info(&blob::chunk_name(id, 0)).await.is_ok()
    }
}

fn rule(id: u8, body: &str) -> String {
    format!("<Rule><ID>{id}</ID><Status>Enabled</Status>{body}</Rule>")
}

#[tokio::test]
async fn only_what_a_rule_covers_expires_and_not_before_its_day() {
    let filter =
        "<Filter><And><Prefix>logs/</Prefix><Tag><Key>k</Key><Value>v</Value></Tag></And></Filter>";
    let disabled =
        rule(2, "<Expiration><Days>1</Days></Expiration>").replace("Enabled", "Disabled");
    let fixture = Fixture::new(
        Versioning::Off,
        &(rule(1, &format!("{filter}<Expiration><Days>3</Days></Expiration>")) + &disabled),
    )
    .await;
    let tagged = Attributes { tags: [("k".into(), "v".into())].into(), ..Attributes::default() };
    fixture.put("logs/a", tagged.clone()).await;
    fixture.put("logs/b", Attributes::default()).await;
    fixture.put("other", tagged).await;
    assert_eq!(fixture.after(2).await, "logs/a logs/b other");
    assert_eq!(fixture.after(4).await, "logs/b other");
}

#[tokio::test]
async fn old_versions_expire_unless_they_are_kept_or_locked() {
    let noncurrent = |more: &str| {
        format!(
            "<NoncurrentVersionExpiration><NoncurrentDays>1</NoncurrentDays>{more}</NoncurrentVersionExpiration>"
        )
    };
    let rules = rule(
        1,
        &format!(
            "<Prefix>a</Prefix>{}",
            noncurrent("<NewerNoncurrentVersions>1</NewerNoncurrentVersions>")
        ),
    ) + &rule(
        2,
        &format!(
            "<Prefix>b</Prefix>{}<Expiration><ExpiredObjectDeleteMarker>true</ExpiredObjectDeleteMarker></Expiration>",
            noncurrent("")
        ),
    );
    let fixture = Fixture::new(Versioning::Enabled, &rules).await;
    for key in ["a", "a", "a", "a", "b1"] {
        fixture.put(key, Attributes::default()).await;
    }
    let retention =
        Some(Retention { mode: LockMode::Governance, until: Time::now().plus(DAY * 10) });
    fixture.put("b2", Attributes { retention, ..Attributes::default() }).await;
    fixture.delete("b1").await;
    fixture.delete("b2").await;
    assert_eq!(fixture.after(0).await, "a a a a b1! b1 b2! b2");
    assert_eq!(fixture.after(3).await, "a a b2! b2");
    assert_eq!(fixture.after(11).await, "a a");
}

#[tokio::test]
async fn an_unfinished_upload_is_aborted_even_with_no_rule() {
    let fixture = Fixture::new(Versioning::Off, "").await;
    let upload = Upload {
        id: Time(0),
        initiator: None,
        attributes: Attributes::default(),
        algorithm: None,
        is_full_object: false,
    };
    fixture
        .change(|transaction, bucket| uploads::create(transaction, bucket, "a", upload))
        .await
        .unwrap();
    for (days, expected) in [(13, 1), (15, 0)] {
        fixture.after(days).await;
        let usage = fixture
            .change(|transaction, bucket| Ok(transaction.get_or_default(&Usage::key(bucket.id))?));
        assert_eq!(usage.await.unwrap().uploads, expected);
    }
}

#[tokio::test]
async fn a_blob_outlives_its_object_while_it_is_read_or_shared() {
    let fixture = Fixture::new(Versioning::Off, "").await;
    let [read, shared] = [
        fixture.put("read", Attributes::default()).await,
        fixture.put("shared", Attributes::default()).await,
    ];
    let reader =
        blob::read(&fixture.storage, vec![Extent { blob: read, bytes: 1..4, record: None }], None);
    let share = move |transaction: &mut Transaction<'_>, _: &Bucket| {
        blobs::share(transaction, &[Part { blob: Some(shared), ..Part::default() }])
    };
    fixture.change(share).await.unwrap();
    fixture.delete("read").await;
    fixture.delete("shared").await;
    let collect =
        async || maintenance::collect(&fixture.storage, Time::now().plus(DAY)).await.unwrap();
    collect().await;
    assert_eq!(reader.try_collect::<Vec<_>>().await.unwrap(), ["ata"]);
    collect().await;
    assert!(!fixture.has_file(read).await && fixture.has_file(shared).await);
}

#[tokio::test]
async fn a_file_is_swept_only_once_it_can_never_be_recorded() {
    let fixture = Fixture::new(Versioning::Off, "").await;
    let used = fixture.put("used", Attributes::default()).await;
    let pending = fixture.write_blob().await;
    let id = pending.record.id;
    maintenance::delete_orphans(&fixture.storage).await.unwrap();
    assert!(fixture.has_file(id).await);

    let horizon = Time::now().plus(Duration::from_secs(1));
    let set = move |transaction: &mut Transaction<'_>, _: &Bucket| {
        transaction.put(Blob::horizon_key(), &horizon);
        Ok(())
    };
    fixture.change(set).await.unwrap();
    maintenance::delete_orphans(&fixture.storage).await.unwrap();
    assert!(!fixture.has_file(id).await && fixture.has_file(used).await);
    let late = fixture.change(move |transaction, _| blobs::add(transaction, &pending.record)).await;
    assert_eq!(late.unwrap_err().code().as_str(), "RequestTimeout");
}

#[tokio::test]
async fn a_change_that_fails_or_panics_leaves_the_rest_of_its_batch_alone() {
    let fixture = Fixture::new(Versioning::Off, "").await;
    let add = |amount: u64| {
        fixture.change(move |transaction, _| {
            let count = transaction.get_or_default(&Blob::count_key())?;
            transaction.put(Blob::count_key(), &(count + amount));
            assert!(amount != 100);
            if amount == 10 { Err(objects::precondition_failed()) } else { Ok(count) }
        })
    };
    let (first, failed, panicked, last) = tokio::join!(add(1), add(10), add(100), add(1));
    assert_eq!([first.ok(), failed.ok(), panicked.ok(), last.ok()], [Some(0), None, None, Some(1)]);
}
