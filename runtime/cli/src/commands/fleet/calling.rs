//! Sends an order, and listens until its roll is complete.
//!
//! An order that stops is sent before anything else is looked at, and is repeated for the robots that are connecting.

use std::collections::BTreeSet;
use std::time::Duration;

use skillrt_host::fronts::fleet::{Console, Heard};
use tokio::time::{Instant, sleep_until};

use super::broker::Desk;
use super::memory::Memory;
use super::roll::Roll;
use crate::exit::{Exit, Failure};
use crate::output::{self, Tone};

const REPEAT_EVERY: Duration = Duration::from_millis(300);
/// A robot that connects is sent the order again at once, or this soon after the last time.
const SHORTEST_GAP: Duration = Duration::from_millis(30);
/// Long enough for a busy broker, and for the will of a robot that froze just before the order.
const SECOND_ASKING: Duration = Duration::from_secs(1);
const BLIND: &str = "the broker does not list its robots and this desk has no complete roster, so one that is away \
                     may be missing here; run `skillrt fleet list` while all are online";
/// How many connections one stop may use up.
const MOST_CONNECTIONS: usize = 4;

/// Why the listening ended early.
enum Interruption {
    Lost(String),
    Refused(String),
}

/// Fills `roll`, and returns the connection if it still stands. Ctrl-C ends the wait.
pub(super) async fn call(
    desk: &Desk,
    roll: &mut Roll,
    memory: &mut Memory,
    timeout: Duration,
) -> Result<Option<Console>, Failure> {
    let mut console = None;
    let calling = async {
        for attempt in 1.. {
            let connected = match roll.call.stops() {
                true => {
                    let give_up = Instant::now() + timeout.max(Console::REPEAT_FOR);
                    Console::connect_urgently(&desk.fleet, &desk.home, give_up).await
                }
                false => Ok(desk.connect().await?),
            };
            let cause = match connected {
                Err(cause) => cause,
                Ok(connected) => match listen(console.insert(connected), roll, memory, timeout).await {
                    Ok(()) => break,
                    Err(Interruption::Refused(why)) => return Err(Exit::Failed.because(why)),
                    Err(Interruption::Lost(_)) if roll.call.stops() && attempt < MOST_CONNECTIONS => continue,
                    Err(Interruption::Lost(cause)) => cause,
                },
            };
            roll.doubts.insert(cause);
            console = None;
            break;
        }
        Ok(())
    };
    let is_interrupted = tokio::select! {
        called = calling => called.map(|()| false)?,
        Ok(()) = tokio::signal::ctrl_c() => true,
    };
    if is_interrupted && roll.call.stops() {
        roll.doubts
            .insert("interrupted, so a robot that was connecting may have missed the order".to_owned());
    }
    memory.finish_loading(roll).await;
    Ok(console)
}

/// Sends the order at once, and learns who should answer it while the answers come.
async fn listen(
    console: &mut Console,
    roll: &mut Roll,
    memory: &mut Memory,
    timeout: Duration,
) -> Result<(), Interruption> {
    send(console, roll)?;
    let (start, stops) = (Instant::now(), roll.call.stops());
    let repeat_for = if stops { Console::REPEAT_FOR } else { Duration::ZERO };
    let quiet = if roll.is_for_a_group() { Console::RETAINED_QUIET } else { Duration::ZERO };
    let (late_at, repeated_at, mut known_at) = (start + timeout, start + repeat_for, start + quiet);
    let (mut sent_at, mut gap, mut is_sent, mut asked) = (start, REPEAT_EVERY, false, BTreeSet::new());
    // With no complete roster, only the broker can tell of a robot that does not answer, and it must be seen to do so.
    let (mut is_told, mut has_asked_again) = (false, false);
    let must_know_all = stops && roll.is_for_a_group();
    loop {
        let now = Instant::now();
        let is_blind =
            must_know_all && !is_told && !roll.has_complete_roster && roll.robots().next().is_some();
        if is_blind && now >= repeated_at && !std::mem::replace(&mut has_asked_again, true) {
            console.ask_status("+");
            known_at = now + SECOND_ASKING;
        }
        if is_sent && now >= known_at {
            for name in roll.without_status().filter(|name| asked.insert((*name).clone())) {
                console.ask_status(name);
                known_at = now + Console::RETAINED_QUIET;
            }
        }
        let (is_late, is_known) = (now >= late_at, is_sent && now >= known_at && memory.is_loaded());
        if now >= repeated_at
            && (is_known || (is_late && (!is_blind || now >= known_at)))
            && !roll.awaits(is_late)
        {
            roll.doubts.extend(is_blind.then(|| BLIND.to_owned()));
            let gap = roll.roster_gap();
            if let Some(gap) = &gap
                && must_know_all
            {
                roll.doubts
                    .insert(format!("{gap}; run `skillrt fleet list` here while all robots are online"));
            }
            let has_seen_all = (is_told && roll.is_for_a_group() && gap.is_none()) || roll.is_list_of_all();
            roll.has_listed_all =
                has_seen_all && is_known && roll.doubts.is_empty() && roll.robots().next().is_some();
            return Ok(());
        }
        let repeats = stops && (now < repeated_at || roll.robots().any(|(_, robot)| robot.reply.is_none()));
        if repeats && now >= sent_at + gap {
            send(console, roll)?;
            (sent_at, gap) = (now, REPEAT_EVERY);
        }
        let timers = [late_at, repeated_at, known_at, sent_at + gap].into_iter().filter(|at| *at > now).min();
        let heard = tokio::select! {
            heard = console.next() => heard.map_err(Interruption::Lost)?,
            () = memory.load(roll), if !memory.is_loaded() => continue,
            () = sleep_until(timers.unwrap_or(now)), if timers.is_some() => continue,
        };
        match heard {
            Heard::Sent => {
                if !std::mem::replace(&mut is_sent, true) && stops {
                    let said =
                        format!("Sent. Repeating it for {repeat_for:?}, for any robot that is connecting.");
                    output::aside([Tone::Faint.on(said)]);
                }
            }
            // The robots that the broker lets it reach must still be stopped.
            Heard::Refused(why) if stops && roll.targets.len() > 1 => drop(roll.doubts.insert(why)),
            Heard::Refused(why) => return Err(Interruption::Refused(why)),
            Heard::Retained(name, status) => {
                is_told |= !asked.contains(&name);
                roll.note(name, status);
                known_at = known_at.max(Instant::now() + quiet);
            }
            Heard::Robot(name, news) => {
                if roll.hear(name, news) {
                    (gap, known_at) = (SHORTEST_GAP, known_at.max(Instant::now() + quiet));
                }
            }
        }
    }
}

fn send(console: &mut Console, Roll { call, targets, .. }: &Roll) -> Result<(), Interruption> {
    targets
        .iter()
        .try_for_each(|target| console.send(target, call.order, &call.payload))
        .map_err(Interruption::Refused)
}
