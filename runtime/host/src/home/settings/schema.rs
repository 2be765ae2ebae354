//! The JSON Schema of each kind of setting. Any value may also be written in quotes, or as `${NAME}`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use skillrt_connectors::schema::{FileSchema, HAS_VARIABLE};

use super::value::{OneTo99, TraceMode};

pub(super) trait HasSchema {
    fn schema() -> Value;
}

macro_rules! schemas {
    ($($kind:ty => $schema:expr,)*) => {
        $(impl HasSchema for $kind {
            fn schema() -> Value {
                $schema
            }
        })*
    };
}

schemas! {
    u16 => whole_number(0, u16::MAX.into()),
    NonZeroU32 => whole_number(1, u32::MAX),
    OneTo99 => whole_number(1, 99),
    bool => json!({ "type": ["boolean", "string"], "pattern": or_variable("true|false") }),
    Duration => json!({
        "type": ["number", "string"], "exclusiveMinimum": 0, "pattern": or_variable("[0-9.]+ ?(ms|s|min|h)?"),
    }),
    String => json!({ "type": ["string", "number"], "minLength": 1 }),
    PathBuf => json!({ "type": "string", "minLength": 1 }),
    TimeZone => json!({ "type": "string", "minLength": 1 }),
    Vec<String> => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
    TraceMode => FileSchema::default().of::<TraceMode>(),
}

fn whole_number(least: u32, most: u32) -> Value {
    json!({ "type": ["integer", "string"], "minimum": least, "maximum": most, "pattern": or_variable("[0-9]+") })
}

fn or_variable(pattern: &str) -> String {
    format!("^({pattern})$|{HAS_VARIABLE}")
}
