//! `towline doctor`

use std::path::PathBuf;

use towline_api::link::path_test::PathTest;
use towline_api::{Domain, HubUrl, Period};
use towline_client::Settings;
use towline_install::doctor::{self, Check, CheckStatus, DoctorOptions};
use towline_kube::ConfigSource;
use towline_runtime::{Failure, env_var, files, yaml};

use crate::agent::join_token;
use crate::flag_value::{FlagError, period_between};
use crate::install::TargetArgs;
use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  towline doctor
  towline doctor --hub https://hub.example.com --idle-time 2m

  # Check the path from the agent's pod
  kubectl exec -n towline deployment/towline-agent -- towline doctor

The hub's URL comes from --hub, TOWLINE_JOIN, your config or the installed agent, in that order.
It exits with 1 if a check fails.";

/// Check each step from your kubeconfig to the hub, and suggest a fix for the first step that fails
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    location: TargetArgs,
    /// The URL of the hub to check [default: from TOWLINE_JOIN, your config or the installed agent]
    #[arg(long, env = "TOWLINE_HUB", value_name = "URL", alias = "url")]
    hub: Option<HubUrl>,
    /// A PEM file with another CA to trust at the hub's URL
    #[arg(long, env = "TOWLINE_OUTER_CA", value_name = "FILE")]
    outer_ca: Option<PathBuf>,
    /// The DNS domain that you expect the cluster to have; it is compared with the detected domain
    #[arg(long, env = "TOWLINE_CLUSTER_DOMAIN", value_name = "DOMAIN")]
    cluster_domain: Option<Domain>,
    /// How long to leave a response idle, to detect idle timeouts; 0 skips that check [default: slightly
    /// longer than the hub's --keepalive]
    #[arg(long, value_name = "DURATION", value_parser = idle_time)]
    idle_time: Option<Period>,
    #[command(flatten)]
    format: Format,
}

fn idle_time(text: &str) -> Result<Period, FlagError> {
    period_between(text, Period::from_secs(0), PathTest::MAX_TIME)
}

fn check_title(check: &Check) -> String {
    output::json_name(&check.name)
        .chars()
        .flat_map(|c| [c.is_uppercase().then_some(' '), c.to_lowercase().next()])
        .flatten()
        .collect()
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    let mut outer_ca = towline_client::given_ca()?;
    if let Some(path) = &args.outer_ca {
        outer_ca.extend(files::read_certificates(path)?);
    }
    let url = env_var("TOWLINE_URL")
        .map(|url| url.parse().map_err(|problem| Failure::input(format!("TOWLINE_URL: {problem}"))))
        .transpose()?;
    let has_file = towline_client::config_path().is_ok_and(|path| path.exists());
    // A URL is enough to check the path to the hub, so a missing config is not an error.
    let config = Settings::if_any().or_else(|failure| {
        if has_file || env_var("TOWLINE_TOKEN").is_some() { Err(failure) } else { Ok(None) }
    });
    // In a hub's own pod, the config is `admin.yaml` in the data directory.
    let admin_config = env_var("TOWLINE_DATA_DIR")
        .and_then(|folder| files::read_text(&PathBuf::from(folder).join("admin.yaml")).ok());
    let config = match (config, admin_config.and_then(|text| yaml::read(&text).ok())) {
        (Ok(None), Some(own)) => Settings::from_config(own).map(Some).map_err(Failure::input),
        (config, _) => config,
    };
    let source = args.location.connection.source();
    let target = match &source {
        Err(_) if !args.location.connection.is_given() => None,
        _ => Some(args.location.target(Period::from_secs(30)).await),
    };
    let options = DoctorOptions {
        target,
        is_in_pod: matches!(source, Ok(ConfigSource::Pod)),
        cluster_domain: args.cluster_domain,
        hub: args.hub.or(url),
        config,
        join: join_token(None)?,
        outer_ca,
        idle_time: args.idle_time,
    };
    let show = |check: &Check| {
        let line = format!(
            "{:<8} {:<15} {}",
            output::json_name(&check.verdict.status),
            check_title(check),
            check.verdict.message
        );
        let fix = check
            .verdict
            .fix
            .iter()
            .filter(|_| check.verdict.status == CheckStatus::Warning)
            .map(|fix| format!("{:<24} {fix}", ""));
        if !args.format.is_json() {
            let _ = output::lines([line].into_iter().chain(fix));
        }
    };
    let report = doctor::run_checks(options, &show).await;
    if args.format.is_json() {
        output::json(&report)?;
    }
    let Some(first) =
        report.checks.iter().find(|check| check.verdict.status == CheckStatus::Failed)
    else {
        return Ok(());
    };
    let pods = report
        .checks
        .last()
        .filter(|last| last.name != first.name && last.verdict.status == CheckStatus::Failed);
    let fix = first.verdict.fix.iter().map(|fix| format!("Fix: {fix}"));
    let fix = fix
        .chain(pods.map(|pods| format!("It may come of this: {}", pods.verdict.message)))
        .collect();
    Err(Failure {
        excerpt: fix,
        ..Failure::failed(format!("{}: {}", check_title(first), first.verdict.message))
    })
}
