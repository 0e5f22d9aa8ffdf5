//! The calls for access on request.

use std::time::Duration;

use towline_api::AccessRequestId;
use towline_api::v1::{
    AccessOverview, AccessRequestStatus, Call, NewAccessRequest, NewReview, RequestState,
};
use towline_runtime::Failure;

use crate::{Client, Error};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Client {
    /// Lists the Grants that the caller may ask for, and the requests that it may see.
    pub async fn access_overview(&self) -> Result<AccessOverview, Error> {
        self.without_body(Call::AccessRequests, &[]).await
    }

    /// Asks for a Grant that needs approval.
    pub async fn request_access(
        &self,
        request: &NewAccessRequest,
    ) -> Result<AccessRequestStatus, Error> {
        self.call(Call::RequestAccess, &[], Some(request)).await
    }

    /// Approves or denies a request, or ends its access.
    pub async fn review_access(
        &self,
        id: AccessRequestId,
        review: &NewReview,
    ) -> Result<AccessRequestStatus, Error> {
        self.call(Call::ReviewAccess, &[&id.to_string()], Some(review)).await
    }

    /// Waits until a request is no longer pending. The wait outlasts an outage of the hub.
    pub async fn wait_for_decision(
        &self,
        id: AccessRequestId,
    ) -> Result<AccessRequestStatus, Error> {
        loop {
            match self.access_overview().await {
                Ok(overview) => {
                    let found =
                        overview.requests.into_iter().find(|status| status.request.id == id);
                    let status = found.ok_or_else(|| {
                        Failure::access(format!("request {id} is gone, with its grant"))
                    })?;
                    if status.state != RequestState::Pending {
                        return Ok(status);
                    }
                }
                Err(error) if error.is_transient() => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
