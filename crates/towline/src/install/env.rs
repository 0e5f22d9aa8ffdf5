//! Checks the values of `--env` against the flags of the component that will read them.

use std::collections::BTreeMap;

use clap::Args;
use towline_api::closest_match;
use towline_install::{Part, Variable};
use towline_runtime::Failure;

use crate::{agent, balancer, edge, hub, s3};

/// The variables that `--env` may not set. Each has its own flag in `towline install`, or the component's
/// other objects depend on it.
const RESERVED: [&str; 22] = [
    "ADMIN_SECRET",
    "ALLOW_GROUPS",
    "CLUSTER_DOMAIN",
    "CONTEXT",
    "DATABASE",
    "HEALTH_LISTEN",
    "HUB",
    "JOIN_FILE",
    "KUBECONFIG",
    "LISTEN",
    "METRICS_LISTEN",
    "NAMESPACE",
    "NO_ADMIN_BINDING",
    "OUTER_CA",
    "REPLICA_IP",
    "REPLICA_LISTEN",
    "SEAL_SECRET",
    "SECRET",
    "SERVICE",
    "TLS_CERT",
    "TLS_KEY",
    "URL",
];

/// How the names of the variables end that hold a cloud's secrets. A store's own variables have a prefix.
const CLOUD_SECRETS: [&str; 9] = [
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_SAS_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_TOKEN",
    "CLIENT_SECRET",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
];

fn reserved_by(part: Part) -> &'static [&'static str] {
    match part {
        Part::Hub => &[],
        Part::Agent => &["DATA_DIR"],
        Part::Edge => {
            &["CLASS", "DEFAULT_CLASS", "HTTP", "HTTPS", "PUBLISH_ADDRESS", "PUBLISH_SERVICE"]
        }
        Part::Balancer => &[
            "ANNOUNCE",
            "ASN",
            "CLASS",
            "DEFAULT_CLASS",
            "IGNORE_EXCLUDE_LABEL",
            "INTERFACE",
            "METALLB_NAMESPACE",
            "NODE_NAME",
            "PEER",
            "POOL",
        ],
        Part::S3 => &[
            "ACCESS_LOG",
            "CLAIMS",
            "DATA_DIR",
            "ENDPOINT_URL",
            "FLEET_KUBECONFIG",
            "MASTER_KEY_FILE",
            "MASTER_KEY_SECRET",
            "PLAIN_HTTP",
            "STORE",
            "TLS_CA",
        ],
    }
}

/// Checks the variables of `--env`. A pod would reject an invalid value only when it starts, and would
/// ignore a misspelt name.
pub(super) fn check(part: Part, given: &[(Variable, String)]) -> Result<(), Failure> {
    let server = server_command(part);
    let flags: BTreeMap<_, _> =
        server.get_arguments().filter_map(|flag| Some((flag.get_env()?.to_str()?, flag))).collect();
    for (name, value) in given {
        let refuse = |problem: &dyn std::fmt::Display| {
            Err(Failure::input(format!("--env {name}: {problem}")))
        };
        let is_secret = [
            "TOWLINE_JOIN",
            "TOWLINE_HUB_SECRET",
            "TOWLINE_PASSPHRASE",
            "TOWLINE_PLANE_BACKUP_KEY",
            "TOWLINE_REDIS",
            edge::integrations::CROWDSEC_KEY,
            edge::integrations::ACME_DNS_KEY,
            edge::integrations::OTLP_HEADERS,
            "TOWLINE_MASTER_KEY",
        ]
        .contains(&name.as_str())
            || CLOUD_SECRETS.iter().any(|ending| name.as_str().ends_with(ending))
            || name.as_str().to_uppercase().ends_with("_PROXY") && value.contains('@');
        if is_secret {
            return refuse(
                &"it would be kept in plain sight; put it in a Secret, and name that with --env-secret",
            );
        }
        let Some(rest) = name.as_str().strip_prefix("TOWLINE_") else { continue };
        if part == Part::S3 && rest.starts_with("STORE_") {
            continue;
        }
        let Some(flag) = flags.get(name.as_str()) else {
            let suggestion = closest_match(name.as_str(), flags.keys().copied())
                .map(|suggestion| format!("; did you mean {suggestion}?"));
            return refuse(&format_args!(
                "the {part} has no such setting{}",
                suggestion.unwrap_or_default()
            ));
        };
        if RESERVED.contains(&rest) || reserved_by(part).contains(&rest) {
            return refuse(&"towline install sets that itself, by its own flags");
        }
        if let Some(cause) = value_error(flag, value) {
            return refuse(&cause);
        }
    }
    Ok(())
}

/// Checks the values of an `install` flag that is passed on to the component's flag of the same name.
pub(super) fn check_flag(part: Part, name: &str, values: &[String]) -> Result<(), Failure> {
    let server = server_command(part);
    let flags = server.get_arguments().filter(|flag| flag.get_long() == Some(name));
    let cause =
        flags.flat_map(|flag| values.iter().filter_map(|value| value_error(flag, value))).next();
    cause.map_or(Ok(()), |cause| Err(Failure::input(format!("--{name}: {cause}"))))
}

/// Describes the flags of the command that the component's pods run.
fn server_command(part: Part) -> clap::Command {
    let augment = match part {
        Part::Hub => hub::Command::augment_args,
        Part::Agent => agent::Args::augment_args,
        Part::Edge => edge::Command::augment_args,
        Part::Balancer => balancer::Command::augment_args,
        Part::S3 => s3::ServeArgs::augment_args,
    };
    augment(clap::Command::new("server"))
}

/// Returns the reason why `flag` would reject `value`, or `None` if the value is valid.
fn value_error(flag: &clap::Arg, value: &str) -> Option<String> {
    let alone = clap::Arg::new("value")
        .allow_hyphen_values(true)
        .value_parser(flag.get_value_parser().clone());
    let error = clap::Command::new("").arg(alone).try_get_matches_from(["", value]).err()?;
    let cause = std::error::Error::source(&error);
    Some(cause.map_or("it is not a value that this takes".to_owned(), ToString::to_string))
}
