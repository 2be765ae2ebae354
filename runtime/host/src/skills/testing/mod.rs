//! `skillrt test`: a skill's cases, run by the real engine and safety machine on a virtual clock.
//!
//! Only the settings, connectors.json and the skills beside the cases are read. Everything that a run could reach is
//! a [`script`], so no port, program, file, store or secret is touched.

mod bench;
mod cases;
mod script;
mod verdict;

#[cfg(test)]
pub(crate) use cases::schema::schema;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use skillrt_store::FilesystemSkillStore;

use self::cases::CaseFile;
use crate::home::settings::ConfigError;
use crate::skills::Setup;
use crate::skills::approval::Approval;
use crate::skills::catalog::Catalog;

/// The cases of `NAME.skill.md` are in the file `NAME` with this ending.
pub const SUFFIX: &str = ".test.json";

/// The cases of one skill, checked and ready to run.
pub struct Suite {
    setup: Setup,
    file: CaseFile,
    /// The folder's skills, approved or not.
    skills: Arc<Catalog>,
    skill: skillrt_engine::Skill,
}

/// How one case went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The file of cases.
    pub file: PathBuf,
    /// The case's name.
    pub case: String,
    /// Whether nothing differed.
    pub passed: bool,
    /// What was not as the case says.
    pub differences: Vec<Difference>,
    /// What the run did, in the shape of `expect`.
    pub actual: Value,
}

/// One way in which a run was not as its case says.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The line of the file.
    pub line: usize,
    /// The key within the case, such as `expect.calls[1].args.speed`.
    pub at: String,
    /// What was expected, and what came instead.
    pub message: String,
}

impl Suite {
    /// Reads the cases at `path`, and compiles the skill beside them.
    pub fn load(setup: &Setup, path: &Path) -> Result<Self, ConfigError> {
        let name =
            path.file_name().and_then(|name| name.to_str()?.strip_suffix(SUFFIX)).ok_or_else(|| {
                ConfigError::new(path.display(), "this is no file of cases", format!("name it SKILL{SUFFIX}"))
            })?;
        let file = CaseFile::load(path)?;
        let store = FilesystemSkillStore::new(path.parent().unwrap_or(path))
            .with_limit(setup.settings.limits.skill_bytes);
        let approval = Approval::load(false, &setup.settings.paths.approval_public_key);
        let skills = Arc::new(Catalog::new(Arc::new(store), approval, setup.catalog.limits()));
        let unfit = |cause| {
            ConfigError::new(
                path.display(),
                cause,
                format!("these cases need a sound {name}.skill.md beside them"),
            )
        };
        let compiled = skills.get(name).map_err(|error| unfit(error.to_string()))?;
        let skill = bench::cleared(&compiled).map_err(unfit)?;
        file.check_inputs(&skill.program)?;
        file.check_trips(&setup.interlocks)?;
        Ok(Self { setup: setup.clone(), file, skills, skill })
    }

    /// Runs each case whose name holds `filter`, as the iterator reaches it. Call this outside any tokio runtime.
    ///
    /// Computing takes no virtual time, so no deadline ends an endless loop: `time_limit`, on the real clock, does.
    pub fn run(&self, filter: &str, time_limit: Duration) -> impl Iterator<Item = Verdict> {
        self.file.cases.iter().filter(move |(name, _)| name.contains(filter)).map(move |(name, case)| {
            let played = bench::play(self, case, time_limit);
            let actual = verdict::actual(&played);
            let place = |(keys, message): (Vec<String>, String)| {
                let line = self.file.line_of(name, &keys);
                Difference { line, at: keys.join(".").replace(".[", "["), message }
            };
            let differences: Vec<_> =
                verdict::differences(case, &played, &actual).into_iter().map(place).collect();
            let file = self.file.path().to_owned();
            Verdict { file, case: name.clone(), passed: differences.is_empty(), differences, actual }
        })
    }
}
