//! The flags of `towline hub` that concern planes.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use towline_api::{Image, Period};
use towline_hub::PlaneOptions;
use towline_runtime::Failure;

use crate::flag_value::{FlagError, TEN_YEARS, a_second_or_more, period_between};
use crate::storage;

#[derive(clap::Args)]
#[command(next_help_heading = "Planes")]
#[group(id = "planes")]
pub(super) struct PlaneArgs {
    /// A directory with the programs of one Kubernetes version, for local planes; may be repeated
    /// [default: the programs on PATH]
    #[arg(long, env = "TOWLINE_PLANE_PROGRAMS", value_name = "DIR", value_delimiter = ':')]
    plane_programs: Vec<PathBuf>,
    /// The IPv4 address of this machine at which workers reach local planes [default: the address of
    /// --listen, or else loopback]
    #[arg(long, env = "TOWLINE_PLANE_ADDRESS", value_name = "IP", value_parser = plane_address)]
    plane_address: Option<Ipv4Addr>,
    /// How many local planes may run at once; hibernated planes do not count [default: one for each 700
    /// MiB of memory]
    #[arg(long, env = "TOWLINE_MAX_LOCAL_PLANES", value_name = "N")]
    max_local_planes: Option<u16>,
    /// The towline image that the agents of hosted planes run [default: towline:VERSION]
    #[arg(long, env = "TOWLINE_PLANE_IMAGE", value_name = "REF")]
    plane_image: Option<Image>,
    /// Where to store plane backups: a directory, or s3://BUCKET/PREFIX with the AWS_* variables [default:
    /// DIR/plane-backups]
    #[arg(long, env = "TOWLINE_PLANE_BACKUPS", value_name = "PLACE", hide_env_values = true)]
    plane_backups: Option<String>,
    /// A file with the key that encrypts plane backups; or put the key in TOWLINE_PLANE_BACKUP_KEY
    /// [default: DIR/plane-backup.key, which the first backup generates]
    #[arg(
        long,
        env = "TOWLINE_PLANE_BACKUP_KEY_FILE",
        value_name = "FILE",
        hide_env_values = true
    )]
    plane_backup_key_file: Option<PathBuf>,
    /// How long the certificates of a plane's components are valid; the hub renews them after two thirds
    /// of that time, which restarts the components
    #[arg(long, env = "TOWLINE_PLANE_CERT_TTL", value_name = "DURATION", default_value = "365d", value_parser = certificate_ttl)]
    plane_cert_ttl: Period,
    /// How long each step may take when the hub creates or changes a plane
    #[arg(long, env = "TOWLINE_PLANE_STEP_TIMEOUT", value_name = "DURATION", default_value = "10m", value_parser = a_second_or_more)]
    plane_step_timeout: Period,
}

fn plane_address(text: &str) -> Result<Ipv4Addr, FlagError> {
    let address =
        text.parse().ok().filter(|ip: &Ipv4Addr| !ip.is_unspecified() && !ip.is_loopback());
    address.ok_or(FlagError::PlaneAddress)
}

fn certificate_ttl(text: &str) -> Result<Period, FlagError> {
    period_between(text, Period::from_secs(30), TEN_YEARS)
}

impl PlaneArgs {
    pub(super) fn read(self) -> Result<PlaneOptions, Failure> {
        Ok(PlaneOptions {
            programs: self.plane_programs,
            address: self.plane_address,
            max_local: self.max_local_planes,
            image: self.plane_image.unwrap_or_else(Image::of_this_release),
            backups: self.plane_backups,
            backup_key: storage::secret_from::<towline_pki::Passphrase>(
                "--plane-backup-key-file",
                self.plane_backup_key_file.as_deref(),
                "TOWLINE_PLANE_BACKUP_KEY",
            )?,
            certificate_ttl: self.plane_cert_ttl,
            step_timeout: self.plane_step_timeout,
        })
    }
}
