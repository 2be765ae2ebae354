//! What `estop` and `stop` can still read of a home whose files have mistakes (S14).

use serde_json::Map;
use skillrt_connectors::Entry;

use super::Setup;
use crate::home::Home;
use crate::home::settings::{ConfigError, Flags, JsonFile, Settings};
use crate::home::wiring::Wiring;

impl Setup {
    /// Reads a home in order to stop it, whatever is wrong with its files.
    ///
    /// If there are errors, the setup has default settings and those actuators whose entries could be read. It is then
    /// fit only for stopping.
    pub fn load_to_stop(home: &Home) -> Result<(Self, Vec<ConfigError>), ConfigError> {
        let mut errors = match Settings::load(home.clone(), &Flags::default()).and_then(Self::load) {
            Ok(setup) => return Ok((setup, Vec::new())),
            Err(error) => vec![error],
        };
        let settings = Settings::salvage(home.clone())?;
        let (file, error) = JsonFile::salvage_entries(&settings.paths.connectors);
        errors.extend(error.filter(|error| !errors.contains(error)));
        let mut actuators = Map::new();
        for (name, written) in file.keys_of(&[]).filter_map(|name| Some((name, file.get(&[name])?))) {
            let expanded = file.expanded(&[name], &settings.environment).ok();
            match expanded.and_then(|entry| Entry::parse(name, &entry).ok()) {
                Some(entry) => actuators.extend(entry.motion().map(|_| (name.to_owned(), written.clone()))),
                None if Entry::may_be_actuator(written) => errors.push(ConfigError::new(
                    format!("{}: {name}", file.path().display()),
                    "this entry cannot be read, so its device was sent no stop",
                    "stop it by other means; `skillrt doctor` names the mistake",
                )),
                None => {}
            }
        }
        let wiring = Wiring::read(JsonFile::of(file.path(), actuators), &settings)?;
        Ok((Self { is_salvaged: true, ..Self::with(settings, wiring) }, errors))
    }

    /// Only the actuators that a running process does not know, in order to stop them beside it.
    pub fn without_actuators(&self, is_known: impl Fn(&str) -> bool) -> Result<Self, ConfigError> {
        let file = self.wiring.file();
        let names = self.wiring.entries().iter().filter(|entry| entry.motion().is_some()).map(Entry::name);
        let unknown = names
            .filter(|name| !is_known(name))
            .filter_map(|name| Some((name.to_owned(), file.get(&[name])?.clone())));
        let settings = Settings::salvage(self.settings.home.clone())?;
        let wiring = Wiring::read(JsonFile::of(file.path(), unknown.collect()), &settings)?;
        Ok(Self { is_salvaged: true, ..Self::with(settings, wiring) })
    }
}
