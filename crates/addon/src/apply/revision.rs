//! Maintaining an addon's history: storing a revision, recording its result, and dropping the oldest.

use jiff::Timestamp;
use towline_api::printable;
use towline_runtime::Failure;

use crate::error::Error;
use crate::inventory::head::{Head, Revision, RevisionState, StoredRevision};
use crate::inventory::store::{InventoryStore, MAX_REVISIONS};
use crate::prepare::PreparedApply;
use crate::release::Release;

pub(super) async fn store_revision(
    store: &InventoryStore<'_>,
    release: &Release,
    prepared: &PreparedApply,
    number: u32,
) -> Result<StoredRevision, Error> {
    let values: Vec<_> = release.manifests.iter().map(|manifest| &manifest.value).collect();
    let revision = Revision {
        number,
        time: Timestamp::from_second(Timestamp::now().as_second()).map_err(Failure::failed)?,
        state: RevisionState::Pending,
        namespace: release.namespace.clone(),
        objects: values.len(),
        origin: release.trigger.origin(),
        message: None,
    };
    Ok(StoredRevision {
        revision,
        digest: prepared.digest,
        manifests: store.save_blob(&values).await?,
        is_upgrade: release.chart.is_some_and(|chart| chart.is_upgrade),
        awaits_readiness: false,
    })
}

/// Drops the oldest revision if there are too many. The last applied revision always stays, for a rollback.
pub(super) fn forget_oldest(revisions: &mut Vec<StoredRevision>) {
    if revisions.len() > MAX_REVISIONS {
        let last_good =
            revisions.iter().rposition(|stored| stored.revision.state == RevisionState::Applied);
        revisions.remove(usize::from(last_good == Some(0)));
    }
}

pub(super) fn record_result(
    head: &mut Head,
    prepared: &PreparedApply,
    number: u32,
    is_deletion: bool,
    result: &Result<(), Error>,
) {
    if is_deletion {
        if result.is_ok() {
            head.revisions = Vec::new();
            head.hub_owner = None;
            head.is_installed = false;
        }
        return;
    }
    let Some(own) = head.revisions.last_mut().filter(|own| own.revision.number == number) else {
        return;
    };
    match result {
        Ok(()) if prepared.is_deferred => {
            own.awaits_readiness = true;
            own.revision.state = RevisionState::Pending;
            own.revision.message =
                Some("its post- hooks and its prune wait until it is ready".into());
        }
        Ok(()) => {
            own.awaits_readiness = false;
            own.revision.state = RevisionState::Applied;
            own.revision.message = None;
            head.is_installed = true;
        }
        Err(error) if prepared.is_unfinished => {
            own.revision.state = RevisionState::Failed;
            own.revision.message = Some(printable(&error.to_string(), 1000));
        }
        // A failed drift correction leaves the revision applied, so that its hooks do not run again.
        Err(_) => {}
    }
}
