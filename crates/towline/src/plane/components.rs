//! The hidden subcommands that a plane's own processes run. Users do not type them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use towline_agent::{IdentityLocation, Options, PlaneOptions};
use towline_api::Period;
use towline_kube::ConfigSource;
use towline_plane::AgentSettings;
use towline_runtime::{Failure, files, yaml};

use crate::server::{self, Logging};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    #[command(hide = true, after_help = "Example:\n  towline plane run-part 1 etcd --version")]
    RunPart {
        parent: i32,
        program: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// Run a plane's agent, from the directory that holds the API server's files
    #[command(hide = true, after_help = "Example:\n  towline plane run-agent")]
    RunAgent(Logging),
}

pub(super) fn run(command: Command) -> Result<(), Failure> {
    let logging = match command {
        Command::RunPart { parent, program, flags } => {
            return Err(towline_plane::exec_component(parent, &program, &flags));
        }
        Command::RunAgent(logging) => logging,
    };
    let file = Path::new(AgentSettings::FILE);
    let settings: AgentSettings = yaml::read(&files::read_text(file)?)
        .map_err(|problem| files::Error::content(file, problem))?;
    let outbound = settings.outbound();
    let AgentSettings { token, hub, domain, etcd, further_etcd, egress, secret, .. } = settings;
    let options = Options {
        cluster: ConfigSource::file(AgentSettings::KUBECONFIG),
        plane: Some(PlaneOptions {
            egress: egress.into(),
            outbound,
            etcd: [vec![etcd], further_etcd].concat(),
            is_hub_local: secret.is_none(),
        }),
        identity_location: secret
            .map_or(IdentityLocation::Folder("identity".into()), IdentityLocation::PodsSecret),
        join: Some(token),
        hub,
        outer_ca: Some(PathBuf::from(AgentSettings::OUTER_CA)).filter(|file| file.exists()),
        allow_groups: None,
        admin_binding: true,
        cluster_domain: Some(domain),
        health_listen: None,
        // The drain is short, because the plane's API server is stopping too.
        drain_timeout: Period::from_secs(2),
    };
    server::run(&logging, tokio::runtime::Builder::new_current_thread(), async |stop| {
        towline_agent::run(options, stop).await
    })
}
