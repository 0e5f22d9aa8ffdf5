//! Creating, rotating and deleting access keys, and granting them access to buckets.

use std::time::Duration;

use s3s::{S3Error, S3Result, s3_error};

use super::buckets;
use crate::crypto::MasterKey;
use crate::database::View;
use crate::index::Transaction;
use crate::limits;
use crate::names::{KeyName, Time};
use crate::records::{Access, AccessKey, Bucket, Credential, Records};

/// A key keeps no more credentials than this, however often it is rotated within an overlap.
const CREDENTIALS: usize = 8;
const ID_PREFIX: &str = "TL";

pub(crate) fn get(view: &mut dyn View, name: &KeyName) -> S3Result<AccessKey> {
    view.get(&AccessKey::key(name))?
        .ok_or_else(|| s3_error!(InvalidArgument, "There is no key {name}."))
}

/// Returns the key that a credential belongs to, unless the credential is unknown or has expired.
pub(crate) fn authenticate(view: &mut dyn View, access_key_id: &str) -> S3Result<AccessKey> {
    let name = view.get(&Credential::key(access_key_id))?;
    let key = name.map(|name| view.get(&AccessKey::key(&name))).transpose()?.flatten();
    let is_valid =
        |one: &Credential| one.access_key_id == access_key_id && one.is_valid(Time::now());
    key.filter(|key| key.credentials.iter().any(is_valid)).ok_or_else(unknown_id)
}

fn unknown_id() -> S3Error {
    s3_error!(InvalidAccessKeyId, "The access key id is unknown, or has expired.")
}

/// Returns the secret with which requests under this id must be signed. This needs no index, so a request
/// with a wrong signature costs no read. [`authenticate`] then tells whether the id is still valid.
pub(crate) fn secret(master_key: &MasterKey, access_key_id: &str) -> S3Result<String> {
    let is_own_form = access_key_id.len() == 20 && access_key_id.starts_with(ID_PREFIX);
    is_own_form.then(|| master_key.secret_of(access_key_id)).ok_or_else(unknown_id)
}

fn add_credential(transaction: &mut Transaction<'_>, key: &mut AccessKey) {
    const LETTERS: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
    let random: [u8; 18] = towline_pki::random();
    let letters = random.iter().map(|byte| char::from(LETTERS[usize::from(byte % 32)]));
    let access_key_id: String = ID_PREFIX.chars().chain(letters).collect();
    transaction.put(Credential::key(&access_key_id), &key.name);
    key.credentials.push(Credential { access_key_id, expires: None });
    transaction.put(AccessKey::key(&key.name), key);
}

/// Creates a key. `complete` fills in what the key may do beyond single buckets.
pub(crate) fn create(
    transaction: &mut Transaction<'_>,
    name: KeyName,
    complete: impl FnOnce(&mut AccessKey),
) -> S3Result<AccessKey> {
    if transaction.get(&AccessKey::key(&name))?.is_some() {
        return Err(s3_error!(InvalidArgument, "The key {name} already exists."));
    }
    let count = transaction.get_or_default(&AccessKey::count_key())?;
    if count >= limits::KEYS {
        return Err(s3_error!(InvalidRequest, "The service has {count} keys, which is its limit."));
    }
    transaction.put(AccessKey::count_key(), &(count + 1));
    let mut key = AccessKey {
        id: transaction.unique_time(),
        name,
        credentials: Vec::new(),
        is_admin: false,
        creates_buckets: false,
        claim: None,
    };
    complete(&mut key);
    add_credential(transaction, &mut key);
    Ok(key)
}

/// Gives a key a new credential. Its earlier credentials work for no longer than `overlap`.
pub(crate) fn rotate(
    transaction: &mut Transaction<'_>,
    name: &KeyName,
    overlap: Duration,
) -> S3Result<AccessKey> {
    let mut key = get(transaction, name)?;
    let now = transaction.now();
    let end = now.plus(overlap);
    let surplus = (key.credentials.len() + 1).saturating_sub(CREDENTIALS);
    for (age, mut credential) in std::mem::take(&mut key.credentials).into_iter().enumerate() {
        credential.expires = Some(credential.expires.unwrap_or(end).min(end));
        if credential.is_valid(now) && age >= surplus {
            key.credentials.push(credential);
        } else {
            transaction.delete(Credential::key(&credential.access_key_id));
        }
    }
    add_credential(transaction, &mut key);
    Ok(key)
}

/// Sets or removes what a key may do in a bucket.
pub(crate) fn grant(
    transaction: &mut Transaction<'_>,
    bucket: &mut Bucket,
    key: &AccessKey,
    access: Option<Access>,
) -> S3Result {
    match access {
        Some(access) => drop(bucket.grants.insert(key.id, access)),
        None => {
            bucket.grants.remove(&key.id);
            bucket.owner.take_if(|owner| owner.id == key.id);
        }
    }
    if bucket.grants.len() > limits::KEYS_PER_BUCKET {
        let limit = limits::KEYS_PER_BUCKET;
        return Err(s3_error!(
            InvalidRequest,
            "The bucket {} has {limit} keys, which is the limit.",
            bucket.name
        ));
    }
    buckets::save(transaction, bucket);
    Ok(())
}

/// Deletes a key, and removes it from those of the `candidates` that name it. The buckets stay.
pub(crate) fn delete(
    transaction: &mut Transaction<'_>,
    key: &AccessKey,
    candidates: Vec<Bucket>,
) -> S3Result {
    let names_key =
        |bucket: &Bucket| bucket.grants.contains_key(&key.id) || bucket.is_owned_by(key.id);
    for mut bucket in candidates.into_iter().filter(names_key) {
        grant(transaction, &mut bucket, key, None)?;
    }
    key.credentials.iter().for_each(|one| transaction.delete(Credential::key(&one.access_key_id)));
    transaction.delete(AccessKey::key(&key.name));
    let count = transaction.get_or_default(&AccessKey::count_key())?;
    transaction.put(AccessKey::count_key(), &count.saturating_sub(1));
    Ok(())
}
