//! Reads what a request says about an object, and writes it into a response.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderName;
use jiff::Timestamp;
use s3s::dto::{ETagCondition, Tag};
use s3s::{S3Error, S3Result, s3_error};

use super::authorize::{Call, Caller};
use crate::catalog::objects::WriteCondition;
use crate::checksum::md5;
use crate::crypto::CustomerKey;
use crate::lifecycle::Rules;
use crate::limits;
use crate::names::Time;
use crate::policy::Action;
use crate::records::{Attributes, Checksum, LockMode, Retention, Tags, Version, Versioning};

/// The headers, beside user metadata, that are stored with an object.
pub(super) const STORED_HEADERS: [&str; 7] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
    "x-amz-website-redirect-location",
];
const ENCRYPTION: &str = "x-amz-server-side-encryption";
pub(super) const CUSTOMER_KEY: &str = "x-amz-server-side-encryption-customer";
pub(super) const SOURCE_CUSTOMER_KEY: &str = "x-amz-copy-source-server-side-encryption-customer";

pub(super) fn no_acls() -> S3Error {
    s3_error!(
        NotImplemented,
        "ACLs other than private are not supported. Use a bucket policy, or grant a key access."
    )
}

/// Fails unless a canned ACL gives nothing to anybody but the bucket's owner.
pub(super) fn check_private(acl: Option<&str>) -> S3Result {
    match acl {
        None | Some("private" | "bucket-owner-full-control" | "bucket-owner-read") => Ok(()),
        Some(_) => Err(no_acls()),
    }
}

pub(super) fn http_date(time: Time) -> String {
    jiff::fmt::rfc2822::DateTimePrinter::new()
        .timestamp_to_rfc9110_string(&time.timestamp())
        .unwrap_or_default()
}

pub(super) fn parse_http_date(text: &str) -> Option<Time> {
    let time = jiff::fmt::rfc2822::DateTimeParser::new()
        .relaxed_weekday(true)
        .parse_timestamp(text)
        .ok()?;
    Some(std::time::SystemTime::from(time).into())
}

pub(super) fn tags(
    pairs: impl IntoIterator<Item = (String, String)>,
    most: usize,
) -> S3Result<Tags> {
    let mut tags = Tags::new();
    for (name, value) in pairs {
        if !(1..=128).contains(&name.chars().count()) || value.chars().count() > 256 {
            return Err(s3_error!(
                InvalidTag,
                "A tag's key has 1 to 128 characters, and its value up to 256."
            ));
        }
        if tags.insert(name, value).is_some() || tags.len() > most {
            return Err(s3_error!(
                InvalidTag,
                "There may be up to {most} tags, each with a key of its own."
            ));
        }
    }
    Ok(tags)
}

pub(super) fn tags_of_set(set: Vec<Tag>, most: usize) -> S3Result<Tags> {
    tags(
        set.into_iter().map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default())),
        most,
    )
}

pub(super) fn tag_set(tags: Tags) -> Vec<Tag> {
    tags.into_iter().map(|(key, value)| Tag { key: Some(key), value: Some(value) }).collect()
}

impl LockMode {
    pub(super) fn parse(text: &str) -> Option<Self> {
        [Self::Governance, Self::Compliance].into_iter().find(|mode| mode.name() == text)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Governance => "GOVERNANCE",
            Self::Compliance => "COMPLIANCE",
        }
    }
}

pub(super) fn parse_legal_hold(text: &str) -> Option<bool> {
    [true, false].into_iter().find(|is_on| legal_hold_name(*is_on) == text)
}

