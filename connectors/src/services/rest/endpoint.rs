//! One endpoint of a REST service, and how a call's arguments become its request.

use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::{Captures, Regex};
use reqwest::Request;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillrt_contracts::connector::{Args, ToolSpec};

use crate::entry::args::ArgSchemas;
use crate::entry::config::KeyError;
use crate::services::http::{self, WebUrl};
use crate::services::rules::ToolRules;

/// Everything but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `{name}` anywhere, or `:name` at the start of a segment, which leaves `/jobs:cancel` alone.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{(?<braced>\w+)\}|/:(?<segment>[A-Za-z_]\w*)").expect("the pattern is valid")
});

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct Endpoint {
    method: Method,
    path: String,
    /// Where the arguments that the path does not take go, if not where the method suggests.
    args_in: Option<Place>,
    description: Option<String>,
    args: Option<ArgSchemas>,
    /// Shown to lint and discovery, and not enforced.
    input_schema: Option<Map<String, Value>>,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    resumable: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
enum Method {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
enum Place {
    Query,
    Body,
}

impl Endpoint {
    pub(super) fn rules(&self) -> ToolRules {
        let (description, args) = (self.description.clone(), self.args.clone());
        ToolRules { description, args, read_only: Some(self.read_only), resumable: self.resumable }
    }

    pub(super) fn describe(&self, name: &str) -> ToolSpec {
        let from_path = || json!({ "type": "object", "required": self.placeholders().collect::<Vec<_>>() });
        let input_schema = Some(self.input_schema.clone().map_or_else(from_path, Value::Object));
        ToolSpec { name: name.to_owned(), input_schema, ..ToolSpec::default() }
    }

    pub(super) fn check(&self, is_actuator: bool) -> Result<(), KeyError> {
        let literal = PLACEHOLDER.replace_all(&self.path, "/");
        if !self.path.starts_with('/') || literal.contains(['{', '}', '#']) {
            return Err(KeyError::new(
                &["path"],
                "this is not a path",
                "write one that starts with /, such as \"/axes/{axis}/move\"",
            ));
        }
        let is_undeclared = |name: &&str| self.args.as_ref().is_some_and(|args| !args.0.contains_key(*name));
        if let Some(name) = self.placeholders().find(is_undeclared) {
            return Err(KeyError::new(&["path"], format!("the path takes `{name}`"), "add it to `args`"));
        }
        if self.input_schema.is_some() && (is_actuator || self.args.is_some()) {
            return Err(KeyError::new(
                &["inputSchema"],
                "its limits would not be enforced",
                "write them as `args`",
            ));
        }
        Ok(())
    }

    fn placeholders(&self) -> impl Iterator<Item = &str> {
        PLACEHOLDER.captures_iter(&self.path).map(|found| placeholder_name(&found))
    }

    /// S11: an argument adds no segment to the path, no key to the query and no key to the body.
    pub(super) fn request(
        &self,
        base: &WebUrl,
        mut args: Args,
        headers: &HeaderMap,
    ) -> Result<Request, String> {
        let filled = self.fill_path(&args)?;
        args.retain(|name, _| !self.placeholders().any(|taken| taken == name));
        let (path, fixed_query) = filled.split_once('?').unwrap_or((&filled, ""));
        if path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err("an argument may not make `.` or `..` a segment of the path".into());
        }
        let mut url = base.with_path(path);
        url.set_query(Some(fixed_query).filter(|query| !query.is_empty()));

        let (method, usual_place) = match self.method {
            Method::Get => (reqwest::Method::GET, Place::Query),
            Method::Delete => (reqwest::Method::DELETE, Place::Query),
            Method::Post => (reqwest::Method::POST, Place::Body),
            Method::Put => (reqwest::Method::PUT, Place::Body),
            Method::Patch => (reqwest::Method::PATCH, Place::Body),
        };
        if let Place::Body = self.args_in.unwrap_or(usual_place) {
            return Ok(http::request(method, url, headers, Some(&Value::Object(args))));
        }
        for (name, value) in args.iter().filter(|(_, value)| !value.is_null()) {
            if url.query_pairs().any(|(fixed, _)| fixed == *name) {
                return Err(format!("argument `{name}` would override a part of the endpoint's own query"));
            }
            url.query_pairs_mut().append_pair(name, &query_text(value));
        }
        Ok(http::request(method, url, headers, None))
    }

    fn fill_path(&self, args: &Args) -> Result<String, String> {
        let is_unusable = |name: &&str| match args.get(*name) {
            Some(Value::String(text)) => text.is_empty(),
            Some(Value::Number(_) | Value::Bool(_)) => false,
            _ => true,
        };
        if let Some(name) = self.placeholders().find(is_unusable) {
            return Err(format!(
                "the path needs argument `{name}`, as a number or as text that is not empty"
            ));
        }
        let fill = |found: &Captures<'_>| {
            let slash = if found.name("segment").is_some() { "/" } else { "" };
            format!("{slash}{}", utf8_percent_encode(&query_text(&args[placeholder_name(found)]), RESERVED))
        };
        Ok(PLACEHOLDER.replace_all(&self.path, fill).into_owned())
    }
}

fn placeholder_name<'path>(found: &Captures<'path>) -> &'path str {
    found.name("braced").or(found.name("segment")).map_or("", |name| name.as_str())
}

fn query_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(query_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
