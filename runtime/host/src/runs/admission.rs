//! Admits every run, whatever its source, and cancels runs.
//!
//! `queue` decides whose turn it is, and `lifecycle` takes a run from its admission to its record.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::Map;
use skillrt_contracts::memory::{Account, Claim};
use skillrt_contracts::run::Trigger;
use skillrt_engine::{Engine, Urgency};
use skillrt_safety::{JournalEntry, Safety};
use skillrt_store::traces::EventIds;
use tokio::sync::{oneshot, watch};

use super::execution::Executor;
use super::incidents::Incidents;
use super::job::{Arrival, Job, Origin, fired};
use super::lifecycle::Verdict;
use super::links::Links;
use super::observers::Observers;
use super::queue::{NoPlace, Place, Queue, Stage};
use super::records::Records;
use super::refusals::Refusals;
use super::repeat::ESTOP_ENDS_SERIES;
use super::request::{Accepted, Execute, Executed, Rejection, ReplyAddress, RunState, RunStatus, Ticket};
use crate::home::faults::Faults;
use crate::home::{Role, Tasks, lock};
use crate::skills::Setup;
use crate::skills::catalog::{CompiledSkill, Save};

/// How long a caller is kept from its result for the sake of the trace.
const RECORD_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an ended run's caller waits for the answer to a command that its stop has overtaken. Most come at once.
const LATE_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// What [`Runs`] is made from.
pub(crate) struct RunsParts {
    pub setup: Setup,
    pub role: Role,
    pub safety: Safety,
    pub engine: Engine,
    pub links: Links,
    pub records: Records,
    pub observers: Observers,
    pub faults: Faults,
    pub tasks: Tasks,
}

/// The runs that wait or are under way.
pub struct Runs {
    /// Never held across the disk, so cancelling waits on nothing (S4).
    state: Mutex<State>,
    is_paused: AtomicBool,
    /// Counted before the runs are cancelled, so a run that is being admitted is either refused or found.
    cancel_alls: AtomicU64,
    changes: watch::Sender<()>,
    role: Role,
    pub(super) setup: Setup,
    pub(super) safety: Safety,
    pub(super) executor: Executor,
    pub(super) observers: Observers,
    pub(super) tasks: Tasks,
    pub(crate) links: Links,
    pub(crate) records: Records,
    pub(crate) incidents: Arc<Incidents>,
    pub(crate) refusals: Arc<Refusals>,
}

struct State {
    queue: Queue<Admitted>,
    is_closed: bool,
    /// Nothing is admitted while the settings are being changed.
    is_reloading: bool,
}

impl State {
    fn check_open(&self) -> Result<(), Rejection> {
        match self {
            Self { is_closed: true, .. } => Err(Rejection::Closing),
            Self { is_reloading: true, .. } => Err(Rejection::Reloading),
            _ => Ok(()),
        }
    }
}

pub(super) struct Admitted {
    job: Arc<Job>,
    /// Tells the run to start, or why it never will. Gone once it has been told.
    verdict: Option<oneshot::Sender<Result<(), Rejection>>>,
    is_cancelled: bool,
    /// Why no lap may follow it.
    series_end: Option<Rejection>,
}

impl Admitted {
    fn tell(&mut self, verdict: Result<(), Rejection>) {
        if let Some(run) = self.verdict.take() {
            let _ = run.send(verdict);
        }
    }

    fn cancel(&mut self) {
        self.is_cancelled = true;
        self.series_end = Some(Rejection::Cancelled);
        self.tell(Err(Rejection::Cancelled));
    }
}

