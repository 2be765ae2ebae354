//! Reads what can be read of broken settings, so that the machine can still be stopped. Nothing may run under them.

use std::io::Read;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use serde_json::{Map, Value};
use skillrt_contracts::text::strip_bom;

use super::layers::Layers;
use super::{ConfigError, Environment, Flags, JsonFile, Settings};
use crate::home::Home;

const CONNECTORS_PATH: &str = "connectorsConfigPath";

impl Settings {
    /// The defaults, with the variables that can be read and the place of connectors.json.
    pub(crate) fn salvage(home: Home) -> Result<Self, ConfigError> {
        let environment = Environment::salvage(home.env_file(), &text_of(&home.env_file()));
        let config = home.config_file();
        let named = members(&text_of(&config), Value::is_string)
            .into_iter()
            .filter(|(key, _)| key == CONNECTORS_PATH);
        let file = JsonFile::of(&config, named.collect());
        let connectors: Option<PathBuf> =
            Layers::new(&environment, &file).path(CONNECTORS_PATH).unwrap_or_default();
        let flags = Flags { connectors, ..Flags::default() };
        let defaults = Self::read(home, &flags, Environment::default(), JsonFile::of(&config, Map::new()))?;
        Ok(Self { environment, ..defaults })
    }
}

impl JsonFile {
    /// connectors.json. If it is broken as a whole, those of its entries that are JSON by themselves.
    pub(crate) fn salvage_entries(path: &Path) -> (Self, Option<ConfigError>) {
        let error = match Self::load(path, false) {
            Ok(file) => return (file, None),
            Err(error) => error,
        };
        let mut entries = Map::new();
        for (mut name, entry) in members(&text_of(path), |value| value["class"].is_string()) {
            // Of two entries with one name, either may be the one that is moving.
            while entries.contains_key(&name) {
                name.push_str(" (again)");
            }
            entries.insert(name, entry);
        }
        (Self::of(path, entries), Some(error))
    }
}

/// As much of the file as is text, in UTF-8 or in the UTF-16 that Windows saves.
pub(crate) fn text_of(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ =
        std::fs::File::open(path).and_then(|file| file.take(super::file::MAX_BYTES).read_to_end(&mut bytes));
    match bytes.strip_prefix(b"\xff\xfe") {
        Some(wide) => String::from_utf16_lossy(
            &wide.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect::<Vec<_>>(),
        ),
        None => strip_bom(&String::from_utf8_lossy(&bytes)).to_owned(),
    }
}

/// Each `"key": value` in broken JSON whose value parses and is `wanted`. Lines that are commented out are left out.
pub(crate) fn members(text: &str, wanted: impl Fn(&Value) -> bool) -> Vec<(String, Value)> {
    let is_comment = |line: &&str| ["//", "#"].iter().any(|mark| line.trim_start().starts_with(mark));
    let text: String = text.split_inclusive('\n').filter(|line| !is_comment(line)).collect();
    let key = Regex::new(r#""([^"\\\n]+)"\s*:"#).expect("the pattern is valid");
    let (mut found, mut rest) = (Vec::new(), text.as_str());
    while let Some(member) = key.captures(rest) {
        rest = &rest[member.get(0).map_or(0, |whole| whole.end())..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        if let Some(Ok(value)) = values.next() {
            rest = &rest[values.byte_offset()..];
            found.extend(wanted(&value).then(|| (member[1].to_owned(), value)));
        }
    }
    found
}
