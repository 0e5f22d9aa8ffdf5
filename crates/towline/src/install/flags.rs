//! The flags of `towline install`. Each that is an option is serialised under the chart's name for it.

use std::path::PathBuf;
use std::str::FromStr;

use clap::value_parser;
use serde::{Serialize, Serializer};
use towline_api::{
    ClusterName, Domain, Group, HubUrl, Image, Invalid, LabelKey, LabelValue, ObjectName, Period,
    Quantity,
};
use towline_install::hub::Database;
use towline_install::{Changes, Part, Variable, agent, hub};
use towline_pki::Certificate;
use towline_runtime::{Failure, files};

use super::{Place, variables};
use crate::agent::{allowed_group, join_token};
use crate::{cluster, output, storage};

pub(super) fn pair<K: FromStr<Err = Invalid>, V: FromStr<Err: std::fmt::Display>>(
    text: &str,
) -> Result<(K, V), Invalid> {
    let (key, value) = text.split_once('=').ok_or_else(|| Invalid::new("write it as KEY=VALUE"))?;
    Ok((key.parse()?, value.parse().map_err(|problem: V::Err| Invalid::new(problem.to_string()))?))
}

pub(super) fn as_map<K: Serialize, V: Serialize, S: Serializer>(
    pairs: &[(K, V)],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Common {
    /// The image to run; none is published, so push your own [default: towline:VERSION]
    #[arg(long, value_name = "REF")]
    image: Option<Image>,
    /// A Secret in the namespace, for pulling it
    #[arg(long, value_name = "NAME", alias = "pull-secret")]
    image_pull_secret: Option<ObjectName>,
    /// A variable for the pods, such as TOWLINE_KEEPALIVE=5s; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::<Variable, String>)]
    #[serde(serialize_with = "as_map")]
    env: Vec<(Variable, String)>,
    /// A Secret whose keys become variables, such as an HTTPS_PROXY with a password
    #[arg(long, value_name = "NAME")]
    env_secret: Option<ObjectName>,
    /// Run only on nodes with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = cluster::label)]
    #[serde(serialize_with = "as_map")]
    node_selector: Vec<(LabelKey, LabelValue)>,
    /// Drop an earlier run's option, as in --unset ingress-host or --unset env=NAME
    #[arg(long, value_name = "OPTION", value_delimiter = ',')]
    #[serde(skip)]
    unset: Vec<String>,
    /// Take over objects of these names that helm or kubectl made
    #[arg(long)]
    #[serde(skip)]
    pub(super) adopt: bool,
    /// Print the objects as YAML, and change nothing
    #[arg(long)]
    #[serde(skip)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub(super) place: Place,
    /// For each wait
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[serde(skip)]
    pub(super) timeout: Period,
}

/// What the two ends of a link have.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Linked {
    /// How many pods run [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=7))]
    replicas: Option<u8>,
    /// The cluster's DNS domain [default: found in the cluster]
    #[arg(long, value_name = "DOMAIN")]
    cluster_domain: Option<Domain>,
    /// The private CA that clients see at the hub's URL, if a load balancer ends TLS there
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    outer_ca: Option<PathBuf>,
}

impl Linked {
    fn complete(&self, mut changes: Changes) -> Result<Changes, Failure> {
        if let Some(path) = &self.outer_ca {
            let pem = Certificate::bundle(&files::read_certificates(path)?);
            changes.set.insert("outerCa".to_owned(), pem.into());
        }
        Ok(changes)
    }
}