impl Runs {
    pub(crate) fn new(parts: RunsParts) -> Arc<Self> {
        let RunsParts { setup, role, safety, engine, links, records, observers, faults, tasks } = parts;
        let (settings, changes) = (&setup.settings, watch::Sender::default());
        let queue = Queue::new(settings.limits.concurrent_runs, settings.limits.waiting_runs);
        let incidents = Arc::new(Incidents {
            holds: Mutex::default(),
            failed: Mutex::default(),
            interlock_estop: Default::default(),
            hold_interrupted: Default::default(),
            interrupted: Mutex::default(),
            safety: safety.clone(),
            wiring: Arc::clone(&setup.wiring),
            records: records.clone(),
            observers: observers.clone(),
            faults,
            tasks: tasks.clone(),
            changes: changes.clone(),
        });
        Arc::new(Self {
            state: Mutex::new(State { queue, is_closed: false, is_reloading: false }),
            is_paused: AtomicBool::new(false),
            cancel_alls: AtomicU64::new(0),
            executor: Executor {
                engine,
                catalog: Arc::clone(&setup.catalog),
                limits_agents: setup.limits_agents(),
                trusts_agents: settings.policy.trust_agents,
                safety: safety.clone(),
                incidents: Arc::clone(&incidents),
                tasks: tasks.clone(),
            },
            refusals: Refusals::new(settings, records.clone(), observers.clone(), tasks.clone()),
            changes,
            role,
            setup,
            safety,
            observers,
            tasks,
            links,
            records,
            incidents,
        })
    }

    /// Runs a skill to its end. A refusal is a result too. Dropping the future cancels the run, which is still traced.
    pub async fn execute(self: &Arc<Self>, execute: Execute) -> Executed {
        struct CancelOnDrop<'a>(&'a Runs, Option<Arc<str>>);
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
    pub fn submit(self: &Arc<Self>, execute: &Execute) -> Result<Ticket, Rejection> {
        let admitted = self.job_for_caller(execute).and_then(|job| self.admit(job));
        admitted.inspect_err(|rejection| self.observers.announce(|each| each.run_refused(rejection)))
    }

    /// A run of `skill` that is asked for now, with no inputs.
    pub(crate) fn job(&self, skill: Arc<CompiledSkill>, origin: Origin, trigger: Trigger) -> Job {
        let (uuid, arrival) = (skillrt_store::new_run_id(), self.arrival());
        let needs = self.links.needs_of(&skill);
        let claim = if needs.commands_device { Claim::Motion } else { Claim::Ordinary };
        Job {
            uuid,
            id: uuid.to_string().into(),
            memory: self.memory_account(claim),
            needs,
            skill,
            origin,
            trigger,
            since: Instant::now(),
            start_delay: self.setup.settings.limits.start_delay,
            arrival,
            inputs: Map::new(),
            event_variables: Map::new(),
            laps_before: 0,
            mechanical: false,
            role: self.role,
            trace: self.setup.settings.trace_mode,
            ceiling: None,
            event_id: None,
            expires_at_ms: None,
            via: None,
            sender: None,
            urgency: Urgency::default(),
        }
    }

    fn job_for_caller(&self, execute: &Execute) -> Result<Job, Rejection> {
        let (since, arrival, catalog) = (Instant::now(), self.arrival(), &self.setup.catalog);
        let skill = catalog.find(&execute.skill)?;
        let is_half_written =
            |name: &&str| matches!(catalog.saves().of(name, since), Save::Open | Save::Stuck);
        if let Some(name) = skill.stored_name().filter(is_half_written) {
            return Err(Rejection::Broken(format!(
                "{name}.skill.md is being written; try again once it is saved"
            )));
        }
        let job =
            self.job(skill, Origin::Direct(execute.caller.clone()), fired("inline", String::new(), None));
        Job { since, arrival, ..job }.with_request(execute, &self.setup.settings)
    }

    /// Counts memory against `maxTotalRunBytes`.
    pub(crate) fn memory_account(&self, claim: Claim) -> Account {
        self.executor.engine.memory().account(claim)
    }

    /// Take this as soon as a request comes, before anything that may wait. A real-time thread may call it.
    pub(crate) fn arrival(&self) -> Arrival {
        Arrival { admission: self.safety.admit(), cancel_alls: self.cancel_alls.load(Ordering::SeqCst) }
    }

    pub(crate) fn admit(self: &Arc<Self>, job: Job) -> Result<Ticket, Rejection> {
        self.enqueue(&mut self.state(), job, None)
    }

