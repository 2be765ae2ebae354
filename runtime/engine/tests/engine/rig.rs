//! An engine with scripted connectors.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use skillrt_contracts::connector::{Call, Connector, ConnectorError, ToolSpec};
use skillrt_engine::{Engine, Outcome, RunRequest, Setup, Skill};
use skillrt_lang::expression::Expression;
use skillrt_safety::{
    ActuatorId, ActuatorSpec, Epoch, Grant, Interlock, InterlockSpec, OnTrip, RunSpec, Safety, Wire,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A skill of one target, `go`. The lines of `body` are its ops, but a line `handler:` starts its `else:`.
#[track_caller]
pub(crate) fn skill(headers: &str, body: &str) -> Skill {
    let indent = |line| if line == "handler:" { "else:\n".to_owned() } else { format!("    {line}\n") };
    let source = format!("{headers}\n\ngo:\n{}default: go\n", body.lines().map(indent).collect::<String>());
    Skill::compile(&source).unwrap_or_else(|errors| panic!("{}", errors[0].render(&source, "test")))
}

/// A loop of 10^12 steps around `op`.
pub(crate) fn endless(op: &str) -> String {
    let loops: String =
        (0..12).map(|level| format!("{}foreach I{level} in ${{TEN}}:\n", "  ".repeat(level))).collect();
    format!("$set TEN = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n{loops}{}{op}", "  ".repeat(12))
}

type Motors = BTreeMap<&'static str, Arc<Motor>>;

pub(crate) struct Rig {
    engine: Engine,
    pub(crate) safety: Safety,
    motors: Motors,
}

impl Rig {
    /// An engine with the connector `lab`, and what `configure` adds.
    pub(crate) fn with(configure: impl FnOnce(&mut Setup)) -> Self {
        Self::build(&[], |setup, _, _| configure(setup))
    }

    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    /// Also the motors `base` and `belt`, with stop budgets of 50 ms, and a ceiling of an hour. `belt` has a hold.
    pub(crate) async fn wired(configure: impl FnOnce(&mut Setup)) -> Self {
        Self::with_motors(&[("base", ms(0)), ("belt", ms(500))], |setup, _, _| configure(setup)).await
    }

    /// Also `gripper`, which takes no stop, and the interlock `bumper`. That blocks `base` and `gripper`, and allows
    /// `base.cruise` with a `speed` of 0 or less.
    pub(crate) async fn interlocked(
        on_trip: OnTrip,
        max_age: Option<Duration>,
        configure: impl FnOnce(&mut Setup),
    ) -> (Self, Interlock) {
        let mut added = None;
        let rig = Self::with_motors(
            &[("base", ms(0)), ("belt", ms(500)), ("gripper", ms(0))],
            |setup, safety, motors| {
                let blocks = vec![motors["base"].id, motors["gripper"].id];
                let bumper =
                    safety.add_interlock(InterlockSpec { name: "bumper".into(), blocks, max_age, on_trip });
                let backwards = Expression::parse_condition("speed <= 0").unwrap();
                setup.connectors.allow_while_tripped(
                    added.insert(bumper.unwrap()).id(),
                    "base",
                    "cruise",
                    backwards,
                );
                configure(setup);
            },
        )
        .await;
        (rig, added.unwrap())
    }

    async fn with_motors(
        motors: &[(&'static str, Duration)],
        configure: impl FnOnce(&mut Setup, &Safety, &Motors),
    ) -> Self {
        let rig = Self::build(motors, |setup, safety, motors| {
            setup.policy.ceiling = Some(Duration::from_secs(3600));
            configure(setup, safety, motors);
        });
        sleep(ms(10)).await;
        rig.motors.values().for_each(|motor| *motor.log.lock().unwrap() = (Instant::now(), Vec::new()));
        rig
    }

    fn build(
        motors: &[(&'static str, Duration)],
        configure: impl FnOnce(&mut Setup, &Safety, &Motors),
    ) -> Self {
        let (safety, mut setup) = (Safety::simulated(8), Setup::default());
        setup.connectors.add("lab", Arc::new(Lab));
        let motors =
            motors.iter().map(|&(name, hold)| (name, Motor::wire(name, hold, &safety, &mut setup))).collect();
        configure(&mut setup, &safety, &motors);
        Self { engine: Engine::new(setup), safety, motors }
    }

    pub(crate) fn motor(&self, name: &str) -> &Motor {
        &self.motors[name]
    }

    pub(crate) async fn run(&self, headers: &str, body: &str) -> Outcome {
        self.request(RunRequest::new(skill(headers, body))).await
    }

    /// Every run has the id `run`.
    pub(crate) async fn request(&self, request: RunRequest) -> Outcome {
        fn is_send<F: Future + Send>(future: F) -> F {
            future
        }
        let (priority, admission) = (request.skill.program.priority.into(), self.safety.admit());
        let run =
            self.safety.begin(RunSpec { id: "run".into(), priority, deadline: None, admission }).unwrap();
        is_send(self.engine.run(request, &run)).await
    }

    /// The transcript of a run that must be clean.
    pub(crate) async fn says(&self, headers: &str, body: &str) -> Vec<String> {
        let result = self.run(headers, body).await.result;
        assert!(result.is_clean(), "{:#}", json!(result));
        result.transcript
    }
}

/// Stores skills, given as name, headers and body.
pub(crate) fn stored(setup: &mut Setup, skills: &[(&str, &str, &str)]) {
    let named = |&(name, headers, body): &(&str, &str, &str)| {
        (name.to_owned(), skill(&format!("# Skill: {name}\n{headers}"), body))
    };
    setup.skills = Arc::new(skills.iter().map(named).collect::<BTreeMap<_, _>>());
}

pub(crate) trait Summary {
    fn classes(&self) -> Vec<&str>;
    fn uncertain(&self) -> Vec<&str>;
    /// Each as `connector reason confirmed`.
    fn stopped(&self) -> Vec<String>;
}

impl Summary for Outcome {
    fn classes(&self) -> Vec<&str> {
        self.result.errors.iter().map(|error| error.class.as_str()).collect()
    }

    fn uncertain(&self) -> Vec<&str> {
        self.result.uncertain_effects.iter().map(|effect| effect.op.as_str()).collect()
    }

    fn stopped(&self) -> Vec<String> {
        let stops = self.result.safety_stops.iter();
        stops.map(|stop| format!("{} {} {}", stop.connector, stop.reason, json!(stop.confirmed))).collect()
    }
}

/// `fail` fails, `hang`, `llm` and `watch` never answer, `slow` takes 300 ms, `whoami` gives the author, and the rest echo.
pub(crate) struct Lab;

#[async_trait]
impl Connector for Lab {
    fn class(&self) -> &str {
        "Lab"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(Vec::new())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        tool == "watch"
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        match call.tool {
            "fail" => Err(ConnectorError::Rejected(format!("no: {}", Value::from(call.args)))),
            "hang" | "llm" | "watch" => std::future::pending().await,
            "slow" => {
                sleep(ms(300)).await;
                Ok(json!("done"))
            }
            "whoami" => Ok(json!(call.author)),
            _ => Ok(call.args.into()),
        }
    }
}

/// Accepts `drive`, gives up on `stall` after 100 ms,
/// rejects `jam`, garbles its answer to `babble`, and never answers `hang` or the read `dark`. `position` reads as
/// nothing, then as text, and then as `x` = 2, 3, 4 and so on. It confirms a stop in 2 ms, unless it is deaf.
///
/// Its resumable tools are `cruise`, which takes a `speed`, `goto`, which answers after 300 ms, and `once`, which it
/// rejects the second time.
pub(crate) struct Motor {
    pub(crate) id: ActuatorId,
    log: Mutex<(Instant, Vec<String>)>,
    readings: AtomicU32,
    deaf: AtomicBool,
}

impl Motor {
    fn wire(name: &str, hold: Duration, safety: &Safety, setup: &mut Setup) -> Arc<Self> {
        let log = Mutex::new((Instant::now(), Vec::new()));
        let spec =
            ActuatorSpec { name: name.into(), stop_budget: ms(50), hold, keepalive: None, confirms: true };
        let actuator = safety.add_actuator(spec).unwrap();
        if name == "gripper" {
            actuator.keep_on_abort();
        }
        let motor = Arc::new(Self { id: actuator.id(), log, readings: 0.into(), deaf: false.into() });
        let (stops, mut stopped) = mpsc::unbounded_channel();
        actuator.link_up(Box::new(MotorWire { motor: Arc::clone(&motor), stops }), None);
        setup.connectors.add_actuator(name, motor.clone(), actuator.clone());
        tokio::spawn(async move {
            while let Some(epoch) = stopped.recv().await {
                sleep(ms(2)).await;
                actuator.confirm_stop(epoch);
            }
        });
        motor
    }

    /// What reached it, each as `milliseconds message`.
    pub(crate) fn received(&self) -> Vec<String> {
        self.log.lock().unwrap().1.clone()
    }

    pub(crate) fn go_deaf(&self) {
        self.deaf.store(true, Ordering::Relaxed);
    }

    fn receive(&self, message: &str) {
        let (since, log) = &mut *self.log.lock().unwrap();
        log.push(format!("{} {message}", since.elapsed().as_millis()));
    }
}

struct MotorWire {
    motor: Arc<Motor>,
    stops: mpsc::UnboundedSender<Epoch>,
}

impl Wire for MotorWire {
    fn command(&mut self, bytes: &[u8], _: Grant) -> io::Result<()> {
        self.motor.receive(str::from_utf8(bytes).unwrap());
        Ok(())
    }

    fn stop(&mut self, epoch: Epoch) -> io::Result<()> {
        self.motor.receive("STOP");
        if !self.motor.deaf.load(Ordering::Relaxed) {
            _ = self.stops.send(epoch);
        }
        Ok(())
    }
}

#[async_trait]
impl Connector for Motor {
    fn class(&self) -> &str {
        "Motor"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(Vec::new())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        ["position", "dark"].contains(&tool)
    }

    fn is_resumable(&self, tool: &str) -> bool {
        ["cruise", "goto", "once"].contains(&tool)
    }

    fn max_blind(&self, _: &str) -> Option<Duration> {
        Some(ms(200))
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        if call.tool == "dark" {
            return std::future::pending().await;
        }
        if call.tool == "position" {
            assert!(call.gate.is_none() && call.args.is_empty());
            return Ok(match self.readings.fetch_add(1, Ordering::Relaxed) {
                0 => json!({}),
                1 => json!({ "x": "" }),
                count => json!({ "x": count.to_string() }),
            });
        }
        if call.tool == "cruise" {
            let command = format!("cruise {}", call.args.get("speed").unwrap_or_default());
            return call.gate.unwrap().send(command.as_bytes()).await.map(|()| json!("OK"));
        }
        if !call.args.is_empty() {
            return Err(ConnectorError::Invalid("it takes no arguments".into()));
        }
        call.gate.unwrap().send(call.tool.as_bytes()).await?;
        match call.tool {
            "jam" => Err(ConnectorError::Rejected("jammed".into())),
            "once" if self.received().len() > 1 => Err(ConnectorError::Rejected("not twice".into())),
            "goto" => {
                sleep(ms(300)).await;
                Ok(json!("arrived"))
            }
            "babble" => Err(ConnectorError::Unanswered("noise".into())),
            "hang" => std::future::pending().await,
            "stall" => {
                sleep(ms(100)).await;
                Err(ConnectorError::Unanswered("stopped before it answered".into()))
            }
            _ => Ok(json!("OK")),
        }
    }
}
