//! The robots that a desk has heard of. A broker may forget one, or never tell of it, and it must still be missed (S14).

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillrt_contracts::text::strip_bom_bytes;
use skillrt_files::{create_group_folder, replace};
use skillrt_store::set_aside;

use super::{FleetSettings, Name};
use crate::home::Home;

const VERSION: u32 = 1;
const FILE: &str = "fleet/roster.json";
/// Among the user's own files: the path of each home's roster, one a line.
const INDEX: &str = "fleet/rosters";

/// Each robot with its groups, where they are known.
pub type Members = BTreeMap<Name, Option<BTreeSet<Name>>>;

/// What a roster holds.
#[derive(Default)]
pub struct Known {
    /// The robots that have been heard of.
    pub members: Members,
    /// Whether the whole fleet has been listed. Until then, they are only those that happened to answer.
    pub is_complete: bool,
    /// While it is not complete: whether the file has been begun anew after damage.
    pub was_lost: bool,
    /// While it is not complete: the user's other lists that may be of the same fleet.
    pub others: Vec<OtherList>,
}

/// A list with the same topic prefix, under another address or in another home.
pub struct OtherList {
    /// Its address and its file, in words.
    pub place: String,
    /// Whether the address is the same. If not, only a robot that both have suggests that the broker is.
    pub has_same_address: bool,
    /// Its robots.
    pub members: Members,
}

impl Known {
    /// Takes in newer word.
    pub fn add(&mut self, learnt: Self) {
        self.members.extend(learnt.members);
        self.is_complete |= learnt.is_complete;
    }
}

/// One fleet's part of the roster file. Every method waits for the disk.
#[derive(Clone)]
pub struct Roster {
    file: PathBuf,
    /// The folder of the user's own files.
    own: PathBuf,
    /// The broker's address and the topic prefix.
    fleet: String,
}

/// Why the roster cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum RosterError {
    /// It is not JSON of this format. The next change sets it aside.
    #[error("the roster {0} is damaged ({1})")]
    Damaged(PathBuf, serde_json::Error),
    /// A later release wrote it, so it is left alone.
    #[error("the roster {0} has version {1}, which needs a newer skillrt")]
    Newer(PathBuf, u32),
    /// The system refused it.
    #[error("the roster {0} cannot be used: {1}")]
    Unusable(PathBuf, io::Error),
}

#[derive(Default, Serialize, Deserialize)]
struct Contents<F = BTreeMap<String, Members>> {
    version: u32,
    fleets: F,
    /// The fleets whose lists are complete.
    #[serde(default)]
    complete: BTreeSet<String>,
    /// Whether this file took the place of a damaged one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_lost: bool,
}

impl Contents {
    /// Joins the lists whose addresses are spellings of this machine's.
    fn canonical(self) -> Self {
        let mut fleets = BTreeMap::<_, Members>::new();
        for (fleet, members) in self.fleets {
            fleets.entry(canonical(&fleet)).or_default().extend(members);
        }
        Self { fleets, complete: self.complete.iter().map(|fleet| canonical(fleet)).collect(), ..self }
    }

    fn take(&mut self, fleet: &str) -> Known {
        Known {
            members: self.fleets.remove(fleet).unwrap_or_default(),
            is_complete: self.complete.remove(fleet),
            ..Known::default()
        }
    }
}

fn canonical(fleet: &str) -> String {
    let rest = ["localhost:", "[::1]:", "::1:"].iter().find_map(|host| fleet.strip_prefix(host));
    rest.map_or_else(|| fleet.to_owned(), |rest| format!("127.0.0.1:{rest}"))
}

fn prefix_of(fleet: &str) -> Option<&str> {
    fleet.split_once('/').map(|(_, prefix)| prefix)
}

impl Roster {
    /// The roster of `fleet`: in the home, or else among the user's own files. It never makes a home, since
    /// other commands would then take that for the robot's.
    pub fn of(fleet: &FleetSettings) -> Self {
        let is_closed = |home: &Home| {
            std::fs::read_dir(home.state_dir()).is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
        };
        let home = Home::locate().ok().filter(|home| home.root().is_dir() && !is_closed(home));
        let own = std::env::home_dir().unwrap_or_default().join(".local/state/skillrt");
        Self::in_folder(&home.map_or_else(|| own.clone(), |home| home.state_dir()), own, fleet)
    }

    fn in_folder(folder: &Path, own: PathBuf, fleet: &FleetSettings) -> Self {
        let fleet = canonical(&format!("{}/{}", fleet.url.address(), fleet.topic_prefix));
        Self { file: folder.join(FILE), own, fleet }
    }

