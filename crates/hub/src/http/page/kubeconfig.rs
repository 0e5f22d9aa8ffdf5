//! The kubeconfig that the page offers for one cluster.

use towline_api::v1::page::KubeconfigView;
use towline_api::{ClusterName, Period, Status};
use towline_client::{Client, KubeconfigRequest, Settings};
use towline_runtime::yaml;

use super::session::PageUser;
use crate::error::internal_error;
use crate::hub::Hub;

/// The lifetime of a token that the page creates for a kubeconfig.
const KUBECONFIG_TTL: Period = Period::from_secs(86_400);

/// Issues a kubeconfig by calling the hub's own API as the user, so that the result matches `towline
/// kubeconfig`.
pub(super) async fn issue_kubeconfig(
    hub: &Hub,
    user: PageUser,
    cluster: ClusterName,
) -> Result<KubeconfigView, Status> {
    let ttl = user.may_create_tokens().then_some(Some(KUBECONFIG_TTL));
    let client = Client::new(
        Settings::from_config(hub.address().config(hub.certificates.about().ca, user.token))
            .map_err(internal_error)?,
    );

    let wanted = KubeconfigRequest {
        on_wait: |_| {},
        clusters: vec![cluster],
        groups: Vec::new(),
        ttl,
        plugin: None,
    };
    let issued = Box::pin(client.kubeconfig(wanted)).await.map_err(|error| match error {
        towline_client::Error::Refused(status) => status,
        towline_client::Error::NotGranted { .. } => Status::forbidden(error),
        other => Status::bad_gateway(other),
    })?;
    let expires = issued.embedded.and_then(|embedded| embedded.expires);
    let text = yaml::write_for_kubectl(&issued.kubeconfig);
    Ok(KubeconfigView { text, expires, warnings: issued.warnings })
}
