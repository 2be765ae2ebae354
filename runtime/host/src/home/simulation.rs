//! `sim.json`, which describes the simulated devices of a home.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Home;
use super::settings::{ConfigError, JsonFile, Settings};
use super::wiring::Wiring;

const CURE: &str = "the file has `devices` and `broker`; docs/examples.md describes them";

/// The file's contents. What describes one device, `D`, is the simulator's business.
#[non_exhaustive]
pub struct Simulation<D> {
    /// The URL at which the simulated broker is to listen.
    pub broker: Option<String>,
    /// Each device, with its name.
    pub devices: Vec<(String, D)>,
}

/// Where the file is, if the home has one.
pub fn path(home: &Home) -> PathBuf {
    home.root().join("sim.json")
}

/// Reads the file, which must exist.
pub fn read<D: DeserializeOwned>(settings: &Settings) -> Result<Simulation<D>, ConfigError> {
    let (file, environment) = (JsonFile::load(&path(&settings.home), true)?, &settings.environment);
    if let Some(key) = file.keys_of(&[]).find(|key| !["broker", "devices"].contains(key)) {
        return Err(file.error(&[key], "there is no such key", CURE));
    }
    let device = |name: &str| Ok((name.to_owned(), file.read(&["devices", name], environment, CURE)?));
    let devices: Vec<_> = file.keys_of(&["devices"]).map(device).collect::<Result<_, ConfigError>>()?;
    if devices.is_empty() {
        return Err(file.error(&["devices"], "no device is described", CURE));
    }
    Ok(Simulation { broker: file.read(&["broker"], environment, CURE)?, devices })
}

/// Fails unless each device and actuator is on one of the simulated `ports`, or behind the simulated `broker`.
///
/// Someone who asks for a simulation does not expect a real machine to move.
pub fn check_nothing_is_real(
    settings: &Settings,
    wiring: &Wiring,
    ports: &[&Path],
    broker: Option<&str>,
) -> Result<(), ConfigError> {
    let file = JsonFile::load(&settings.paths.connectors, false)?;
    for entry in wiring.entries().iter().filter(|entry| entry.is_device() || entry.motion().is_some()) {
        let config = file.expanded(&[entry.name(), "config"], &settings.environment)?;
        let is_simulated = match (&config["path"], &config["url"]) {
            (Value::String(path), Value::Null) => ports.contains(&&*settings.home.root().join(path)),
            (Value::Null, Value::String(url)) => broker == Some(url),
            _ => false,
        };
        if !is_simulated {
            let cure = "wire it to a simulated device, or leave out --sim to use the real one";
            return Err(file.error(&[entry.name()], "this device is not simulated", cure));
        }
    }
    Ok(())
}