    /// Admits the run of an event, unless `ids` has its id. An id is claimed only by an event that is admitted, so one
    /// that was refused may be sent again.
    pub(crate) fn admit_once(
        self: &Arc<Self>,
        job: Job,
        ids: Option<EventIds>,
    ) -> Result<Accepted, Rejection> {
        let claim = ids.zip(job.event_tag().key());
        let mut state = self.state();
        if let Some(first) = claim.as_ref().map(|(ids, id)| ids.first_run(id)).transpose()?.flatten() {
            self.note_repeat();
            return Ok(Accepted { run_id: first.to_string(), duplicate: true, ticket: None });
        }
        let (uuid, entry) = (job.uuid, self.records.open_order(&job)?);
        let ticket = self.enqueue(&mut state, job, entry.clone());
        let ticket = ticket.inspect_err(|_| entry.iter().for_each(JournalEntry::close))?;
        match (claim, entry) {
            (Some((_, id)), Some(_)) => self.records.claim_id_of_order(id, uuid),
            (Some((_, id)), None) => self.records.claim_event_id(&id, uuid),
            (None, _) => {}
        }
        Ok(Accepted { run_id: ticket.run_id().to_owned(), duplicate: false, ticket: Some(ticket) })
    }

    /// Counts an event that starts nothing, because its id has been seen before.
    pub(crate) fn note_repeat(&self) {
        self.observers.announce(|each| each.event_repeated());
    }

    /// `entry` is an order's, which is open from its admission.
    fn enqueue(
        self: &Arc<Self>,
        state: &mut State,
        job: Job,
        entry: Option<JournalEntry>,
    ) -> Result<Ticket, Rejection> {
        state.check_open()?;
        if job.arrival != self.arrival() {
            return Err(Rejection::Cancelled);
        }
        self.setup.check_ceiling()?;
        job.needs.unenforced_interlocks.clone().map_or(Ok(()), |fault| Err(Rejection::Outdated(fault)))?;
        job.check_timely(self.is_paused())?;
        let (job, (verdict, told)) = (Arc::new(job), oneshot::channel());
        let place = Place {
            id: Arc::clone(&job.id),
            key: job.skill.overlap_key(),
            overlap: job.overlap(),
            links: Arc::clone(&job.needs.links),
            is_reserved: job.origin == Origin::Supervisor,
            stage: Stage::Arrived,
            run: Admitted {
                job: Arc::clone(&job),
                verdict: Some(verdict),
                is_cancelled: false,
                series_end: None,
            },
        };
        let displaced = state.queue.admit(place).map_err(|refusal| match refusal {
            NoPlace::Overlap => Rejection::Overlap,
            NoPlace::Full => Rejection::Full,
        })?;
        for old in displaced {
            old.cancel();
            self.safety.cancel(&old.job.id);
        }
        let (ended, finished) = oneshot::channel();
        let ticket = Ticket { run_id: Arc::clone(&job.id), finished };
        let urgency = job.needs.can_arm.then(|| job.urgency.clone());
        self.tasks.spawn_run(urgency, Arc::clone(self).see_through(job, entry, told, ended));
        self.changed();
        Ok(ticket)
    }

    /// Removes a run that has ended from the queue. If it was a clean lap, the next takes its place in the same step,
    /// so that a cancel finds one or the other. Returns whether one has.
    pub(super) fn leave_queue(self: &Arc<Self>, job: &Job, is_clean: bool) -> bool {
        let Some((next, gap)) = is_clean.then(|| job.next_lap()).flatten() else {
            self.rearrange(|queue| queue.remove(&job.id));
            return false;
        };
        let (next, (verdict, told), mut continues) = (Arc::new(next), oneshot::channel(), false);
        let may_start = !self.safety.status().estop;
        self.rearrange(|queue| {
            let Some(place) = queue.find(&job.id) else { return };
            (place.id, place.stage) = (Arc::clone(&next.id), Stage::NotDue);
            (place.run.job, place.run.verdict) = (Arc::clone(&next), Some(verdict));
            let paused = self.is_paused().then_some(Rejection::Paused);
            match place.run.series_end.take().or(paused).or((!may_start).then_some(ESTOP_ENDS_SERIES)) {
                Some(rejection) => place.run.tell(Err(rejection)),
                None => continues = true,
            }
        });
        self.tasks.spawn(Arc::clone(self).await_lap(next, gap, told));
        continues
    }

