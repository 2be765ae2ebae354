//! What is wrong with the runtime's own files, for `status`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};

use crate::home::lock;

// The parts for which `doctor` has a cure of their own. It knows them by the start of the fault's text, since that is all
// that `status` gives.
pub(crate) const HOLD: &str = "hold";
pub(crate) const RELOAD: &str = "reload";
pub(crate) const TRIGGERS_AT_START: &str = "triggers at start";

/// The standing fault of each part. A fault is logged when it appears, not each time it recurs.
#[derive(Clone, Default)]
pub(crate) struct Faults(Arc<Mutex<BTreeMap<&'static str, String>>>);

impl Faults {
    /// Records that `part` has failed, or with `None` that it works again.
    pub(crate) fn set(&self, part: &'static str, fault: Option<impl Display>) {
        let Some(fault) = fault.map(|fault| format!("{part}: {fault}")) else {
            return drop(lock(&self.0).remove(part));
        };
        if lock(&self.0).insert(part, fault.clone()).as_ref() != Some(&fault) {
            tracing::error!("{fault}");
        }
    }

    pub(crate) fn all(&self) -> Vec<String> {
        lock(&self.0).values().cloned().collect()
    }
}