    /// What is known of this fleet.
    pub fn load(&self) -> Result<Known, RosterError> {
        let mut all = read(&self.file)?;
        let known = all.take(&self.fleet);
        if known.is_complete {
            return Ok(known);
        }
        let was_lost = all.was_lost;
        let files = self.indexed().into_iter().chain([self.own.join(FILE)]).filter(|file| *file != self.file);
        let elsewhere = files.filter_map(|file| read(&file).ok().map(|all| (file, all)));
        let mut others = Vec::new();
        for (file, all) in elsewhere.chain([(self.file.clone(), all)]) {
            let lists =
                all.fleets.into_iter().filter(|(fleet, _)| prefix_of(fleet) == prefix_of(&self.fleet));
            others.extend(lists.map(|(fleet, members)| OtherList {
                place: format!("{fleet} in {}", file.display()),
                has_same_address: fleet == self.fleet,
                members,
            }));
        }
        Ok(Known { was_lost, others, ..known })
    }

    /// The rosters of the homes that this user has used.
    fn indexed(&self) -> BTreeSet<PathBuf> {
        let index = skillrt_files::read(&self.own.join(INDEX)).unwrap_or_default();
        String::from_utf8_lossy(&index).lines().map(PathBuf::from).filter(|file| file.is_file()).collect()
    }

    /// Lets a command that is given the wrong home find this file. A user may have no files of their own.
    fn add_to_index(&self) {
        let mut files = self.indexed();
        if self.own.is_absolute() && self.file != self.own.join(FILE) && files.insert(self.file.clone()) {
            let index: String = files.iter().map(|file| format!("{}\n", file.display())).collect();
            let _ = replace(&self.own.join(INDEX), index.as_bytes());
        }
    }

    /// Applies `change` to what the file holds by now, since another command may have written it.
    pub fn update(&self, change: impl FnOnce(&mut Known)) -> Result<(), RosterError> {
        let unusable = |error| RosterError::Unusable(self.file.clone(), error);
        let folder = self.file.parent().expect("the file is in a folder");
        folder.parent().into_iter().chain([folder]).try_for_each(create_group_folder).map_err(unusable)?;
        let lock = File::open(folder).map_err(unusable)?;
        lock.lock().map_err(unusable)?;
        let mut all = match read(&self.file) {
            Err(RosterError::Damaged(..)) => set_aside(&self.file)
                .map(|_| Contents { was_lost: true, ..Contents::default() })
                .map_err(unusable)?,
            read => read?,
        };
        let mut known = all.take(&self.fleet);
        change(&mut known);
        all.fleets.insert(self.fleet.clone(), known.members);
        all.complete.extend(known.is_complete.then(|| self.fleet.clone()));
        replace(&self.file, super::messages::encode(&Contents { version: VERSION, ..all }).as_bytes())
            .map_err(unusable)?;
        self.add_to_index();
        Ok(())
    }
}

fn read(file: &Path) -> Result<Contents, RosterError> {
    let bytes = match skillrt_files::read(file) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Contents::default());
        }
        read => read.map_err(|error| RosterError::Unusable(file.to_owned(), error))?,
    };
    let damaged = |error| RosterError::Damaged(file.to_owned(), error);
    let json = strip_bom_bytes(&bytes);
    match serde_json::from_slice::<Contents<Option<serde::de::IgnoredAny>>>(json).map_err(damaged)?.version {
        ..=VERSION => serde_json::from_slice(json).map(Contents::canonical).map_err(damaged),
        version => Err(RosterError::Newer(file.to_owned(), version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roster(folder: &Path, url: &str) -> Roster {
        Roster::in_folder(folder, folder.to_owned(), &FleetSettings::at(&url.to_owned().try_into().unwrap()))
    }

    #[test]
    fn version_1_opens_whole_and_each_broker_has_its_own_robots() {
        let folder = tempfile::tempdir().unwrap();
        let [plant, bench] = ["mqtt://Plant/", "mqtt://bench"].map(|url| roster(folder.path(), url));
        let stored =
            r#"{"version":1,"fleets":{"plant:1883/skillrt":{"amr-1":["aisle","all"],"amr-2":null}}}"#;
        replace(&plant.file, stored.as_bytes()).unwrap();
        bench.update(|known| drop(known.members.insert("rig".parse().unwrap(), None))).unwrap();
        let members = serde_json::json!([plant.load().unwrap().members, bench.load().unwrap().members]);
        assert!(!plant.load().unwrap().is_complete);
        assert_eq!(
            members,
            serde_json::json!([{ "amr-1": ["aisle", "all"], "amr-2": null }, { "rig": null }])
        );
    }

    #[test]
    fn a_newer_roster_is_never_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let roster = roster(folder.path(), "mqtt://plant");
        replace(&roster.file, br#"{"version":2}"#).unwrap();
        assert!(matches!(roster.update(|_| {}), Err(RosterError::Newer(_, 2))));
        assert_eq!(std::fs::read(&roster.file).unwrap(), br#"{"version":2}"#);
    }
}
