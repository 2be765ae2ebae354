//! Downloads another processor's packages from this machine's Debian sources, and unpacks them. Nothing is installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Architecture;
use crate::toolchain::read;

/// A state of apt in which no package is installed. The downloads go when it is dropped.
pub(super) struct Apt {
    folder: TempDir,
    architecture: Architecture,
}

impl Apt {
    pub(super) fn update(architecture: Architecture) -> Result<Self> {
        let apt = Self { folder: TempDir::with_prefix("skillrt-apt-")?, architecture };
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(apt.folder.path().join(folder))?;
        }
        fs::write(apt.folder.path().join("status"), "")?;
        read(apt.command("apt-get").arg("update"))?;
        Ok(apt)
    }

    /// The package that a metapackage stands for.
    pub(super) fn first_dependency(&self, package: &str) -> Result<String> {
        let listed = read(self.command("apt-cache").args(["depends", package]))?;
        let first = listed.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(first.with_context(|| format!("{package} depends on nothing"))?.to_owned())
    }

    pub(super) fn download(&self, package: &str) -> Result<PathBuf> {
        read(self.command("apt-get").args(["download", package]))?;
        let file = packages_in(self.folder.path())?.into_iter().find(|file| {
            file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{package}_")))
        });
        file.with_context(|| format!("apt left no file of {package}"))
    }

    pub(super) fn download_with_dependencies(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        let install = ["install", "--download-only", "--yes", "--no-install-recommends"];
        read(self.command("apt-get").args(install).args(packages))?;
        packages_in(&self.folder.path().join("archives"))
    }

    fn command(&self, program: &str) -> Command {
        let (folder, architecture) = (self.folder.path().display(), self.architecture.name());
        let mut apt = Command::new(program);
        apt.current_dir(&self.folder).args(["-q", "-oDebug::NoLocking=1", "-oAcquire::Languages=none"]).args(
            [
                format!("-oAPT::Architecture={architecture}"),
                format!("-oAPT::Architectures={architecture}"),
                format!("-oDir::Cache={folder}"),
                format!("-oDir::State={folder}"),
                format!("-oDir::State::status={folder}/status"),
                "-oDir::Cache::pkgcache=pkgcache.bin".to_owned(),
            ],
        );
        apt
    }
}

fn packages_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    files.sort();
    Ok(files)
}

/// Extracts a package's files, with more arguments for `tar`. Returns their names, one on each line.
pub(super) fn extract(package: &Path, root: &Path, selection: &[&str]) -> Result<String> {
    fs::create_dir_all(root)?;
    let mut dpkg =
        Command::new("dpkg-deb").arg("--fsys-tarfile").arg(package).stdout(Stdio::piped()).spawn()?;
    let mut tar = Command::new("tar");
    tar.args(["-xv", "--no-same-owner", "--preserve-permissions", "--keep-directory-symlink"]);
    tar.args(["--quoting-style=literal", "--wildcards"]).args(selection).current_dir(root);
    let names = read(tar.stdin(dpkg.stdout.take().expect("it is piped")));
    drop(tar);
    let status = dpkg.wait()?;
    let names = names?;
    ensure!(status.success(), "cannot read {}", package.display());
    Ok(names)
}
