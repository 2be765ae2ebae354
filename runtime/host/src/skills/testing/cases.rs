//! A file of cases. A key that is misspelt is refused, since it would be a check that is never made.

#[cfg(test)]
pub(super) mod schema;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use skillrt_lang::program::Program;
use skillrt_store::{StateError, StateStore};

use crate::home::interlocks::InterlockSettings;
use crate::home::settings::{ConfigError, JsonFile, likely_meant};

const VERSION: u64 = 1;
const KEYS: [&str; 3] = ["version", "actuators", "cases"];
const CURE: &str = "see `skillrt test --help`, and docs/testing.md";

/// What `expect` may hold. For a list of records, the keys that each may have.
const EXPECTED: [(&str, &[&str]); 10] = [
    ("calls", &["tool", "args", "atMs"]),
    ("stops", &["connector", "reason", "confirmed", "atMs"]),
    ("errors", &["class", "message", "target"]),
    ("trips", &["interlock", "atMs", "waitedMs", "resumed"]),
    ("uncertainEffects", &[]),
    ("transcript", &[]),
    ("outputs", &[]),
    ("returns", &[]),
    ("state", &[]),
    ("durationMs", &[]),
];

pub(super) struct CaseFile {
    json: JsonFile,
    pub actuators: BTreeMap<String, Declared>,
    pub cases: IndexMap<String, Case>,
}

/// What connectors.json cannot say of an actuator, or all of one that it lacks.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Declared {
    pub read_only: Vec<String>,
    pub stop_budget_ms: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Case {
    #[serde(default)]
    pub inputs: Map<String, Value>,
    /// What `$ state.get` finds when the run starts.
    #[serde(default)]
    pub state: Map<String, Value>,
    /// The message or the reading behind the run.
    pub event: Option<CaseEvent>,
    /// By the tool as a skill spells it.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "BTreeMap<String, Vec<Reply>>"))]
    pub replies: IndexMap<String, Vec<Reply>>,
    pub ceiling_ms: Option<NonZeroU32>,
    pub estop_at_ms: Option<u32>,
    pub cancel_at_ms: Option<u32>,
    /// Outside these, every interlock of the home is satisfied.
    #[serde(default)]
    pub trips: Vec<Trip>,
    pub expect: Map<String, Value>,
}

/// A time for which an interlock's condition is not met.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Trip {
    pub interlock: String,
    pub at_ms: u32,
    pub clear_at_ms: Option<u32>,
}

/// What the skill reads as `${EVENT.topic}` and `${EVENT.payload}`.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct CaseEvent {
    #[serde(default)]
    topic: String,
    payload: Value,
}

impl Case {
    /// A store that holds the case's `state`.
    pub(super) fn state_store(&self) -> Result<StateStore, StateError> {
        let store = StateStore::in_memory()?;
        self.state.iter().try_for_each(|(key, value)| store.set(key, value)).map(|()| store)
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "WrittenReply")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "WrittenReply"))]
pub(super) struct Reply {
    /// The time of the run before which the reply ahead of this one stands.
    pub from_ms: Option<u32>,
    pub after_ms: u32,
    pub answer: Answer,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) enum Answer {
    #[serde(skip)]
    Result(Value),
    #[serde(skip)]
    Error(String),
    Silent,
    LinkLost,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(extend("oneOf" = [{ "required": ["result"] }, { "required": ["error"] }, { "required": ["fault"] }])))]
struct WrittenReply {
    from_ms: Option<u32>,
    #[serde(default)]
    after_ms: u32,
    #[serde(default, deserialize_with = "even_if_null")]
    result: Option<Value>,
    error: Option<String>,
    fault: Option<Answer>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl TryFrom<WrittenReply> for Reply {
    type Error = &'static str;

    fn try_from(
        WrittenReply { from_ms, after_ms, result, error, fault }: WrittenReply,
    ) -> Result<Self, Self::Error> {
        let answer = match (result, error, fault) {
            (Some(result), None, None) => Answer::Result(result),
            (None, Some(error), None) => Answer::Error(error),
            (None, None, Some(fault)) => fault,
            _ => return Err("a reply has exactly one of `result`, `error` and `fault`"),
        };
        Ok(Self { from_ms, after_ms, answer })
    }
}

impl CaseFile {
    pub(super) fn load(path: &Path) -> Result<Self, ConfigError> {
        let json = JsonFile::load(path, true)?;
        check_keys(&json, &[], json.keys_of(&[]), &KEYS)?;
        if let Some(version) = json.get(&["version"]).filter(|version| **version != VERSION) {
            let cause = format!("this skillrt reads version {VERSION}, not {version}");
            return Err(json.error(&["version"], cause, "use a newer skillrt"));
        }
        let file = Self { actuators: members(&json, "actuators")?, cases: members(&json, "cases")?, json };
        if file.cases.is_empty() {
            return Err(file.json.error(&["cases"], "there is no case", CURE));
        }
        for (name, case) in &file.cases {
            file.check_expectations(name, case)?;
            case.state_store()
                .map_err(|error| file.json.error(&["cases", name, "state"], error.to_string(), CURE))?;
            case.replies.iter().try_for_each(|(tool, replies)| file.check_replies(name, tool, replies))?;
        }
        Ok(file)
    }

    pub(super) fn path(&self) -> &Path {
        self.json.path()
    }