pub(super) fn legal_hold_name(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

impl Caller {
    pub(super) fn etag_condition(&self, name: &str) -> S3Result<Option<ETagCondition>> {
        let parsed = self.header(name).map(str::parse).transpose();
        parsed.map_err(|_| s3_error!(InvalidArgument, "The header {name} is not an ETag."))
    }

    pub(super) fn write_condition(&self) -> S3Result<WriteCondition> {
        Ok(WriteCondition {
            if_match: self.etag_condition("if-match")?,
            if_none_match: self.etag_condition("if-none-match")?,
        })
    }

    /// Reads the customer's key in the headers that start with `prefix`.
    pub(super) fn customer_key(&self, prefix: &str) -> S3Result<Option<CustomerKey>> {
        let given =
            ["algorithm", "key", "key-md5"].map(|name| self.header(&format!("{prefix}-{name}")));
        let key = match given {
            [None, None, None] => return Ok(None),
            [Some("AES256"), Some(key), Some(digest)] => {
                let bytes =
                    STANDARD.decode(key).ok().filter(|bytes| STANDARD.encode(md5(bytes)) == digest);
                bytes.and_then(|bytes| bytes.try_into().ok())
            }
            _ => None,
        };
        key.map(|key| Some(CustomerKey(key))).ok_or_else(|| {
            s3_error!(
                InvalidArgument,
                "SSE-C needs the algorithm AES256, a key of 32 bytes, and that key's MD5."
            )
        })
    }

    /// Returns the customer's key that some stored data needs, and fails if the request has another.
    pub(super) fn key_for(
        &self,
        prefix: &str,
        attributes: &Attributes,
    ) -> S3Result<Option<CustomerKey>> {
        let key = self.customer_key(prefix)?;
        match (
            key.as_ref().map(|key| self.storage().key.fingerprint(key)),
            &attributes.customer_key,
        ) {
            (given, needed) if given == *needed => Ok(key),
            (_, None) => Err(s3_error!(InvalidRequest, "The object was not stored with SSE-C.")),
            _ => Err(s3_error!(
                InvalidRequest,
                "The object was stored with SSE-C, and needs the same key."
            )),
        }
    }

    pub(super) fn stored_headers(&self) -> S3Result<BTreeMap<String, String>> {
        let mut stored = BTreeMap::new();
        for name in self.headers.keys().map(HeaderName::as_str) {
            let value = self.header(name).unwrap_or_default();
            if name == "content-encoding" && value.contains("aws-chunked") {
                let others: Vec<_> =
                    value.split(',').map(str::trim).filter(|one| *one != "aws-chunked").collect();
                stored.extend((!others.is_empty()).then(|| (name.to_owned(), others.join(", "))));
            } else if name.starts_with("x-amz-meta-") || STORED_HEADERS.contains(&name) {
                stored.insert(name.to_owned(), value.to_owned());
            }
        }
        let metadata = stored.iter().filter_map(|(name, value)| {
            Some(name.strip_prefix("x-amz-meta-")?.len() + value.len())
        });
        if metadata.sum::<usize>() > limits::METADATA_BYTES {
            return Err(s3_error!(MetadataTooLarge, "User metadata holds at most 8 KiB."));
        }
        Ok(stored)
    }

    /// Returns whether the request asks for SSE-S3.
    fn declares_encryption(&self, has_customer_key: bool) -> S3Result<bool> {
        let names_kms_key = ["aws-kms-key-id", "context"]
            .iter()
            .any(|name| self.header(&format!("{ENCRYPTION}-{name}")).is_some());
        match self.header(ENCRYPTION) {
            Some(_) if has_customer_key => {
                Err(s3_error!(InvalidArgument, "SSE-C excludes other encryption."))
            }
            Some("aws:kms" | "aws:kms:dsse") => {
                Err(s3_error!(NotImplemented, "SSE-KMS is not supported."))
            }
            given @ (None | Some("AES256")) if !names_kms_key => Ok(given.is_some()),
            _ => Err(s3_error!(
                InvalidArgument,
                "The only server-side encryption is AES256, with no KMS key."
            )),
        }
    }
}

impl Call {
    pub(super) fn check_object_lock(&self) -> S3Result {
        let missing = || s3_error!(InvalidRequest, "The bucket does not have Object Lock enabled.");
        self.bucket().object_lock.as_ref().map(drop).ok_or_else(missing)
    }

    fn read_lock(&self, object: &str, attributes: &mut Attributes) -> S3Result {
        let invalid = || {
            s3_error!(
                InvalidArgument,
                "An object lock needs a mode and a date in the future, and a legal hold is ON or OFF."
            )
        };
        let [mode, until, hold] = ["mode", "retain-until-date", "legal-hold"]
            .map(|name| self.caller.header(&format!("x-amz-object-lock-{name}")));
        if mode.or(until).is_some() {
            self.check_object_lock()?;
            self.require(Action::PUT_RETENTION, Some(object))?;
            let until = until
                .and_then(|text| text.parse::<Timestamp>().ok())
                .filter(|until| *until > Timestamp::now());
            let until = std::time::SystemTime::from(until.ok_or_else(invalid)?).into();
            attributes.retention = Some(Retention {
                mode: mode.and_then(LockMode::parse).ok_or_else(invalid)?,
                until,
            });
        }
        if let Some(hold) = hold {
            self.check_object_lock()?;
            self.require(Action::PUT_LEGAL_HOLD, Some(object))?;
            attributes.legal_hold = Some(parse_legal_hold(hold).ok_or_else(invalid)?);
        }
        Ok(())
    }

    /// Reads the attributes of a new object, and the customer's key for its data.
    pub(super) fn new_attributes(
        &self,
        object: &str,
    ) -> S3Result<(Attributes, Option<CustomerKey>)> {
        let caller = &self.caller;
        check_private(caller.header("x-amz-acl"))?;
        if caller.header("x-amz-storage-class").is_some_and(|class| class != "STANDARD") {
            return Err(s3_error!(InvalidStorageClass, "The only storage class is STANDARD."));
        }
        let key = caller.customer_key(CUSTOMER_KEY)?;
        let tagging =
            form_urlencoded::parse(caller.header("x-amz-tagging").unwrap_or_default().as_bytes());
        let mut attributes = Attributes {
            headers: caller.stored_headers()?,
            tags: tags(tagging.into_owned(), limits::OBJECT_TAGS)?,
            customer_key: key.as_ref().map(|key| self.storage().key.fingerprint(key)),
            declares_encryption: caller.declares_encryption(key.is_some())?
                || key.is_none() && self.bucket().declares_encryption,
            retention: None,
            legal_hold: None,
        };
        self.read_lock(object, &mut attributes).map(|()| (attributes, key))
    }

    pub(super) fn tell_encryption(&self, attributes: &Attributes) {
        if attributes.declares_encryption {
            self.exchange().set_header(ENCRYPTION, "AES256");
        }
        if let Some(digest) = self.caller.header("x-amz-server-side-encryption-customer-key-md5") {
            self.exchange().set_header("x-amz-server-side-encryption-customer-algorithm", "AES256");
            self.exchange().set_header("x-amz-server-side-encryption-customer-key-md5", digest);
        }
    }

    pub(super) fn tell_version_id(&self, version: &Version) {
        let versioning = self.bucket().versioning;
        let is_named =
            versioning != Versioning::Off && self.caller.parameter("versionId").is_some();
        if version.has_id || versioning == Versioning::Enabled || is_named {
            self.exchange().set_header("x-amz-version-id", version.id());
        }
    }

    pub(super) fn tell_checksum(&self, checksum: &Checksum, is_composite: bool) {
        self.exchange().set_header(checksum.algorithm.header(), &checksum.value);
        self.exchange().set_header("x-amz-checksum-type", checksum_type(is_composite));
    }

    /// Sets the headers that both a write and a read of a version have.
    pub(super) fn tell_version(&self, object: &str, version: &Version) -> S3Result {
        self.tell_version_id(version);
        self.tell_encryption(&version.attributes);
        let rules = Rules::of(self.bucket())?;
        let expiry =
            rules.expiry(object, version).filter(|_| self.caller.parameter("versionId").is_none());
        if let Some((time, id)) = expiry {
            let id: String = form_urlencoded::byte_serialize(id.as_bytes()).collect();
            self.exchange().set_header(
                "x-amz-expiration",
                format_args!("expiry-date=\"{}\", rule-id=\"{id}\"", http_date(time)),
            );
        }
        Ok(())
    }
}

pub(super) fn checksum_type(is_composite: bool) -> &'static str {
    if is_composite { "COMPOSITE" } else { "FULL_OBJECT" }
}
