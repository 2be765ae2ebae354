//! Plays one case: a paused clock, a simulated safety core, and an engine that has only stand-ins to reach.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use skillrt_contracts::connector::ToolSpec;
use skillrt_contracts::store::StoreError;
use skillrt_engine::{Authority, Engine, LoadError, Outcome, Registry, RunRequest, Skill, SkillSource};
use skillrt_safety::{Actuator, ActuatorSpec, InterlockSpec, RunSpec, Safety, Verdict};
use skillrt_store::{DataConnector, SkillConnector, StateConnector, StateStore};
use tokio::runtime::{Builder, Handle};

use super::Suite;
use super::cases::Case;
use super::script::{Script, ScriptedWire, Shared, StandIn, wait};
use crate::home::lock;
use crate::skills::catalog::{Catalog, CompiledSkill};

const RUN_ID: &str = "test";
/// For an actuator that connectors.json lacks.
const STOP_BUDGET_MS: u32 = 100;
/// For a home that has no ceiling.
const CEILING: Duration = Duration::from_secs(3600);

pub(super) struct Played {
    pub outcome: Outcome,
    pub script: Script,
    /// As the run has left it.
    pub state: Map<String, Value>,
    /// The real time after which the run was given up, if it was.
    pub given_up_after: Option<Duration>,
}

pub(super) fn play(suite: &Suite, case: &Case, time_limit: Duration) -> Played {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime with only a clock needs nothing from the system");
    let (safety, script) = (runtime.block_on(async { Safety::simulated(1) }), Shared::default());
    let state = Arc::new(case.state_store().expect("it was tried when the file was read"));
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let safety = &safety;
        let watcher = scope.spawn(move || {
            let is_late = ended.recv_timeout(time_limit) == Err(mpsc::RecvTimeoutError::Timeout);
            is_late.then(|| safety.shut_down()).map(|()| time_limit)
        });
        let outcome = runtime.block_on(run(suite, case, safety, &script, &state));
        drop(running);
        let given_up_after = watcher.join().expect("the watcher does not panic");
        Played {
            outcome,
            script: std::mem::take(&mut lock(&script)),
            state: state.list().unwrap_or_default(),
            given_up_after,
        }
    })
}

async fn run(
    suite: &Suite,
    case: &Case,
    safety: &Safety,
    script: &Shared,
    state: &Arc<StateStore>,
) -> Outcome {
    let settings = &suite.setup.settings;
    let mut setup = settings.engine_setup();
    let ceiling = case.ceiling_ms.map(|ms| Duration::from_millis(ms.get().into()));
    setup.policy.ceiling = Some(ceiling.or(settings.ceiling).unwrap_or(CEILING));
    let (mut connectors, actuators) = registry(suite, case, safety, script).await;
    add_interlocks(suite, case, safety, script, &actuators, &mut connectors);
    setup.connectors = connectors;
    setup.connectors.add_state(Arc::new(StateConnector::new(Arc::clone(state))));
    setup.stand_in = Some(Arc::new(StandIn::service(None, script)));
    setup.skills = Arc::new(Neighbours(Arc::clone(&suite.skills)));
    setup.environment = secret_markers(&suite.skills).collect();

    if let Some(ms) = case.estop_at_ms {
        at(ms, safety, Safety::engage_estop);
    }
    let ambient = case.event.iter().map(|event| ("EVENT".to_owned(), json!(event))).collect();
    let request = RunRequest { inputs: case.inputs.clone(), ambient, ..RunRequest::new(suite.skill.clone()) };
    let priority = request.skill.program.priority.into();
    let spec = RunSpec { id: RUN_ID.into(), priority, deadline: None, admission: safety.admit() };
    let run = safety.begin(spec).expect("this is the only run");
    if let Some(ms) = case.cancel_at_ms {
        at(ms, safety, |safety| _ = safety.cancel(RUN_ID));
    }
    lock(script).start(&case.replies);
    Engine::new(setup).run(request, &run).await
}

/// Puts the home's interlocks in force. No sensor is read: each is satisfied, except during the case's trips.
fn add_interlocks(
    suite: &Suite,
    case: &Case,
    safety: &Safety,
    script: &Shared,
    actuators: &[Actuator],
    registry: &mut Registry,
) {
    for settings in suite.setup.interlocks.iter() {
        let is_blocked =
            |actuator: &&Actuator| settings.blocks.iter().any(|name| **name == *actuator.spec().name);
        let Ok(interlock) = safety.add_interlock(InterlockSpec {
            name: settings.name.as_str().into(),
            blocks: actuators.iter().filter(is_blocked).map(Actuator::id).collect(),
            max_age: None,
            on_trip: settings.on_trip,
        }) else {
            lock(script)
                .gaps
                .insert((settings.name.clone(), "there are more interlocks than a runtime takes"));
            continue;
        };
        settings.add_allowed_commands(interlock.id(), registry);
        let report = |ms: u32, verdict: Verdict<'static>| {
            let interlock = interlock.clone();
            at(ms, safety, move |safety| interlock.report(safety.now(), verdict));
        };
        report(0, Verdict::Satisfied);
        for trip in case.trips.iter().filter(|trip| trip.interlock == settings.name) {
            report(trip.at_ms, Verdict::Violated("that the case gives"));
            trip.clear_at_ms.into_iter().for_each(|ms| report(ms, Verdict::Satisfied));
        }
    }
}

