//! `triggers.json`: the triggers that were registered, as opposed to declared in a skill.

use std::path::Path;

use serde::{Deserialize, Serialize};
use skillrt_contracts::store::StoreError;
use skillrt_contracts::text::strip_bom_bytes;

use crate::file::{fault, if_present, set_aside};

/// Version 1 lacks only `enabled`.
const SCHEMA_VERSION: u32 = 2;

/// One registered trigger. Times are seconds of Unix time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredTrigger {
    /// Names it to the tools that change it.
    pub id: String,
    /// The skill that it starts.
    pub skill_name: String,
    /// `cron` or `event`.
    pub source: String,
    /// The cron expression or the event's name.
    pub name: String,
    /// Whether a skill's header declares it.
    #[serde(default)]
    pub declarative: bool,
    /// Whether it fires.
    #[serde(default = "enabled_by_default")]
    pub enabled: bool,
    /// When it was registered.
    pub registered_at: u64,
    /// When it lapses, if ever.
    pub expires_at: Option<u64>,
}

fn enabled_by_default() -> bool {
    true
}

#[derive(Serialize, Deserialize)]
struct TriggerFile<Triggers> {
    schema_version: u32,
    triggers: Triggers,
}

/// Reads the file. Without one, there are no triggers.
///
/// A file that cannot be understood is set aside, so that the next [`save`] does not destroy it. The error says
/// where it went; report that, and carry on with no registered triggers.
pub fn load(path: &Path) -> Result<Vec<StoredTrigger>, StoreError> {
    let Some(bytes) = if_present(path, skillrt_files::read(path))? else { return Ok(Vec::new()) };
    let cause = match decode(&bytes) {
        Ok(triggers) => return Ok(triggers),
        Err(cause) => cause,
    };
    let kept = set_aside(path).map_err(|error| fault(path, format_args!("{cause}, and {error}")))?;
    let kept = kept.display();
    Err(fault(
        path,
        format_args!("{cause}. It is kept as {kept}; mend it and move it back, or its triggers stay off"),
    ))
}

/// The triggers that [`load`] would give, for a process that only reads: a damaged file is left in place.
pub fn peek(path: &Path) -> Vec<StoredTrigger> {
    skillrt_files::read(path).ok().and_then(|bytes| decode(&bytes).ok()).unwrap_or_default()
}

fn decode(bytes: &[u8]) -> Result<Vec<StoredTrigger>, String> {
    match serde_json::from_slice(strip_bom_bytes(bytes)).map_err(|error| error.to_string())? {
        TriggerFile { schema_version: 1..=SCHEMA_VERSION, triggers } => Ok(triggers),
        TriggerFile { schema_version, .. } => Err(format!("schema_version {schema_version} is unknown")),
    }
}

/// Replaces the file.
pub fn save(path: &Path, triggers: &[StoredTrigger]) -> Result<(), StoreError> {
    let file = TriggerFile { schema_version: SCHEMA_VERSION, triggers };
    let json = serde_json::to_string_pretty(&file).map_err(|error| fault(path, error))? + "\n";
    skillrt_files::replace(path, json.as_bytes()).map_err(|error| fault(path, error))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_first_version_file_is_read_and_saved_again() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("triggers.json");
        let trigger = r#"{"id": "t1", "skill_name": "dock", "source": "cron", "name": "0 2 * * *",
            "registered_at": 5, "expires_at": null}"#;
        fs::write(&path, format!("\u{feff}{{\"schema_version\": 1, \"triggers\": [{trigger}]}}")).unwrap();

        let triggers = load(&path).unwrap();
        assert!(triggers[0].enabled);
        save(&path, &triggers).unwrap();
        assert_eq!(load(&path).unwrap(), triggers);
    }

    #[test]
    fn s9_a_file_cut_short_is_kept_and_reported() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("triggers.json");
        for (number, text) in [(1, ""), (2, "{\"schema_version\": 2, \"trig")] {
            fs::write(&path, text).unwrap();
            let kept = format!("triggers.json.damaged-{number}");
            assert!(load(&path).unwrap_err().to_string().contains(&kept));
            assert_eq!(fs::read_to_string(home.path().join(kept)).unwrap(), text);
            assert_eq!(load(&path).unwrap(), []);
        }
    }
}
