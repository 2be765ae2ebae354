//! Finds the broker in settings that do not load, so that a mistake in them keeps no stop from being sent.

use serde_json::{Map, Value};

use super::FleetSettings;
use crate::home::Home;
use crate::home::settings::{Settings, likely_meant, salvage};

/// What a desk needs. Each group is kept if it makes sense together with those before it.
const KEYS: [&[&str]; 7] = [
    &["url"],
    &["topicPrefix"],
    &["protocol"],
    &["username"],
    &["password"],
    &["caFile"],
    &["certFile", "keyFile"],
];

impl FleetSettings {
    /// As much of the home's `fleet` as can be read, if that includes its `url`.
    pub fn salvage(home: &Home) -> Option<Self> {
        let environment = Settings::salvage(home.clone()).ok()?.environment;
        from_text(&salvage::text_of(&home.config_file()), |text| environment.expand(text).ok())
    }
}

fn from_text(text: &str, expand: impl Fn(&str) -> Option<String>) -> Option<FleetSettings> {
    // If the object itself is broken, its members are found among those of the file.
    let found = salvage::members(&text.replace(['“', '”'], "\""), |_| true);
    let members: Vec<_> = match found.iter().find(|(key, _)| key == "fleet") {
        Some((_, Value::Object(members))) => members.clone().into_iter().collect(),
        _ => found,
    };
    let member = |wanted: &str| {
        let is_misspelt =
            |key: &str| !key.starts_with('_') && likely_meant(key, KEYS.concat()) == Some(wanted);
        let exact = members.iter().find(|(key, _)| key == wanted);
        let value = match &exact.or_else(|| members.iter().find(|(key, _)| is_misspelt(key)))?.1 {
            Value::String(text) => expand(text)?.into(),
            other => other.clone(),
        };
        Some((wanted.to_owned(), value))
    };
    let read = |members: &Map<String, Value>| {
        let fleet: FleetSettings = serde_json::from_value(members.clone().into()).ok()?;
        fleet.broker_settings().check().is_ok().then_some(fleet)
    };
    read(&KEYS.iter().fold(Map::new(), |kept, group| {
        let more = kept.clone().into_iter().chain(group.iter().filter_map(|key| member(key))).collect();
        if read(&more).is_some() { more } else { kept }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_broker_is_found_in_files_as_people_break_them() {
        for text in [
            r#"{"maxDeadlin": 3, "fleet": {"url": "mqtt://plant", "topicPrefix": "hall"}}"#,
            r#"{"fleet": {"url": "mqtt://plant", "topicPrefix": "hall",},}"#,
            r#"{"fleet": {"_old": {"url": "mqtt://old"}, "url": "mqtt://plant", "topicPrefx": "hall", "pingMs": 1}}"#,
            "{\"fleet\": {\n // \"url\": \"mqtt://old\",\n “url”: “mqtt://plant”\n \"topicPrefix\": \"hall\"",
            r#"{"fleet": {"url": "mqtt://plant", "topicPrefix": "hall", "password": "p", "protocol": 4}}"#,
        ] {
            let fleet = from_text(text, |text| Some(text.to_owned())).expect(text);
            assert_eq!(format!("{} {}", fleet.url, fleet.topic_prefix), "mqtt://plant hall", "{text}");
        }
    }
}
