//! One object of an answer, from a Table or from a plain list.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use towline_api::ClusterName;
use towline_kube::{Resource, null_as_default};

/// The annotation that names an object's cluster. It is added to each object that is found.
pub const CLUSTER_ANNOTATION: &str = "towline.dev/cluster";

/// One column of an object, as its cluster would print it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cell {
    /// The column's title, in capitals.
    pub title: String,
    /// The text, unescaped.
    pub text: String,
    /// Whether kubectl shows the column only with `-o wide`.
    pub is_wide: bool,
}

/// One object of one cluster.
#[derive(Debug, Clone)]
pub struct Item {
    /// The object. If only columns were wanted, it has only its metadata.
    pub object: Value,
    /// The columns other than the name. There are none if only the object was wanted.
    pub cells: Vec<Cell>,
}

impl Item {
    /// Returns a field of the object's metadata, or an empty string.
    pub fn metadata(&self, field: &str) -> &str {
        self.object["metadata"][field].as_str().unwrap_or_default()
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct Column {
    name: String,
    #[serde(default)]
    priority: i64,
}

#[derive(Deserialize)]
struct Row {
    #[serde(default, deserialize_with = "null_as_default")]
    cells: Vec<Value>,
    #[serde(default)]
    object: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AnswerMetadata {
    pub(crate) resource_version: String,
    #[serde(rename = "continue")]
    pub(crate) continue_token: String,
}

/// A Table, a list or one object. Its objects are parsed one at a time, which saves most of the memory.
pub(crate) struct Answer<'a> {
    pub(crate) metadata: AnswerMetadata,
    is_table: bool,
    entries: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    kind: String,
    api_version: String,
    #[serde(default)]
    metadata: AnswerMetadata,
    #[serde(borrow)]
    column_definitions: Option<&'a RawValue>,
    #[serde(borrow)]
    rows: Option<&'a RawValue>,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

impl<'a> Answer<'a> {
    /// Reads an answer, and puts a Table's columns in `columns`. A watch sends them only with its first event.
    pub(crate) fn parse(
        json: &'a str,
        is_list: bool,
        columns: &mut Vec<Column>,
    ) -> serde_json::Result<Self> {
        let envelope: Envelope<'a> = serde_json::from_str(json)?;
        let is_table = envelope.kind == "Table" && envelope.api_version.starts_with("meta.k8s.io/");
        let list =
            |raw: Option<&'a RawValue>| serde_json::from_str(raw.map_or("[]", RawValue::get));
        if let Some(given) =
            envelope.column_definitions.filter(|given| is_table && given.get() != "[]")
        {
            *columns = serde_json::from_str(given.get())?;
        }
        let entries = match (is_table, is_list) {
            (true, _) => list(envelope.rows)?,
            (false, true) => list(envelope.items)?,
            (false, false) => vec![serde_json::from_str(json)?],
        };
        Ok(Self { metadata: envelope.metadata, is_table, entries })
    }

    pub(crate) fn items(
        &self,
        cluster: &ClusterName,
        resource: &Resource,
        columns: &[Column],
    ) -> impl Iterator<Item = serde_json::Result<Item>> {
        self.entries.iter().map(move |entry| {
            let Row { cells, mut object } = match self.is_table {
                true => serde_json::from_str(entry.get())?,
                false => Row { cells: Vec::new(), object: serde_json::from_str(entry.get())? },
            };
            let annotations = &object["metadata"]["annotations"];
            if !object["metadata"].is_object()
                || !(annotations.is_object() || annotations.is_null())
            {
                return Err(serde::de::Error::custom("an object has no valid metadata"));
            }
            object["apiVersion"] = resource.api_version().into();
            object["kind"] = resource.kind.as_str().into();
            object["metadata"]["annotations"][CLUSTER_ANNOTATION] = cluster.as_str().into();
            let cells = columns.iter().zip(cells).map(|(column, value)| Cell {
                title: column.name.to_uppercase(),
                text: value_text(&value),
                is_wide: column.priority > 0,
            });
            Ok(Item { object, cells: cells.filter(|cell| cell.title != "NAME").collect() })
        })
    }
}

/// Writes a value as kubectl does: text as it is, nothing for null, and anything else as JSON.
pub(crate) fn value_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
