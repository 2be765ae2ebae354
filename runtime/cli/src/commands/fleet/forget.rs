//! `fleet forget`: retires a robot, so that no command waits for it.

use std::time::Duration;

use serde_json::json;
use skillrt_host::fronts::fleet::{Known, Name, Target};

use super::broker::Desk;
use super::calling;
use super::memory::Memory;
use super::roll::{Call, Roll};
use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output;

/// Its retained status goes too, or the next command would learn of it again.
pub(super) async fn forget(desk: &Desk, name: Name, timeout: Duration, context: &Context) -> Outcome {
    let mut roll = Roll::new(Call::ping(), vec![Target::Robot(name.clone())]);
    let mut memory = Memory::open(&desk.fleet);
    let console = calling::call(desk, &mut roll, &mut memory, timeout).await;
    if roll.robots().any(|(_, robot)| robot.reply.is_some()) {
        return Err(Exit::Failed.because(format!("{name} is online; shut it down, and then forget it")));
    }
    if matches!(console, Ok(Some(_)))
        && roll.robots().all(|(_, robot)| robot.status.is_none() && !robot.is_on_roster)
    {
        return Err(Exit::NotFound
            .because(format!("no robot {name} is known; `skillrt fleet list` shows those that are")));
    }
    let (learnt, forgotten) = (roll.take_learnt(), name.clone());
    let change = move |known: &mut Known| {
        known.add(learnt);
        known.members.remove(&forgotten);
    };
    memory.update(change).await.map_err(|cause| Exit::Failed.because(cause))?;
    let half_done = |exit: Exit, cause: &str| {
        exit.because(format!(
            "{name} is off the roster, but returns to it if the broker still has its status: {cause}"
        ))
    };
    let console = console.map_err(|failure| half_done(Exit::Unanswered, failure.message()))?;
    let mut console = console.ok_or_else(|| half_done(Exit::Unanswered, "the connection was lost"))?;
    if roll.robots().any(|(_, robot)| robot.status.is_some()) {
        console.clear_status(&name).await.map_err(|cause| half_done(Exit::Failed, &cause))?;
    }
    console.close().await;
    context.print(&json!({ "forgotten": name }), |_| output::line(format!("{name} is off the roster.")));
    Ok(Exit::Success)
}
