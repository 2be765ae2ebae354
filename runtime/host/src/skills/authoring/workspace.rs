//! A home as an editor sees it: read afresh each time, and of use even while its files have mistakes.

use std::path::{Path, PathBuf};

use serde_json::Map;
use skillrt_lang::Diagnostic;
use skillrt_lang::completion::{self, Candidate};
use skillrt_lang::lint::{Environment, StoredSkill};
use skillrt_lang::syntax::Span;

use super::{environment, named_skills, parse};
use crate::home::Home;
use crate::home::settings::{ConfigError, Flags, JsonFile, Settings};
use crate::home::wiring::Wiring;
use crate::skills::Setup;

/// What could be read of a home. Loading and using it opens no device and no database, and writes nothing.
pub(crate) struct Workspace {
    setup: Setup,
    environment: Environment,
    /// Whether the stored skills are known to be the files of the skill folder.
    has_skill_files: bool,
    problems: Vec<String>,
}

impl Workspace {
    /// The home of `file`: the nearest folder above it that has a home's settings or connectors.json.
    pub(crate) fn home_above(file: &Path) -> Option<Home> {
        let is_home =
            |home: &Home| home.config_file().exists() || home.root().join("connectors.json").exists();
        file.ancestors().skip(1).map(Home::new).find(is_home)
    }

    pub(crate) fn load(home: &Home) -> Result<Self, ConfigError> {
        let mut problems = Vec::new();
        let mut note = |error: &ConfigError, consequence: &str| {
            problems.push(format!("{}: {}. {consequence}\nhelp: {}", error.place, error.cause, error.cure));
        };
        let settings = Settings::load(home.clone(), &Flags::default());
        let has_settings = settings.is_ok();
        let settings = settings.or_else(|error| {
            note(&error, "So the ceiling and the other skills are not checked.");
            Settings::salvage(home.clone())
        })?;
        let wiring = Wiring::load(&settings);
        let has_wiring = wiring.is_ok();
        let wiring = wiring.or_else(|error| {
            note(&error, "So connectors and the other skills are not checked.");
            Wiring::read(JsonFile::of(&settings.paths.connectors, Map::new()), &settings)
        })?;
        wiring.skipped().iter().for_each(|error| note(error, "So this connector is skipped."));
        if let (true, Err(error)) = (wiring.can_command_devices(), settings.environment.check_no_comments()) {
            note(&error, "So no skill can run.");
        }
        problems.extend(settings.warnings.iter().cloned());

        let setup = Setup::with(settings, wiring);
        let known = environment::from_files(&setup);
        let environment = Environment { connectors: known.connectors.filter(|_| has_wiring), ..known };
        // Even reading a SQLite store would make files.
        let has_skill_files =
            has_settings && has_wiring && setup.catalog.store().class() == "FilesystemSkillStore";
        Ok(Self { setup, environment, has_skill_files, problems })
    }

    /// What is wrong with the home's own files, and what follows from it.
    pub(crate) fn problems(&self) -> &[String] {
        &self.problems
    }

    /// The files on which findings depend. They need not exist.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let Settings { home, paths, .. } = &*self.setup.settings;
        let skills =
            std::fs::read_dir(&paths.skills).into_iter().flatten().flatten().map(|entry| entry.path());
        let settings =
            [home.env_file(), paths.config.clone(), paths.connectors.clone(), paths.skills.clone()];
        settings.into_iter().chain(skills).collect()
    }

    /// The findings of `skillrt lint`, less those that need what could not be read.
    pub(crate) fn lint(&self, source: &str) -> Vec<Diagnostic> {
        let parsed = parse(&self.setup, source);
        let skills = self.has_skill_files.then(|| named_skills(&self.setup.catalog, &parsed));
        let mut findings =
            skillrt_lang::lint::lint(&parsed, &Environment { skills, ..self.environment.clone() });
        // A home always has a store, even if it was not read.
        findings.retain(|finding| finding.rule != "missing-skillstore-for-data-ref");
        findings
    }

    pub(crate) fn complete(&self, source: &str, offset: usize) -> Option<(Span, Vec<Candidate>)> {
        completion::complete(source, offset, &parse(&self.setup, source).skill, &self.with_every_skill())
    }

    pub(crate) fn describe(&self, source: &str, offset: usize) -> Option<(Span, Candidate)> {
        completion::describe(source, offset, &parse(&self.setup, source).skill, &self.with_every_skill())
    }

    fn with_every_skill(&self) -> Environment {
        let store = self.setup.catalog.store();
        let summary = |name: String| {
            let parsed = parse(&self.setup, &store.load(&name).ok()?.source);
            Some((name, StoredSkill::of(&parsed.skill)))
        };
        let names = self.has_skill_files.then(|| store.names().unwrap_or_default());
        Environment {
            skills: names.map(|names| names.into_iter().filter_map(summary).collect()),
            ..self.environment.clone()
        }
    }
}