    /// Admits a lap that is due, in place of its place between laps. `verdict` belongs to that place.
    pub(super) fn admit_lap(self: &Arc<Self>, lap: Job, verdict: &mut Verdict) -> Result<(), Rejection> {
        let mut state = self.state();
        verdict.try_recv().unwrap_or(Ok(()))?;
        state.queue.remove(&lap.id);
        self.enqueue(&mut state, lap, None).map(drop)
    }

    /// The current lap of each series.
    pub(super) fn laps(&self) -> Vec<Arc<Job>> {
        let state = self.state();
        state
            .queue
            .places()
            .iter()
            .map(|place| &place.run.job)
            .filter(|job| job.lap().is_some())
            .cloned()
            .collect()
    }

    /// Lets no further lap start, of any series that has begun. A lap that is running goes on.
    pub(super) fn end_series(&self, rejection: &Rejection) {
        self.end_series_where(|_| true, rejection);
    }

    /// [`Runs::end_series`], for those whose current lap `chosen` picks.
    pub(super) fn end_series_where(&self, chosen: impl Fn(&Job) -> bool, rejection: &Rejection) {
        let is_chosen = |job: &Job| job.lap().is_some() && chosen(job);
        for place in self.state().queue.places_mut().filter(|place| is_chosen(&place.run.job)) {
            place.run.series_end.get_or_insert_with(|| rejection.clone());
            if place.run.job.laps_before > 0 {
                place.run.tell(Err(rejection.clone()));
            }
        }
    }

    /// Cancels a run, which stops what it has armed, or the series of which it was a lap. Returns whether there was one.
    pub fn cancel(&self, run_id: &str) -> bool {
        !self.cancel_where(|run| run.has_id(run_id)).is_empty()
    }

    /// Cancels every run, and returns their ids.
    pub fn cancel_all(&self) -> Vec<String> {
        self.cancel_alls.fetch_add(1, Ordering::SeqCst);
        self.cancel_where(|_| true)
    }

    /// Cancels the runs that `chosen` picks, whether they wait, run or have left a hold, and returns their ids.
    pub fn cancel_where(&self, chosen: impl Fn(&RunStatus) -> bool) -> Vec<String> {
        let mut cancelled = Vec::new();
        for place in self.state().queue.places_mut().filter(|place| chosen(&describe(place))) {
            place.run.cancel();
            self.safety.cancel(&place.id);
            cancelled.push(place.id.to_string());
        }
        for holder in self.incidents.cancel_holds(chosen) {
            if !cancelled.contains(&holder) {
                cancelled.push(holder);
            }
        }
        cancelled
    }

    /// Passes on a cancel that came after a run was told to start, and before the safety core knew of it, or before
    /// its holds were on record.
    pub(super) fn catch_up_cancel(&self, run_id: &str) {
        if self.state().queue.find(run_id).is_some_and(|place| place.run.is_cancelled) {
            self.safety.cancel(run_id);
            self.incidents.cancel_holds(|run| run.run_id == run_id);
        }
    }

