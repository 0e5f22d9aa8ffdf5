//! kubectl's flags for finding a cluster.

use std::path::PathBuf;

use towline_api::Namespace;
use towline_kube::{Client, ConfigSource};
use towline_runtime::Failure;

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The kubeconfig of the cluster [default: $KUBECONFIG or ~/.kube/config, or else the pod's service
    /// account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    /// Returns whether the user has chosen a kubeconfig or a context, by a flag or by `KUBECONFIG`.
    pub(crate) fn is_given(&self) -> bool {
        self.kubeconfig.is_some()
            || self.context.is_some()
            || towline_runtime::env_var("KUBECONFIG").is_some()
    }

    pub(crate) fn source(&self) -> Result<ConfigSource, Failure> {
        Ok(ConfigSource::find(self.kubeconfig.clone(), self.context.clone())?)
    }

    pub(crate) async fn client(&self) -> Result<Client, Failure> {
        Ok(Client::as_kubeconfig_user(self.source()?).await?)
    }
}

pub(crate) fn namespace_of(client: &Client) -> Result<Namespace, Failure> {
    client
        .namespace()
        .parse()
        .map_err(|problem| Failure::input(format!("in the kubeconfig, {problem}")))
}
