//! The messages of etcd's JSON gateway. It writes bytes in base64, and 64-bit numbers as strings.

use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub(super) struct RangeRequest {
    pub(super) key: String,
    pub(super) range_end: String,
    pub(super) limit: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) revision: Option<String>,
    pub(super) keys_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RangeResponse {
    pub(super) header: Header,
    pub(super) kvs: Vec<KeyValue>,
    pub(super) more: bool,
}

#[derive(Default, Deserialize)]
pub(super) struct Header {
    pub(super) revision: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KeyValue {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) mod_revision: Option<String>,
    pub(super) lease: Option<String>,
}

#[derive(Serialize)]
pub(super) struct DeleteRangeRequest {
    pub(super) key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) range_end: Option<String>,
}

#[derive(Serialize)]
pub(super) struct TxnRequest {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) compare: Vec<Compare>,
    pub(super) success: Vec<RequestOp>,
}

#[derive(Serialize)]
pub(super) struct Compare {
    pub(super) key: String,
    pub(super) target: &'static str,
    pub(super) result: &'static str,
    pub(super) mod_revision: Option<String>,
}

#[derive(Serialize)]
pub(super) enum RequestOp {
    #[serde(rename = "request_put")]
    Put { key: String, value: String },
}

#[derive(Serialize)]
pub(super) struct CompactionRequest {
    pub(super) revision: Option<String>,
    pub(super) physical: bool,
}

/// A request that has no fields.
#[derive(Serialize)]
pub(super) struct Empty {}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StatusResponse {
    pub(super) header: Header,
    pub(super) db_size: Option<String>,
    pub(super) db_size_in_use: Option<String>,
}

#[derive(Serialize)]
pub(super) struct AlarmRequest {
    pub(super) action: &'static str,
    #[serde(flatten)]
    pub(super) alarm: Option<Alarm>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AlarmResponse {
    pub(super) alarms: Vec<Alarm>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Alarm {
    #[serde(rename = "memberID", skip_serializing_if = "Option::is_none")]
    member_id: Option<String>,
    pub(super) alarm: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MemberList {
    pub(super) members: Vec<Member>,
}

#[derive(Deserialize)]
pub(super) struct MemberAdded {
    pub(super) member: Member,
}

/// One member of etcd, as the cluster lists it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    #[serde(rename = "ID", skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<String>,
    #[serde(rename = "peerURLs", skip_serializing_if = "Vec::is_empty")]
    pub(super) peer_urls: Vec<String>,
    /// Whether the member only copies the data, and has no vote yet.
    #[serde(rename = "isLearner", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_learner: bool,
}

#[derive(Serialize)]
pub(super) struct WatchRequest {
    pub(super) create_request: WatchCreateRequest,
}

#[derive(Serialize)]
pub(super) struct WatchCreateRequest {
    pub(super) key: String,
    pub(super) range_end: String,
    pub(super) start_revision: String,
}

/// One line of a watch's response. A line that has no `result` is an error.
#[derive(Deserialize)]
pub(super) struct WatchLine {
    pub(super) result: Option<WatchResponse>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WatchResponse {
    pub(super) canceled: bool,
    pub(super) events: Vec<Event>,
}

/// A put, or a deletion, whose `kv` has no value.
#[derive(Deserialize)]
pub(super) struct Event {
    pub(super) kv: KeyValue,
}
