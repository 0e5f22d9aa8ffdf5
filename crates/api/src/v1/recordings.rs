//! The recordings of exec and attach sessions.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Actor;
use crate::{ClusterName, Labels, RequestId};

/// What is known of a recorded session without decrypting it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    /// The id of the session's request, as in the audit log.
    pub id: RequestId,
    /// Who opened the session.
    #[serde(flatten)]
    pub actor: Actor,
    /// The user that `kubectl --as` asked for.
    #[serde(rename = "as")]
    pub acting_as: Option<String>,
    /// The cluster's name.
    pub cluster: ClusterName,
    /// The labels that the cluster had at the time. They decide which Grants allow a replay.
    pub cluster_labels: Labels,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The container, if the request named one.
    pub container: Option<String>,
    /// The program of an exec, without its arguments. It is null for an attach.
    pub program: Option<String>,
    /// Whether the session had a terminal.
    pub tty: bool,
    /// When the session began.
    pub began: Timestamp,
    /// When the session ended, or else when the recording was last written.
    pub updated: Timestamp,
    /// How the recording ended. It is null while the session is open.
    pub ending: Option<RecordingEnding>,
    /// The program's exit code.
    pub exit_code: Option<i32>,
    /// How many parts have been stored.
    pub parts: u32,
    /// The size of those parts in the store.
    pub bytes: u32,
}

/// How a recording ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RecordingEnding {
    /// The program ended, or the connection did.
    Closed,
    /// The hub cut the session, because its user's access had ended.
    AccessEnded,
    /// The hub cut the session, because of a frame that it could not read.
    Malformed,
    /// The recording reached its size limit.
    TooLarge,
    /// The recording could not be stored.
    StoreFailed,
    /// The hub stopped during the session.
    #[serde(other)]
    Interrupted,
}

impl fmt::Display for RecordingEnding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "closed",
            Self::AccessEnded => "access ended",
            Self::Malformed => "malformed frame",
            Self::TooLarge => "size limit",
            Self::StoreFailed => "store failed",
            Self::Interrupted => "interrupted",
        })
    }
}

/// A search of the recordings that the caller may replay. A recording must satisfy every field that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RecordingQuery {
    /// Matches sessions that began at or after this time.
    pub since: Option<Timestamp>,
    /// Matches sessions that began at or before this time.
    pub until: Option<Timestamp>,
    /// Matches part of the user or of its alias, in any case.
    pub user: Option<String>,
    /// Matches the cluster's name.
    pub cluster: Option<String>,
    /// Matches the pod's namespace.
    pub namespace: Option<String>,
    /// Matches the start of the pod's name.
    pub pod: Option<String>,
    /// How many of the latest recordings to return, up to 10,000. The default is 100.
    pub limit: Option<u16>,
}

impl RecordingQuery {
    /// Whether `recording` satisfies the filters, apart from those for its time.
    pub fn matches(&self, recording: &Recording) -> bool {
        self.user.as_ref().is_none_or(|part| recording.actor.is_named_by(part))
            && self.cluster.as_ref().is_none_or(|name| name == recording.cluster.as_str())
            && self.namespace.as_ref().is_none_or(|name| *name == recording.namespace)
            && self.pod.as_ref().is_none_or(|start| recording.pod.starts_with(start))
    }
}

/// The result of a search of the recordings.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordingList {
    /// The recordings, with the latest first.
    pub recordings: Vec<Recording>,
    /// The `until` with which a search for earlier recordings continues, if there may be any.
    pub older: Option<Timestamp>,
}

/// A request for the next stretch of a recording.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayRequest {
    /// The first part to read, counted from 0.
    pub from: u32,
}

/// A stretch of a recording.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReplayPage {
    /// The recording.
    pub recording: Recording,
    /// Whole lines of an asciicast file of version 2. The first page starts with the file's header.
    pub text: String,
    /// The `from` of the next page. It is null on the last page.
    pub next: Option<u32>,
}
