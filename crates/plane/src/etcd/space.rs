//! How full an etcd is, and making room in it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::Request;
use serde_json::{Value, json};

use super::{Error, Etcd, unanswered};
use crate::webhooks::items;

const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";
/// A file of etcd's write-ahead log is closed at 64 MB.
const LOG_FILE_MIB: usize = 64;
/// This is more than the writes between two of etcd's snapshots, which the blueprint sets.
const WRITES_PAST_A_SNAPSHOT: usize = 210;

pub(crate) struct Space {
    /// The size of its database file, which is what counts against the quota.
    pub(crate) bytes: f64,
    bytes_in_use: f64,
    pub(crate) quota: f64,
    revision: Value,
    /// While this is raised, etcd refuses every write.
    alarm: Option<Value>,
}

impl Space {
    pub(crate) fn share(&self) -> f64 {
        self.bytes / self.quota
    }

    pub(crate) fn has_alarm(&self) -> bool {
        self.alarm.is_some()
    }
}

impl Etcd<'_> {
    pub(crate) async fn space(&self) -> Result<Space, Error> {
        let status = self.call("maintenance/status", json!({})).await?;
        let alarms = self.call("maintenance/alarm", json!({"action": "GET"})).await?;
        let metrics = self.send(Request::get("/metrics"), String::new()).await?;
        let metrics = String::from_utf8_lossy(&metrics);
        let number = |text: Option<&str>| {
            text.and_then(|text| text.parse().ok())
                .ok_or_else(|| unanswered("it did not tell its size"))
        };
        Ok(Space {
            bytes: number(status["dbSize"].as_str())?,
            bytes_in_use: number(status["dbSizeInUse"].as_str())?,
            quota: number(metrics.lines().find_map(|line| line.strip_prefix(QUOTA_METRIC)))?,
            revision: status["header"]["revision"].clone(),
            alarm: items(&alarms["alarms"]).iter().find(|one| one["alarm"] == "NOSPACE").cloned(),
        })
    }

    async fn compact(&self) -> Result<(), Error> {
        let wanted = json!({"revision": self.space().await?.revision, "physical": true});
        match self.call("kv/compaction", wanted).await {
            Err(Error::Refused(_, cause)) if cause.contains("has been compacted") => Ok(()),
            other => other.map(drop),
        }
    }

    async fn defragment(&self) -> Result<(), Error> {
        self.call("maintenance/defragment", json!({})).await.map(drop)
    }

    /// Drops earlier versions of objects, shrinks the file, and clears the alarm if there is then room.
    pub(crate) async fn make_room(&self) -> Result<Space, Error> {
        self.compact().await?;
        let mut space = self.space().await?;
        // etcd answers nobody during a defragmentation, so that must be worth it.
        if space.has_alarm() || space.bytes - space.bytes_in_use > 0.05 * space.quota {
            self.defragment().await?;
            space = self.space().await?;
        }
        let has_room = space.share() < 1.0;
        if let Some(mut alarm) = space.alarm.take_if(|_| has_room) {
            alarm["action"] = "DEACTIVATE".into();
            self.call("maintenance/alarm", alarm).await?;
        }
        Ok(space)
    }

    /// Removes earlier versions of objects from the database, and makes etcd need none of the log
    /// files that hold them. etcd deletes those files when it next starts.
    pub(crate) async fn forget_history(&self) -> Result<(), Error> {
        self.compact().await?;
        self.defragment().await?;
        // Deleting a key that does not exist changes nothing, and is still written to the log.
        let sizes = std::iter::repeat_n(1 << 20, LOG_FILE_MIB).chain([1; WRITES_PAST_A_SNAPSHOT]);
        for size in sizes {
            self.call("kv/deleterange", json!({"key": BASE64.encode(vec![b'~'; size])})).await?;
        }
        Ok(())
    }
}
