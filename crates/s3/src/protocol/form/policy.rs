//! The signed policy of a form, which says what its fields and its file may be.

use std::ops::RangeInclusive;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use s3s::post_policy::{PostPolicy, PostPolicyCondition};
use s3s::{S3Result, s3_error};
use subtle::ConstantTimeEq;
use towline_pki::sigv4;

use super::Fields;
use crate::catalog::keys;
use crate::crypto::MasterKey;
use crate::names::Time;

pub(super) const SIGNATURE_FIELDS: [&str; 7] = [
    "policy",
    "signature",
    "awsaccesskeyid",
    "x-amz-signature",
    "x-amz-algorithm",
    "x-amz-credential",
    "x-amz-date",
];

/// Returns the id of the key that has signed the form's policy, or `None` for a form that has no signature.
pub(super) fn verify_signature(
    fields: &Fields,
    master_key: &MasterKey,
) -> S3Result<Option<String>> {
    if SIGNATURE_FIELDS.iter().all(|name| !fields.contains_key(*name)) {
        return Ok(None);
    }
    let field = |name: &str| {
        fields
            .get(name)
            .ok_or_else(|| s3_error!(InvalidArgument, "The form lacks the field {name}."))
    };
    let policy = field("policy")?;
    let (id, given, computed) = if let Some(credential) = fields.get("x-amz-credential") {
        let (id, scope) = credential.split_once('/').unwrap_or_default();
        let given = field("x-amz-signature")?;
        if field("x-amz-algorithm")? != sigv4::ALGORITHM {
            return Err(s3_error!(InvalidArgument, "The only algorithm is {}.", sigv4::ALGORITHM));
        }
        (id, given, sigv4::signature(&keys::secret(master_key, id)?, scope, policy))
    } else {
        let given = field("signature")?;
        let id = field("awsaccesskeyid")?.as_str();
        let key = hmac::Key::new(
            hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            keys::secret(master_key, id)?.as_bytes(),
        );
        (id, given, STANDARD.encode(hmac::sign(&key, policy.as_bytes())))
    };
    match given.as_bytes().ct_eq(computed.as_bytes()).into() {
        true => Ok(Some(id.to_owned())),
        false => Err(s3_error!(SignatureDoesNotMatch, "The policy's signature does not match.")),
    }
}

/// Holds the fields to the form's policy, and returns the sizes that the file may have.
pub(super) fn check(fields: &Fields, bucket: &str) -> S3Result<RangeInclusive<u64>> {
    let mut sizes = 0..=u64::MAX;
    let Some(encoded) = fields.get("policy") else { return Ok(sizes) };
    let policy = PostPolicy::from_base64(encoded).map_err(|problem| {
        s3_error!(InvalidPolicyDocument, "The policy is not valid: {problem}.")
    })?;
    if Time::from(&policy.expiration) <= Time::now() {
        return Err(s3_error!(AccessDenied, "The form's policy has expired."));
    }
    let value = |name: &str| {
        if name == "bucket" { Some(bucket) } else { fields.get(name).map(String::as_str) }
    };
    let mut covered = Vec::new();
    for condition in &policy.conditions {
        let (name, holds) = match condition {
            PostPolicyCondition::Eq { field, value: wanted } => {
                (field, value(field).unwrap_or_default() == wanted)
            }
            PostPolicyCondition::StartsWith { field, prefix } => {
                let given = value(field).unwrap_or_default();
                // A browser takes the last of several content types, so each must fit.
                let mut all = given.split(|c| c == ',' && field == "content-type");
                (field, all.all(|one| one.starts_with(prefix)))
            }
            PostPolicyCondition::ContentLengthRange { min, max } => {
                sizes = *min.max(sizes.start())..=*max.min(sizes.end());
                continue;
            }
        };
        if !holds {
            return Err(s3_error!(
                AccessDenied,
                "The field {name} does not meet the form's policy."
            ));
        }
        covered.push(name.as_str());
    }
    let needs_condition =
        |name: &&str| !SIGNATURE_FIELDS.contains(name) && !name.starts_with("x-ignore-");
    let mut names = fields.keys().map(String::as_str).filter(needs_condition).chain(["bucket"]);
    match names.find(|name| !covered.contains(name)) {
        Some(name) => {
            Err(s3_error!(AccessDenied, "The form's policy has no condition for the field {name}."))
        }
        None => Ok(sizes),
    }
}
