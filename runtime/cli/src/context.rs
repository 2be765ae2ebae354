//! What every command is given.

use serde_json::{Map, Value};
use skillrt_host::home::Home;
use skillrt_host::home::settings::{ConfigError, Flags, Settings};
use skillrt_host::skills::Setup;

use crate::exit::{Exit, Failure};
use crate::output;

pub(crate) struct Context {
    /// Whether `--json` was given.
    pub(crate) json: bool,
}

impl Context {
    /// Loads the settings, and prints any warnings about them.
    pub(crate) fn settings(&self) -> Result<Settings, ConfigError> {
        let settings = Settings::load(Home::locate()?, &Flags::default())?;
        settings.warnings.iter().for_each(output::warning);
        Ok(settings)
    }

    /// Loads the settings and connectors.json. This touches no device.
    pub(crate) fn setup(&self) -> Result<Setup, ConfigError> {
        Setup::load(self.settings()?)
    }

    /// Prints `value` under `--json`, and otherwise lets `for_people` print it.
    pub(crate) fn print<T: serde::Serialize>(&self, value: &T, for_people: impl FnOnce(&T)) {
        if self.json { output::json(value) } else { for_people(value) }
    }
}

/// Parses the `K=V` of `--input`.
pub(crate) fn parse_input(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// What `--input` has given, as a skill's inputs. A name given twice is an error, since either value might be meant.
pub(crate) fn collect_inputs(given: Vec<(String, String)>) -> Result<Map<String, Value>, Failure> {
    let mut inputs = Map::new();
    for (name, value) in given {
        if inputs.insert(name.clone(), value.into()).is_some() {
            return Err(Exit::Usage.because(format!("{name} is given twice")));
        }
    }
    Ok(inputs)
}
