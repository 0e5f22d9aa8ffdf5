//! What users do on the page: steering rollouts, asking for and reviewing access, and opening Apps.

use towline_api::Status;
use towline_api::v1::page::{AccessAction, OpenApp, PageAction};
use towline_api::v1::{ApprovalRequest, Call, NewReview};

use super::session::PageUser;
use crate::apps::{callback_url, check_access};
use crate::audit::AuditEntry;
use crate::hub::Hub;

/// Carries out an action, and returns a sentence that says what it did.
pub(super) async fn act(
    hub: &Hub,
    user: &PageUser,
    action: PageAction,
    entry: &mut AuditEntry,
) -> Result<String, Status> {
    let by = user.permissions.identity.user.to_string();
    hub.mirror.sync().await?;
    let done = match action {
        PageAction::Approve { name, revision, wave } => {
            let wanted = ApprovalRequest { revision: Some(revision), wave: Some(wave) };
            hub.addons.approve(name.as_str(), &wanted, by.clone()).await?;
            format!("approved wave {wave} of addon/{name} for revision {revision}")
        }
        PageAction::RollBack { name, revision } => {
            hub.addons.roll_back(name.as_str(), Some(revision), &by).await?.to_string()
        }
        PageAction::Suspend { object, suspend } => {
            hub.sources.suspend(&object, suspend).await?;
            format!("{} {object}", if suspend { "suspended" } else { "resumed" })
        }
    };
    tracing::info!("{by} {done}");
    entry.set_verb("update");
    entry.set_detail(&done);
    hub.mirror.sync().await.map(|()| format!("You have {done}."))
}

/// Makes or reviews a request, and returns a sentence that says so.
pub(super) async fn act_on_access(
    hub: &Hub,
    user: &PageUser,
    action: AccessAction,
    entry: &mut AuditEntry,
) -> Result<String, Status> {
    entry.set_verb("create");
    entry.set_path(Call::RequestAccess.route().path_with(&[]));
    hub.mirror.sync().await?;
    let permissions = &hub.auth.current_permissions(&user.caller)?;
    let changed = match action {
        AccessAction::Request(wanted) => hub.requests.request(permissions, wanted).await?,
        AccessAction::Review { id, approve } => {
            hub.requests.review(permissions, id, NewReview { approve, comment: None }).await?
        }
    };
    tracing::info!("{} has {}", permissions.identity.user, changed.change);
    entry.set_created(changed.status.request.id);
    entry.set_detail(format_args!("has {}", changed.change));
    hub.mirror.sync().await.map(|()| format!("You have {}", changed.change))
}

/// Returns the URL that logs the browser in to an App.
pub(super) async fn open_app(
    hub: &Hub,
    user: PageUser,
    wanted: OpenApp,
    entry: &mut AuditEntry,
) -> Result<String, Status> {
    hub.mirror.try_sync().await;
    let app = hub.apps.directory.all().into_iter().find(|app| app.name == wanted.app);
    let app =
        app.ok_or_else(|| Status::not_found(format!("there is no app \"{}\"", wanted.app)))?;
    check_access(&*hub.auth.current_permissions(&user.caller)?, &app)?;
    entry.set_detail(format_args!("logged in to app {}", app.name));
    callback_url(&hub.cipher, &app, user.token, wanted)
}
