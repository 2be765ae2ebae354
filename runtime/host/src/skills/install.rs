//! `skillrt init`: the starter home or an example, with its skills stored and signed.

use skillrt_contracts::store::StoreError;

use super::approval::{KeyError, KeyFiles};
use super::{Setup, testing};
use crate::home::settings::{ConfigError, Flags, Settings};
use crate::home::starter::{self, Example, File, Installed};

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
pub fn install(settings: Settings) -> Result<Installed, InstallError> {
    let (installed, skills) = starter::write_settings(&settings)?;
    add_skills(settings, installed, &skills, starter::CASES)
}

/// As [`install`], for an example. It fails if the home has settings or connectors of its own.
pub fn install_example(settings: Settings, example: &Example) -> Result<Installed, InstallError> {
    let installed = example.write_settings(&settings)?;
    add_skills(settings, installed, example.skills, example.cases)
}

fn add_skills(
    settings: Settings,
    mut installed: Installed,
    skills: &[File],
    cases: &[File],
) -> Result<Installed, InstallError> {
    if settings.policy.secured && KeyFiles::of(&settings).provision()? {
        installed.note(&settings.paths.approval_public_key.display().to_string(), true);
    }
    let setup = Setup::load(Settings::load(settings.home, &Flags::default())?)?;
    // A robot that holds only the public key gets them unsigned, for its operator to review.
    let signer = setup.settings.policy.secured.then(|| KeyFiles::of(&setup.settings).signer().ok()).flatten();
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
        let cases = cases.iter().find(|(cases, _)| *cases == path.replace(".skill.md", testing::SUFFIX));
        if let Some((path, text)) = cases {
            let file = folder.join(path.trim_start_matches("skills/"));
            if file.exists() || (is_new && folder.join(format!("{name}.skill.md")).exists()) {
                installed.note(path, starter::create(&file, text)?);
            }
        }
    }
    Ok(installed)
}
