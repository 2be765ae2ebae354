//! The host's side of the engine: what it is made from, and what it is given for a run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use skillrt_connectors::Context;
use skillrt_contracts::memory::Account;
use skillrt_contracts::run::RunResult;
use skillrt_contracts::store::StoreError;
use skillrt_contracts::trace::TraceRecord;
use skillrt_engine::{Authority, Engine, LoadError, Registry, RunRequest, SkillSource};
use skillrt_safety::{JournalEntry, RunSpec, Safety};
use skillrt_store::{DataConnector, SkillConnector, StateConnector, StateStore};

use super::incidents::Incidents;
use super::interlocks::Interlocks;
use super::job::{Job, Origin};
use super::request::{Caller, Rejection};
use crate::home::connectors::RunningConnector;
use crate::home::settings::ConfigError;
use crate::home::{Role, Tasks};
use crate::skills::Setup;
use crate::skills::catalog::{Catalog, CompiledSkill};

/// After a smaller run, the allocator keeps the memory for the next.
const LARGE_RUN_BYTES: usize = 2 << 20;

/// What came of a run that started.
pub(super) struct Ran {
    pub result: RunResult,
    /// Complete, but for the time of its end.
    pub trace: TraceRecord,
    pub armed: bool,
    /// Counts the result against `maxTotalRunBytes`.
    pub memory: Option<Account>,
}

pub(crate) fn engine(
    setup: &Setup,
    role: Role,
    wired: &[RunningConnector],
    interlocks: &Interlocks,
    context: &Context,
) -> Result<Engine, ConfigError> {
    let (settings, traces) = (&setup.settings, setup.traces.clone());
    let rules = settings.engine_setup();
    let mut connectors = registry(setup, wired, context)?;
    interlocks.add_allowed_commands(&mut connectors);
    let engine = Engine::new(skillrt_engine::Setup {
        policy: skillrt_engine::Policy {
            fs_allowlist: settings.policy.fs_allowlist.clone(),
            protected_paths: protected_paths(setup),
            ..rules.policy
        },
        environment: setup.wiring.secrets().clone(),
        connectors,
        // Shapes are for an agent's discovery, and a plain command should not open the database for them.
        observer: (role == Role::Daemon).then(|| -> skillrt_engine::Observer {
            Box::new(move |connector, tool, result| traces.observe_shape(connector, tool, result))
        }),
        ..rules
    });
    Ok(engine.with_total_bytes(settings.limits.total_run_bytes))
}

/// What file ops never reach: the keys, the state, and while agents are limited all that decides what runs (S13).
fn protected_paths(setup: &Setup) -> Vec<PathBuf> {
    let (paths, home) = (&setup.settings.paths, &setup.settings.home);
    let mut protected = vec![paths.approval_key.clone(), paths.approval_public_key.clone()];
    protected.extend(skillrt_store::database_files(&home.state_database()));
    protected.extend([home.release_file(), home.reload_file()]);
    if setup.limits_agents() {
        protected.extend(
            [&paths.config, &paths.connectors, &paths.triggers, &paths.skills, &paths.traces]
                .map(PathBuf::clone),
        );
        protected.extend([
            home.env_file(),
            home.config_file(),
            home.root().join("connectors.json"),
            home.state_dir(),
        ]);
        // This link leads out of the home, to the journal's file in memory.
        protected.push(home.state_dir().join("journal.live"));
        protected.extend(setup.wiring.database_files());
    }
    protected
}

/// The built-in connectors first, so that an entry of the same name replaces one.
fn registry(setup: &Setup, wired: &[RunningConnector], context: &Context) -> Result<Registry, ConfigError> {
    let mut registry = Registry::default();
    let skills = Arc::new(SkillConnector::new(Arc::clone(setup.catalog.store()), Arc::new(setup.editor())));
    SkillConnector::NAMES.into_iter().for_each(|name| registry.add(name, skills.clone()));
    if let Some(store) = setup.wiring.data_store() {
        let data = Arc::new(DataConnector::new(Arc::clone(store)));
        DataConnector::NAMES.into_iter().for_each(|name| registry.add(name, data.clone()));
    }
    let state = StateStore::new(setup.settings.home.state_database());
    registry.add_state(Arc::new(StateConnector::new(Arc::new(state))));
    add_services(&mut registry, setup, context)?;
    for RunningConnector { name, connector, actuator, allowed_tools, is_device, .. } in wired {
        match actuator {
            Some(actuator) => registry.add_actuator(name, Arc::clone(connector), actuator.clone()),
            None if *is_device => registry.add_device(name, Arc::clone(connector)),
            None => registry.add(name, Arc::clone(connector)),
        }
        // A service's call may be a TLS handshake, or bring a large answer.
        if *is_device {
            registry.allow_urgent_calls(name);
        }
        allowed_tools.iter().for_each(|tools| registry.allow_only(name, tools));
    }
    Ok(registry)
}

#[cfg(feature = "web")]
fn add_services(
    registry: &mut Registry,
    Setup { wiring, .. }: &Setup,
    context: &Context,
) -> Result<(), ConfigError> {
    use skillrt_connectors::{Ollama, Webhook};
    if let Some(config) = &wiring.local_model
        && let Some(model) = wiring.unless_skipped(Ollama::new(config, context))?
    {
        registry.add("llm", Arc::new(model));
    }
    if let Some(config) = &wiring.webhook
        && let Some(webhook) = wiring.unless_skipped(Webhook::new(config, context))?
    {
        registry.add_agent("primary", Arc::new(webhook));
    }
    Ok(())
}

