//! `# Repeat:`. After a clean run, the daemon starts another with the same inputs. Each of these runs is a *lap*.
//!
//! Between two laps, the next one already has its id and a place in the queue, where it takes no turn. So `status`,
//! `cancel`, the overlap rule and the shutdown find it as they find any run that waits. When it is due, it is admitted
//! anew, with the skill as it is then. Nothing about it is stored, so no series outlasts the daemon.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::run::Trigger;
use uuid::Uuid;

use super::admission::Runs;
use super::job::{Job, Origin};
use super::lifecycle::Verdict;
use super::request::Rejection;
use crate::home::clock;

/// The bits of a run's id that every lap of a series shares: the last group of its digits, which are random.
const SERIES_BITS: u128 = (1 << 48) - 1;

pub(super) const ESTOP_ENDS_SERIES: Rejection = Rejection::RepeatEnded("the e-stop was engaged");

/// Whether two run ids are those of laps of one series. So an id still cancels its series after its own lap has ended.
pub(super) fn is_same_series(one: &str, other: &str) -> bool {
    let series = |id| Uuid::try_parse(id).ok().map(|uuid| uuid.as_u128() & SERIES_BITS);
    series(one).is_some_and(|one| Some(one) == series(other))
}

impl Job {
    /// The lap after this run, and the time until it is due. `None` unless the run is a lap.
    ///
    /// It keeps the first lap's arrival, so it never starts after a `stop` or an e-stop that came since (S8).
    pub(super) fn next_lap(&self) -> Option<(Self, Duration)> {
        let (lap, gap) = (self.lap()?, self.skill.header().repeat.as_ref()?.value);
        let fresh = skillrt_store::new_run_id().as_u128();
        let uuid = Uuid::from_u128(fresh & !SERIES_BITS | self.uuid.as_u128() & SERIES_BITS);
        let next = Self {
            uuid,
            id: uuid.to_string().into(),
            laps_before: lap,
            // Nobody waits for a later lap, so the supervisor hears of its failure.
            origin: Origin::Trigger,
            since: Instant::now() + gap,
            expires_at_ms: None,
            ..self.clone()
        };
        Some((next, gap))
    }

    fn fired_now(&self) -> Self {
        Self { trigger: Trigger { fired_at_ms: clock::now_ms(), ..self.trigger.clone() }, ..self.clone() }
    }
}

impl Runs {
    /// The task of a lap until it is admitted. If it never is, the reason is recorded as for a refused trigger.
    pub(super) async fn await_lap(self: Arc<Self>, job: Arc<Job>, gap: Duration, mut verdict: Verdict) {
        let renewed = async {
            tokio::time::sleep(gap).await;
            let late = Err(Rejection::Late(job.start_delay));
            tokio::time::timeout(job.start_delay, self.renew(&job)).await.unwrap_or(late)
        };
        let renewed = tokio::select! {
            biased;
            told = &mut verdict => Err(told.ok().and_then(Result::err).unwrap_or(Rejection::Closing)),
            renewed = renewed => renewed,
        };
        if let Err(rejection) = renewed.and_then(|lap| self.admit_lap(lap, &mut verdict)) {
            self.finish(&job.fired_now(), Err(rejection), None);
            self.rearrange(|queue| queue.remove(&job.id));
            self.changed();
        }
    }

    /// The lap with its skill as it is now, which must still be approved, and must still repeat.
    async fn renew(&self, job: &Job) -> Result<Job, Rejection> {
        let skill = self.setup.catalog.get_whole(job.skill.name()).await?;
        skill.check_approved()?;
        if skill.header().repeat.is_none() {
            return Err(Rejection::RepeatEnded("the skill no longer has `# Repeat:`"));
        }
        if self.safety.status().estop {
            return Err(ESTOP_ENDS_SERIES);
        }
        if self.incidents.was_hold_interrupted(|run_id| is_same_series(run_id, &job.id)) {
            return Err(Rejection::RepeatEnded("a fault or an interlock has ended the hold of the last lap"));
        }
        Ok(Job { needs: self.links.needs_of(&skill), skill, ..job.fired_now() })
    }
}

#[cfg(test)]
mod tests;
