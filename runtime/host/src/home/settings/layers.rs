//! Looks each setting up in the environment, then in the config file, and notices what nobody asked for.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::likely_meant;
use super::value::Kind;
use super::{ConfigError, Environment, JsonFile};

const PREFIX: &str = "SKILLSCRIPT_";

/// A setting has one key, such as `maxDeadlineSeconds` or `dashboard.port`, from which its variable's name follows.
pub(super) struct Layers<'a> {
    environment: &'a Environment,
    file: &'a JsonFile,
    asked: Vec<&'static str>,
    warnings: Vec<String>,
    /// See `Settings::schemas`.
    #[cfg(test)]
    pub(super) schemas: Vec<(&'static str, Option<serde_json::Value>)>,
}

/// `dashboard.mcpCallerIdentityHeader` gives `SKILLSCRIPT_MCP_CALLER_IDENTITY_HEADER`.
pub(super) fn variable_for(key: &str) -> String {
    let mut name = PREFIX.to_owned();
    for letter in last_part(key).chars() {
        if letter.is_ascii_uppercase() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

fn last_part(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}

impl<'a> Layers<'a> {
    pub(super) fn new(environment: &'a Environment, file: &'a JsonFile) -> Self {
        Self {
            environment,
            file,
            asked: Vec::new(),
            warnings: Vec::new(),
            #[cfg(test)]
            schemas: Vec::new(),
        }
    }

    /// The setting, if any layer has it. A malformed value is a fault even where another layer hides it.
    pub(super) fn get<T: Kind>(&mut self, key: &'static str) -> Result<Option<T>, ConfigError> {
        let in_file = self.in_file(key)?;
        Ok(self.in_environment(key)?.or(in_file))
    }

    /// A switch for which off is the looser side, so that a value other than `true` or `false` is a fault.
    pub(super) fn switch(&mut self, key: &'static str) -> Result<bool, ConfigError> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// A switch that grants something. As in the reference, any variable but `true` leaves it off.
    pub(super) fn permission(&mut self, key: &'static str) -> Result<bool, ConfigError> {
        let in_file = self.in_file(key)?;
        let text = self.in_environment::<String>(key)?;
        if text.as_ref().is_some_and(|text| text != "true" && !text.eq_ignore_ascii_case("false")) {
            let place = self.environment.place_of(&variable_for(key));
            self.warnings.push(format!("{place}: only `true` turns this on, so it is off"));
        }
        Ok(text.map(|text| text == "true").or(in_file).unwrap_or(false))
    }

    pub(super) fn count(&mut self, key: &'static str, default: u32) -> Result<usize, ConfigError> {
        Ok(self.get(key)?.map_or(default, NonZeroU32::get) as usize)
    }

    /// A count that the runtime could not honour above `most`.
    pub(super) fn count_up_to(
        &mut self,
        key: &'static str,
        default: u32,
        most: usize,
    ) -> Result<usize, ConfigError> {
        let count = self.count(key, default)?;
        if count <= most {
            return Ok(count);
        }
        let (cause, cure) = (format!("{count} is too deep for the stack"), format!("write at most {most}"));
        Err(match self.in_environment::<NonZeroU32>(key)? {
            Some(_) => ConfigError::new(self.environment.place_of(&variable_for(key)), cause, cure),
            None => self.file.error(&[key], cause, cure),
        })
    }

    pub(super) fn millis(&mut self, key: &'static str, default: u32) -> Result<Duration, ConfigError> {
        Ok(Duration::from_millis(self.count(key, default)? as u64))
    }

    pub(super) fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, ConfigError> {
        Ok(self.get::<PathBuf>(key)?.map(|path| self.resolve(key, &path)))
    }

    pub(super) fn paths(&mut self, key: &'static str) -> Result<Vec<PathBuf>, ConfigError> {
        let paths = self.get::<Vec<String>>(key)?.unwrap_or_default();
        Ok(paths.iter().map(|path| self.resolve(key, Path::new(path))).collect())
    }

    /// Accepts a key that is read elsewhere, or that only the reference uses.
    pub(super) fn allow(&mut self, key: &'static str) {
        self.asked.push(key);
        #[cfg(test)]
        self.schemas.push((key, None));
    }

    /// Refuses keys and variables that look like settings and are none, and returns the warnings.
    pub(super) fn finish(mut self) -> Result<Vec<String>, ConfigError> {
        self.check_keys(&[])?;
        self.check_keys(&["dashboard"])?;
        self.check_variables()?;
        Ok(self.warnings)
    }

    fn in_file<T: Kind>(&mut self, key: &'static str) -> Result<Option<T>, ConfigError> {
        self.asked.push(key);
        #[cfg(test)]
        self.schemas.push((key, Some(T::schema())));
        let keys: Vec<&str> = key.split('.').collect();
        let Some(written) = self.file.get(&keys) else { return Ok(None) };
        let value = self.file.expanded(&keys, self.environment)?;
        let parsed = T::from_json(&value).filter(|_| T::READS_EMPTY || value != "");
        let fault = || self.file.error(&keys, format!("{written} is not valid here"), cure::<T>());
        parsed.ok_or_else(fault).map(Some)
    }

    fn in_environment<T: Kind>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        let name = variable_for(key);
        let text =
            self.environment.get(&name).map(str::trim).filter(|text| T::READS_EMPTY || !text.is_empty());
        let Some(text) = text else { return Ok(None) };
        let fault = || {
            ConfigError::new(
                self.environment.place_of(&name),
                format!("\"{text}\" is not valid here"),
                cure::<T>(),
            )
        };
        T::from_text(text).ok_or_else(fault).map(Some)
    }

    /// A relative path in a file starts at that file's folder, so that every command finds the same place.
    fn resolve(&self, key: &str, path: &Path) -> PathBuf {
        if let (Ok(rest), Some(user)) = (path.strip_prefix("~"), self.environment.get("HOME")) {
            return Path::new(user).join(rest);
        }
        let name = variable_for(key);
        let written_in = match self.environment.get(&name) {
            Some(text) if !text.trim().is_empty() => self.environment.file_of(&name),
            _ => Some(self.file.path()),
        };
        let path = written_in.and_then(Path::parent).unwrap_or(Path::new("")).join(path);
        std::path::absolute(&path).unwrap_or(path)
    }

    fn check_keys(&self, section: &[&str]) -> Result<(), ConfigError> {
        if self.file.get(section).is_some_and(|value| !value.is_object()) {
            return Err(self.file.error(section, "this is not an object", "put its settings in { }"));
        }
        for key in self.file.keys_of(section) {
            let keys = [section, &[key]].concat();
            if self.asked.iter().any(|asked| asked.split('.').take(keys.len()).eq(keys.iter().copied())) {
                continue;
            }
            let meant = likely_meant(key, self.asked.iter().map(|asked| last_part(asked)));
            let cure = match self.asked.iter().find(|asked| Some(last_part(asked)) == meant) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "remove it, or start its name with _ to keep it as a comment".to_owned(),
            };
            return Err(self.file.error(&keys, "there is no such setting", cure));
        }
        Ok(())
    }

    fn check_variables(&mut self) -> Result<(), ConfigError> {
        let known: Vec<String> = self.asked.iter().map(|key| variable_for(key)).collect();
        for (name, _) in self.environment.iter() {
            let in_file = self.environment.file_of(name).is_some();
            if name == "SKILLSCRIPT_HOME" && in_file {
                self.warnings.push(format!(
                    "{}: ignored; only the environment can set it",
                    self.environment.place_of(name)
                ));
            }
            if name == "SKILLSCRIPT_HOME"
                || name.starts_with("SKILLSCRIPT_SECRET_")
                || known.iter().any(|k| k == name)
            {
                continue;
            }
            let Some(stem) = stem_of(name, in_file) else { continue };
            let place = self.environment.place_of(name);
            match likely_meant(stem, known.iter().map(|known| &known[PREFIX.len()..])) {
                Some(meant) => {
                    let cure = format!("did you mean {PREFIX}{meant}?");
                    return Err(ConfigError::new(place, "there is no such setting", cure));
                }
                None if name.starts_with(PREFIX) => {
                    self.warnings.push(format!("{place}: there is no such setting"))
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// What follows the prefix in a variable that may be meant as a setting, even if that prefix is misspelt or missing.
fn stem_of(name: &str, in_env_file: bool) -> Option<&str> {
    let (first, rest) = name.split_once('_')?;
    if likely_meant(first, ["skillscript", "skillrt"]).is_some() && first.len() > "skills".len() {
        return Some(rest);
    }
    // Other names in `.env` are the operator's own, for `${NAME}`; these two are too dangerous to pass over.
    (in_env_file && likely_meant(name, ["maxDeadlineSeconds", "securedMode"]).is_some()).then_some(name)
}

fn cure<T: Kind>() -> String {
    format!("write {}", T::EXPECTED)
}
