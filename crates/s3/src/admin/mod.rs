//! The API by which `towline s3` manages buckets, keys, stores and classes.
//!
//! It is one route on the S3 port, `POST /?towline-admin`, whose body is a [`Call`] in JSON. A request is
//! signed like any other, with an administrator's key.

mod client;
mod env_file;
mod handler;
mod messages;
mod status;

pub use self::client::{Client, ClientError};
pub use self::env_file::Environment;
pub(crate) use self::env_file::{AdminFile, FILE_NAME};
pub(crate) use self::handler::Handler;
pub use self::messages::{
    BucketInfo, Call, ClassInfo, IssuedKey, KeyInfo, Limit, PassInfo, Problem, Status, StoreInfo,
    StoreState,
};
pub(crate) use self::status::{Notices, status};

const QUERY: &str = "towline-admin";
