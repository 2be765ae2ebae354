//! Turns a call's arguments into a message, and a device's message into a result.

use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::{Args, ConnectorError};

use super::session::{Message, Received};
use super::topic::{check_filter, check_topic, topic_matches};
use crate::entry::config::{KeyError, Pattern};
use crate::entry::template::Template;

/// The slot that the runtime fills.
pub(super) const EPOCH: &str = "epoch";

/// What to publish: a `topic`, and a `payload` of text or JSON.
#[derive(Clone, Copy)]
pub(super) struct MessageTemplate<'a> {
    pub topic: &'a Template,
    pub payload: Option<&'a Value>,
}

impl MessageTemplate<'_> {
    pub(super) fn check(self, is_argument: impl Fn(&str) -> bool) -> Result<(), KeyError> {
        self.topic.check(&is_argument).map_err(|error| error.within("topic"))?;
        check_topic(&self.topic.filled_with("x"))
            .map_err(|cause| KeyError::without_cure(&["topic"], cause))?;
        let check = |text: &Template| text.check(|name| name == EPOCH || is_argument(name));
        self.texts().iter().try_for_each(check).map_err(|error| error.within("payload"))
    }

    pub(super) fn uses_epoch(self) -> bool {
        self.texts().iter().any(|text| text.slots().any(|name| name == EPOCH))
    }

    /// Every string in the payload.
    fn texts(self) -> Vec<Template> {
        let (mut texts, mut values) = (Vec::new(), Vec::from_iter(self.payload));
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) => texts.push(text.clone().into()),
                Value::Array(items) => values.extend(items),
                Value::Object(fields) => values.extend(fields.values()),
                _ => {}
            }
        }
        texts
    }

    /// Fills the template with arguments that have been checked against their schemas.
    pub(super) fn fill(self, args: &Args, epoch: u64) -> Result<Message, ConnectorError> {
        let topic = fill_topic(self.topic, args)?;
        check_topic(&topic).map_err(ConnectorError::Invalid)?;
        let mut slots = args.clone();
        slots.insert(EPOCH.to_owned(), epoch.into());
        let payload = match self.payload {
            None => Value::Object(args.clone()).to_string(),
            Some(Value::String(text)) => Template::from(text.clone()).render(&slots, |_| false)?,
            Some(json) => fill_json(json, &slots)?.to_string(),
        };
        Ok(Message::new(topic, payload))
    }
}

/// An argument is one level of a topic, or a part of one (S11).
fn fill_topic(topic: &Template, args: &Args) -> Result<String, ConnectorError> {
    if let Some(name) = topic.slots().find(|name| args.get(*name).is_some_and(|value| value == "")) {
        return Err(ConnectorError::Invalid(format!(
            "argument `{name}` is part of a topic, and cannot be empty"
        )));
    }
    topic.render(args, |letter| "/+#$".contains(letter))
}

/// Arguments go in as values, and never as JSON text, so none can add a key (S11).
fn fill_json(json: &Value, slots: &Args) -> Result<Value, ConnectorError> {
    match json {
        Value::String(text) => {
            let template = Template::from(text.clone());
            match template.sole_slot().and_then(|name| slots.get(name)) {
                Some(value) => Ok(value.clone()),
                None => template.render(slots, |_| false).map(Value::String),
            }
        }
        Value::Array(items) => items.iter().map(|item| fill_json(item, slots)).collect(),
        Value::Object(fields) => {
            let filled = fields.iter().map(|(key, value)| Ok((key.clone(), fill_json(value, slots)?)));
            filled.collect::<Result<_, _>>().map(Value::Object)
        }
        _ => Ok(json.clone()),
    }
}

/// An `expect`, as it is written.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct Expect {
    topic: Template,
    #[serde(rename = "match")]
    pattern: Option<Pattern>,
    error: Option<Pattern>,
}

impl Expect {
    pub(super) fn check(&self, is_argument: impl Fn(&str) -> bool) -> Result<(), KeyError> {
        let filter =
            || check_filter(&self.topic.filled_with("x")).map_err(|cause| KeyError::without_cure(&[], cause));
        self.topic
            .check(is_argument)
            .and_then(|()| filter())
            .map_err(|error| error.within("topic").within("expect"))
    }