/// Carries out `order` at a time of the run. At 0, that is before its first op.
fn at(ms: u32, safety: &Safety, order: impl FnOnce(&Safety) + Send + 'static) {
    if ms == 0 {
        return order(safety);
    }
    let safety = safety.clone();
    tokio::spawn(async move {
        wait(ms).await;
        order(&safety);
    });
}

/// A later source replaces an earlier: the built-in connectors, the case's replies, its file, and connectors.json.
async fn registry(suite: &Suite, case: &Case, safety: &Safety, script: &Shared) -> (Registry, Vec<Actuator>) {
    let (mut registry, mut actuators) = (Registry::default(), Vec::new());
    registry.add_agent("primary", Arc::new(StandIn::service(None, script)));
    let replied = case.replies.keys().filter_map(|tool| tool.split('.').next());
    for name in SkillConnector::NAMES.into_iter().chain(DataConnector::NAMES).chain(["llm"]).chain(replied) {
        registry.add(name, Arc::new(StandIn::service(Some(name), script)));
    }
    let (entries, declared) = (suite.setup.wiring.entries(), &suite.file.actuators);
    let mut stand_ins = Vec::new();
    for (name, actuator) in
        declared.iter().filter(|(name, _)| entries.iter().all(|entry| entry.name() != *name))
    {
        let budget = Duration::from_millis(actuator.stop_budget_ms.map_or(STOP_BUDGET_MS, Into::into).into());
        stand_ins.push((name.as_str(), StandIn::service(Some(name), script), Some((budget, true))));
    }
    for entry in entries {
        let (name, tools) = (entry.name(), entry.tools());
        let fields = |tool: &ToolSpec| Some((tool.name.clone(), entry.result_fields(&tool.name)?));
        let replied = case.replies.keys().filter_map(|label| label.strip_prefix(name)?.strip_prefix('.'));
        let stand_in = StandIn {
            max_blind: replied.map(|tool| (tool.to_owned(), entry.max_blind(tool))).collect(),
            result_fields: tools.iter().flatten().filter_map(fields).collect(),
            class: entry.class(),
            error_class: entry.error_class(),
            resumable: entry.resumable_tools(),
            has_fixed_tools: tools.is_some(),
            tools: tools.unwrap_or_else(|| entry.limited_tools()),
            ..StandIn::service(Some(name), script)
        };
        stand_ins.push((name, stand_in, entry.motion().map(|motion| (motion.stop_budget, motion.confirms))));
        entry.allowed_tools().into_iter().for_each(|tools| registry.allow_only(name, tools));
    }
    for (name, mut stand_in, stop) in stand_ins {
        stand_in.read_only =
            declared.get(name).map(|actuator| actuator.read_only.clone()).unwrap_or_default();
        let Some((stop_budget, confirms)) = stop else {
            registry.add(name, Arc::new(stand_in));
            continue;
        };
        let spec =
            ActuatorSpec { name: name.into(), stop_budget, hold: Duration::ZERO, keepalive: None, confirms };
        let motion = entries.iter().find(|entry| entry.name() == name).and_then(|entry| entry.motion());
        match wire(safety, spec, motion.is_some_and(|motion| motion.keeps_on_abort), script).await {
            Some(actuator) => {
                stand_in.actuator = Some(actuator.clone());
                actuators.push(actuator.clone());
                registry.add_actuator(name, Arc::new(stand_in), actuator);
            }
            None => {
                _ = lock(script)
                    .gaps
                    .insert((name.to_owned(), "there are more actuators than a runtime takes"))
            }
        }
    }
    (registry, actuators)
}

async fn wire(
    safety: &Safety,
    spec: ActuatorSpec,
    keeps_on_abort: bool,
    script: &Shared,
) -> Option<Actuator> {
    let actuator = safety.add_actuator(spec).ok()?;
    if keeps_on_abort {
        actuator.keep_on_abort();
    }
    let wire =
        ScriptedWire { actuator: actuator.clone(), script: Arc::clone(script), runtime: Handle::current() };
    actuator.link_up(Box::new(wire), None);
    actuator.ready().await.ok().map(|()| actuator)
}

/// Gives each secret that the folder's skills declare its own marker for a value.
fn secret_markers(skills: &Catalog) -> impl Iterator<Item = (String, String)> {
    let all = skills.store().names().into_iter().flatten().filter_map(|name| skills.get(&name).ok());
    all.flat_map(|skill| skill.header().secrets.clone()).map(|secret| {
        (format!("SKILLSCRIPT_SECRET_{}", secret.value), format!("{{{{secret.{}}}}}", secret.value))
    })
}

/// A skill is tested before it is approved, so it runs as though it were.
pub(super) fn cleared(skill: &CompiledSkill) -> Result<Skill, String> {
    let program = Arc::clone(skill.program().map_err(|flaws| flaws.to_string())?);
    Ok(Skill { program, stored_as: Some(skill.name().to_owned()), author: None, authority: Authority::FULL })
}

/// Children come from the folder of the cases.
struct Neighbours(Arc<Catalog>);

#[async_trait]
impl SkillSource for Neighbours {
    async fn load(&self, name: &str) -> Result<Skill, LoadError> {
        match self.0.get(name) {
            Ok(skill) => cleared(&skill).map_err(LoadError::Refused),
            Err(StoreError::NoSuchSkill(_)) => Err(LoadError::NotFound),
            Err(error) => Err(LoadError::Refused(error.to_string())),
        }
    }
}
