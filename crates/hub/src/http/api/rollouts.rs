//! The routes that roll an Addon back and approve its waves, and their audit events.

use towline_api::objects::Kind;
use towline_api::v1::{ApprovalRequest, Change, ChangeSet, Effect, RollbackRequest};

use super::ApiRequest;
use crate::http::codec::{ApiResponse, parse};

pub(super) async fn roll_back(request: &mut ApiRequest, name: &str) -> ApiResponse {
    let RollbackRequest { revision } = parse(&request.body)?;
    let author = request.permissions.identity.user.to_string();
    let done = request.hub.addons.roll_back(name, revision, &author).await?;
    let effect = if done.from == done.to { Effect::Unchanged } else { Effect::Configured };
    if effect == Effect::Configured {
        request.record_change(&done);
    }
    let warning = done.is_suspended.then(|| {
        format!("addon \"{name}\" is suspended, so no cluster changes until it is resumed")
    });
    let change = Change { kind: Kind::Addon, name: done.name, effect, revision: Some(done.to) };
    request.reply(&ChangeSet { changes: vec![change], warnings: Vec::from_iter(warning) })
}

pub(super) async fn approve(request: &mut ApiRequest, name: &str) -> ApiResponse {
    let wanted: ApprovalRequest = parse(&request.body)?;
    let by = request.permissions.identity.user.to_string();
    let approval = request.hub.addons.approve(name, &wanted, by).await?;
    request.record_change(format_args!(
        "approved wave {} of addon/{name} for revision {}",
        approval.wave, approval.revision
    ));
    request.reply(&approval)
}