    /// The subscription that covers the topic for any arguments.
    pub(super) fn filter(&self) -> String {
        let topic = self.topic.filled_with("\0");
        topic
            .split('/')
            .map(|level| if level.contains('\0') { "+" } else { level })
            .collect::<Vec<_>>()
            .join("/")
    }

    pub(super) fn reply(&self, args: &Args) -> Result<ReplyPattern, ConnectorError> {
        Ok(ReplyPattern {
            filter: fill_topic(&self.topic, args)?,
            pattern: self.pattern.clone(),
            error: self.error.clone(),
        })
    }
}

/// The messages by which a device announces a fault.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct Fault {
    pub topic: String,
    #[serde(rename = "match")]
    pattern: Option<Pattern>,
}

impl Fault {
    pub(super) fn fits(&self, topic: &str, payload: &[u8]) -> bool {
        topic_matches(&self.topic, topic)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&String::from_utf8_lossy(payload)))
    }
}

/// The messages that answer one request.
#[derive(Clone)]
pub(super) struct ReplyPattern {
    filter: String,
    pattern: Option<Pattern>,
    error: Option<Pattern>,
}

impl PartialEq for ReplyPattern {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|reply| reply.pattern.as_ref().map(|pattern| pattern.as_str()));
        self.filter == other.filter && ours == theirs
    }
}

impl ReplyPattern {
    /// What a message means as an answer, or `None` if it is not one.
    pub(super) fn judge(&self, topic: &str, payload: &[u8]) -> Option<Result<(), ConnectorError>> {
        if !topic_matches(&self.filter, topic) {
            return None;
        }
        let text = String::from_utf8_lossy(payload);
        if self.error.as_ref().is_some_and(|error| error.is_match(&text)) {
            let start: String = text.chars().take(500).collect();
            return Some(Err(ConnectorError::Rejected(format!("the device answered {start:?}"))));
        }
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&text)).then_some(Ok(()))
    }
}

/// A message's payload as a result.
pub(super) fn value_of(message: &Received, limit: usize) -> Result<Value, ConnectorError> {
    message.payload.as_deref().map(parse).map_err(|size| {
        let topic = &message.topic;
        ConnectorError::Rejected(format!(
            "the message on {topic:?} has {size} bytes, over the limit of {limit} (maxFleetMessageBytes)"
        ))
    })
}

fn parse(payload: &[u8]) -> Value {
    serde_json::from_slice(payload).unwrap_or_else(|_| String::from_utf8_lossy(payload).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fill(topic: &str, payload: Option<Value>, name: &str) -> Option<(String, String)> {
        let args = Args::from_iter([("name".to_owned(), name.into()), ("angle".to_owned(), 1.5.into())]);
        let message = MessageTemplate { topic: &topic.to_owned().into(), payload: payload.as_ref() }
            .fill(&args, 7)
            .ok()?;
        Some((message.topic, String::from_utf8(message.payload.to_vec()).unwrap()))
    }

    #[test]
    fn a_slot_that_stands_alone_keeps_its_type() {
        let payload = json!({ "to": ["{angle}"], "note": "{name} at {angle}", "epoch": "{epoch}" });
        let (topic, payload) = fill("arm/{name}", Some(payload), "elbow").unwrap();
        assert_eq!((&*topic, &*payload), ("arm/elbow", r#"{"to":[1.5],"note":"elbow at 1.5","epoch":7}"#));
    }

    #[test]
    fn the_default_payload_is_the_arguments() {
        assert_eq!(fill("arm", None, "elbow").unwrap().1, r#"{"name":"elbow","angle":1.5}"#);
    }

    #[test]
    fn s11_an_argument_adds_no_topic_level_and_no_key() {
        for name in ["a/b", "#", "+", "$SYS", "", "a\0"] {
            assert_eq!(fill("{name}/cmd", None, name), None, "{name:?}");
        }
        let hostile = r#"x","force":"9"#;
        let (_, payload) = fill("arm", Some(json!({ "name": "{name}" })), hostile).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&payload).unwrap(), json!({ "name": hostile }));
        assert_eq!(fill("arm", Some(json!(r#"{"name":"{name}"}"#)), hostile), None);
    }
}
