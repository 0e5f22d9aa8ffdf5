//! Finds out who is calling and what they ask for, and whether they may.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::{S3Auth, SecretKey};
use s3s::path::S3Path;
use s3s::{S3Error, S3Result, s3_error};

use super::Context;
use super::exchange::Exchange;
use super::operations::{self, Operation};
use super::upload::Expected;
use crate::catalog::objects::{self, VersionId};
use crate::catalog::{buckets, keys};
use crate::database::View;
use crate::policy::{Action, Facts, Permissions};
use crate::records::{AccessKey, Bucket, Tags};
use crate::storage::Storage;

/// The parameters that name a part of an object or a bucket, and that a signature of version 2 leaves out.
const UNSIGNED_IN_VERSION_2: [&str; 7] = [
    "retention",
    "legal-hold",
    "attributes",
    "encryption",
    "publicAccessBlock",
    "policyStatus",
    "ownershipControls",
];

/// A request whose caller is known.
pub(super) struct Caller {
    pub(super) exchange: Arc<Exchange>,
    /// The caller's key, or `None` for an anonymous caller.
    pub(super) key: Option<AccessKey>,
    pub(super) headers: HeaderMap,
    pub(super) query: Vec<(String, String)>,
}

/// A bucket, with what the caller may do in it.
pub(super) struct Target {
    pub(super) bucket: Bucket,
    permissions: Permissions,
    /// The tags of the object that the request names, if the bucket's policy asks about them.
    existing_tags: Option<Tags>,
}

/// A request for a bucket or an object, which has been allowed.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) caller: Arc<Caller>,
    pub(super) target: Arc<Target>,
}

pub(super) fn denied() -> S3Error {
    s3_error!(AccessDenied, "Access Denied")
}

impl Target {
    /// Reads a bucket. `object` is the key and the version that the request names, if it names one.
    pub(super) fn read(
        view: &mut dyn View,
        key: Option<&AccessKey>,
        bucket: &str,
        object: Option<(&str, Option<VersionId>)>,
    ) -> S3Result<Self> {
        let bucket = buckets::get(view, bucket)?;
        let permissions = Permissions::new(key, &bucket)?;
        let version = match object.filter(|_| permissions.needs_existing_tags()) {
            Some((key, id)) => objects::find(view, &bucket, key, id)?,
            None => None,
        };
        Ok(Self {
            bucket,
            permissions,
            existing_tags: version.map(|version| version.attributes.tags),
        })
    }

    pub(super) fn owner_name(&self) -> &str {
        self.bucket.owner.as_ref().map_or("admin", |owner| owner.name.as_str())
    }
}

impl Caller {
    pub(super) fn storage(&self) -> &Arc<Storage> {
        &self.exchange.context.storage
    }

    /// Returns a header's value. An empty header counts as absent.
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok().filter(|value| !value.is_empty())
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn version_id(&self) -> S3Result<Option<VersionId>> {
        self.parameter("versionId").map(str::parse).transpose()
    }

    pub(super) fn may(&self, target: &Target, action: Action, object: Option<&str>) -> bool {
        let facts = Facts {
            source: self.exchange.source,
            is_secure: self.exchange.context.is_secure,
            headers: &self.headers,
            query: &self.query,
            existing_tags: target.existing_tags.as_ref(),
        };
        target.permissions.allows(action, object, &facts)
    }

    pub(super) fn require(
        &self,
        target: &Target,
        action: Action,
        object: Option<&str>,
    ) -> S3Result {
        self.may(target, action, object).then_some(()).ok_or_else(denied)
    }

    /// Fails if the header `name` says that the bucket should have another owner than it has.
    pub(super) fn check_owner(&self, target: &Target, name: &str) -> S3Result {
        self.header(name)
            .is_none_or(|owner| owner == target.owner_name())
            .then_some(())
            .ok_or_else(denied)
    }

    /// Fails for parameters that `s3s` passes over, and that would make the request another one than was meant.
    fn check_parameters(&self, operation: &Operation) -> S3Result {
        let is_version_2 = self.parameter("Signature").is_some()
            || self
                .headers
                .get(AUTHORIZATION)
                .is_some_and(|value| value.as_bytes().starts_with(b"AWS "));
        for (name, value) in &self.query {
            if is_version_2 && UNSIGNED_IN_VERSION_2.contains(&name.as_str()) {
                return Err(s3_error!(InvalidRequest, "?{name} needs a signature of version 4."));
            }
            if operation.would_ignore(name, value) {
                return Err(s3_error!(
                    NotImplemented,
                    "{} with ?{name} is not supported.",
                    operation.name
                ));
            }
        }
        Ok(())
    }
}

