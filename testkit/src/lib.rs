//! Real parts for tests, the demo and benchmarks: pinned [`programs`], a [`Cluster`], a [`Hub`], an
//! [`Agent`], [`Nginx`], [`Postgres`], an [`Issuer`] for jobs and a [`Provider`] for people, a [`Wire`] that
//! breaks, and a whole private [`Site`]. Each ends its processes when it is dropped.
//!
//! Nothing that ships depends on this crate.

mod cluster;
mod http;
mod image;
mod island;
mod issuer;
mod modsecurity;
mod netns;
mod nginx;
mod node;
mod pebble;
mod pgbouncer;
mod plane;
mod postgres;
mod process;
pub mod programs;
mod provider;
mod run;
pub mod sample;
mod signer;
mod site;
mod stock;
mod towline;
mod upstream;
mod valkey;
mod wire;

pub use cluster::{Cluster, Via, scratch};
pub use http::{Http, Reply, Sent};
pub use image::{Archive, Image};
pub use island::Island;
pub use issuer::Issuer;
pub use modsecurity::{Crs, DEBIAN_CRS, ModSecurity};
pub use netns::Netns;
pub use nginx::{Nginx, ServerCertificate};
pub use node::Node;
pub use pebble::Pebble;
pub use pgbouncer::PgBouncer;
pub use plane::BarePlane;
pub use postgres::Postgres;
pub use process::Process;
pub use provider::Provider;
pub use run::{
    Output, Run, Running, command, eventually, is_root, listening, peak_resident_kib, resident_kib,
    signal,
};
pub use rustix::process::Signal;
pub use signer::Signer;
pub use site::Site;
pub use towline::{Agent, Hub};
pub use towline_plane::{CertificateSubject, free_port};
pub use upstream::Upstream;
pub use valkey::Valkey;
pub use wire::Wire;