impl Common {
    /// `all` is the whole of the flags, with these among them.
    pub(super) fn changes(&self, part: Part, all: &impl Serialize) -> Result<Changes, Failure> {
        variables::check(part, &self.env)?;
        let set = serde_json::from_value::<serde_json::Map<_, _>>(serde_json::json!(all))
            .map_err(Failure::failed)?;
        Ok(Changes { set, unset: self.unset.clone() })
    }
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HubArgs {
    /// Where agents and clients reach it [default: its Ingress, its load balancer, or its Service]
    #[arg(long)]
    url: Option<HubUrl>,
    /// A kubernetes.io/tls Secret with the certificate for that URL [default: the hub's own]
    #[arg(long, value_name = "NAME")]
    tls_secret: Option<ObjectName>,
    /// Make an Ingress for this host, in place of a load balancer
    #[arg(long, value_name = "HOST")]
    ingress_host: Option<Domain>,
    /// [default: the cluster's]
    #[arg(long, value_name = "NAME")]
    ingress_class: Option<ObjectName>,
    /// May be repeated
    #[arg(long = "ingress-annotation", value_name = "KEY=VALUE", value_parser = pair::<LabelKey, String>)]
    #[serde(serialize_with = "as_map")]
    ingress_annotations: Vec<(LabelKey, String)>,
    /// For the load balancer; may be repeated
    #[arg(long = "service-annotation", value_name = "KEY=VALUE", value_parser = pair::<LabelKey, String>)]
    #[serde(serialize_with = "as_map")]
    service_annotations: Vec<(LabelKey, String)>,
    /// Give its Service an address inside the cluster only
    #[arg(long)]
    disable_load_balancer: bool,
    /// Listen on this port of every node, in place of a load balancer
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    node_port: Option<u16>,
    /// The size of its volume [default: 5Gi]
    #[arg(long, value_name = "SIZE")]
    db_volume_size: Option<Quantity>,
    /// Of its volume [default: the cluster's]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<ObjectName>,
    /// A postgres:// URL, in place of a volume; keep one with a password in the variable
    // It is read as text, since clap would print a value that it refused.
    #[arg(long, env = "TOWLINE_DATABASE", value_name = "URL", hide_env_values = true)]
    #[serde(skip)]
    database: Option<String>,
    /// A Secret of yours whose key "url" is that URL
    #[arg(long, value_name = "NAME", conflicts_with = "database")]
    database_secret: Option<ObjectName>,
    /// Change between a volume and a database, now that you have moved the data
    #[arg(long)]
    #[serde(skip)]
    data_moved: bool,
    #[command(flatten)]
    #[serde(flatten)]
    linked: Linked,
    #[command(flatten)]
    #[serde(flatten)]
    pub(super) common: Common,
}

impl HubArgs {
    pub(super) fn wanted(&self) -> Result<hub::Wanted, Failure> {
        self.database.as_deref().and_then(storage::exposure).into_iter().for_each(output::warning);
        let secret = storage::passphrase(("", None), "TOWLINE_HUB_SECRET")?
            .map(|secret| secret.expose().to_owned());
        Ok(hub::Wanted {
            changes: self.linked.complete(self.common.changes(Part::Hub, self)?)?,
            database: self.database.clone().map(|url| Database { url, secret }),
            is_data_moved: self.data_moved,
            adopt: self.common.adopt,
        })
    }
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentArgs {
    /// The cluster's name on the hub
    #[arg(long, value_name = "CLUSTER")]
    name: Option<ClusterName>,
    /// A label for the cluster there; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = cluster::label)]
    #[serde(skip)]
    labels: Vec<(LabelKey, LabelValue)>,
    /// Dial this URL, in place of the hub's own
    #[arg(long, value_name = "URL")]
    hub: Option<HubUrl>,
    /// Do not bind towline:admins and towline:addons to cluster-admin
    #[arg(long)]
    no_admin_binding: bool,
    /// Serve only callers in these groups, and pass on no other group
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',', value_parser = allowed_group)]
    allow_groups: Option<Vec<Group>>,
    /// Enrol afresh: with another hub, under another name, or in place of that name's agent
    #[arg(long)]
    #[serde(skip)]
    rejoin: bool,
    #[command(flatten)]
    #[serde(flatten)]
    linked: Linked,
    #[command(flatten)]
    #[serde(flatten)]
    pub(super) common: Common,
}

impl AgentArgs {
    pub(super) fn wanted(&self) -> Result<agent::Wanted, Failure> {
        Ok(agent::Wanted {
            changes: self.linked.complete(self.common.changes(Part::Agent, self)?)?,
            join: join_token(None)?,
            labels: cluster::each_once(self.labels.clone())?,
            rejoin: self.rejoin,
            adopt: self.common.adopt,
        })
    }
}
