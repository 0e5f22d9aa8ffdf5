//! Measures how full etcd is, and reclaims space in it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use futures_util::future::join_all;
use http::Request;

use super::messages::{
    Alarm, AlarmRequest, AlarmResponse, CompactionRequest, DeleteRangeRequest, Empty,
    StatusResponse,
};
use super::{Error, Etcd};

const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";
/// A file of etcd's write-ahead log is closed at 64 MB.
const LOG_FILE_MIB: usize = 64;
/// More writes than lie between two of etcd's snapshots, which `ETCD_SNAPSHOT_COUNT` sets.
const WRITES_PAST_A_SNAPSHOT: usize = 210;

pub(crate) struct DiskUsage {
    /// The size of etcd's database file, which is what counts against the quota.
    pub(crate) bytes: f64,
    bytes_in_use: f64,
    pub(crate) quota: f64,
    revision: Option<String>,
    /// The members' NOSPACE alarms. While one is raised, etcd refuses every write.
    alarms: Vec<Alarm>,
}

impl DiskUsage {
    pub(crate) fn share(&self) -> f64 {
        self.bytes / self.quota
    }

    pub(crate) fn has_alarm(&self) -> bool {
        !self.alarms.is_empty()
    }
}

impl Etcd<'_> {
    /// Returns the usage of the fullest member that answers.
    pub(crate) async fn space(&self) -> Result<DiskUsage, Error> {
        let answers =
            join_all(self.each_member().map(async |member| member.own_space().await)).await;
        let bytes =
            |answer: &Result<DiskUsage, Error>| answer.as_ref().map_or(-1.0, |space| space.bytes);
        let fullest = answers.into_iter().max_by(|one, other| bytes(one).total_cmp(&bytes(other)));
        fullest.unwrap_or(Err(Error::SizeUnknown))
    }

    async fn own_space(&self) -> Result<DiskUsage, Error> {
        let status: StatusResponse = self.call("maintenance/status", &Empty {}).await?;
        let alarms: AlarmResponse =
            self.call("maintenance/alarm", &AlarmRequest { action: "GET", alarm: None }).await?;
        let metrics = self.send(Request::get("/metrics"), String::new()).await?;
        let metrics = String::from_utf8_lossy(&metrics);
        let number =
            |text: Option<&str>| text.and_then(|text| text.parse().ok()).ok_or(Error::SizeUnknown);
        Ok(DiskUsage {
            bytes: number(status.db_size.as_deref())?,
            bytes_in_use: number(status.db_size_in_use.as_deref())?,
            quota: number(metrics.lines().find_map(|line| line.strip_prefix(QUOTA_METRIC)))?,
            revision: status.header.revision,
            alarms: alarms.alarms.into_iter().filter(|one| one.alarm == "NOSPACE").collect(),
        })
    }

    async fn compact(&self) -> Result<(), Error> {
        let request = CompactionRequest { revision: self.space().await?.revision, physical: true };
        match self.execute("kv/compaction", &request).await {
            Err(Error::Refused(_, cause)) if cause.contains("has been compacted") => Ok(()),
            other => other,
        }
    }

    /// Defragments one member after another, since each serves nothing meanwhile. Fails only if none could.
    async fn defragment(&self) -> Result<(), Error> {
        let mut outcome = Err(Error::SizeUnknown);
        for member in self.each_member() {
            outcome = outcome.or(member.execute("maintenance/defragment", &Empty {}).await);
        }
        outcome
    }

    /// Drops earlier versions of objects, shrinks the file, and clears the alarm if there is then room.
    pub(crate) async fn reclaim_space(&self) -> Result<DiskUsage, Error> {
        self.compact().await?;
        let mut space = self.space().await?;
        // etcd serves no requests during a defragmentation, so run one only if it frees enough.
        if space.has_alarm() || space.bytes - space.bytes_in_use > 0.05 * space.quota {
            self.defragment().await?;
            space = self.space().await?;
        }
        let has_room = space.share() < 1.0;
        while let Some(alarm) = space.alarms.pop_if(|_| has_room) {
            self.execute(
                "maintenance/alarm",
                &AlarmRequest { action: "DEACTIVATE", alarm: Some(alarm) },
            )
            .await?;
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
            let request =
                DeleteRangeRequest { key: BASE64.encode(vec![b'~'; size]), range_end: None };
            self.execute("kv/deleterange", &request).await?;
        }
        Ok(())
    }
}
