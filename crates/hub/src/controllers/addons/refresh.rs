//! Keeping the values that an agent's addons take from their cluster up to date.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use towline_api::AddonName;
use towline_api::objects::Addon;
use towline_kube::Client;

use super::session::Reading;
use super::session::{AgentSession, RETRY};
use super::values_from::{ReadError, read_all};
use crate::auth::SystemUser;

/// How often the values are read again.
const INTERVAL: Duration = Duration::from_secs(30);
const READ_TIME: Duration = Duration::from_secs(20);

impl AgentSession<'_> {
    /// Notes an addon's secret values, and reads its `valuesFrom` if that is due.
    pub(super) async fn refresh_values(&mut self, name: &AddonName, addon: &Addon) {
        let revision = addon.source.revision;
        let (noted, secrets) = self.secrets.entry(name.clone()).or_default();
        if std::mem::replace(noted, revision) != revision {
            secrets.add_addon(addon);
        }
        let earlier = self.readings.remove(name).filter(|reading| reading.revision == revision);
        if addon.values_from.is_empty()
            || earlier.as_ref().is_some_and(|reading| reading.next > Instant::now())
        {
            return self.readings.extend(earlier.map(|reading| (name.clone(), reading)));
        }
        let source =
            self.controller.parts.loopback.source(&self.cluster.record.name, SystemUser::Addons);
        let read = async {
            let unanswered = |error: towline_kube::Error| ReadError::Unanswered(error.to_string());
            let client = Client::as_kubeconfig_user(source.map_err(unanswered)?)
                .await
                .map_err(unanswered)?;
            read_all(&client, addon, secrets).await
        };
        let late = |_| Err(ReadError::Unanswered(format!("no answer came within {READ_TIME:?}")));
        let read = timeout(READ_TIME, read).await.unwrap_or_else(late);
        let next = Instant::now() + if read.is_ok() { INTERVAL } else { RETRY };
        let values = match (read, earlier) {
            (Err(ReadError::Unanswered(_)), Some(Reading { values: Ok(values), .. })) => Ok(values),
            (read, _) => read,
        };
        self.readings.insert(name.clone(), Reading { revision, next, values });
    }
}