    pub(super) fn line_of(&self, case: &str, keys: &[String]) -> usize {
        self.json
            .line_of(&["cases", case].into_iter().chain(keys.iter().map(String::as_str)).collect::<Vec<_>>())
    }

    /// A run passes over an input that its skill does not declare, and so would test the default.
    pub(super) fn check_inputs(&self, program: &Program) -> Result<(), ConfigError> {
        let declared: Vec<_> = program.inputs.iter().map(|input| program.name_of(input.slot)).collect();
        self.cases.iter().try_for_each(|(name, case)| {
            check_keys(
                &self.json,
                &["cases", name, "inputs"],
                case.inputs.keys().map(String::as_str),
                &declared,
            )
        })
    }

    /// Checks that each trip is of one of the home's `interlocks`, and begins after the last of them has cleared.
    pub(super) fn check_trips(&self, interlocks: &[InterlockSettings]) -> Result<(), ConfigError> {
        for (name, case) in &self.cases {
            for (index, trip) in case.trips.iter().enumerate() {
                let error = |key: &str, cause: &str, cure: &str| {
                    Err(self.json.error(&["cases", name, "trips", &format!("[{index}]"), key], cause, cure))
                };
                let names = interlocks.iter().map(|interlock| interlock.name.as_str());
                if names.clone().all(|name| name != trip.interlock) {
                    let cure =
                        likely_meant(&trip.interlock, names).map(|meant| format!("did you mean {meant}?"));
                    let cause = format!("the home has no interlock {:?}", trip.interlock);
                    return error(
                        "interlock",
                        &cause,
                        cure.as_deref().unwrap_or("name one of `interlocks` in its settings"),
                    );
                }
                if trip.clear_at_ms.is_some_and(|cleared| cleared <= trip.at_ms) {
                    return error("clearAtMs", "it would clear before it trips", "write more than atMs");
                }
                let previous = case.trips[..index].iter().rfind(|other| other.interlock == trip.interlock);
                if previous.is_some_and(|it| it.clear_at_ms.is_none_or(|cleared| cleared >= trip.at_ms)) {
                    return error(
                        "atMs",
                        "the interlock is still tripped then",
                        "give the trip before it an earlier clearAtMs",
                    );
                }
            }
        }
        Ok(())
    }

    fn check_expectations(&self, name: &str, case: &Case) -> Result<(), ConfigError> {
        let place = ["cases", name, "expect"];
        check_keys(&self.json, &place, self.json.keys_of(&place), &EXPECTED.map(|(key, _)| key))?;
        for (key, known) in EXPECTED.into_iter().filter(|(_, known)| !known.is_empty()) {
            let Some(records) = case.expect.get(key) else { continue };
            let records: Vec<Map<_, _>> =
                self.json.interpret(&[&place[..], &[key]].concat(), records.clone(), CURE)?;
            for (index, record) in records.iter().enumerate() {
                let index = format!("[{index}]");
                let place = [&place[..], &[key, &index]].concat();
                check_keys(&self.json, &place, record.keys().map(String::as_str), known)?;
            }
        }
        Ok(())
    }

    fn check_replies(&self, name: &str, tool: &str, replies: &[Reply]) -> Result<(), ConfigError> {
        let is_no_text =
            |reply: &Reply| matches!(&reply.answer, Answer::Result(result) if !result.is_string());
        let (cause, cure) = match replies.first() {
            None => ("there is no reply in this list", "add one, or remove the key"),
            Some(first) if first.from_ms.is_some_and(|from| from > 0) => {
                ("nothing would answer before the first `fromMs`", "put a reply without one ahead of it")
            }
            _ if !replies.iter().filter_map(|reply| reply.from_ms).is_sorted() => {
                ("`fromMs` goes back in time", "list the replies in their order")
            }
            _ if ["shell", "file_read"].contains(&tool) && replies.iter().any(is_no_text) => {
                ("this op's result is always text", "put the `result` in quotes")
            }
            _ => return Ok(()),
        };
        Err(self.json.error(&["cases", name, "replies", tool], cause, cure))
    }
}

/// The members of the top-level object `key`. `${NAME}` stays as it is written: it belongs to the skill.
fn members<T: DeserializeOwned, All: FromIterator<(String, T)>>(
    json: &JsonFile,
    key: &str,
) -> Result<All, ConfigError> {
    if json.get(&[key]).is_some_and(|value| !value.is_object()) {
        return Err(json.error(&[key], "this is not an object", "give each its name as a key, in { }"));
    }
    let read = |name: &str| {
        let value = json.get(&[key, name]).cloned().unwrap_or_default();
        Ok((name.to_owned(), json.interpret(&[key, name], value, CURE)?))
    };
    json.keys_of(&[key]).map(read).collect()
}

fn check_keys<'a>(
    json: &JsonFile,
    place: &[&str],
    mut written: impl Iterator<Item = &'a str>,
    known: &[&str],
) -> Result<(), ConfigError> {
    let Some(key) = written.find(|key| !known.contains(key)) else { return Ok(()) };
    let cure = match likely_meant(key, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant}?"),
        None if known.is_empty() => "remove it".to_owned(),
        None => format!("use one of {}", known.join(", ")),
    };
    Err(json.error(&[place, &[key]].concat(), "there is no such name here", cure))
}
