//! The one door through which every run comes, and the one exit through which it leaves.
//!
//! `job` checks a request, `queue` decides whose turn it is, and `life` takes a run from its admission to its record.

mod incidents;
mod job;
mod life;
mod queue;
mod refusal_log;
mod request;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jiff::Timestamp;
use skillrt_contracts::run;
use skillrt_store::RefusedTrigger;
use skillrt_store::traces::EventIds;
use tokio::sync::{Notify, oneshot};

pub(crate) use self::incidents::HOLD;
use self::incidents::Incidents;
pub(crate) use self::job::{Job, Origin};
use self::queue::{NoPlace, Place, Queue, Stage};
use self::refusal_log::RefusalLog;
pub use self::request::{
    Accepted, Caller, Event, Execute, Executed, Finished, Params, Rejection, SkillRef, Ticket,
};
use crate::settings::Limits;
use crate::status::{RunState, RunStatus};
use crate::triggers::{self, Trigger};
use crate::{Host, clock, lock};

/// How long a caller is kept from its result for the sake of the trace.
const RECORD_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_NAME_RECORDED: usize = 200;

pub(crate) struct Admission {
    /// The runs under way. This lock is never held across the disk, so cancelling waits on nothing (S4).
    door: Mutex<Door>,
    /// Rung when a trace is recorded that the supervisor must hear of.
    pub alerts: Notify,
    pub incidents: Incidents,
    refusals: RefusalLog,
}

struct Door {
    queue: Queue<Admitted>,
    is_closed: bool,
    cancel_alls: u64,
}

/// Dates a request against the operator's orders. If every run is cancelled, or the e-stop is released, while it is
/// on its way to the queue, it never runs (S8).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Arrival {
    admission: skillrt_safety::Admission,
    cancel_alls: u64,
}

struct Admitted {
    job: Arc<Job>,
    /// Tells the run to start, or why it never will. Gone once it has been told.
    verdict: Option<oneshot::Sender<Result<(), Rejection>>>,
    is_cancelled: bool,
}

impl Admitted {
    fn tell(&mut self, verdict: Result<(), Rejection>) {
        if let Some(run) = self.verdict.take() {
            let _ = run.send(verdict);
        }
    }

    fn cancel(&mut self) {
        self.is_cancelled = true;
        self.tell(Err(Rejection::Cancelled));
    }
}

impl Admission {
    pub(crate) fn new(limits: &Limits) -> Self {
        let queue = Queue::new(limits.concurrent_runs, limits.waiting_runs);
        Self {
            door: Mutex::new(Door { queue, is_closed: false, cancel_alls: 0 }),
            alerts: Notify::new(),
            incidents: Incidents::default(),
            refusals: RefusalLog::default(),
        }
    }
}

