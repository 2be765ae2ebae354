//! `skillrt bundle`: what someone elsewhere needs in order to help, and no secret.
//!
//! Every member is JSON, and all of them pass through [`Secrets`] as the archive is written, so none can be forgotten.

mod secrets;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::{Value, json};
use skillrt_contracts::store::StoreError;
use skillrt_store::TraceStore;
use skillrt_store::traces::{FiresFilter, HealthFilter, Selection};

use self::secrets::Secrets;
use crate::home::settings::{JsonFile, Settings};
use crate::home::{Home, clock};

const VERSION: u32 = 1;
/// How many runs of each kind, and how many refused triggers.
const LATEST: u32 = 100;

/// An archive in the making.
pub struct Bundle {
    secrets: Secrets,
    members: Vec<(&'static str, Value)>,
    /// What could not be read. A bundle is wanted most when something is broken, so this never stops it.
    problems: Vec<String>,
}

impl Bundle {
    /// Starts with a home's settings files, and learns their secrets. `settings` is absent if they do not load.
    pub fn new(home: &Home, settings: Option<&Settings>) -> Self {
        let mut bundle = Self { secrets: Secrets::default(), members: Vec::new(), problems: Vec::new() };
        let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
        let process: Vec<_> = std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
        let env_file = std::fs::read(home.env_file()).unwrap_or_default();
        let variables = bundle.secrets.take_variables(&String::from_utf8_lossy(&env_file), &process);
        bundle.members.push(("variables.json", variables));
        let connectors =
            settings.map_or_else(|| home.root().join("connectors.json"), |it| it.paths.connectors.clone());
        bundle.add_settings("skillscript.config.json", &home.config_file(), &process);
        bundle.add_settings("connectors.json", &connectors, &process);
        bundle
    }

    /// A file that is not JSON is left out, since its secrets cannot be found.
    fn add_settings(&mut self, name: &'static str, path: &Path, process: &[(String, String)]) {
        let file = JsonFile::load(path, false);
        let safe = file.map(|file| self.secrets.take_settings(file.to_value(), process));
        self.add(name, safe);
    }

    /// Adds a member, or notes why there is none.
    pub fn add(&mut self, name: &'static str, content: Result<impl Serialize, impl Display>) {
        match content {
            Ok(content) => self.members.push((name, json!(content))),
            Err(error) => self.problems.push(format!("{name} is left out: {error}")),
        }
    }

    /// Adds the day's health, the latest runs, and the latest triggers that started none.
    pub async fn add_records(&mut self, traces: &TraceStore) {
        self.add("health.json", traces.health(HealthFilter::default()).await);
        let runs = async {
            let mut runs = Vec::new();
            for (selection, limit) in
                [(Selection::All, LATEST), (Selection::NotClean, LATEST), (Selection::Open, u32::MAX)]
            {
                runs.extend(
                    traces.fires(FiresFilter { selection, ..FiresFilter::latest(None, limit) }).await?,
                );
            }
            runs.sort_by(|a, b| (b.fired_at_ms, &b.trace_id).cmp(&(a.fired_at_ms, &a.trace_id)));
            runs.dedup_by(|a, b| a.trace_id == b.trace_id);
            Ok::<_, StoreError>(runs)
        };
        self.add("traces.json", runs.await);
        self.add("refused-triggers.json", traces.refusals(None, LATEST).await);
    }

    /// Writes a gzipped tar archive whose members lie in `folder`, and returns its manifest.
    pub fn write(mut self, folder: &str, file: impl Write) -> io::Result<Value> {
        let (now_ms, names) = (clock::now_ms(), self.members.iter().map(|(name, _)| *name));
        let manifest = self.secrets.scrub(json!({
            "version": VERSION,
            "skillrt": env!("CARGO_PKG_VERSION"),
            "architecture": std::env::consts::ARCH,
            "kernel": std::fs::read_to_string("/proc/version").unwrap_or_default().trim_end(),
            "made_at_ms": now_ms,
            "files": names.collect::<Vec<_>>(),
            "problems": self.problems,
        }));
        self.members.insert(0, ("manifest.json", manifest.clone()));
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        for (name, content) in self.members {
            let text = format!("{:#}\n", self.secrets.scrub(content));
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(now_ms / 1000);
            archive.append_data(&mut header, format!("{folder}/{name}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish()?;
        Ok(manifest)
    }
}
