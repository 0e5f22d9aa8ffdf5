//! The routes for access requests, recorded sessions and CI environments.

use towline_api::Status;
use towline_api::v1::{NewEnvironment, RecordingQuery, ReplayPage, ReplayRequest};

use super::ApiRequest;
use crate::audit::AuditEntry;
use crate::auth::Permissions;
use crate::http::codec::{ApiResponse, parse};
use crate::hub::Hub;

/// Reads a stretch of a recording, and notes that in the audit log.
pub(crate) async fn replay(
    hub: &Hub,
    permissions: &Permissions,
    id: &str,
    body: &[u8],
    entry: &mut AuditEntry,
) -> Result<ReplayPage, Status> {
    entry.set_verb("replay");
    let id = id.parse().map_err(|_| {
        Status::bad_request("a recording's id is 16 hexadecimal digits; see: towline session list")
    })?;
    let ReplayRequest { from } = parse(body)?;
    entry.set_path(towline_api::v1::Call::Replay.route().path_with(&[&format!("{id}")]));
    hub.audit.check_capacity()?;
    let page = hub.recordings.read(id, from, |recording| permissions.may_replay(recording)).await?;
    let recording = &page.recording;
    let user = recording.actor.user.as_ref().map_or("", |user| user.as_str());
    entry.set_detail(format_args!(
        "replayed the session of {user} in {}/{} of cluster \"{}\", from part {from}",
        recording.namespace, recording.pod, recording.cluster
    ));
    Ok(page)
}

impl ApiRequest {
    pub(super) async fn request_access(&mut self) -> ApiResponse {
        let changed = self.hub.requests.request(&self.permissions, parse(&self.body)?).await?;
        self.entry.set_created(changed.status.request.id);
        self.record_change(format_args!("has {}", changed.change));
        self.reply(&changed.status)
    }

    pub(super) async fn review_access(&mut self, id: &str) -> ApiResponse {
        let id = id.parse().map_err(Status::bad_request)?;
        let changed = self.hub.requests.review(&self.permissions, id, parse(&self.body)?).await?;
        self.record_change(format_args!("has {}", changed.change));
        self.reply(&changed.status)
    }

    pub(super) async fn search_recordings(&self) -> ApiResponse {
        let query: RecordingQuery = parse(&self.body)?;
        self.reply(&self.hub.recordings.search(&query, |it| self.permissions.may_replay(it)).await?)
    }

    pub(super) async fn replay(&mut self, id: &str) -> ApiResponse {
        let page = replay(&self.hub, &self.permissions, id, &self.body, &mut self.entry).await?;
        self.reply(&page)
    }

    pub(super) async fn create_environment(&mut self) -> ApiResponse {
        let hub = &self.hub.clone();
        let NewEnvironment { cluster: name } = parse(&self.body)?;
        let (cluster, _) = hub.auth.cluster_access(
            &self.caller,
            name.as_str(),
            hub.fleet.by_name(name.as_str()),
        )?;
        let environment = hub.environments.ensure(&self.permissions, &cluster).await?;
        self.entry.set_created(&environment.namespace);
        self.record_change(format_args!(
            "has the environment {} in cluster \"{name}\" until {:.0}",
            environment.namespace, environment.expires
        ));
        self.reply(&environment)
    }

    pub(super) async fn delete_environment(&mut self, namespace: &str) -> ApiResponse {
        let environment =
            self.hub.environments.end(&self.permissions, namespace, &self.parameters[1]).await?;
        self.record_change(format_args!(
            "ended the environment {namespace} in cluster \"{}\"",
            environment.cluster
        ));
        self.reply(&environment)
    }
}
