//! Serves the admin API.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{Extensions, HeaderMap, Method, Uri};
use s3s::route::S3Route;
use s3s::{Body, S3Error, S3Request, S3Response, S3Result, s3_error};
use serde::Serialize;
use towline_pki::sigv4;

use super::{AdminFile, BucketInfo, Call, IssuedKey, KeyInfo, Limit, Notices, QUERY, status};
use crate::catalog::{buckets, keys, layout};
use crate::database::View;
use crate::endpoint::Endpoint;
use crate::index::Transaction;
use crate::limits;
use crate::names::{BucketName, KeyName, Time};
use crate::policy::Policy;
use crate::records::local::{Checkpoint, Fork};
use crate::records::{Access, AccessKey, Bucket, Records, Usage};
use crate::storage::Storage;
use crate::store::StoreError;
use crate::store_url::StoreSpec;

pub(crate) struct Handler {
    pub(crate) storage: Arc<Storage>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) admin_file: Arc<AdminFile>,
    pub(crate) endpoint: Endpoint,
}

fn json(answer: impl Serialize) -> S3Result<Vec<u8>> {
    serde_json::to_vec(&answer).map_err(S3Error::internal_error)
}

fn list_buckets(view: &mut dyn View) -> S3Result<Vec<BucketInfo>> {
    let mut all = Vec::new();
    for bucket in view.all(&Bucket::all())? {
        let Usage { bytes, objects, .. } = view.get_or_default(&Usage::key(bucket.id))?;
        let policy = bucket
            .policy
            .as_ref()
            .map(|text| Policy::parse(text, bucket.name.as_str()))
            .transpose()?;
        let is_restricted =
            bucket.public_access_block.is_some_and(|block| block.restrict_public_buckets);
        all.push(BucketInfo {
            name: bucket.name,
            created: bucket.id.timestamp(),
            class: bucket.class,
            objects,
            bytes,
            quota: bucket.quota,
            versioning: bucket.versioning,
            is_public: !is_restricted && policy.is_some_and(|policy| policy.is_public()),
            claim: bucket.claim,
            shared_with: bucket.shared_with,
        });
    }
    Ok(all)
}

fn list_keys(view: &mut dyn View) -> S3Result<Vec<KeyInfo>> {
    let mut grants: HashMap<Time, BTreeMap<BucketName, Access>> = HashMap::new();
    for bucket in view.all(&Bucket::all())? {
        for (id, access) in
            bucket.grants.into_iter().chain(bucket.owner.map(|owner| (owner.id, Access::Manage)))
        {
            grants.entry(id).or_default().insert(bucket.name.clone(), access);
        }
    }
    let describe = |key: AccessKey| KeyInfo {
        access_key_id: key.newest_id().to_owned(),
        overlap_ends: key
            .credentials
            .iter()
            .filter_map(|one| one.expires)
            .max()
            .filter(|end| *end > Time::now())
            .map(Time::timestamp),
        is_admin: key.is_admin,
        creates_buckets: key.creates_buckets,
        buckets: grants.remove(&key.id).unwrap_or_default(),
        claim: key.claim,
        name: key.name,
    };
    Ok(view.all(&AccessKey::all())?.into_iter().map(describe).collect())
}

fn grant_all(
    transaction: &mut Transaction<'_>,
    key: &AccessKey,
    grants: impl IntoIterator<Item = (BucketName, Option<Access>)>,
) -> S3Result {
    for (name, access) in grants {
        let mut bucket = buckets::get(transaction, name.as_str())?;
        // The owner of a bucket may do everything, so a grant replaces ownership.
        keys::grant(transaction, &mut bucket, key, None)?;
        keys::grant(transaction, &mut bucket, key, access)?;
    }
    Ok(())
}

fn delete_key(transaction: &mut Transaction<'_>, name: &KeyName) -> S3Result {
    let key = keys::get(transaction, name)?;
    if *name == KeyName::admin() || key.claim.is_some() {
        let why = key.claim.map_or("is the one in admin.env".to_owned(), |claim| {
            format!("goes with the claim {claim}")
        });
        return Err(s3_error!(InvalidArgument, "The key {name} {why}. Rotate it instead."));
    }
    let candidates = transaction.all(&Bucket::all())?;
    keys::delete(transaction, &key, candidates)
}

/// Runs the calls that only change records, and returns whether the call is finished.
fn change(transaction: &mut Transaction<'_>, call: Call) -> S3Result<bool> {
    match call {
        Call::CreateBucket { name, class, quota } => {
            let bucket = Bucket { quota, ..buckets::create(transaction, name, class)? };
            buckets::save(transaction, &bucket);
        }
        Call::SetBucket { name, bytes, objects, share, unshare } => {
            let mut bucket = buckets::get(transaction, name.as_str())?;
            for (quota, limit) in
                [(&mut bucket.quota.bytes, bytes), (&mut bucket.quota.objects, objects)]
            {
                match limit {
                    Some(Limit::At(number)) => *quota = Some(number),
                    Some(Limit::Unlimited) => *quota = None,
                    None => {}
                }
            }
            bucket.shared_with.extend(share);
            bucket.shared_with.retain(|cluster| !unshare.contains(cluster));
            buckets::save(transaction, &bucket);
        }
        Call::DeleteBucket { name, erases } => {
            let bucket = buckets::get(transaction, name.as_str())?;
            transaction.require(&bucket.class)?;
            return if erases {
                buckets::erase(transaction, bucket)
            } else {
                buckets::delete(transaction, &bucket)
            };
        }
        Call::Grant { name, grants } => {
            let key = keys::get(transaction, &name)?;
            grant_all(transaction, &key, grants)?;
        }
        Call::DeleteKey { name } => delete_key(transaction, &name)?,
        Call::DrainStore { name } => layout::drain_store(transaction, &name)?,
        Call::SetClass { name, class, drops_copies } => {
            layout::set_class(transaction, name, class, drops_copies)?
        }
        Call::DeleteClass { name } => layout::delete_class(transaction, &name)?,
        Call::Scrub { is_deep } => layout::start_scrub(transaction, is_deep)?,
        Call::ResolveFork if transaction.get(&Fork::key())?.is_some() => {
            let now = transaction.now();
            transaction.put(Fork::key(), &Fork::Resolved);
            transaction.put(Checkpoint::request_key(), &now);
        }
        Call::ResolveFork => {
            return Err(s3_error!(InvalidRequest, "No other index has written to the journal."));
        }
        other => return Err(s3_error!(InternalError, "{other:?} is not a plain change.")),
    }
    Ok(true)
}

