//! Finds a home's secrets, and keeps them out of text.
//!
//! A secret is removed twice: from its place in the settings, and by its value from everything else, since an error
//! or a device may repeat it. In doubt, a value counts as secret.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Map, Value};
use skillrt_contracts::text::strip_bom;

use crate::home::settings::is_comment;

const REMOVED: &str = "[removed]";
const SKILL_SECRET: &str = "SKILLSCRIPT_SECRET_";
/// A shorter value is removed from its place only. Elsewhere it would take honest text with it.
const SHORTEST_BYTES: usize = 4;
/// The parts of a name that show that its value is secret.
const TELLING: &str = "pass|pwd|secret|token|key|auth|credential|cookie|signature|user";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

static TELLING_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i){TELLING}")));
static TELLING_PAIR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r#"(?i)(?<name>(?:{TELLING})[\w-]*"?(?:=|": ?)|bearer )(?<value>"[^"]*"|[^\s&"]+)"#))
});
static URL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?<scheme>\w://)(?:(?<user>[^\s"]*)@)?(?<host>[^\s"'/?#]*)(?<rest>[/?#][^\s"']+)?"#)
});
static PEM: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)-----BEGIN .*?(?:-----END [^-]*-----|$)"));
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(?<name>\w+)\}"));

/// The values that are known to be secret.
#[derive(Default)]
pub(super) struct Secrets {
    /// Each spelling, with what stands in for it. The longest is first, so that none leaves a part of another.
    markers: BTreeMap<(Reverse<usize>, String), String>,
}

