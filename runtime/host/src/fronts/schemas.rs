//! Generates the JSON Schemas in `config/schemas`, for editors, and fails when a committed one differs.

use std::num::NonZeroU32;
use std::path::Path;

use serde_json::{Value, json};
use skillrt_connectors::schema::{FileSchema, allow_variables};

use super::fleet::FleetSettings;
use crate::home::settings::{Flags, Settings};
use crate::home::wiring::{SLOTS, SUBSTRATE};
use crate::home::{Home, interlocks, watches};
use crate::skills::testing;

const UPDATE: &str = "UPDATE_SCHEMAS=1 cargo test -p skillrt-host --lib schemas";

/// An object that has no keys but those that are added to its `properties`.
fn closed_object() -> Value {
    json!({ "type": "object", "properties": {}, "additionalProperties": false })
}

/// Every key that loading the settings asks for.
fn settings() -> Value {
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings::load_with(Home::new(folder.path()), &Flags::default(), []).unwrap();
    let (mut file, mut root) = (FileSchema::default(), closed_object());
    for (key, schema) in settings.schemas {
        let (section, name) = match key.split_once('.') {
            Some((section, name)) => {
                let sections = root["properties"].as_object_mut().unwrap();
                (sections.entry(section).or_insert_with(closed_object), name)
            }
            None => (&mut root, key),
        };
        section["properties"][name] = schema.unwrap_or_else(|| read_elsewhere(&mut file, key));
    }
    allow_variables(&mut root);
    file.finish("The settings of a skillrt home", root)
}

/// The schema of a key that `Layers::allow` lets through.
fn read_elsewhere(file: &mut FileSchema, key: &str) -> Value {
    match key {
        "fleet" => file.of::<Option<FleetSettings>>(),
        interlocks::KEY => {
            let (text, on_trip) = (json!({ "type": "string" }), file.of::<interlocks::TripAction>());
            let max_age = json!({ "anyOf": [file.of::<NonZeroU32>(), { "enum": ["until-changed"] }] });
            let blocks = json!({ "type": "array", "items": text, "minItems": 1 });
            let allow = json!({ "type": "object", "additionalProperties": text });
            let values = [
                text.clone(),
                text,
                max_age,
                file.of::<NonZeroU32>(),
                blocks,
                on_trip,
                file.of::<u32>(),
                allow,
            ];
            named_sections(interlocks::KEYS, values, &["read", "require", "maxAgeMs", "blocks"])
        }
        watches::KEY => {
            let text = || json!({ "type": "string" });
            let values = [text(), file.of::<NonZeroU32>(), text(), text(), text()];
            named_sections(watches::KEYS, values, &["read", "when", "event"])
        }
        "mode" | "pollIntervalSeconds" => json!({ "description": "Only the reference runtime reads this." }),
        _ => panic!("give the setting `{key}` a schema here"),
    }
}

/// An object whose members each have these `keys`, with these `values`.
fn named_sections<const N: usize>(keys: [&str; N], values: [Value; N], required: &[&str]) -> Value {
    let mut section = closed_object();
    (section["properties"], section["required"]) = (keys.into_iter().zip(values).collect(), required.into());
    json!({ "type": "object", "additionalProperties": section })
}

fn connectors() -> Value {
    let mut file = FileSchema::default();
    let mut substrate = closed_object();
    for (slot, kinds) in SLOTS {
        let long_form = |kind: &&str| {
            let mut form = closed_object();
            form["required"] = json!(["type"]);
            form["properties"] =
                json!({ "type": { "const": kind }, "config": substrate_config(&mut file, kind) });
            form
        };
        let short_forms = [json!({ "type": "null" }), json!({ "enum": kinds })];
        let forms: Value = short_forms.into_iter().chain(kinds.iter().map(long_form)).collect();
        substrate["properties"][slot] = json!({ "anyOf": forms });
    }
    let root = json!({ "type": "object", "properties": { SUBSTRATE: substrate }, "additionalProperties": file.entry() });
    let mut schema = file.finish("The connectors of a skillrt home", root);
    allow_variables(&mut schema);
    schema
}

fn substrate_config(file: &mut FileSchema, kind: &str) -> Value {
    let mut config = closed_object();
    match kind {
        "filesystem" | "noop" => {}
        "sqlite" => config["properties"]["dbPath"] = json!({ "type": "string" }),
        _ => config = file.service(kind).unwrap_or_else(|| panic!("give the type `{kind}` a schema here")),
    }
    config
}

#[test]
fn the_committed_schemas_are_those_of_the_code() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/schemas");
    for (name, schema) in
        [("settings", settings()), ("connectors", connectors()), ("cases", testing::schema())]
    {
        let (path, generated) = (folder.join(format!("{name}.schema.json")), format!("{schema:#}\n"));
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let committed = std::fs::read_to_string(&path).unwrap_or_default();
        assert!(committed == generated, "{name}.schema.json is out of date; run `{UPDATE}`");
    }
}
