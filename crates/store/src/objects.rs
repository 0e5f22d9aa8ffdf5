//! The objects that users apply to the hub.

use std::collections::{BTreeMap, HashMap};

use towline_api::ObjectName;
use towline_api::objects::{self, Addon, Event, Object, ValidationError};
use towline_api::v1::{History, ObjectReference};

use crate::database::{Row, query};
use crate::{Error, ObjectState, PlaneEdit, Store, rows};

/// Rows per statement, so that a large file is applied well within a call's deadline.
const BATCH_ROWS: usize = 200;

pub(crate) const OBJECTS: &str =
    "SELECT * FROM objects LEFT JOIN addon_histories USING (id) LEFT JOIN object_states USING (id)";

/// An object as it is stored.
#[derive(Debug)]
pub struct ObjectRecord {
    /// The object's id, which is `KIND/NAME`.
    pub id: String,
    /// The object, or why it is invalid. A newer replica may have stored an object that this replica cannot read.
    pub object: Result<Object, ValidationError>,
    /// An Addon's history. For any other kind it is empty.
    pub history: History,
    /// What the hub keeps beside the object.
    pub state: ObjectState,
}

impl ObjectRecord {
    /// Returns the [`id`](Self::id) under which an object is stored.
    pub fn id_of(ObjectReference { kind, name }: &ObjectReference) -> String {
        format!("{kind}/{name}")
    }

    pub(crate) fn read(row: &Row) -> Result<Self, Error> {
        let body = serde_json::from_str(&rows::text::<String>(row, "body")?)
            .map_err(|problem| ValidationError::at(&[], problem));
        let object = body.and_then(|body| Object::read(&body));
        let addon = object.as_ref().ok().and_then(Object::spec_as::<Addon>);
        let history = match rows::optional_text::<String>(row, "history")? {
            Some(_) => rows::json(row, "history")?,
            None => History::default().ending_in(addon.and_then(|addon| addon.source.revision)),
        };
        let state = match rows::optional_text::<String>(row, "state")? {
            Some(_) => rows::json(row, "state")?,
            None => ObjectState::default(),
        };
        Ok(Self { id: rows::text(row, "id")?, object, history, state })
    }
}

/// Changes to objects that are made in one transaction.
#[derive(Debug, Default)]
pub struct ObjectEdit {
    /// The objects to add or replace.
    pub put: Vec<Object>,
    /// The whole spec, encrypted, of each Addon in `put`.
    pub sources: Vec<(ObjectName, String)>,
    /// The Addons' histories to replace. An earlier revision is kept for as long as its history names it.
    pub histories: Vec<(ObjectName, History)>,
    /// The states to replace.
    pub states: BTreeMap<ObjectReference, ObjectState>,
    /// The events to queue, each with its Notifier's name.
    pub deliveries: Vec<(ObjectName, Event)>,
    /// The objects to delete. Deleting an Issuer also deletes its sessions.
    pub remove: Vec<ObjectReference>,
    /// The plane records to add or replace.
    pub planes: Vec<PlaneEdit>,
}

impl Store {
    /// Passes every object and plane to `decide`, and makes its edit atomically, before any other replica can
    /// write. Returns the second value that `decide` returned.
    pub async fn edit_objects<T>(
        &self,
        decide: impl FnOnce(Vec<ObjectRecord>, Vec<PlaneEdit>) -> (ObjectEdit, T),
    ) -> Result<T, Error> {
        let mut change = self.change().await?;
        let rows = query(OBJECTS).fetch_all(&mut change.transaction).await?;
        let records: Vec<_> = rows.iter().map(ObjectRecord::read).collect::<Result<_, _>>()?;
        let addons = records.iter().filter_map(|record| record.object.as_ref().ok()?.as_addon());
        let before: HashMap<_, _> = addons
            .map(|(name, addon)| (name.to_string(), (addon.source.revision, addon.sync_policy())))
            .collect();
        let stated = records.iter().filter(|record| record.state != ObjectState::default());
        let old_states: HashMap<_, _> =
            stated.map(|record| (record.id.clone(), record.state.clone())).collect();
        let (
            ObjectEdit { put, sources, histories, mut states, deliveries, remove, planes },
            decided,
        ) = decide(records, change.planes().await?);
        states.extend(remove.iter().map(|gone| (gone.clone(), ObjectState::default())));
        states.retain(|object, state| {
            *state != old_states.get(&ObjectRecord::id_of(object)).cloned().unwrap_or_default()
        });
        if put.is_empty()
            && histories.is_empty()
            && states.is_empty()
            && remove.is_empty()
            && planes.is_empty()
        {
            return Ok(decided);
        }
        for plane in &planes {
            change.edit_plane(plane).await?;
        }
        let listed = |count: usize, item: fn(usize) -> String| {
            (1..=count).map(item).collect::<Vec<_>>().join(", ")
        };
        let ids: Vec<String> = put
            .iter()
            .map(ObjectReference::to)
            .chain(remove.iter().cloned())
            .map(|one| ObjectRecord::id_of(&one))
            .collect();
        for batch in ids.chunks(BATCH_ROWS) {
            let delete = format!(
                "DELETE FROM objects WHERE id IN ({})",
                listed(batch.len(), |row| format!("${row}"))
            );
            let record_change = format!(
                "INSERT INTO changes VALUES {}",
                listed(batch.len(), |row| format!("($1, 'object', ${})", row + 1))
            );
            for statement in [query(delete), query(record_change).bind(change.revision.0)] {
                let statement = batch.iter().fold(statement, |all, id| all.bind(id.as_str()));
                statement.execute(&mut change.transaction).await?;
            }
        }
        for (batch, ids) in put.chunks(BATCH_ROWS).zip(ids.chunks(BATCH_ROWS)) {
            let rows = listed(batch.len(), |row| format!("(${}, ${})", 2 * row - 1, 2 * row));
            let insert = query(format!("INSERT INTO objects VALUES {rows}"));
            let insert = batch.iter().zip(ids).fold(insert, |insert, (object, id)| {
                insert.bind(id.as_str()).bind(object.to_json().to_string())
            });
            insert.execute(&mut change.transaction).await?;
        }
        for issuer in remove.iter().filter(|gone| gone.kind == objects::Kind::Issuer) {
            change.delete_tokens("issuer = $1", issuer.name.as_str()).await?;
        }
        for (object, state) in &states {
            change.put_state(ObjectRecord::id_of(object), state).await?;
        }
        for (notifier, event) in &deliveries {
            change.add_delivery(notifier, event).await?;
        }
        for notifier in remove.iter().filter(|gone| gone.kind == objects::Kind::Notifier) {
            change.remove_deliveries(&notifier.name).await?;
        }
        for sink in remove.iter().filter(|gone| gone.kind == objects::Kind::AuditSink) {
            let delete = query("DELETE FROM audit_sinks WHERE id = $1");
            delete.bind(ObjectRecord::id_of(sink)).execute(&mut change.transaction).await?;
        }
        for (name, sealed) in &sources {
            if let Some((Some(revision), _)) = before.get(name.as_str()) {
                change.keep_revision(name, *revision).await?;
            }
            change.put_source(name.as_str(), sealed, None).await?;
        }
        for (name, history) in &histories {
            change.put_history(name, history).await?;
        }
        for name in
            remove.iter().filter(|gone| gone.kind == objects::Kind::Addon).map(|gone| &gone.name)
        {
            let policy = before.get(name.as_str()).map(|(_, policy)| policy);
            change.put_source(name.as_str(), "", policy).await?;
            change.put_history(name, &History::default()).await?;
        }
        change.commit().await.map(|()| decided)
    }
}
