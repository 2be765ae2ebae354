//! What the journal keeps of a run, as JSON.

use serde::{Deserialize, Serialize};
use skillrt_contracts::trace::TraceRecord;

const VERSION: u32 = 1;
/// Names are cut to this, so that a note fits its place in the journal.
const NAME_BYTES: usize = 128;

/// The note of a run or a hold that is under way, and may command a device.
#[derive(Serialize, Deserialize)]
pub(in crate::runs) struct Started {
    version: u32,
    pub trace: TraceRecord,
    pub event_id: Option<String>,
}

impl Started {
    pub(super) fn note(mut trace: TraceRecord, event_id: Option<String>) -> String {
        let names = [&mut trace.skill_name, &mut trace.trigger.name].into_iter();
        for name in names.chain(&mut trace.trigger.trigger_id).chain(&mut trace.identity.agent_id) {
            name.truncate(name.floor_char_boundary(NAME_BYTES));
            name.retain(|c| !c.is_control());
        }
        serde_json::to_string(&Self { version: VERSION, trace, event_id }).expect("a note has only text keys")
    }
}

/// The note of a record that has not been committed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Waiting {
    Ended { trace: Box<TraceRecord>, event_id: Option<String>, alert: bool, report: bool },
    Claimed { event_id: String, run_id: String },
}

impl Waiting {
    pub(super) fn to_note(&self) -> String {
        serde_json::to_string(self).expect("a note has only text keys")
    }
}