impl Handler {
    fn issue(&self, key: &AccessKey) -> S3Result<Vec<u8>> {
        json(IssuedKey {
            endpoint: self.endpoint.to_string(),
            access_key_id: key.newest_id().to_owned(),
            secret_access_key: self.storage.key.secret_of(key.newest_id()),
        })
    }

    async fn add_store(&self, StoreSpec { name, url }: StoreSpec) -> S3Result {
        let Storage { stores, index, .. } = &*self.storage;
        index.sync().await?;
        let known = stores.get(&name);
        let store = known
            .clone()
            .filter(|store| store.url == url)
            .unwrap_or_else(|| stores.open(&name, &url));
        let is_marked = store.verify_marker().await.is_ok();
        // Marking another place under the name of a store that works would give up that store's copies.
        if let Some(known) = known
            .as_ref()
            .filter(|known| !is_marked && known.url != url && known.health().is_readable())
        {
            return Err(s3_error!(
                InvalidArgument,
                "The store {name} is at {}. Choose another name.",
                known.url
            ));
        }
        let refusal = |cause: StoreError| s3_error!(InvalidArgument, "Cannot use {url}: {cause}.");
        store.mark().await.map_err(refusal)?;
        let is_refilled = known.is_some() && !is_marked;
        let add = move |transaction: &mut Transaction<'_>| {
            layout::add_store(transaction, name, url)?;
            if is_refilled { layout::start_scrub(transaction, false) } else { Ok(()) }
        };
        index.write(add).await
    }

    async fn run(&self, call: Call) -> S3Result<Vec<u8>> {
        let index = &self.storage.index;
        match call {
            Call::Status => json(status(&self.storage, &self.notices).await?),
            Call::ListBuckets => json(index.read(list_buckets).await?),
            Call::ListKeys => json(index.read(list_keys).await?),
            Call::ShowKey { name } => {
                self.issue(&index.read(move |view| keys::get(view, &name)).await?)
            }
            Call::CreateKey { name, is_admin, creates_buckets, grants } => {
                let create = move |transaction: &mut Transaction<'_>| {
                    let key = keys::create(transaction, name, |key| {
                        key.is_admin = is_admin;
                        key.creates_buckets = creates_buckets;
                    })?;
                    grant_all(
                        transaction,
                        &key,
                        grants.into_iter().map(|(name, access)| (name, Some(access))),
                    )
                    .map(|()| key)
                };
                self.issue(&index.write(create).await?)
            }
            Call::RotateKey { name, overlap } => {
                let key = index
                    .write(move |transaction| keys::rotate(transaction, &name, overlap.duration()))
                    .await?;
                // If this fails, it is tried again in the background. The caller needs the new secret either way.
                let _ = self.admin_file.refresh(&self.storage).await;
                self.issue(&key)
            }
            Call::AddStore { store } => json(self.add_store(store).await.map(|()| true)?),
            call => json(index.write(|transaction| change(transaction, call)).await?),
        }
    }
}

#[async_trait::async_trait]
impl S3Route for Handler {
    fn is_match(&self, method: &Method, uri: &Uri, _: &HeaderMap, _: &mut Extensions) -> bool {
        method == Method::POST && uri.path() == "/" && uri.query() == Some(QUERY)
    }

    async fn call(&self, mut request: S3Request<Body>) -> S3Result<S3Response<Body>> {
        let header = |name: &str| {
            request.headers.get(name).map(http::HeaderValue::as_bytes).unwrap_or_default()
        };
        let has_signed_body = header(AUTHORIZATION.as_str())
            .starts_with(sigv4::ALGORITHM.as_bytes())
            && header("x-amz-content-sha256").len() == 64;
        let id = request
            .credentials
            .take()
            .filter(|_| has_signed_body)
            .map(|credentials| credentials.access_key);
        let id = id.ok_or_else(|| {
            s3_error!(
                AccessDenied,
                "The admin API needs a signature of version 4 that covers the body."
            )
        })?;
        let key = self.storage.index.read(move |view| keys::authenticate(view, &id)).await?;
        if !key.is_admin {
            return Err(s3_error!(AccessDenied, "The key {} is not an administrator's.", key.name));
        }
        let body = request.input.store_all_limited(limits::DOCUMENT_BYTES).await;
        let body = body.map_err(|_| {
            s3_error!(IncompleteBody, "The body is too long, or is not what was signed.")
        })?;
        let call: Call = serde_json::from_slice(&body).map_err(|problem| {
            s3_error!(
                InvalidRequest,
                "This service does not know the call, and may be older than the client: {problem}."
            )
        })?;
        let is_read = matches!(call, Call::Status | Call::ListBuckets | Call::ListKeys);
        let described = serde_json::json!(call);
        let answer = self.run(call).await?;
        if !is_read {
            tracing::info!(key = key.name.as_str(), "admin: {described}");
        }
        Ok(S3Response::new(answer.into()))
    }
}
