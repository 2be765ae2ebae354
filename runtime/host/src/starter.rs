//! The starter home that `init` writes.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use skillrt_contracts::store::StoreError;

use crate::approval::KeyError;
use crate::settings::{ConfigError, Flags, Settings};
use crate::{Setup, testing};

macro_rules! embedded {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../config/starter/", $path)))),*]
    };
}

/// Each file's path below the home, and its text.
pub const FILES: &[(&str, &str)] = embedded![
    ".env.example",
    "connectors.json",
    "skillscript.config.json",
    "skills/back-off.skill.md",
    "skills/dock.skill.md",
    "skills/hello.skill.md",
    "skills/nudge.skill.md",
    "skills/on-failure.skill.md",
    "skills/runaway.skill.md",
    "skills/where.skill.md",
];

/// The cases of those skills, for `skillrt test`.
const CASES: &[(&str, &str)] = embedded![
    "skills/back-off.test.json",
    "skills/dock.test.json",
    "skills/hello.test.json",
    "skills/nudge.test.json",
    "skills/on-failure.test.json",
    "skills/runaway.test.json",
    "skills/where.test.json",
];

/// What [`install`] did.
#[derive(Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Installed {
    /// The home.
    pub home: PathBuf,
    /// The files and skills that it added.
    pub created: Vec<String>,
    /// Those that were there already, and are untouched.
    pub kept: Vec<String>,
    /// Whether the simulated robot is wired, with the skills that drive it.
    pub has_robot: bool,
}

/// Why a home could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InstallError {
    /// What is there already must be mended first.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The operator's keys could not be made.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// A skill could not be stored.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Adds to a home what it lacks, and replaces nothing.
///
/// A home with connectors of its own gets no ceiling that its operator did not choose, and no approved skill that
/// drives a connector named `base`, which might be a real one.
pub fn install(settings: Settings) -> Result<Installed, InstallError> {
    let root = settings.home.root().to_owned();
    // The home itself is as private as its maker's umask. All that is in it then takes after it.
    fs::create_dir_all(&root).map_err(|error| unwritable(&root, error))?;
    let has_robot = !settings.paths.connectors_named
        && fs::read_to_string(&settings.paths.connectors).map_or_else(
            |_| !settings.paths.connectors.exists(),
            |text| FILES.contains(&("connectors.json", &text)),
        );
    let mut installed = Installed { home: root.clone(), has_robot, ..Installed::default() };
    let is_wanted =
        |(path, text): &&(&str, &str)| has_robot || !(path.ends_with(".json") || text.contains("$ base."));
    let (skills, files): (Vec<_>, Vec<_>) =
        FILES.iter().filter(is_wanted).partition(|(path, _)| path.starts_with("skills/"));
    for (path, text) in files {
        installed.note(path, create(&root.join(path), text)?);
    }
    if settings.policy.secured && settings.key_files().provision()? {
        installed.note(&settings.paths.approval_public_key.display().to_string(), true);
    }
    let setup = Setup::load(Settings::load(settings.home, &Flags::default())?)?;
    // A robot that holds only the public key gets them unsigned, for its operator to review.
    let signer = setup.settings.policy.secured.then(|| setup.settings.key_files().signer().ok()).flatten();
    for (path, text) in skills {
        let (store, name) =
            (setup.catalog.store(), path.trim_start_matches("skills/").trim_end_matches(".skill.md"));
        let is_new = matches!(store.load(name), Err(StoreError::NoSuchSkill(_)));
        if is_new {
            store.save(name, text, None)?;
        }
        if is_new && signer.is_some() {
            setup.editor().approve(&store.load(name)?, signer.as_ref())?;
        }
        installed.note(path, is_new);
        // Cases go only beside the file of the skill that they were written for.
        let folder = &setup.settings.paths.skills;
        let cases = CASES.iter().find(|(cases, _)| *cases == path.replace(".skill.md", testing::SUFFIX));
        if let Some((path, text)) = cases {
            let file = folder.join(path.trim_start_matches("skills/"));
            if file.exists() || (is_new && folder.join(format!("{name}.skill.md")).exists()) {
                installed.note(path, create(&file, text)?);
            }
        }
    }
    Ok(installed)
}

impl Installed {
    fn note(&mut self, path: &str, is_new: bool) {
        (if is_new { &mut self.created } else { &mut self.kept }).push(path.to_owned());
    }
}

/// Writes the file unless it exists, and says whether it did.
fn create(path: &Path, text: &str) -> Result<bool, ConfigError> {
    match skillrt_files::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_file() => Ok(false),
        Err(error) => Err(unwritable(path, error)),
        Ok(()) => Ok(true),
    }
}

fn unwritable(path: &Path, error: io::Error) -> ConfigError {
    ConfigError::new(path.display(), error, "set SKILLSCRIPT_HOME to a folder that you can write")
}
