//! The flags that say in which cluster and namespace a component is installed.

use std::sync::Arc;
use std::time::Duration;

use towline_api::{Namespace, Period};
use towline_install::{Installation, Part, Target};
use towline_runtime::Failure;

use crate::connection::Connection;
use crate::output;

/// How long a dry run tries to read the options of an earlier run.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(5);

/// The cluster and the namespace of a component.
#[derive(clap::Args)]
pub(crate) struct TargetArgs {
    #[command(flatten)]
    pub(crate) connection: Connection,
    /// The component's namespace [default: where it is already installed, or else towline; for a balancer,
    /// towline-balancer]
    #[arg(short, long)]
    pub(crate) namespace: Option<Namespace>,
}

impl TargetArgs {
    pub(crate) async fn target(&self, timeout: Period) -> Result<Target, Failure> {
        Ok(Target {
            client: Arc::new(self.connection.client().await?),
            namespace: self.namespace.clone(),
            timeout,
        })
    }

    /// Looks up the existing installation for a dry run. Returns `None` if it cannot be read, because a
    /// dry run also works without a cluster.
    pub(super) async fn find_installation(
        &self,
        part: Part,
    ) -> Result<Option<Installation>, Failure> {
        let lookup = async {
            let found = self.target(DRY_RUN_TIMEOUT.into()).await?.find(part).await?;
            found.check_readable().await.map(|()| found)
        };
        match tokio::time::timeout(DRY_RUN_TIMEOUT, lookup)
            .await
            .unwrap_or_else(|_| Err(Failure::access("the cluster does not answer")))
        {
            Ok(found) => return Ok(Some(found)),
            Err(failure) if self.connection.source().is_ok() => output::warning(format_args!(
                "the options of any earlier run are left out: {failure}"
            )),
            Err(_) => {}
        }
        Ok(None)
    }
}
