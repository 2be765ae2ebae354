//! `state/release.json`: which release a robot has, and the way back. To write it is to commit a release.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use crate::home::Home;
use crate::skills::catalog::Changes;

const VERSION: u32 = 1;

/// New texts for some of a home's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Files {
    pub skills: Changes,
    pub connectors: Option<String>,
}

impl Files {
    pub(crate) fn is_empty(&self) -> bool {
        self.skills.is_empty() && self.connectors.is_none()
    }
}

/// Where a robot stands with its releases.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReleaseStatus {
    /// The release that it runs, if it has had one.
    pub number: Option<u64>,
    /// The hash of what that release holds. A repeat of the release has the same.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub content: String,
    /// The newest release that it has taken or begun to take, even if that has failed or been rolled back since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest: Option<u64>,
    /// It takes only a release, a rollback or a withdrawal whose number is above this.
    pub highest: u64,
    /// The release that it has rolled back, until it takes another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone: Option<u64>,
    /// A release with settings, which waits for the robot to be at rest or is being tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<u64>,
    /// A release that waited, and was then not taken. It stays here until the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<FailedRelease>,
}

/// A release with settings that a robot has not taken after all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FailedRelease {
    /// Its number.
    pub number: u64,
    /// Why not.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub version: u32,
    pub status: ReleaseStatus,
    pub previous: Option<Previous>,
    /// For each skill, the highest revision that it has had. A deploy of a single skill must be above it.
    pub revisions: BTreeMap<String, u64>,
    /// The `id` of the message that brought the release that waits.
    pub waiting_id: Option<String>,
    /// What is committed, and may not have reached its own files yet.
    pub unwritten: Files,
}

/// The release before the present one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Previous {
    pub number: Option<u64>,
    pub content: String,
    /// What the present release has replaced.
    pub files: Files,
}

/// What a release has committed and not yet written. Whoever cannot read the ledger sees only the files.
pub(crate) fn unwritten(home: &Home) -> Files {
    Ledger::load(home).map(|ledger| ledger.unwritten).unwrap_or_default()
}

impl Ledger {
    /// The error names the file and the cure.
    pub(super) fn load(home: &Home) -> Result<Self, String> {
        let read = match skillrt_files::read_regular(&home.release_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?)),
        };
        let cause = match read {
            Ok(ledger) if ledger.version == VERSION => return Ok(ledger),
            Ok(_) => "it was written by a newer skillrt".to_owned(),
            Err(error) => error.to_string(),
        };
        let cure = "restore it, or remove it and deploy again";
        Err(format!(
            "{} cannot be read, so no release is taken: {cause}; {cure}",
            home.release_file().display()
        ))
    }

    /// Replaces the file as a whole, and syncs it.
    pub(super) fn store(&self, home: &Home) -> Result<(), String> {
        let bytes =
            serde_json::to_vec(&Self { version: VERSION, ..self.clone() }).expect("its keys are text");
        home.make_state_dir()
            .and_then(|()| {
                skillrt_files::replace_as_sole_writer(&home.release_file(), |file| file.write_all(&bytes))
            })
            .map_err(|error| format!("{}: {error}", home.release_file().display()))
    }
}
