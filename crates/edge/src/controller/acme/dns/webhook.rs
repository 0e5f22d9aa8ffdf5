//! Has a webhook publish records. Its requests are those of lego's `httpreq` provider.

use std::time::Duration;

use http::{HeaderValue, Method, Request, header};
use serde_json::json;

use super::{Change, TxtRecord};
use crate::endpoint_url::{EndpointUrl, basic_authorization};
use crate::outbound::{self, OutboundError, ResponseLimits};

const LIMITS: ResponseLimits = ResponseLimits { time: Duration::from_secs(30), max_bytes: 1 << 20 };

pub(super) struct Webhook(EndpointUrl);

impl Webhook {
    /// A key with a colon is a user and a password, and any other is a bearer token.
    pub(super) fn new(url: EndpointUrl, key: Option<&str>) -> Option<Self> {
        let authorization = match key {
            Some(login) if login.contains(':') => basic_authorization(login.as_bytes()),
            Some(token) => Some(format!("Bearer {token}").parse().ok()?),
            None => None,
        };
        Some(Self(EndpointUrl { authorization, ..url }))
    }

    pub(super) async fn call(
        &self,
        change: Change,
        record: &TxtRecord,
    ) -> Result<(), OutboundError> {
        let url = self.0.join(match change {
            Change::Add => "/present",
            Change::Remove => "/cleanup",
        });
        let mut request =
            Request::new(json!({"fqdn": record.name, "value": record.value}).to_string().into());
        *request.method_mut() = Method::POST;
        request
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        outbound::successful(outbound::send(&url, request, LIMITS).await?).map(drop)
    }
}
