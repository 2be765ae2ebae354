//! What each connector tool last returned, as keys and types. No value is ever kept.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::SystemTime;

use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skillrt_contracts::store::StoreError;

use super::TraceStore;
use super::change::Change;
use crate::sqlite::from_json;
use crate::{lock, unix_ms};

const MAX_KEYS: usize = 50;
/// A longer key is data rather than the name of a field.
const MAX_KEY_BYTES: usize = 64;
const MAX_TOOLS: usize = 1024;

/// For the hash of each connector and tool, the hash of its last shape. This keeps a repeat from allocating.
pub(super) type Known = HashMap<u64, u64>;

/// The form of a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Its JSON type.
    pub kind: String,
    /// Of an object, the JSON type under each key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<Map<String, Value>>,
    /// Of an array, the shape of the first item that is not null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub element: Option<Box<Shape>>,
}

/// The shape that one tool last returned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObservedShape {
    /// The connector's name.
    pub connector: String,
    /// The tool's.
    pub tool: String,
    /// The shape.
    pub shape: Shape,
    /// When it first returned that shape, since the runtime started.
    pub observed_at_ms: u64,
}

impl TraceStore {
    /// Notes the shape of a result, without waiting. Only a change is written, and an empty result is ignored.
    pub fn observe_shape(&self, connector: &str, tool: &str, result: &Value) {
        let is_blank = result.as_str().is_some_and(|text| text.trim().is_empty());
        if result.is_null() || is_blank || result.as_array().is_some_and(Vec::is_empty) {
            return;
        }
        let mut hasher = DefaultHasher::new();
        (connector, tool).hash(&mut hasher);
        let name = hasher.finish();
        hash_shape(result, &mut hasher);
        let mut known = lock(&self.0.shapes);
        let has_room = known.len() < MAX_TOOLS || known.contains_key(&name);
        if has_room && known.insert(name, hasher.finish()) != Some(hasher.finish()) {
            let (connector, tool, observed_at_ms) =
                (connector.into(), tool.into(), unix_ms(SystemTime::now()));
            let observed = ObservedShape { connector, tool, shape: shape_of(result), observed_at_ms };
            self.0.queue.push(Change::shape(&observed), None);
        }
    }

    /// The shape of a tool's last result, if it has had one.
    pub async fn shape(&self, connector: &str, tool: &str) -> Result<Option<ObservedShape>, StoreError> {
        let sql = "SELECT record FROM shapes WHERE connector = ? AND tool = ?";
        let key = [connector.to_owned(), tool.to_owned()];
        self.query(move |db| db.query_row(sql, key.each_ref(), |row| from_json(row, 0)).optional()).await
    }
}

fn shape_of(value: &Value) -> Shape {
    Shape {
        kind: kind(value).to_owned(),
        keys: value
            .is_object()
            .then(|| fields(value).map(|(key, kind)| (key.to_owned(), kind.into())).collect()),
        element: first_item(value).map(|item| Box::new(shape_of(item))),
    }
}

fn hash_shape(value: &Value, hasher: &mut DefaultHasher) {
    for level in std::iter::successors(Some(value), |value| first_item(value)) {
        kind(level).hash(hasher);
        fields(level).for_each(|field| field.hash(hasher));
    }
}

fn fields(value: &Value) -> impl Iterator<Item = (&str, &'static str)> {
    let fields = value.as_object().into_iter().flatten().take(MAX_KEYS);
    fields.filter(|(key, _)| key.len() <= MAX_KEY_BYTES).map(|(key, value)| (key.as_str(), kind(value)))
}

fn first_item(value: &Value) -> Option<&Value> {
    value.as_array()?.iter().find(|item| !item.is_null())
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
