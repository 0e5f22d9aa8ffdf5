//! `towline fleet get`

mod listing;
mod watching;

use towline_api::objects::Selector;
use towline_api::v1::FleetMember;
use towline_api::{ClusterName, Namespace, Period};
use towline_client::Client;
use towline_fleet::{Namespaces, PrintOptions, Query, Target};
use towline_ready::ExpressionError;
use towline_runtime::{Failure, raise_open_file_limit};

use crate::executor::with_hub;
use crate::flag_value::a_second_or_more;

const HELP: &str = "\
Each cluster is asked as you, so its RBAC decides what you see. A cluster that fails, refuses or sleeps is named on
stderr, and is not woken.

Examples:
  towline fleet get nodes
  towline fleet get deployment coredns -n kube-system --clusters env=prod -o wide
  towline fleet get pods -A --filter 'spec.containers.exists(c, c.image.contains(\"log4j\"))'
  towline fleet get pods -A --field-selector status.phase=Pending --watch

Exit codes: 0 every cluster answered, 1 a name or a kind is in no cluster, 2 bad input, 4 a cluster did not answer";

/// Ask every cluster at once
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  towline fleet get pods -A --clusters env=prod")]
pub(crate) enum Command {
    /// List or watch objects in every cluster that you reach, as `kubectl get` does in one
    #[command(after_help = HELP)]
    Get(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The objects: KIND[,KIND], KIND NAME..., or KIND/NAME...
    #[arg(value_name = "KIND [NAME]", required = true)]
    objects: Vec<String>,
    /// Ask only the clusters whose labels match this selector
    #[arg(long = "clusters", value_name = "SELECTOR")]
    cluster_selector: Option<Selector>,
    /// Ask only the cluster with this name; may be repeated
    #[arg(long = "cluster", alias = "context", value_name = "CLUSTER", value_delimiter = ',')]
    cluster_names: Vec<ClusterName>,
    /// The namespace of the objects [default: your namespace in each cluster, or else default]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Look in every namespace
    #[arg(short = 'A', long, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    all_namespaces: bool,
    /// Show the objects that match this label selector
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Show the objects that match this field selector
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    /// Show the objects for which this CEL expression over self, metadata, spec, status and data is true
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// The output format: table, wide, name, json, yaml, jsonpath=TEMPLATE or custom-columns=TITLE:PATH,...
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: String,
    /// Sort by the field at this JSONPath, such as .metadata.creationTimestamp [default: by cluster]
    #[arg(long, value_name = "PATH", conflicts_with = "watch")]
    sort_by: Option<String>,
    /// Show this label as a column; may be repeated
    #[arg(short = 'L', long, value_name = "KEY", value_delimiter = ',')]
    label_columns: Vec<String>,
    /// Show all labels as the last column
    #[arg(long)]
    show_labels: bool,
    /// Keep managedFields in JSON and YAML
    #[arg(long)]
    show_managed_fields: bool,
    /// Leave out the titles of a table
    #[arg(long, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    no_headers: bool,
    /// Do not fail for a name that is in no cluster
    #[arg(long, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    ignore_not_found: bool,
    /// After the list, print each change, until the command is stopped
    #[arg(short, long)]
    watch: bool,
    /// With --watch, say whether each object was added, modified or deleted
    #[arg(long, requires = "watch")]
    output_watch_events: bool,
    /// The time in which every cluster must have answered
    #[arg(long, alias = "request-timeout", value_name = "DURATION", default_value = "30s", value_parser = a_second_or_more)]
    timeout: Period,
}

fn expression<T: std::str::FromStr<Err = ExpressionError>>(
    flag: &str,
    text: Option<&str>,
) -> Result<Option<T>, Failure> {
    text.map(str::parse)
        .transpose()
        .map_err(|error: ExpressionError| error.into_failure(format_args!("in {flag}")))
}

impl Args {
    fn print_options(&self) -> Result<PrintOptions, Failure> {
        Ok(PrintOptions {
            format: self.output.parse()?,
            has_titles: !self.no_headers,
            shows_namespaces: self.all_namespaces,
            shows_labels: self.show_labels,
            label_columns: self.label_columns.clone(),
            shows_managed_fields: self.show_managed_fields,
            sort_by: expression("--sort-by", self.sort_by.as_deref())?,
        })
    }

    fn query(&self, options: &PrintOptions) -> Result<Query, Failure> {
        let query = Query {
            targets: Target::from_words(&self.objects)?,
            namespaces: match &self.namespace {
                _ if self.all_namespaces => Namespaces::All,
                Some(namespace) => Namespaces::One(namespace.clone()),
                None => Namespaces::Default,
            },
            labels: self.selector.clone(),
            fields: self.field_selector.clone(),
            filter: expression("--filter", self.filter.as_deref())?,
            detail: options.detail(),
            timeout: self.timeout,
        };
        query.check()?;
        if self.watch && query.targets.len() > 1 {
            return Err(Failure::input("--watch follows one kind, or one name"));
        }
        Ok(query)
    }

    /// Returns the clusters to ask. Asking none is an error, since its empty answer would look whole.
    async fn members(&self, hub: &Client) -> Result<Vec<FleetMember>, Failure> {
        let mut members = hub.fleet().await?;
        let reached = members.len();
        if let Some(name) =
            self.cluster_names.iter().find(|name| members.iter().all(|it| it.name != **name))
        {
            return Err(Failure::access(format!(
                "you reach no cluster named \"{name}\"; see: towline whoami"
            )));
        }
        members.retain(|member| {
            (self.cluster_names.is_empty() || self.cluster_names.contains(&member.name))
                && self
                    .cluster_selector
                    .as_ref()
                    .is_none_or(|selector| selector.selects(&member.name, &member.labels))
        });
        match (members.len(), reached) {
            (_, 0) => Err(Failure::access("you reach no cluster; see: towline whoami")),
            (0, _) => Err(Failure::failed(format!(
                "--clusters matches the labels of none of the {reached} clusters that you reach; to ask one by its name, use --cluster"
            ))),
            _ => Ok(members),
        }
    }
}

pub(crate) fn run(Command::Get(args): Command) -> Result<(), Failure> {
    let options = args.print_options()?;
    let query = args.query(&options)?;
    raise_open_file_limit();
    with_hub(async |hub| {
        let (members, client) =
            tokio::try_join!(args.members(hub), async { Ok(hub.fleet_client(args.watch).await?) })?;
        match args.watch {
            true => {
                watching::run(&client, &members, &query, &options, args.output_watch_events).await
            }
            false => listing::run(&client, &members, &query, &options, args.ignore_not_found).await,
        }
    })
}
