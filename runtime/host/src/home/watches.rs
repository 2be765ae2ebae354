//! The `watches` of skillscript.config.json, checked against connectors.json.

use std::time::Duration;

use super::sensing::{Condition, Section, ToolList, ToolName};
use super::settings::{ConfigError, Settings};
use super::wiring::Wiring;

pub(crate) const KEY: &str = "watches";
pub(crate) const KEYS: [&str; 5] = ["read", "everyMs", "when", "rearm", "event"];
/// The default of `everyMs`.
const EVERY: Duration = Duration::from_secs(1);

/// One watch, as the operator has written it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WatchSettings {
    /// Its key under `watches`.
    pub name: String,
    /// The sensor.
    pub read: ToolName,
    /// How often the sensor is polled. `None` if its values are pushed.
    pub every: Option<Duration>,
    /// What a reading must meet to fire the event.
    pub when: Condition,
    /// What a reading must meet before it can fire again. `None` is the opposite of `when`.
    pub rearm: Option<Condition>,
    /// The event's name.
    pub event: String,
}

/// Reads every watch. Where only a device knows its tools, [`WatchSettings::check_tools`] is still to come.
pub(crate) fn load(settings: &Settings, wiring: &Wiring) -> Result<Vec<WatchSettings>, ConfigError> {
    let all = Section::top_level(settings, wiring, KEY)?;
    all.names()?.into_iter().map(|name| WatchSettings::read(name, settings, wiring)).collect()
}

impl WatchSettings {
    fn read(name: &str, settings: &Settings, wiring: &Wiring) -> Result<Self, ConfigError> {
        let section = Section::at(settings, &[KEY, name])?;
        section.refuse_unknown_keys(&KEYS)?;
        let (read, sensor) = section.sensor(wiring)?;
        let event: String = section.required("event", "the name of an event, such as \"charge\"")?;
        if event.trim().is_empty() {
            return Err(section.error("event", "the name is empty", "write the name of a skill's event"));
        }
        let watch = Self {
            name: name.to_owned(),
            every: section.millis("everyMs")?.or((!sensor.is_pushed(&read.tool)).then_some(EVERY)),
            when: section.condition("when")?,
            rearm: section.keys().contains(&"rearm").then(|| section.condition("rearm")).transpose()?,
            read,
            event,
        };
        ToolList::of_entry(sensor).iter().try_for_each(|tools| watch.check_tools(settings, tools))?;
        section.check_delivery(&watch.read, sensor).map(|()| watch)
    }

    /// Checks the tool and the fields that it names against the `tools` of its sensor.
    pub(crate) fn check_tools(&self, settings: &Settings, tools: &ToolList) -> Result<(), ConfigError> {
        let rearm = self.rearm.iter().map(|rearm| ("rearm", rearm));
        let conditions: Vec<_> = [("when", &self.when)].into_iter().chain(rearm).collect();
        Section::at(settings, &[KEY, &self.name])?.check_sensor(&self.read, &conditions, tools)
    }
}
