//! Real components for tests, the demo and benchmarks: pinned [`programs`], a [`Cluster`], a [`Hub`], an
//! [`Agent`], [`Nginx`], [`Postgres`], an [`Issuer`] for CI jobs, an [`OidcProvider`] for people, a
//! [`FaultProxy`] that breaks connections, and a [`PrivateCluster`] behind a firewall. Each fixture ends
//! its processes when it is dropped.
//!
//! Nothing that ships depends on this crate.

mod cluster;
mod collector;
mod control_plane;
mod crowdsec;
pub mod current_etcd;
mod fake_api_server;
mod far_line;
mod fault_proxy;
pub mod gateway_api;
mod git_server;
mod gitea;
mod go_module;
mod http;
mod image;
pub mod informer;
mod issuer;
mod knot;
mod kube_env;
mod machine;
mod machine_room;
mod mmdb;
mod modsecurity;
mod netns;
mod nginx;
mod node;
mod node_images;
mod oidc_provider;
mod pebble;
mod pgbouncer;
mod pinned_images;
mod postgres;
mod private_cluster;
mod process;
pub mod programs;
mod registry;
mod router;
mod run;
mod s3;
pub mod sample;
mod shell;
mod signer;
mod single_node_cluster;
mod sshd;
mod towline;
mod valkey;

pub use cluster::{Cluster, scratch};
pub use collector::Collector;
pub use control_plane::ControlPlane;
pub use crowdsec::CrowdSec;
pub use fake_api_server::FakeApiServer;
pub use far_line::{FarLine, LineShape};
pub use fault_proxy::FaultProxy;
pub use git_server::{GitServer, WorkTree};
pub use gitea::Gitea;
pub use http::{Http, PendingRequest, Reply};
pub use image::{Archive, Image};
pub use issuer::Issuer;
pub use knot::Knot;
pub use kube_env::KubeEnv;
pub use machine::Machine;
pub use machine_room::MachineRoom;
pub use mmdb::mmdb;
pub use modsecurity::{Crs, DEBIAN_CRS, ModSecurity};
pub use netns::Netns;
pub use nginx::{Nginx, ServerCertificate};
pub use node::Node;
pub use oidc_provider::OidcProvider;
pub use pebble::Pebble;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use private_cluster::PrivateCluster;
pub use process::Process;
pub use registry::Registry;
pub use router::{Neighbour, Router, RouterKind};
pub use run::{
    Output, Run, RunningCommand, command, eventually, is_root, listening, peak_resident_kib,
    resident_kib, signal,
};
pub use rustix::process::Signal;
pub use s3::{S3Client, S3Reply, S3Service};
pub use shell::Shell;
pub use signer::Signer;
pub use single_node_cluster::SingleNodeCluster;
pub use sshd::Sshd;
pub use towline::{Agent, Hub};
pub use towline_plane::{CertificateSubject, free_port};
pub use valkey::Valkey;
