//! `skillrt doctor --latency`: how late this computer makes a stop, measured with no device.
//!
//! Runs arm an actuator whose wire leads nowhere, and are cut at their deadlines by the real safety thread, with the
//! real guard beside it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use skillrt_safety::{Actuator, ActuatorSpec, Cut, Ending, Epoch, Grant, Refusal, RunSpec, Safety, Wire};

use super::Finding;
use super::process::REAL_TIME_CURE;
use crate::runs::start_safety;
use crate::skills::Setup;

/// Long enough for the processor to fall asleep before each cut, and varied so as not to keep step with its tick.
const MOTION_US: std::ops::Range<u64> = 2000..6000;
/// The smallest default, that of a serial port.
const USUAL_BUDGET: Duration = Duration::from_millis(50);

/// From when a stop was due until it was handed to the wire, in milliseconds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Lateness {
    /// How many stops were timed.
    pub samples: usize,
    /// The median.
    pub p50_ms: f64,
    /// The 99th percentile.
    pub p99_ms: f64,
    /// The worst.
    pub max_ms: f64,
    /// The smallest stop budget of this home's actuators, or else the default.
    pub budget_ms: f64,
    /// The safety thread's `SCHED_FIFO` priority, or `None` for ordinary scheduling.
    pub real_time_priority: Option<u8>,
}

struct Nowhere;

impl Wire for Nowhere {
    fn command(&mut self, _: &[u8], _: Grant) -> io::Result<()> {
        Ok(())
    }

    fn stop(&mut self, _: Epoch) -> io::Result<()> {
        Ok(())
    }
}

impl Lateness {
    /// Times `samples` stops, or fewer if a signal comes, and tells `progress` how many are done. It opens no port.
    pub async fn measure(setup: &Setup, samples: usize, mut progress: impl FnMut(usize)) -> io::Result<Self> {
        let safety = start_safety(&setup.settings, true)?;
        let budgets = setup.wiring.entries().iter().filter_map(|entry| Some(entry.motion()?.stop_budget));
        let stop_budget = budgets.min().unwrap_or(USUAL_BUDGET);
        let spec = ActuatorSpec {
            name: "nowhere".into(),
            stop_budget,
            hold: Duration::ZERO,
            keepalive: None,
            confirms: false,
        };
        let actuator = safety.add_actuator(spec).map_err(io::Error::other)?;
        actuator.link_up(Box::new(Nowhere), None);

        let mut late = Vec::new();
        let sampling = async {
            while late.len() < samples {
                late.extend(cut_one_run(&safety, &actuator).await?);
                progress(late.len());
            }
            io::Result::Ok(())
        };
        tokio::select! {
            biased;
            () = safety.until_shut_down() => {}
            sampled = sampling => sampled?,
        }
        late.sort_unstable();
        let millis = |duration: &Duration| duration.as_micros() as f64 / 1e3;
        let percentile = |percent: usize| {
            let rank = (late.len() * percent).div_ceil(100).saturating_sub(1);
            late.get(rank).map(millis).ok_or(io::ErrorKind::Interrupted)
        };
        Ok(Self {
            samples: late.len(),
            p50_ms: percentile(50)?,
            p99_ms: percentile(99)?,
            max_ms: percentile(100)?,
            budget_ms: millis(&stop_budget),
            real_time_priority: safety.status().real_time.priority,
        })
    }

    /// What the worst stop means for the budget.
    pub fn finding(&self) -> Finding {
        let share = self.max_ms / self.budget_ms;
        let message =
            format!("the worst took {:.0}% of a stop budget of {} ms", share * 100.0, self.budget_ms);
        let cure = match self.real_time_priority {
            Some(_) => "use a PREEMPT_RT kernel, or raise stopBudgetMs".to_owned(),
            None => format!("give it real-time rights: {REAL_TIME_CURE}"),
        };
        match share {
            1.0.. => Finding::fault("lateness", message, cure),
            0.5.. => Finding::warning("lateness", message, cure),
            _ => Finding::ok("lateness", message),
        }
    }
}

/// `None` if this thread was held up for so long that the run was cut before it had armed.
async fn cut_one_run(safety: &Safety, actuator: &Actuator) -> io::Result<Option<Duration>> {
    let deadline =
        safety.now() + Duration::from_micros(fastrand::u64(MOTION_US)) + actuator.spec().stop_budget;
    let spec =
        RunSpec { id: Arc::from("doctor"), priority: 0, deadline: Some(deadline), admission: safety.admit() };
    let run = safety.begin(spec).map_err(io::Error::other)?;
    match run.command(actuator, &[], deadline).await {
        Ok(()) => {}
        Err(Refusal::Cut(_)) => {
            tokio::task::yield_now().await;
            return Ok(None);
        }
        Err(refusal) => return Err(io::Error::other(refusal)),
    }
    let was_on_time = run.until_cut().await == Cut::Deadline;
    run.finish(Ending::Failed).await;
    let stop = run.take_stops().pop().filter(|_| was_on_time);
    Ok(stop.and_then(|stop| Some(stop.written_at?.saturating_duration_since(stop.due_at))))
}
