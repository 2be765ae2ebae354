//! The kinds of value that a setting takes, and how each is written.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[cfg(test)]
use super::schema::HasSchema;

/// Stands in for the trait that gives each kind its JSON Schema, which only tests need.
#[cfg(not(test))]
pub(super) trait HasSchema {}
#[cfg(not(test))]
impl<T> HasSchema for T {}

/// A kind of setting. A variable's text arrives as a JSON string.
pub(super) trait Kind: Sized + HasSchema {
    /// Completes "write ...".
    const EXPECTED: &str;
    /// Whether an empty variable is a value. Otherwise it counts as unset.
    const READS_EMPTY: bool = false;

    fn from_text(text: &str) -> Option<Self>;

    fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::from_text(text.trim()),
            Value::Bool(_) | Value::Number(_) => Self::from_text(&value.to_string()),
            _ => None,
        }
    }
}

macro_rules! parsed_kinds {
    ($($kind:ty: $expected:literal),* $(,)?) => {
        $(impl Kind for $kind {
            const EXPECTED: &str = $expected;

            fn from_text(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        })*
    };
}

parsed_kinds! {
    u16: "a port number, up to 65535",
    NonZeroU32: "a whole number from 1 to 4294967295, with no unit or separator",
    String: "text",
    PathBuf: "a path",
    TraceMode: "on, off or sample",
}

impl Kind for bool {
    const EXPECTED: &str = "true or false";

    fn from_text(text: &str) -> Option<Self> {
        text.to_lowercase().parse().ok()
    }
}

impl Kind for Vec<String> {
    const EXPECTED: &str = "a list: [\"a\", \"b\"] in JSON, or a,b in a variable";
    const READS_EMPTY: bool = true;

    fn from_text(text: &str) -> Option<Self> {
        Some(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }

    fn from_json(value: &Value) -> Option<Self> {
        value.as_str().map_or_else(|| Self::deserialize(value).ok(), Self::from_text)
    }
}

impl Kind for Duration {
    const EXPECTED: &str = "a time above zero, in seconds (2 or 0.25) or with a unit (250ms or 2s)";
    // A ceiling that an unset shell variable has left empty must not read as "no ceiling".
    const READS_EMPTY: bool = true;

    fn from_text(text: &str) -> Option<Self> {
        skillrt_lang::parse_duration(text).ok()
    }
}

/// A real-time priority, or a percentage short of all.
pub(super) struct OneTo99(pub u8);

impl Kind for OneTo99 {
    const EXPECTED: &str = "a whole number from 1 to 99";

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok().filter(|number| (1..=99).contains(number)).map(Self)
    }
}

impl Kind for TimeZone {
    const EXPECTED: &str = "the name of a time zone, such as Europe/Berlin or UTC";

    fn from_text(text: &str) -> Option<Self> {
        Self::get(text).ok()
    }
}

/// Which clean runs are traced. A run that is not clean, or that armed an actuator, always is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum TraceMode {
    /// None.
    Off,
    /// All.
    On,
    /// A share of them, set by `traceSamplePercent`.
    Sample,
}

impl std::str::FromStr for TraceMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "off" => Ok(Self::Off),
            "on" => Ok(Self::On),
            "sample" => Ok(Self::Sample),
            _ => Err("expected on, off or sample"),
        }
    }
}
