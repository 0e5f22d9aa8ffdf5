//! Fetching sources: Git commits, OCI artifacts, Helm charts and single files.
//!
//! A [`Remote`] names a source. A [`Fetcher`] asks it for its version, and downloads that version as a
//! [`Checkout`], which is a temporary directory. Each kind of source implements the trait `Source`. All calls
//! block, except those of [`ssh`], which logs in to a server. This crate knows nothing about addons, the hub or Kubernetes.

mod access;
mod address;
mod archive;
mod chart_repository;
mod checkout;
mod download;
mod error;
mod fetcher;
mod file;
mod git;
mod http;
mod limits;
mod local_logins;
mod oci;
mod remote;
mod source;
pub mod ssh;

pub use access::Memory;
pub use checkout::Checkout;
pub use download::download;
pub use error::Error;
pub use fetcher::Fetcher;
pub use git::ssh::check_login as check_ssh_login;
pub use remote::Remote;
