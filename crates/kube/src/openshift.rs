//! OpenShift gives each namespace its own range of user ids, and refuses pods that choose others.

use futures_util::future::BoxFuture;
use http::StatusCode;
use serde_json::Value;

use crate::client::Client;
use crate::error::Error;

const SECURITY_API: &str = "/apis/security.openshift.io";

/// On OpenShift, removes the user and group ids from the pod templates that set `runAsNonRoot`, since those
/// only need not to be root. On other clusters it changes nothing.
pub fn remove_fixed_ids<'a>(
    client: &'a Client,
    objects: &'a mut [Value],
) -> BoxFuture<'a, Result<(), Error>> {
    Box::pin(async move {
        match client.get(SECURITY_API).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => return Ok(()),
            other => other?,
        };
        let contexts = objects
            .iter_mut()
            .filter_map(|object| object.pointer_mut("/spec/template/spec/securityContext"))
            .filter(|context| context["runAsNonRoot"] == true);
        for context in contexts.filter_map(Value::as_object_mut) {
            context.retain(|field, _| {
                !["runAsUser", "runAsGroup", "fsGroup"].contains(&field.as_str())
            });
        }
        Ok(())
    })
}
