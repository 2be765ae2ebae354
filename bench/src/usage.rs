//! What the kernel says that a process and its children use.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skillrt_rig::Process;

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// Resident bytes, with a page that several processes share divided among them (PSS).
    pub memory: f64,
    /// The part of that which no file backs: heap, stacks and relocated data.
    pub anonymous: f64,
    /// How often a thread that is still alive has gone to sleep.
    pub wake_ups: f64,
    /// Bytes handed to the disk.
    pub written: f64,
    pub descriptors: f64,
    pub threads: f64,
    pub processes: f64,
}

impl Usage {
    pub(crate) fn of(process: &Process) -> Result<Self> {
        let children = process.children()?.into_iter().map(|child| child.as_raw().unsigned_abs());
        let mut usage = Self::default();
        for id in children.chain([process.0.id()]) {
            let folder = PathBuf::from(format!("/proc/{id}"));
            usage.memory += field(&folder.join("smaps_rollup"), "Pss:")? * 1024.0;
            usage.anonymous += field(&folder.join("smaps_rollup"), "Pss_Anon:")? * 1024.0;
            usage.written += field(&folder.join("io"), "write_bytes:")?;
            usage.descriptors += fs::read_dir(folder.join("fd"))?.count() as f64;
            usage.processes += 1.0;
            for thread in fs::read_dir(folder.join("task"))? {
                // A thread may end while it is being read.
                usage.wake_ups +=
                    field(&thread?.path().join("status"), "voluntary_ctxt_switches:").unwrap_or(0.0);
                usage.threads += 1.0;
            }
        }
        Ok(usage)
    }
}

/// The most bytes that the process has had resident so far.
pub(crate) fn peak_memory(process: &Process) -> Result<f64> {
    Ok(field(format!("/proc/{}/status", process.0.id()).as_ref(), "VmHWM:")? * 1024.0)
}

/// The bytes that the calling thread has handed to the disk.
pub(crate) fn written_by_thread() -> Result<f64> {
    field("/proc/thread-self/io".as_ref(), "write_bytes:")
}

fn field(file: &Path, name: &str) -> Result<f64> {
    let text = fs::read_to_string(file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.with_context(|| format!("{} has no {name}", file.display()))?.parse()?)
}

/// The bytes in all the files under `folder`.
pub(crate) fn size_of_folder(folder: &Path) -> Result<f64> {
    let mut size = 0.0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        size += match entry.metadata() {
            Ok(inner) if inner.is_dir() => size_of_folder(&entry.path())?,
            // A draft may have been renamed meanwhile.
            file => file.map_or(0.0, |file| file.len() as f64),
        };
    }
    Ok(size)
}
