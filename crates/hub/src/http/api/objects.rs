//! The routes that apply and delete objects, and their audit events.

use http::StatusCode;
use serde_json::json;
use towline_api::Status;
use towline_api::objects::{Kind, Object};
use towline_api::v1::{
    ApplyRequest, Call, Change, ChangeSet, DeleteRequest, StatusCause, StatusDetails,
};

use super::ApiRequest;
use crate::controllers::sources::Applied;
use crate::http::codec::{self, ApiResponse, json_response, parse};
use crate::registry::ApplyError;

const MAX_CAUSES: usize = 100;

pub(super) fn kind(name: &str) -> Result<Kind, Status> {
    name.parse().map_err(Status::not_found)
}

pub(super) fn invalid(request: &mut ApiRequest, mut causes: Vec<StatusCause>) -> ApiResponse {
    causes.truncate(MAX_CAUSES);
    let first = causes
        .first()
        .map(|cause| format!("objects[{}]: {}", cause.index, cause.to_error()))
        .unwrap_or_default();
    let status =
        Status::new(StatusCode::UNPROCESSABLE_ENTITY, format!("nothing was applied: {first}"));
    let mut refusal = status.to_json();
    refusal["details"] = json!(StatusDetails { causes });
    request.entry.set_detail(status.message);
    json_response(status.code, &refusal)
}

/// Records an audit event for each change, so that a search by object finds it. `applied` is in the order of
/// `changes`.
fn record(request: &mut ApiRequest, changes: &[Change], applied: &[Object]) {
    let mut made = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let Some(verb) = change.effect.verb() else { continue };
        let path = Call::Object.route().path_with(&[change.kind.name(), change.name.as_str()]);
        request.entry.record_change(
            verb,
            path,
            applied.get(index).map_or(change.to_string(), |object| {
                format!("{change}: {}", codec::summarize(&object.spec))
            }),
        );
        made.push(change.to_string());
    }
    if !made.is_empty() {
        request.record_change(format_args!("changed objects: {}", made.join(", ")));
    }
}

pub(super) async fn apply(request: &mut ApiRequest) -> ApiResponse {
    let ApplyRequest { objects, dry_run } = parse(&request.body)?;
    let hub = request.hub.clone();
    if dry_run {
        request.entry.set_dry_run();
    }
    let Applied { objects: applied, changes, mut warnings } = match hub
        .sources
        .apply(objects.clone(), dry_run, request.permissions.identity.user.as_str())
        .await
    {
        Ok(applied) => applied,
        Err(ApplyError::Invalid(causes)) => return invalid(request, causes),
        Err(ApplyError::Failed(status)) => return Err(status),
    };
    if !dry_run {
        record(request, &changes, &applied);
        hub.mirror.sync().await?;
        warnings.extend(hub.sources.check_repositories(&applied).await);
    }
    warnings.extend(hub.registry.warnings(&objects, &applied, dry_run).await);
    request.reply(&ChangeSet { changes, warnings })
}

pub(super) async fn delete(request: &mut ApiRequest) -> ApiResponse {
    let wanted: DeleteRequest = parse(&request.body)?;
    let changes = request.hub.sources.delete(&wanted).await?;
    record(request, &changes, &[]);
    request.reply(&ChangeSet { changes, warnings: Vec::new() })
}
