//! An S3 service over folders and clouds.
//!
//! [`serve`] runs a replica, [`rebuild`] makes its index again, and a [`Client`] manages it. Its modules are
//! layers, each of which uses only those before it:
//!
//! | layer | modules | job |
//! |---|---|---|
//! | values | `names`, `size`, `store_url`, `limits`, `crypto`, `xml` | |
//! | records | `database`, `records`, `checksum` | One ordered table, and what is in it |
//! | durability | `store`, `journal`, `index`, `storage`, `blob` | Files in stores, and changes that survive |
//! | rules | `catalog`, `policy`, `lifecycle` | What each operation does, and who may do it |
//! | work | `maintenance`, `protocol`, `admin`, `claims` | Repairs, the S3 API, the admin API, Kubernetes |
//! | process | `server` | Starting, listening and stopping |
//!
//! This crate does not know the hub or the terminal.

pub mod admin;
mod blob;
mod buffers;
mod catalog;
mod checksum;
mod claims;
mod crypto;
mod database;
mod endpoint;
mod index;
mod journal;
mod lifecycle;
mod limits;
mod maintenance;
mod metrics;
mod names;
mod policy;
mod protocol;
mod records;
mod server;
mod size;
mod storage;
mod store;
mod store_url;
#[cfg(test)]
mod tests;
mod xml;

pub use admin::Client;
pub use claims::ClaimsOptions;
pub use crypto::MasterKey;
pub use endpoint::Endpoint;
pub use names::{BucketName, ClassName, KeyName, StoreName};
pub use records::{Access, ClaimRef, Class, Placement, Quota, Versioning};
pub use server::{Options, Rebuilt, StorageOptions, Tls, rebuild, serve};
pub use size::Size;
pub use store_url::{StoreSpec, StoreUrl};