impl Call {
    pub(super) fn bucket(&self) -> &Bucket {
        &self.target.bucket
    }

    pub(super) fn exchange(&self) -> &Exchange {
        &self.caller.exchange
    }

    pub(super) fn storage(&self) -> &Arc<Storage> {
        self.caller.storage()
    }

    pub(super) fn may(&self, action: Action, object: Option<&str>) -> bool {
        self.caller.may(&self.target, action, object)
    }

    pub(super) fn require(&self, action: Action, object: Option<&str>) -> S3Result {
        self.caller.require(&self.target, action, object)
    }

    /// Returns whether the request asks to bypass governance retention, and may.
    pub(super) fn bypasses_governance(&self, object: &str) -> bool {
        let header = self.caller.header("x-amz-bypass-governance-retention");
        header.is_some_and(|value| value.eq_ignore_ascii_case("true"))
            && self.may(Action::BYPASS_GOVERNANCE, Some(object))
    }

    /// Reads records of the bucket.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn View, &Bucket) -> S3Result<T> + Send + 'static,
    ) -> S3Result<T> {
        let target = self.target.clone();
        self.storage().index.read(move |view| read(view, &target.bucket)).await
    }
}

pub(super) struct Authorizer(pub(super) Arc<Context>);

#[async_trait::async_trait]
impl S3Auth for Authorizer {
    async fn get_secret_key(&self, access_key_id: &str) -> S3Result<SecretKey> {
        keys::secret(&self.0.storage.key, access_key_id).map(Into::into)
    }
}

impl Authorizer {
    async fn admit(&self, request: &mut S3AccessContext<'_>, exchange: &Arc<Exchange>) -> S3Result {
        let (bucket, object) = match request.s3_path() {
            S3Path::Root => (None, None),
            S3Path::Bucket { bucket } => (Some(bucket.to_string()), None),
            S3Path::Object { bucket, key } => (Some(bucket.to_string()), Some(key.to_string())),
        };
        exchange.state().bucket.clone_from(&bucket);
        exchange.state().object.clone_from(&object);
        let name = request.s3_op().name();
        let operation = operations::named(name)
            .ok_or_else(|| s3_error!(NotImplemented, "{name} is not supported."))?;
        exchange.state().operation = Some(operation.name);
        let query = request.uri().query().unwrap_or_default();
        let mut caller = Caller {
            exchange: exchange.clone(),
            key: None,
            headers: request.headers().clone(),
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        };
        caller.check_parameters(operation)?;
        let version_id = caller.version_id()?;

        let access_key_id = request.credentials().map(|credentials| credentials.access_key.clone());
        let bucket = bucket.filter(|_| operation.needs_bucket());
        let read = move |view: &mut dyn View| {
            let key = access_key_id.map(|id| keys::authenticate(view, &id)).transpose()?;
            let named = object.as_deref().map(|object| (object, version_id));
            let target = bucket.map(|bucket| Target::read(view, key.as_ref(), &bucket, named));
            Ok((key, target, object))
        };
        let (key, target, object) = self.0.storage.index.read(read).await?;
        exchange.state().key = key.as_ref().map(|key| key.name.clone());
        caller.key = key;
        if operation.has_document {
            exchange.state().expected_document =
                Some(Expected::of_document(&caller.headers, operation.name)?);
        }
        let caller = Arc::new(caller);
        let Some(target) = target.transpose()? else {
            caller.key.as_ref().ok_or_else(denied)?;
            request.extensions_mut().insert(caller);
            return Ok(());
        };
        caller.check_owner(&target, "x-amz-expected-bucket-owner")?;
        if let Some(action) = operation.action {
            caller.require(&target, action.on_version(version_id.is_some()), object.as_deref())?;
        }
        request.extensions_mut().insert(Call { caller, target: Arc::new(target) });
        Ok(())
    }
}

#[async_trait::async_trait]
impl S3Access for Authorizer {
    async fn check(&self, request: &mut S3AccessContext<'_>) -> S3Result {
        let exchange = request.extensions_mut().remove::<Arc<Exchange>>().ok_or_else(denied)?;
        self.admit(request, &exchange).await.inspect_err(|error| exchange.note_error(error))
    }
}
