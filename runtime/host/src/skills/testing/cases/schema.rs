//! The JSON Schema of a file of cases.

use serde_json::{Map, Value, json};
use skillrt_connectors::schema::FileSchema;

use super::{Case, Declared, EXPECTED, VERSION};

pub(crate) fn schema() -> Value {
    let mut file = FileSchema::default();
    let mut case = file.of::<Case>();
    case["properties"]["expect"] = only(EXPECTED.map(|(key, fields)| match fields {
        [] => (key, json!(true)),
        _ => {
            (key, json!({ "type": "array", "items": only(fields.iter().map(|field| (*field, json!(true)))) }))
        }
    }));
    let mut root = only([
        ("version", json!({ "const": VERSION })),
        ("actuators", json!({ "type": "object", "additionalProperties": file.of::<Declared>() })),
        ("cases", json!({ "type": "object", "minProperties": 1, "additionalProperties": case })),
    ]);
    let keys = root["properties"].as_object().into_iter().flat_map(Map::keys);
    assert!(keys.eq(super::KEYS), "describe each top-level key here");
    root["required"] = json!(["cases"]);
    file.finish("Cases for skillrt test", root)
}

fn only(members: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    json!({ "type": "object", "properties": Value::from_iter(members), "additionalProperties": false })
}