impl Secrets {
    /// Learns the secrets of `.env` and of the process, and returns the runtime's variables without them.
    ///
    /// It reads `env_file` more leniently than the runtime does, since a broken one still holds secrets.
    pub(super) fn take_variables(&mut self, env_file: &str, process: &[(String, String)]) -> Value {
        let lines = env_file.split(['\n', '\r']).map(|line| strip_bom(line).trim());
        let pairs = lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
        let in_file = pairs.map(|(name, value)| {
            (name.trim_start_matches("export ").trim(), value.trim().trim_matches(['"', '\'']))
        });
        let in_process = process.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut shown = Map::new();
        for (name, value) in in_file.chain(in_process.filter(|(name, _)| name.starts_with("SKILLSCRIPT_"))) {
            let is_secret =
                !name.starts_with("SKILLSCRIPT_") || name.starts_with(SKILL_SECRET) || is_telling(name);
            if is_secret {
                self.learn_variable(name, value);
            }
            // Anything else before an `=` may be a stray line of a key.
            if name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_') {
                shown.insert(name.to_owned(), if is_secret { REMOVED } else { value }.into());
            }
        }
        shown.into()
    }

    /// Learns the secrets of a settings file, and of the variables that it names, and returns it without them.
    pub(super) fn take_settings(&mut self, settings: Value, process: &[(String, String)]) -> Value {
        let text = settings.to_string();
        let is_named =
            |name: &str| text.contains(&format!("${{{name}}}")) || text.contains(&format!("\"{name}\""));
        process
            .iter()
            .filter(|(name, _)| is_named(name))
            .for_each(|(name, value)| self.learn_variable(name, value));
        self.take(settings, false)
    }

    fn take(&mut self, value: Value, is_secret: bool) -> Value {
        match value {
            Value::Object(members) => (members.into_iter())
                .filter(|(key, _)| !is_comment(key) && key != "comment")
                .map(|(key, member)| {
                    // Under `args`, a list is a program's; an object describes a tool.
                    let is_all_secret =
                        ["headers", "env"].contains(&key.as_str()) || (key == "args" && member.is_array());
                    let member = self.take(member, is_secret || is_all_secret || is_telling(&key));
                    (key, member)
                })
                .collect(),
            Value::Array(items) => items.into_iter().map(|item| self.take(item, is_secret)).collect(),
            Value::String(text) if VARIABLE.replace(&text, "").is_empty() => text.into(),
            Value::String(_) | Value::Number(_) if is_secret => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                self.learn(&text, REMOVED);
                // As in `Bearer VALUE` and `--flag=VALUE`.
                text.trim_end_matches('=')
                    .rsplit([' ', '='])
                    .take(1)
                    .for_each(|last| self.learn(last, REMOVED));
                REMOVED.into()
            }
            Value::String(text) => {
                self.learn_parts(&text, REMOVED);
                text.into()
            }
            other => other,
        }
    }

    fn learn_variable(&mut self, name: &str, value: &str) {
        match name.strip_prefix(SKILL_SECRET) {
            Some(secret) => self.learn(value, &format!("{{{{secret.{secret}}}}}")),
            None => self.learn(value, REMOVED),
        }
    }

    fn learn(&mut self, value: &str, marker: &str) {
        self.learn_spellings(value, marker);
        self.learn_parts(value, marker);
    }

    /// Learns the credentials inside a URL or a query.
    fn learn_parts(&mut self, text: &str, marker: &str) {
        let users =
            URL.captures_iter(text).filter_map(|url| url.name("user")).flat_map(|it| it.as_str().split(':'));
        let values = TELLING_PAIR.captures_iter(text).filter_map(|pair| Some(pair.name("value")?.as_str()));
        users.chain(values).for_each(|part| self.learn_spellings(part.trim_matches('"'), marker));
    }

    /// The value as it is, inside JSON, and as a link's tap shows it.
    fn learn_spellings(&mut self, value: &str, marker: &str) {
        if value.len() < SHORTEST_BYTES || value.starts_with("${") {
            return;
        }
        let quoted = Value::from(value).to_string();
        let tapped = value.as_bytes().escape_ascii().to_string().replace("\\\"", "\"").replace("\\'", "'");
        for spelling in [value.to_owned(), quoted[1..quoted.len() - 1].to_owned(), tapped] {
            self.markers.insert((Reverse(spelling.len()), spelling), marker.to_owned());
        }
    }

    /// Replaces each known secret in `text`.
    fn mask(&self, text: String) -> String {
        self.markers.iter().fold(text, |text, ((_, secret), marker)| {
            if text.contains(secret) { text.replace(secret, marker) } else { text }
        })
    }

    /// Removes each known secret from `json`, and whatever has the shape of one.
    pub(super) fn scrub(&self, json: Value) -> Value {
        match json {
            Value::String(text) => self.scrub_text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.scrub(item)).collect(),
            Value::Object(members) => {
                let scrub_member = |(key, member): (String, Value)| {
                    let is_literal =
                        member.as_str().is_some_and(|text| !VARIABLE.replace(text, "").is_empty());
                    let member =
                        if is_literal && is_telling(&key) { REMOVED.into() } else { self.scrub(member) };
                    (self.scrub_text(key), member)
                };
                members.into_iter().map(scrub_member).collect()
            }
            scalar => scalar,
        }
    }

    fn scrub_text(&self, text: String) -> String {
        let text = self.mask(text);
        if !text.contains(['=', ':', ' ']) {
            return text;
        }
        let text = PEM.replace_all(&text, REMOVED);
        let text = URL.replace_all(&text, |url: &regex_lite::Captures| {
            let user = url.name("user").map_or(Cow::from(""), |_| format!("{REMOVED}@").into());
            let rest = url.name("rest").map_or(Cow::from(""), |_| format!("/{REMOVED}").into());
            format!("{}{user}{}{rest}", &url["scheme"], &url["host"])
        });
        TELLING_PAIR.replace_all(&text, format!("${{name}}{REMOVED}")).into_owned()
    }
}

/// A name such as `keyFile` or `authHeader` only says where a secret is, or goes.
fn is_telling(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    TELLING_NAME.is_match(name)
        && !["file", "header", "scheme", "envvar"].iter().any(|end| lower.ends_with(end))
}
