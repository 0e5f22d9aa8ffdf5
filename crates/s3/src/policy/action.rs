//! The actions that a policy can name, and the level of access that each needs.

use crate::records::Access;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Read,
    Write,
    Manage,
    /// Only the bucket's owner and administrators have this level, and no policy gives it.
    Own,
}

impl From<Access> for Level {
    fn from(access: Access) -> Self {
        match access {
            Access::Read => Self::Read,
            Access::Write => Self::Write,
            Access::Manage => Self::Manage,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Action {
    /// The name in policies, without `s3:`.
    pub(crate) name: &'static str,
    pub(super) level: Level,
}

macro_rules! actions {
    ($($level:ident: $($constant:ident = $name:literal),*;)*) => {
        impl Action {
            $($(pub(crate) const $constant: Self = Self { name: $name, level: Level::$level };)*)*
            pub(super) const ALL: &[Self] = &[$($(Self::$constant,)*)*];
        }
    };
}

actions! {
    Read: GET_OBJECT = "GetObject", GET_VERSION = "GetObjectVersion",
        GET_ATTRIBUTES = "GetObjectAttributes", GET_VERSION_ATTRIBUTES = "GetObjectVersionAttributes",
        GET_TAGS = "GetObjectTagging", GET_VERSION_TAGS = "GetObjectVersionTagging",
        GET_ACL = "GetObjectAcl", GET_VERSION_ACL = "GetObjectVersionAcl",
        GET_RETENTION = "GetObjectRetention", GET_LEGAL_HOLD = "GetObjectLegalHold",
        LIST = "ListBucket", LIST_VERSIONS = "ListBucketVersions",
        LIST_UPLOADS = "ListBucketMultipartUploads", LIST_PARTS = "ListMultipartUploadParts",
        GET_LOCATION = "GetBucketLocation", GET_VERSIONING = "GetBucketVersioning",
        GET_BUCKET_TAGS = "GetBucketTagging", GET_BUCKET_ACL = "GetBucketAcl", GET_CORS = "GetBucketCORS",
        GET_LIFECYCLE = "GetLifecycleConfiguration", GET_ENCRYPTION = "GetEncryptionConfiguration",
        GET_LOCK = "GetBucketObjectLockConfiguration", GET_OWNERSHIP = "GetBucketOwnershipControls",
        GET_ACCESS_BLOCK = "GetBucketPublicAccessBlock", GET_POLICY_STATUS = "GetBucketPolicyStatus";
    Write: PUT_OBJECT = "PutObject", DELETE_OBJECT = "DeleteObject", DELETE_VERSION = "DeleteObjectVersion",
        ABORT_UPLOAD = "AbortMultipartUpload",
        PUT_TAGS = "PutObjectTagging", PUT_VERSION_TAGS = "PutObjectVersionTagging",
        DELETE_TAGS = "DeleteObjectTagging", DELETE_VERSION_TAGS = "DeleteObjectVersionTagging",
        PUT_ACL = "PutObjectAcl", PUT_VERSION_ACL = "PutObjectVersionAcl",
        PUT_RETENTION = "PutObjectRetention";
    Manage: PUT_LEGAL_HOLD = "PutObjectLegalHold", BYPASS_GOVERNANCE = "BypassGovernanceRetention",
        GET_POLICY = "GetBucketPolicy", PUT_POLICY = "PutBucketPolicy", DELETE_POLICY = "DeleteBucketPolicy",
        PUT_VERSIONING = "PutBucketVersioning", PUT_BUCKET_TAGS = "PutBucketTagging",
        PUT_BUCKET_ACL = "PutBucketAcl", PUT_CORS = "PutBucketCORS",
        PUT_LIFECYCLE = "PutLifecycleConfiguration", PUT_ENCRYPTION = "PutEncryptionConfiguration",
        PUT_LOCK = "PutBucketObjectLockConfiguration";
    Own: PUT_ACCESS_BLOCK = "PutBucketPublicAccessBlock", DELETE_BUCKET = "DeleteBucket";
}

impl Action {
    pub(super) fn is_about_policy(self) -> bool {
        [Self::GET_POLICY, Self::PUT_POLICY, Self::DELETE_POLICY].contains(&self)
    }

    /// Returns the action that is needed in place of this one if the request names a version.
    pub(crate) fn on_version(self, names_version: bool) -> Self {
        let versioned = [
            (Self::GET_OBJECT, Self::GET_VERSION),
            (Self::GET_ATTRIBUTES, Self::GET_VERSION_ATTRIBUTES),
            (Self::GET_TAGS, Self::GET_VERSION_TAGS),
            (Self::GET_ACL, Self::GET_VERSION_ACL),
            (Self::DELETE_OBJECT, Self::DELETE_VERSION),
            (Self::PUT_TAGS, Self::PUT_VERSION_TAGS),
            (Self::DELETE_TAGS, Self::DELETE_VERSION_TAGS),
            (Self::PUT_ACL, Self::PUT_VERSION_ACL),
        ];
        let found = versioned.iter().find(|(plain, _)| names_version && *plain == self);
        found.map_or(self, |(_, versioned)| *versioned)
    }
}
