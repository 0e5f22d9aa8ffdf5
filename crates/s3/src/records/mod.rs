//! The records of the index, and their keys. This is a stored format.
//!
//! A value is JSON, in which a missing field has its default. A key starts with one byte for its kind:
//!
//! | byte | record | the rest of the key |
//! |---|---|---|
//! | `A` | the name of a credential's key | access key id |
//! | `B` | [`Bucket`] | name |
//! | `C` | [`Summary`] of an object's current version | bucket id, object key |
//! | `D` | [`Blob`] | blob id |
//! | `G` | an unused blob | time, blob id |
//! | `K` | [`AccessKey`] | name |
//! | `M` | [`Upload`] | bucket id, object key, upload id |
//! | `N` | the time of a null version that is not the newest | bucket id, object key |
//! | `P` | [`Part`] of an upload | upload id, part number |
//! | `T` | [`StoreUsage`] | store name |
//! | `U` | [`Usage`] | bucket id |
//! | `V` | [`Version`] | bucket id, object key, inverted time |
//! | `X` | [`Layout`], and other single records | name |
//! | `!` | the index's own state, which is not in the journal | see [`local`] |

mod access_key;
mod blob;
mod bucket;
mod key;
mod layout;
pub(crate) mod local;
mod object;

pub(crate) use self::access_key::{AccessKey, Credential};
pub(crate) use self::blob::{Blob, StoreUsage};
pub use self::bucket::{Access, ClaimRef, Quota, Versioning};
pub(crate) use self::bucket::{
    Bucket, DefaultRetention, Identity, ObjectLock, PublicAccessBlock, Tags, Usage,
};
pub(crate) use self::key::{Key, Records, Span, encode};
pub use self::layout::{Class, Placement};
pub(crate) use self::layout::{Layout, StoreEntry};
pub(crate) use self::object::{
    Algorithm, Attributes, Checksum, LockMode, Part, Retention, Summary, Upload, Version,
    object_key_in,
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
