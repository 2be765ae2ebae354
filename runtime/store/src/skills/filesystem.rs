//! Skills as files: `NAME.skill.md`, with one line for each write in `NAME.versions.jsonl`.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use skillrt_contracts::store::{SkillStore, SkillVersion, StoreError, StoredSkill};

use super::{change_to, check_new_name, no_such_skill, stored};
use crate::file::{fault, if_present, read_text};
use crate::unix_seconds;

const SOURCE_SUFFIX: &str = ".skill.md";
const HISTORY_SUFFIX: &str = ".versions.jsonl";
/// Two writes this close together can share a timestamp: FAT counts in steps of two seconds.
const TIMESTAMP_STEP_SECONDS: u64 = 2;

/// A folder of skills, which people may also edit by hand. It keeps the text of the present version only.
#[derive(Clone, Debug)]
pub struct FilesystemSkillStore {
    folder: PathBuf,
    most_bytes: usize,
}

impl FilesystemSkillStore {
    /// The store in `folder`, which is made by the first write.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), most_bytes: usize::MAX }
    }

    /// Refuses to read a file past `maxSkillBytes`.
    pub fn with_limit(self, most_bytes: usize) -> Self {
        Self { most_bytes, ..self }
    }

    /// A file made by hand may have any name, but no name leads out of the folder.
    fn path(&self, name: &str, suffix: &str) -> Result<PathBuf, StoreError> {
        if name.is_empty() || name.contains(['/', '\0']) {
            return Err(no_such_skill(name));
        }
        Ok(self.folder.join(format!("{name}{suffix}")))
    }

    /// The lines of the history that can be read; a power cut may have torn one.
    fn history(&self, name: &str) -> Result<impl Iterator<Item = SkillVersion>, StoreError> {
        let path = self.path(name, HISTORY_SUFFIX)?;
        let file = if_present(&path, File::open(&path))?;
        let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        Ok(lines.filter_map(|line| serde_json::from_slice(&line).ok()))
    }
}

impl SkillStore for FilesystemSkillStore {
    fn class(&self) -> &str {
        "FilesystemSkillStore"
    }

    fn names(&self) -> Result<Vec<String>, StoreError> {
        let mut names = Vec::new();
        for entry in if_present(&self.folder, fs::read_dir(&self.folder))?.into_iter().flatten() {
            let file_name = entry.map_err(|error| fault(&self.folder, error))?.file_name();
            let name = file_name.to_str().and_then(|file_name| file_name.strip_suffix(SOURCE_SUFFIX));
            // Editors and macOS leave hidden files beside the real ones.
            names.extend(name.filter(|name| !name.is_empty() && !name.starts_with('.')).map(str::to_owned));
        }
        names.sort();
        Ok(names)
    }

    fn load(&self, name: &str) -> Result<StoredSkill, StoreError> {
        let path = self.path(name, SOURCE_SUFFIX)?;
        let metadata = if_present(&path, fs::metadata(&path))?.ok_or_else(|| no_such_skill(name))?;
        if !metadata.is_file() {
            return Err(fault(&path, "not a regular file"));
        }
        let source = read_text(&path, self.most_bytes, "maxSkillBytes")?;
        let author = self.history(name)?.next().and_then(|first| first.changed_by);
        Ok(stored(name, source, author, metadata.modified().map_or(0, unix_seconds)))
    }

    fn stamp(&self, name: &str) -> Option<u64> {
        let file = fs::metadata(self.path(name, SOURCE_SUFFIX).ok()?).ok()?;
        let age = unix_seconds(SystemTime::now()).abs_diff(file.ctime().try_into().ok()?);
        let identity = (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        (age > TIMESTAMP_STEP_SECONDS).then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(identity))
    }

    fn versions(&self, name: &str) -> Result<Vec<SkillVersion>, StoreError> {
        let skill = self.load(name)?;
        let history: Vec<_> = self.history(name)?.collect();
        Ok(if history.is_empty() { vec![change_to(&skill, None)] } else { history })
    }

    fn save(&self, name: &str, source: &str, author: Option<&str>) -> Result<SkillVersion, StoreError> {
        let previous = self.load(name).ok();
        if previous.is_none() {
            check_new_name(name)?;
        }
        let skill =
            stored(name, source.to_owned(), author.map(str::to_owned), unix_seconds(SystemTime::now()));
        let change = change_to(&skill, previous.map(|previous| previous.status));
        let (path, history) = (self.path(name, SOURCE_SUFFIX)?, self.path(name, HISTORY_SUFFIX)?);
        skillrt_files::replace(&path, source.as_bytes()).map_err(|error| fault(&path, error))?;
        append_line(&history, &change).map_err(|error| fault(&history, error))?;
        Ok(change)
    }

    fn delete(&self, name: &str) -> Result<(), StoreError> {
        let (path, history) = (self.path(name, SOURCE_SUFFIX)?, self.path(name, HISTORY_SUFFIX)?);
        let source = if_present(&path, fs::remove_file(&path))?;
        let history = if_present(&history, fs::remove_file(&history))?;
        source.or(history).ok_or_else(|| no_such_skill(name))
    }
}

/// Adds `change` on a line of its own, even after a torn line.
fn append_line(path: &Path, change: &SkillVersion) -> io::Result<()> {
    let mut file = skillrt_files::append(path)?;
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    let separator = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{separator}{}\n", serde_json::to_string(change)?).as_bytes())?;
    file.sync_data()
}
