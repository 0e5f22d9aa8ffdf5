//! The flags that the subcommands of `towline install` share. Each flag that is an option is serialised
//! under the chart's name for it.

use std::path::PathBuf;

use clap::value_parser;
use serde::{Serialize, Serializer};
use towline_api::{Domain, Image, LabelKey, LabelValue, ObjectName, Period};
use towline_install::{OptionChanges, Part, Variable};
use towline_pki::Certificate;
use towline_runtime::{Failure, files};

use super::env;
use super::target::TargetArgs;
use crate::flag_value::{self, key_value};

pub(super) fn as_map<K: Serialize, V: Serialize, S: Serializer>(
    pairs: &[(K, V)],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SharedArgs {
    /// The towline image to run; no image is published, so push your own [default: towline:VERSION]
    #[arg(long, value_name = "REF")]
    image: Option<Image>,
    /// A Secret in the component's namespace, with the credentials to pull the image
    #[arg(long, value_name = "NAME", alias = "pull-secret")]
    image_pull_secret: Option<ObjectName>,
    /// An environment variable for the pods, such as TOWLINE_KEEPALIVE=5s; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = key_value::<Variable>)]
    #[serde(serialize_with = "as_map")]
    env: Vec<(Variable, String)>,
    /// A Secret whose keys become environment variables of the pods, such as an HTTPS_PROXY with a
    /// password
    #[arg(long, value_name = "NAME")]
    env_secret: Option<ObjectName>,
    /// Run the pods only on nodes with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = flag_value::label)]
    #[serde(serialize_with = "as_map")]
    node_selector: Vec<(LabelKey, LabelValue)>,
    /// Remove an option that an earlier run set, as in --unset ingress-host or --unset env=NAME
    #[arg(long, value_name = "OPTION", value_delimiter = ',')]
    #[serde(skip)]
    unset: Vec<String>,
    /// Take over existing objects with the same names, which Helm or kubectl created
    #[arg(long)]
    #[serde(skip)]
    pub(super) adopt: bool,
    /// Print the objects as YAML, and change nothing
    #[arg(long)]
    #[serde(skip)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub(super) location: TargetArgs,
    /// How long each wait of the installation may take, such as the wait for the pods to be ready
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[serde(skip)]
    pub(super) timeout: Period,
}

/// The flags that the hub and the agent share.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LinkArgs {
    /// How many pods to run [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=7))]
    replicas: Option<u8>,
    /// The cluster's DNS domain [default: detected in the cluster]
    #[arg(long, value_name = "DOMAIN")]
    cluster_domain: Option<Domain>,
    /// A PEM file with the private CA of the certificate at the hub's URL, if a load balancer terminates
    /// TLS there
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    outer_ca: Option<PathBuf>,
}

impl LinkArgs {
    pub(super) fn with_outer_ca(
        &self,
        mut changes: OptionChanges,
    ) -> Result<OptionChanges, Failure> {
        if let Some(path) = &self.outer_ca {
            let pem = Certificate::bundle(&files::read_certificates(path)?);
            changes.set.insert("outerCa".to_owned(), pem.into());
        }
        Ok(changes)
    }
}

impl SharedArgs {
    /// Returns the options that this run sets and unsets. `all` holds all the command's flags, including
    /// `self`.
    pub(super) fn changes(
        &self,
        part: Part,
        all: &impl Serialize,
    ) -> Result<OptionChanges, Failure> {
        env::check(part, &self.env)?;
        let set = serde_json::from_value::<serde_json::Map<_, _>>(serde_json::json!(all))
            .map_err(Failure::failed)?;
        Ok(OptionChanges { set, unset: self.unset.clone() })
    }
}
