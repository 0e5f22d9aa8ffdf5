//! What an administrator does on the page: approving, suspending and rolling back.

use towline_api::Status;
use towline_api::v1::ApprovalRequest;
use towline_api::v1::page::PageAction;

use super::session::PageUser;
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
