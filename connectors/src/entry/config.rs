//! Reads an entry's `config`, with errors that name the key and the cure.

use std::fmt::Display;
use std::ops::Deref;
use std::time::Duration;

use regex_lite::Regex;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::motion;

/// Something wrong in an entry.
#[derive(Debug)]
pub(crate) struct Mistake {
    /// The dotted path of the key, below the value that was being read. Empty for that value itself.
    pub path: String,
    /// The cause, then the cure.
    pub message: String,
    /// Whether the key is unknown, so that it may be a misspelt safety setting.
    pub unknown_key: bool,
}

impl Mistake {
    pub(crate) fn at(path: impl Into<String>, message: impl Display) -> Self {
        Self { path: path.into(), message: message.to_string(), unknown_key: false }
    }

    /// The same mistake, as seen from the object that holds `parent`.
    pub(crate) fn within(mut self, parent: &str) -> Self {
        self.path = if self.path.is_empty() { parent.to_owned() } else { format!("{parent}.{}", self.path) };
        self
    }
}

/// Deserializes `value`. Give `T` and its parts `deny_unknown_fields`.
pub(crate) fn read<T: DeserializeOwned>(value: Value) -> Result<T, Mistake> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        explain(if path == "." { "" } else { &path }, &error.inner().to_string())
    })
}

/// Deserializes a `config` that is no part of an entry, and so still has its comments. `null` is an empty one.
#[cfg(feature = "web")]
pub(crate) fn read_object<T: DeserializeOwned>(config: &Value) -> Result<T, Mistake> {
    let mut object: Map<_, _> = read::<Option<_>>(config.clone())?.unwrap_or_default();
    strip_comments(&mut object);
    read(Value::Object(object))
}

/// Adds the cure to one of serde's messages, which quote names between backticks.
fn explain(path: &str, message: &str) -> Mistake {
    let names: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match names.split_first() {
        Some((key, known)) if message.starts_with("unknown field") => {
            let shared = if path == *key { &motion::KEYS[..] } else { &[] };
            let cure = match nearest(key, known.iter().chain(shared).copied()) {
                Some(meant) if meant == *key => "it belongs directly inside `config`".to_owned(),
                Some(meant) => format!("did you mean `{meant}`?"),
                None if *key == "allowed_tools" => "it belongs beside `class`".to_owned(),
                None => format!("remove it, or use one of {}", quoted(known.iter().copied())),
            };
            Mistake { unknown_key: true, ..Mistake::at(path, format!("unknown key; {cure}")) }
        }
        Some((key, _)) if message.starts_with("missing field") => {
            Mistake::at(path, format!("`{key}` is missing; add it"))
        }
        _ => Mistake::at(path, message),
    }
}

/// The candidate of which `word` is most likely a misspelling.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    let (distance, name) = scored.min_by_key(|(distance, _)| *distance)?;
    (distance <= (name.len() / 3).clamp(1, 3)).then_some(name)
}

/// Lists names for a message.
pub(crate) fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// Removes the keys that start with `_`, except from objects that are the operator's data.
pub(crate) fn strip_comments(object: &mut Map<String, Value>) {
    const DATA: [&str; 6] = ["body", "default", "env", "headers", "payload", "query"];
    object.retain(|key, _| !key.starts_with('_'));
    let is_tool_call = object.contains_key("tool");
    for (key, value) in object {
        let is_data = DATA.contains(&key.as_str()) || (is_tool_call && key == "args");
        if let (Value::Object(inner), false) = (value, is_data) {
            strip_comments(inner);
        }
    }
}

/// A time, written as a whole number of milliseconds from `LEAST` up to a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Millis<const LEAST: u64 = 1>(pub Duration);

impl<'de, const LEAST: u64> Deserialize<'de> for Millis<LEAST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const DAY: u64 = 86_400_000;
        let value = Value::deserialize(deserializer)?;
        let millis = value.as_u64().filter(|millis| (LEAST..=DAY).contains(millis));
        millis.map(|millis| Self(Duration::from_millis(millis))).ok_or_else(|| {
            D::Error::custom(format!(
                "{value} is not a time; write a whole number of milliseconds from {LEAST} to {DAY}, without quotes"
            ))
        })
    }
}

/// A regular expression, compiled when the entry is read.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Regex::new(&source).map(Self).map_err(|error| {
            format!(
                "{source:?} is not a regular expression ({error}); write \\\\ before a literal ( [ + * or ?"
            )
        })
    }
}

impl serde::Serialize for Pattern {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}