impl Host {
    /// Runs a skill to its end. A refusal is a result too. Dropping the future cancels the run, which is still traced.
    pub async fn execute(&self, execute: Execute) -> Executed {
        struct CancelOnDrop<'a>(&'a Host, Option<Arc<str>>);
        impl Drop for CancelOnDrop<'_> {
            fn drop(&mut self) {
                self.1.take().map(|run_id| self.0.cancel(&run_id));
            }
        }
        let ticket = match self.submit(&execute) {
            Ok(ticket) => ticket,
            Err(rejection) => return Executed::refused(&execute, &rejection),
        };
        let mut abandoned = CancelOnDrop(self, Some(Arc::clone(&ticket.run_id)));
        let executed = ticket.ended().await;
        abandoned.1 = None;
        executed
    }

    /// Admits a run, and returns at once.
    pub fn submit(&self, execute: &Execute) -> Result<Ticket, Rejection> {
        let admitted = Job::direct(self, execute).and_then(|job| self.admit(job));
        admitted.inspect_err(|rejection| self.counters().rejected(rejection))
    }

    /// Admits the run that an event triggers, and returns at once. Runs start in the order of these calls (S12).
    ///
    /// This looks at the skill's file, so do not call it on [the links' runtime](Self::links).
    pub async fn event(&self, event: Event) -> Result<Accepted, Rejection> {
        self.event_since(event, Instant::now(), self.arrival()).await
    }

    /// [`Host::event`], for one that has already waited `since` it came.
    pub(crate) async fn event_since(
        &self,
        event: Event,
        since: Instant,
        arrival: Arrival,
    ) -> Result<Accepted, Rejection> {
        let ids = match event.id {
            Some(_) => Some(self.traces().event_ids().await),
            None => None,
        };
        let Some(trigger) = self.triggers().for_event(&event.name) else {
            let name: String = event.name.chars().take(LONGEST_NAME_RECORDED).collect();
            let unknown = self.unknown_event(name.clone());
            self.turn_away("", fired(triggers::EVENT, name, None), &unknown);
            return Err(unknown);
        };
        let fired = fired(triggers::EVENT, trigger.name.clone(), Some(trigger.id.clone()));
        let admitted = self.clear_to_fire(&trigger, since).await.and_then(|cleared| {
            let job = Job::new(self, Arc::clone(&cleared.skill), Origin::Trigger, fired.clone());
            self.admit_once(Job { since, arrival, ..job }.with_event(event)?, ids)
        });
        admitted.inspect_err(|rejection| self.turn_away(&trigger.skill_name, fired, rejection))
    }

    /// Cancels a run, which stops what it has armed. Returns whether there was one.
    pub fn cancel(&self, run_id: &str) -> bool {
        !self.cancel_where(|run| run.run_id == run_id).is_empty()
    }

    /// Cancels every run, and returns their ids.
    pub fn cancel_all(&self) -> Vec<String> {
        self.door().cancel_alls += 1;
        self.cancel_where(|_| true)
    }

    /// Cancels the runs that `chosen` picks, whether they wait, run or have left a hold, and returns their ids.
    pub fn cancel_where(&self, chosen: impl Fn(&RunStatus) -> bool) -> Vec<String> {
        let mut cancelled = Vec::new();
        for place in self.door().queue.places_mut().filter(|place| chosen(&describe(place))) {
            place.run.cancel();
            self.safety().cancel(&place.id);
            cancelled.push(place.id.to_string());
        }
        for holder in self.admission().incidents.cancel_holds(self.safety(), chosen) {
            if !cancelled.contains(&holder) {
                cancelled.push(holder);
            }
        }
        cancelled
    }

    pub(crate) fn fire_cron(&self, trigger: &Trigger, at: Timestamp, missed: bool) {
        let fired_at_ms = at.as_millisecond().unsigned_abs();
        let fired = run::Trigger {
            fired_at_ms,
            ..fired(triggers::CRON, trigger.name.clone(), Some(trigger.id.clone()))
        };
        let lateness = Duration::from_millis(clock::now_ms().saturating_sub(fired_at_ms));
        let since = Instant::now().checked_sub(lateness).unwrap_or_else(Instant::now);
        let (host, trigger, arrival) = (self.clone(), trigger.clone(), self.arrival());
        let mut fire = Box::pin(async move {
            let cleared = match missed {
                true => Err(Rejection::Late(host.settings().limits.start_delay)),
                false => host.clear_to_fire(&trigger, since).await,
            };
            let admitted = cleared.and_then(|cleared| {
                let job = Job::new(&host, Arc::clone(&cleared.skill), Origin::Trigger, fired.clone());
                host.admit(Job { since, arrival, ..job })
            });
            if let Err(rejection) = admitted {
                host.turn_away(&trigger.skill_name, fired, &rejection);
            }
        });
        // Only a fire that meets a save has to wait, and it must not hold up the others.
        if (&mut fire).now_or_never().is_none() {
            self.spawn(fire);
        }
    }

    /// Take this as soon as a request comes, before anything that may wait.
    pub(crate) fn arrival(&self) -> Arrival {
        self.arrival_at(&self.door())
    }

    fn arrival_at(&self, door: &Door) -> Arrival {
        Arrival { admission: self.safety().admit(), cancel_alls: door.cancel_alls }
    }

    pub(crate) fn admit(&self, job: Job) -> Result<Ticket, Rejection> {
        self.enter(&mut self.door(), job)
    }

    /// An id is claimed only by an event that is admitted, so one that was turned away may be sent again.
    fn admit_once(&self, job: Job, ids: Option<EventIds>) -> Result<Accepted, Rejection> {
        let claim = ids.zip(job.event_id.clone());
        let mut door = self.door();
        if let Some(first) = claim.as_ref().map(|(ids, id)| ids.first_run(id)).transpose()?.flatten() {
            self.counters().duplicate();
            return Ok(Accepted { run_id: first.to_string(), duplicate: true, ticket: None });
        }
        let uuid = job.uuid;
        let ticket = self.enter(&mut door, job)?;
        if let Some((_, id)) = claim {
            crate::records::claim_event_id(self, &id, uuid);
        }
        Ok(Accepted { run_id: ticket.run_id().to_owned(), duplicate: false, ticket: Some(ticket) })
    }

    fn enter(&self, door: &mut Door, job: Job) -> Result<Ticket, Rejection> {
        if door.is_closed {
            return Err(Rejection::Closing);
        }
        let arrival = self.arrival_at(door);
        if job.arrival != arrival {
            return Err(Rejection::Cancelled);
        }
        self.setup().check_ceiling()?;
        job.check_timely(self)?;
        let (job, (verdict, told)) = (Arc::new(job), oneshot::channel());
        let place = Place {
            id: Arc::clone(&job.id),
            key: job.skill.overlap_key(),
            overlap: job.overlap(),
            links: Arc::clone(&job.needs.links),
            is_reserved: job.origin == Origin::Supervisor,
            stage: Stage::Arrived,
            run: Admitted { job: Arc::clone(&job), verdict: Some(verdict), is_cancelled: false },
        };
        let displaced = door.queue.admit(place).map_err(|refusal| match refusal {
            NoPlace::Overlap => Rejection::Overlap,
            NoPlace::Full => Rejection::Full,
        })?;
        for old in displaced {
            old.cancel();
            self.safety().cancel(&old.job.id);
        }
        let (ended, finished) = oneshot::channel();
        let ticket = Ticket { run_id: Arc::clone(&job.id), finished };
        self.spawn(life::live(self.clone(), job, arrival.admission, told, ended));
        self.changed();
        Ok(ticket)
    }

    /// Records a trigger that starts no run.
    fn turn_away(&self, skill_name: &str, trigger: run::Trigger, rejection: &Rejection) {
        self.counters().rejected(rejection);
        let is_routine = matches!(rejection, Rejection::Overlap | Rejection::Paused | Rejection::Cancelled);
        let state = if is_routine { "skipped" } else { "rejected" };
        let (log, key) = (&self.admission().refusals, (skill_name.to_owned(), rejection.code()));
        let target = if skill_name.is_empty() { String::new() } else { format!(" for {skill_name}") };
        if log
            .note(&key, format_args!("{} {}{target} was {state}: {rejection}", trigger.source, trigger.name))
        {
            let host = self.clone();
            self.spawn(async move {
                tokio::time::sleep(refusal_log::WINDOW).await;
                host.admission().refusals.close(|open| *open == key);
            });
        }
        // Nobody chose these: work was due, and is lost.
        let is_lost = matches!(rejection, Rejection::Late(_) | Rejection::Full);
        if is_lost
            && self.settings().supervisor_skill.is_some()
            && log.is_alert_due(skill_name, Instant::now())
        {
            crate::supervisor::report(
                self,
                skill_name,
                trigger.clone(),
                "RunRejected",
                &rejection.to_string(),
            );
        }
        let (skill_name, state, reason) = (skill_name.to_owned(), state.to_owned(), rejection.to_string());
        self.traces().refuse(RefusedTrigger { skill_name, trigger, state, reason });
    }

    pub(crate) fn drop_waiting_for_pause(&self) {
        let mut door = self.door();
        let held = door.queue.places_mut().filter(|place| place.run.job.is_held_by_pause());
        held.for_each(|place| place.run.tell(Err(Rejection::Paused)));
    }

    /// Admits nothing more, and starts nothing that waits.
    pub(crate) fn close_door(&self) {
        let mut door = self.door();
        door.is_closed = true;
        door.queue.places_mut().for_each(|place| place.run.tell(Err(Rejection::Closing)));
    }

    /// Waits until no run is under way, and at that instant closes the door.
    pub(crate) async fn close_door_when_idle(&self) {
        self.until(|door| {
            door.is_closed |= door.queue.places().is_empty();
            door.queue.places().is_empty()
        })
        .await;
        self.admission().refusals.close(|_| true);
    }

    pub(crate) async fn until_ended(&self, run_ids: &[String]) {
        let has_hold = |id: &str| self.admission().incidents.has_hold(id);
        self.until(|door| run_ids.iter().all(|id| door.queue.find(id).is_none() && !has_hold(id))).await;
    }

    /// Waits, not for long, until another process could read the run's trace.
    pub(crate) async fn until_recorded(&self, executed: &Executed) {
        if executed.traced {
            let _ = tokio::time::timeout(RECORD_PATIENCE, self.traces().flush()).await;
        }
    }

    /// The runs under way, oldest first.
    pub(crate) fn runs(&self) -> Vec<RunStatus> {
        self.door().queue.places().iter().map(describe).collect()
    }

    async fn until(&self, mut holds: impl FnMut(&mut Door) -> bool) {
        let mut changes = self.changes();
        while !holds(&mut self.door()) {
            let _ = changes.changed().await;
        }
    }

    /// Applies `change` to the queue, and starts the run whose turn that brings.
    fn rearrange<T>(&self, change: impl FnOnce(&mut Queue<Admitted>) -> T) -> T {
        let mut door = self.door();
        let outcome = change(&mut door.queue);
        if let Some(next) = door.queue.next() {
            next.tell(Ok(()));
        }
        outcome
    }

    fn door(&self) -> MutexGuard<'_, Door> {
        lock(&self.admission().door)
    }
}

pub(crate) fn fired(source: &str, name: String, trigger_id: Option<String>) -> run::Trigger {
    run::Trigger { source: source.to_owned(), name, fired_at_ms: clock::now_ms(), trigger_id }
}

fn describe(place: &Place<Admitted>) -> RunStatus {
    place.run.job.describe(if place.stage >= Stage::Launching {
        RunState::Running
    } else {
        RunState::Waiting
    })
}

impl Job {
    fn describe(&self, state: RunState) -> RunStatus {
        RunStatus {
            run_id: self.id.to_string(),
            skill_name: self.skill.name().to_owned(),
            source: self.trigger.source.clone(),
            state,
            priority: self.skill.header().priority,
            age_ms: self.since.elapsed().as_millis() as u64,
            event_id: self.event_id.clone(),
            via: self.via.clone(),
        }
    }
}
