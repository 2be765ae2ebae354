//! The triggers that skills declare, and those in the trigger file. `survey` reads them, and `table` decides which are
//! in force. Approval needs both, since it refuses a skill whose triggers would clash with another's.

mod survey;
mod table;

pub(crate) use survey::{Condition, Declaration, Survey};
pub use survey::{event_clashes, misnamed};
pub use table::Trigger;
pub(crate) use table::{CRON, EVENT, Problem, Sources, Table};
