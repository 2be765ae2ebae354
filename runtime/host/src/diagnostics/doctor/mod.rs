//! `skillrt doctor`: what is wrong with a home and its devices, and how to mend it. Nothing here moves a machine.
//!
//! The process that owns the ports is the one examined, since its settings and its rights are the ones that count.

mod devices;
mod home;
mod latency;
mod process;
mod sensors;

use std::fmt::Display;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

pub use self::latency::Lateness;
use super::status::StatusSource;
use crate::home::Tasks;
use crate::home::settings::ConfigError;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// All is well.
    Ok,
    /// It works, with a weakness that the operator should know of.
    Warning,
    /// Something will not work, or will not stop in time.
    Fault,
}

/// The outcome of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub level: Level,
    /// What was checked: a connector's name, or a word such as `clock`.
    pub subject: String,
    /// What was found.
    pub message: String,
    /// What to do about it, unless all is well.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

impl Finding {
    pub(crate) fn ok(subject: &str, message: impl Display) -> Self {
        Self { level: Level::Ok, subject: subject.to_owned(), message: message.to_string(), cure: None }
    }

    fn warning(subject: &str, message: impl Display, cure: impl Display) -> Self {
        Self { level: Level::Warning, cure: Some(cure.to_string()), ..Self::ok(subject, message) }
    }

    /// Something that will not work.
    pub fn fault(subject: &str, message: impl Display, cure: impl Display) -> Self {
        Self { level: Level::Fault, ..Self::warning(subject, message, cure) }
    }

    /// A fault from an error that, like most of ours, gives its cure after a semicolon or as `help:`.
    pub fn of_error(subject: &str, error: impl Display, usual_cure: &str) -> Self {
        let error = error.to_string();
        let parts = error.split_once("\n  help: ").or_else(|| error.split_once("; "));
        let (cause, cure) = parts.unwrap_or((&error, usual_cure));
        Self::fault(subject, cause, cure)
    }
}

impl From<&ConfigError> for Finding {
    fn from(ConfigError { place, cause, cure }: &ConfigError) -> Self {
        Self::fault("settings", format!("{place}: {cause}"), cure)
    }
}

/// Makes every check. The only things that it sends to an actuator are stops, and none to one that is in use.
///
/// `fronts` are the checks that only a front can make, such as the fleet's.
pub(crate) async fn examine(
    source: &StatusSource,
    tasks: &Tasks,
    fronts: impl Future<Output = Vec<Finding>>,
) -> Vec<Finding> {
    let StatusSource { setup, connectors, triggers, watches, .. } = source;
    let entries = setup.wiring.entries().iter();
    let entries = entries.map(|entry| devices::examine(entry, connectors, &setup.settings));
    let files = async {
        triggers.refresh_off_thread(tasks).await;
        let setup = setup.clone();
        tasks.blocking(move || home::examine(&setup)).await
    };
    let (files, records, fronts, devices) =
        tokio::join!(files, home::records(&setup.traces), fronts, join_all(entries));
    // By now the links are open, so no reading is aged by their opening.
    let sensors = sensors::examine(setup, connectors).await;
    let (mut status, of_triggers, of_watches) =
        (source.status(), triggers.faults(), watches.faults(triggers));
    status.faults.retain(|fault| !of_triggers.contains(fault) && !of_watches.contains(fault));
    let of_watches = of_watches
        .iter()
        .map(|fault| Finding::fault("watches", fault, "check its sensor, and the skill of its event"));
    let process = [home::triggers(&of_triggers), of_watches.collect(), process::examine(&status)].concat();
    let all = [files, process, records, fronts].into_iter().chain(devices).flatten().chain(sensors);
    // A finding may quote what a device or a server has said.
    let mask = |text| setup.wiring.secrets().masked(text);
    all.map(|it| Finding { message: mask(it.message), cure: it.cure.map(mask), ..it }).collect()
}
