//! Planes' desired state and status, and extensions' reports. Only the hub interprets the JSON.

use jiff::Timestamp;
use serde_json::Value;
use towline_api::v1::ExtensionReport;
use towline_api::{ClusterId, ObjectName, ReplicaId};

use crate::database::{Row, query};
use crate::transaction::{RecordKind, WriteTransaction};
use crate::{ClusterRecord, Error, Store, rows};

/// A plane as it is stored, apart from its spec, which is an object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlaneRecord {
    /// The id of the plane's cluster.
    pub id: ClusterId,
    /// What has been requested of the plane.
    pub desired_state: Value,
    /// How far the plane has come towards its desired state.
    pub status: Value,
    /// The plane's keys, encrypted.
    pub sealed: String,
    /// The replica that is running the plane's flow. Only that replica may write the status and keys.
    pub owner: Option<ReplicaId>,
}

/// The records that change together with a Plane object.
#[derive(Debug, Clone)]
pub struct PlaneEdit {
    /// The plane's cluster. It is added if it is new; otherwise only its labels are updated.
    pub cluster: ClusterRecord,
    /// The plane's record.
    pub record: PlaneRecord,
}

impl PlaneRecord {
    pub(crate) fn read(row: &Row) -> Result<Self, Error> {
        Ok(Self {
            id: rows::text(row, "cluster_id")?,
            desired_state: rows::json(row, "wishes")?,
            status: rows::json(row, "status")?,
            sealed: rows::text(row, "sealed")?,
            owner: rows::optional_text(row, "runner")?,
        })
    }
}

impl WriteTransaction {
    async fn put_plane(&mut self, plane: &PlaneRecord) -> Result<(), Error> {
        let put = "INSERT INTO planes VALUES ($1, $2, $3, $4, NULLIF($5, '')) ON CONFLICT (cluster_id) DO UPDATE
            SET wishes = excluded.wishes, status = excluded.status, sealed = excluded.sealed, runner = excluded.runner";
        query(put)
            .bind(plane.id.to_string())
            .bind(plane.desired_state.to_string())
            .bind(plane.status.to_string())
            .bind(plane.sealed.as_str())
            .bind(plane.owner.map(|id| id.to_string()).unwrap_or_default())
            .execute(&mut self.transaction)
            .await?;
        self.record_change(RecordKind::Cluster, plane.id.to_string()).await
    }

    pub(crate) async fn edit_plane(
        &mut self,
        PlaneEdit { cluster, record }: &PlaneEdit,
    ) -> Result<(), Error> {
        query("INSERT INTO clusters VALUES ($1, $2, $3, $4, NULL) ON CONFLICT (id) DO UPDATE SET labels = excluded.labels")
            .bind(cluster.id.to_string())
            .bind(cluster.name.as_str())
            .bind(rows::to_json(&cluster.labels))
            .bind(cluster.created.as_millisecond())
            .execute(&mut self.transaction)
            .await?;
        self.put_plane(record).await
    }

    pub(crate) async fn planes(&mut self) -> Result<Vec<PlaneEdit>, Error> {
        let all = query("SELECT * FROM planes JOIN clusters ON id = cluster_id");
        let read = |row: &Row| {
            Ok(PlaneEdit { cluster: ClusterRecord::read(row)?, record: PlaneRecord::read(row)? })
        };
        all.fetch_all(&mut self.transaction).await?.iter().map(read).collect()
    }
}

impl Store {
    /// Lets `change` edit a plane, and stores the result if `change` returns true. Returns whether it was stored.
    /// An owner that is no longer a registered replica is shown as `None`, unless that owner is the `caller`.
    pub async fn update_plane(
        &self,
        id: ClusterId,
        caller: ReplicaId,
        change: impl FnOnce(&mut PlaneRecord) -> bool,
    ) -> Result<bool, Error> {
        let mut edit = self.change().await?;
        let find = "SELECT planes.*, replicas.id AS listed FROM planes LEFT JOIN replicas ON replicas.id = runner WHERE cluster_id = $1";
        let Some(row) =
            query(find).bind(id.to_string()).fetch_optional(&mut edit.transaction).await?
        else {
            return Ok(false);
        };
        let mut plane = PlaneRecord::read(&row)?;
        let listed = rows::optional_text(&row, "listed")?;
        plane.owner = plane.owner.filter(|owner| *owner == caller || Some(*owner) == listed);
        if !change(&mut plane) {
            return Ok(false);
        }
        edit.put_plane(&plane).await?;
        edit.commit().await.map(|()| true)
    }

    /// Removes a plane together with its object and its cluster.
    pub async fn remove_plane(&self, id: ClusterId) -> Result<(), Error> {
        let mut change = self.change().await?;
        let delete = query("DELETE FROM clusters WHERE id = $1 RETURNING name");
        let Some(row) = delete.bind(id.to_string()).fetch_optional(&mut change.transaction).await?
        else {
            return Ok(());
        };
        let name: String = rows::text(&row, "name")?;
        let object = format!("{}/{name}", towline_api::objects::Kind::Plane);
        query("DELETE FROM objects WHERE id = $1")
            .bind(object.as_str())
            .execute(&mut change.transaction)
            .await?;
        change.put_state(object, &crate::ObjectState::default()).await?;
        change.commit_with_change(RecordKind::Cluster, id.to_string()).await
    }

    /// Stores an extension's latest report, which arrived at `now`.
    pub async fn set_extension_report(
        &self,
        name: &ObjectName,
        report: &ExtensionReport,
        now: Timestamp,
    ) -> Result<(), Error> {
        let put = "INSERT INTO extension_reports VALUES ($1, $2, $3)
            ON CONFLICT (name) DO UPDATE SET report = excluded.report, seen = excluded.seen";
        let put =
            query(put).bind(name.as_str()).bind(rows::to_json(report)).bind(now.as_millisecond());
        put.execute(&self.pool).await.map(drop)
    }

    /// Returns an extension's latest report and when it arrived, or `None` if it has never reported.
    pub async fn extension_report(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(ExtensionReport, Timestamp)>, Error> {
        let find = query("SELECT * FROM extension_reports WHERE name = $1").bind(name.as_str());
        let found = find.fetch_optional(&self.pool).await?;
        found.map(|row| Ok((rows::json(&row, "report")?, rows::time(&row, "seen")?))).transpose()
    }
}
