//! The starter home and the examples that `init` writes.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::settings::{ConfigError, Settings};

macro_rules! embedded {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../../config/starter/", $path)))),*]
    };
}

/// Embeds the example in `config/examples/$name`: its settings, and each skill with its cases.
macro_rules! example {
    ($name:literal, $first:literal, [$($other:literal),*], [$($skill:literal),*]) => {
        Example {
            name: $name,
            first_skill: $first,
            settings: &[
                example!(@file $name, "connectors.json"),
                example!(@file $name, "skillscript.config.json"),
                $(example!(@file $name, $other)),*
            ],
            skills: &[$(example!(@file $name, concat!("skills/", $skill, ".skill.md"))),*],
            cases: &[$(example!(@file $name, concat!("skills/", $skill, ".test.json"))),*],
        }
    };
    (@file $name:literal, $path:expr) => {
        ($path, include_str!(concat!("../../../../config/examples/", $name, "/", $path)))
    };
}

/// A path below the home, and the file's text.
pub type File = (&'static str, &'static str);

/// The settings and the skills.
pub const FILES: &[File] = embedded![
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
pub(crate) const CASES: &[File] = embedded![
    "skills/back-off.test.json",
    "skills/dock.test.json",
    "skills/hello.test.json",
    "skills/nudge.test.json",
    "skills/on-failure.test.json",
    "skills/runaway.test.json",
    "skills/where.test.json",
];

/// A whole machine, which runs on simulated devices.
#[derive(Debug)]
pub struct Example {
    /// What `init --example` calls it.
    pub name: &'static str,
    /// A skill to try first.
    pub first_skill: &'static str,
    settings: &'static [File],
    pub(crate) skills: &'static [File],
    pub(crate) cases: &'static [File],
}

/// Every example.
pub static EXAMPLES: &[Example] = &[
    example!("amr", "square", [], ["charge", "dock", "forward", "go-to", "patrol", "square", "turn-to"]),
    example!(
        "packing-cell",
        "pick",
        ["sim.json"],
        ["move-to", "pick", "place", "ready", "run-belt", "show-red"]
    ),
    example!("greenhouse", "water", [".env", "sim.json"], ["heat", "water"]),
];

impl Example {
    /// Writes the example's settings. It writes nothing to a home that has different ones, where the example's skills
    /// would run without its interlocks, or on real devices that have the same names.
    pub(crate) fn write_settings(&self, settings: &Settings) -> Result<Installed, ConfigError> {
        let root = settings.home.root();
        let differs = |(path, text): &&File| {
            let path = root.join(path);
            path.symlink_metadata().is_ok() && !fs::read_to_string(path).is_ok_and(|found| found == *text)
        };
        let named = settings.paths.connectors_named.then(|| settings.paths.connectors.clone());
        if let Some(file) =
            named.or_else(|| self.settings.iter().find(differs).map(|(path, _)| root.join(path)))
        {
            let cause = format!("this is not the file of the example {}, so nothing was written", self.name);
            return Err(ConfigError::new(file.display(), cause, "set SKILLSCRIPT_HOME to a new folder"));
        }
        fs::create_dir_all(root).map_err(|error| unwritable(root, error))?;
        let mut installed = Installed { home: root.to_owned(), ..Installed::default() };
        for (path, text) in self.settings {
            installed.note(path, create(&root.join(path), text)?);
        }
        Ok(installed)
    }
}

/// What `init` did.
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

/// Writes the starter home's settings, unless they exist. It returns the skills that suit the home, still to be stored.
///
/// A home with connectors of its own gets no ceiling that its operator did not choose, and no skill that drives a
/// connector named `base`, which might be a real one.
pub(crate) fn write_settings(settings: &Settings) -> Result<(Installed, Vec<File>), ConfigError> {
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
        |(path, text): &&File| has_robot || !(path.ends_with(".json") || text.contains("$ base."));
    let (skills, files): (Vec<_>, Vec<_>) =
        FILES.iter().filter(is_wanted).partition(|(path, _)| path.starts_with("skills/"));
    for (path, text) in files {
        installed.note(path, create(&root.join(path), text)?);
    }
    Ok((installed, skills))
}

impl Installed {
    pub(crate) fn note(&mut self, path: &str, is_new: bool) {
        (if is_new { &mut self.created } else { &mut self.kept }).push(path.to_owned());
    }
}

/// Writes the file unless it exists, and says whether it did.
pub(crate) fn create(path: &Path, text: &str) -> Result<bool, ConfigError> {
    match skillrt_files::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_file() => Ok(false),
        Err(error) => Err(unwritable(path, error)),
        Ok(()) => Ok(true),
    }
}

fn unwritable(path: &Path, error: io::Error) -> ConfigError {
    ConfigError::new(path.display(), error, "set SKILLSCRIPT_HOME to a folder that you can write")
}
