//! How planes stand, and what their extensions say. The hub gives meaning to the JSON.

use jiff::Timestamp;
use serde_json::Value;
use towline_api::v1::ExtensionReport;
use towline_api::{ClusterId, ObjectName, ReplicaId};

use crate::database::{Row, query};
use crate::transaction::{RecordKind, WriteTransaction};
use crate::{ClusterRecord, Error, Store, rows};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlaneRecord {
    pub id: ClusterId,
    pub desired_state: Value,
    pub status: Value,
    pub sealed: String,
    /// The one replica that may write its status and keys.
    pub owner: Option<ReplicaId>,
}

/// What goes with a change of a Plane's object.
#[derive(Debug, Clone)]
pub struct PlaneEdit {
    /// It is added, or gets these labels.
    pub cluster: ClusterRecord,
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
    /// Stores what `change` makes of a plane, if that returns true. Returns whether it did.
    /// A runner that is no longer a listed replica is not shown, unless it is `asking`.
    pub async fn update_plane(
        &self,
        id: ClusterId,
        asking: ReplicaId,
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
        plane.owner = plane.owner.filter(|runner| *runner == asking || Some(*runner) == listed);
        if !change(&mut plane) {
            return Ok(false);
        }
        edit.put_plane(&plane).await?;
        edit.commit().await.map(|()| true)
    }

    /// With its object and its cluster.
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
        change.record_change(RecordKind::Object, object).await?;
        change.commit_with_change(RecordKind::Cluster, id.to_string()).await
    }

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

    /// With when it came.
    pub async fn extension_report(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(ExtensionReport, Timestamp)>, Error> {
        let find = query("SELECT * FROM extension_reports WHERE name = $1").bind(name.as_str());
        let found = find.fetch_optional(&self.pool).await?;
        found.map(|row| Ok((rows::json(&row, "report")?, rows::time(&row, "seen")?))).transpose()
    }
}
