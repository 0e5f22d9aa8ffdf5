//! The routes that check sources, take webhooks, show diffs and suspend objects.

use http::request::Parts;
use hyper::body::Incoming;
use towline_api::objects::ObjectReference;
use towline_api::v1::{Call, ChangeSet, Effect, RequiredAccess, Role, SuspendRequest, SyncRequest};
use towline_api::{ClusterName, Status};

use super::{ApiRequest, objects};
use crate::audit::AuditEntry;
use crate::controllers::sources::Viewer;
use crate::http::codec::{self, ApiResponse, json_response, parse};
use crate::hub::Hub;
use crate::limits;
use crate::registry::ApplyError;

pub(super) async fn webhook(
    hub: &Hub,
    name: &str,
    head: &Parts,
    body: Incoming,
    entry: &mut AuditEntry,
) -> ApiResponse {
    let receiver = hub.sources.receiver(name).await?;
    let _permit = hub.sources.admit_request()?;
    let body = codec::read(body, limits::WEBHOOK_BYTES).await?;
    let receipt = hub.sources.receive(&receiver, &head.headers, &body)?;
    entry.set_detail(format_args!(
        "a webhook has asked for a check of {} objects",
        receipt.checking.len()
    ));
    json_response(Call::Webhook.route().success, &receipt)
}

pub(super) async fn sync(request: &mut ApiRequest) -> ApiResponse {
    let SyncRequest { objects, allow_rewrite } =
        if request.body.is_empty() { SyncRequest::default() } else { parse(&request.body)? };

    let hub = request.hub.clone();
    if allow_rewrite {
        request.permissions.check_role(RequiredAccess::Role(Role::Administrator))?;
        if objects.is_empty() {
            return Err(Status::bad_request(
                "name the Addon or the Repository whose history may have been rewritten",
            ));
        }
        let names = Vec::from_iter(objects.iter().map(ToString::to_string));
        request.record_change(format_args!("allowed a rewritten history for {}", names.join(", ")));
    }
    let _permit = hub.sources.admit_request()?;
    request.reply(&hub.sources.sync(&objects, allow_rewrite).await?)
}

pub(super) async fn diff(request: &mut ApiRequest) -> ApiResponse {
    let hub = request.hub.clone();
    let permissions = request.permissions.clone();

    request.entry.set_dry_run();
    let _permit = hub.sources.admit_request()?;
    let may_see = |name: &ClusterName| {
        hub.fleet.by_name(name.as_str()).is_some_and(|cluster| permissions.may_diff(&cluster))
    };
    let viewer = Viewer {
        is_administrator: permissions.role == Some(Role::Administrator),
        may_see: &may_see,
    };
    match hub.sources.preview(parse(&request.body)?, viewer).await {
        Ok(result) => request.reply(&result),
        Err(ApplyError::Invalid(causes)) => objects::invalid(request, causes),
        Err(ApplyError::Failed(status)) => Err(status),
    }
}

pub(super) async fn suspend(request: &mut ApiRequest) -> ApiResponse {
    let SuspendRequest { suspend } = parse(&request.body)?;
    let name = request.parameters[1].parse().map_err(Status::bad_request)?;
    let object = ObjectReference { kind: objects::kind(&request.parameters[0])?, name };
    let change = request.hub.sources.suspend(&object, suspend).await?;
    if change.effect != Effect::Unchanged {
        request.record_change(format_args!(
            "{} {object}",
            if suspend { "suspended" } else { "resumed" }
        ));
    }
    request.reply(&ChangeSet { changes: vec![change], warnings: Vec::new() })
}