    /// Whether triggers are held.
    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::SeqCst)
    }

    /// A pause also drops the waiting runs that it would not have admitted, and ends every series.
    pub(super) fn set_paused(&self, paused: bool) {
        self.is_paused.store(paused, Ordering::SeqCst);
        if paused {
            self.end_series(&Rejection::Paused);
            let mut state = self.state();
            let held = state.queue.places_mut().filter(|place| place.run.job.is_held_by_pause());
            held.for_each(|place| place.run.tell(Err(Rejection::Paused)));
        }
    }

    /// Admits nothing more, and starts nothing that waits.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.is_closed = true;
        state.queue.places_mut().for_each(|place| place.run.tell(Err(Rejection::Closing)));
        self.changed();
    }

    /// Waits until no run is under way, and from that instant admits nothing more.
    pub(crate) async fn close_when_idle(&self) {
        self.until(|state| {
            state.is_closed |= state.queue.places().is_empty();
            state.queue.places().is_empty()
        })
        .await;
        self.refusals.log_counts(|_| true);
    }

    /// Waits until there is no run, no hold and no other reload, and from that instant refuses every run. Cancel safe.
    pub(crate) async fn begin_reload_when_idle(&self) {
        self.until(|state| {
            let is_idle =
                state.queue.places().is_empty() && !self.incidents.has_holds() && !state.is_reloading;
            state.is_reloading |= is_idle;
            is_idle
        })
        .await;
    }

    pub(crate) fn set_reloading(&self, is_reloading: bool) {
        self.state().is_reloading = is_reloading;
        self.changed();
    }

    /// Fails while the process shuts down or reloads.
    pub(crate) fn check_open(&self) -> Result<(), Rejection> {
        self.state().check_open()
    }

    /// Waits until a run would no longer be refused for a reload.
    pub(crate) async fn until_reloaded(&self) {
        self.until(|state| !state.is_reloading || state.is_closed).await;
    }

    /// Waits until these runs, and the holds that they have left, have ended.
    pub(crate) async fn until_ended(&self, run_ids: &[String]) {
        let has_hold = |id: &str| self.incidents.has_hold(id);
        self.until(|state| run_ids.iter().all(|id| state.queue.find(id).is_none() && !has_hold(id))).await;
        let _ = tokio::time::timeout(LATE_ANSWER_TIMEOUT, self.safety.until_no_late_command()).await;
    }

    /// Waits, not for long, until another process could read the run's trace.
    pub(crate) async fn until_recorded(&self, executed: &Executed) {
        if executed.traced {
            let _ = tokio::time::timeout(RECORD_TIMEOUT, self.setup.traces.flush()).await;
        }
    }

    /// Returns once the process has been told to end. By then every run has been cut.
    pub(crate) async fn until_shut_down(&self) {
        self.safety.until_shut_down().await;
    }

    /// The runs under way, oldest first.
    pub(crate) fn list(&self) -> Vec<RunStatus> {
        self.state().queue.places().iter().map(describe).collect()
    }

    /// Where the outcome of a run will go. `None` once it has ended, by which time its record is on its way.
    pub(crate) fn replies_of(&self, run_id: &str) -> Option<Vec<ReplyAddress>> {
        self.state().queue.find(run_id).map(|place| place.run.job.event_tag().replies().to_vec())
    }

    /// What has fired a run that has not ended.
    pub(crate) fn trigger_of(&self, run_id: &str) -> Option<Trigger> {
        self.state().queue.find(run_id).map(|place| place.run.job.trigger.clone())
    }

    /// Wakes when a run is admitted, starts or ends, and when the e-stop or the pause changes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn changed(&self) {
        self.changes.send_replace(());
    }

    /// Applies `change` to the queue, and starts the run whose turn that brings.
    pub(super) fn rearrange(&self, change: impl FnOnce(&mut Queue<Admitted>)) {
        let mut state = self.state();
        change(&mut state.queue);
        if let Some(next) = state.queue.next() {
            next.tell(Ok(()));
        }
    }

    async fn until(&self, mut holds: impl FnMut(&mut State) -> bool) {
        let mut changes = self.changes();
        while !holds(&mut self.state()) {
            let _ = changes.changed().await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn describe(place: &Place<Admitted>) -> RunStatus {
    let job = &place.run.job;
    let due_in = (place.stage == Stage::NotDue).then(|| job.since.saturating_duration_since(Instant::now()));
    let state = if place.stage >= Stage::Launching { RunState::Running } else { RunState::Waiting };
    RunStatus { due_in_ms: due_in.map(|time| time.as_millis() as u64), ..job.describe(state) }
}