#[cfg(not(feature = "web"))]
fn add_services(_: &mut Registry, Setup { wiring, .. }: &Setup, _: &Context) -> Result<(), ConfigError> {
    if wiring.local_model.is_some() || wiring.webhook.is_some() {
        tracing::warn!(
            "this build has no HTTP client, so substrate's local_model and agent_connector are skipped"
        );
    }
    Ok(())
}

/// The children of one run, from the release that it started with.
struct Children {
    catalog: Arc<Catalog>,
    root: Arc<CompiledSkill>,
}

#[async_trait]
impl SkillSource for Children {
    async fn load(&self, name: &str) -> Result<skillrt_engine::Skill, LoadError> {
        // Off this thread, so that the deadline cuts a run whose child is on a stalled disk (S1).
        let runnable = match self.catalog.whole_child_of(&self.root, name).await {
            Err(StoreError::NoSuchSkill(_)) => return Err(LoadError::NotFound),
            Err(error) => Err(error.into()),
            Ok(child) => {
                child.check_approved().map_err(Rejection::from).and_then(|()| runnable(&child, true))
            }
        };
        runnable.map_err(|rejection| LoadError::Refused(rejection.to_string()))
    }
}

fn runnable(skill: &CompiledSkill, arm: bool) -> Result<skillrt_engine::Skill, Rejection> {
    Ok(skillrt_engine::Skill {
        program: Arc::clone(skill.program()?),
        stored_as: skill.stored_name().map(str::to_owned),
        author: skill.stored().and_then(|stored| stored.author.clone()),
        authority: Authority { effects: skill.allows_effects(), arm },
    })
}

/// Hands runs to the engine.
pub(super) struct Executor {
    pub engine: Engine,
    pub catalog: Arc<Catalog>,
    /// Whether the limits on agents apply (S13).
    pub limits_agents: bool,
    /// `trustAgents`.
    pub trusts_agents: bool,
    pub safety: Safety,
    pub incidents: Arc<Incidents>,
    pub tasks: Tasks,
}

impl Executor {
    /// Starts the run's clock at the first poll, and carries it out.
    ///
    /// `catch_up_cancel` is called whenever the run has something new that an earlier cancel could not have found.
    pub(super) async fn run(
        &self,
        job: &Job,
        entry: Option<JournalEntry>,
        catch_up_cancel: impl Fn(),
    ) -> Result<Ran, Rejection> {
        let agent = match &job.origin {
            Origin::Direct(Caller::Agent(agent)) => Some(agent),
            _ => None,
        };
        let is_sent_by_agent = agent.is_some() && job.skill.stored().is_none();
        let is_agents_own = is_sent_by_agent && self.limits_agents;
        // Approved skills act on the state. A draft that the operator tries may be an agent's too.
        let is_untrusted = (is_sent_by_agent && !self.trusts_agents)
            || (self.limits_agents && job.skill.check_approved().is_err());
        // A run that was not seen to command a device has passed no check that such a run must pass. It stays harmless
        // even if a child of it is edited meanwhile.
        let skill = runnable(&job.skill, !is_agents_own && (job.needs.commands_device || job.mechanical))?;
        let priority = skill.program.priority.into();
        let request = RunRequest {
            inputs: job.inputs.clone(),
            // The handler gets every variable, whether or not it declares them.
            ambient: if job.origin == Origin::Supervisor { &job.inputs } else { &job.event_variables }
                .clone(),
            trigger: Some(job.trigger.clone()),
            caller: agent.cloned().flatten(),
            ceiling: job.ceiling,
            mechanical: job.mechanical,
            may_write_state: !is_untrusted || job.mechanical,
            skills: Some(Arc::new(Children {
                catalog: Arc::clone(&self.catalog),
                root: Arc::clone(&job.skill),
            })),
            urgency: self.tasks.motion.is_some().then(|| job.urgency.clone()),
            ..RunRequest::new(skill)
        };
        let spec =
            RunSpec { id: Arc::clone(&job.id), priority, deadline: None, admission: job.arrival.admission };
        let run = self.safety.begin(spec).map_err(|_| Rejection::Full)?;
        entry.into_iter().for_each(|entry| run.journal_to(entry));
        catch_up_cancel();
        let outcome = self.engine.run(request, &run).await;
        if outcome.armed {
            self.incidents.adopt(job, &run, &outcome.stops);
            catch_up_cancel();
        }

        let (result, is_timed) = (outcome.result, outcome.time_limit.is_some() || !outcome.stops.is_empty());
        let trace = TraceRecord {
            ops: outcome.ops,
            ops_omitted: outcome.ops_omitted,
            emissions: result.transcript.clone(),
            outputs: result.outputs.clone(),
            errors: result.errors.clone(),
            fallbacks: result.fallbacks().to_vec(),
            retries: result.retries().to_vec(),
            deadline_exceeded: result.deadline_exceeded,
            uncertain_effects: result.uncertain_effects.clone(),
            safety_stops: outcome.stops,
            interlock_trips: outcome.interlock_trips,
            wait_readings: outcome.wait_readings,
            started_at_ms: is_timed.then_some(outcome.started_at_ms),
            deadline_ms: outcome.time_limit.map(|limit| limit.as_micros() as f64 / 1e3),
            ..job.blank_trace()
        };
        if outcome.memory.peak() >= LARGE_RUN_BYTES {
            self.tasks.spawn(return_memory(self.tasks.clone()));
        }
        Ok(Ran { result, trace, armed: outcome.armed, memory: Some(outcome.memory) })
    }
}

/// Hands the memory of a large run back to the system: its variables now, and its result once that has been sent.
async fn return_memory(tasks: Tasks) {
    for delay in [Duration::ZERO, Duration::from_secs(1)] {
        tokio::time::sleep(delay).await;
        tasks.blocking(skillrt_safety::return_free_memory).await;
    }
}
