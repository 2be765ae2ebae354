//! The smallest runtime that this crate can be, for the tests that must signal, kill or freeze one.
//!
//! Standard output is the port of two actuators, of which only `motor` is ever armed. Each line of standard input is
//! an order, and gets one line on standard error.
#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{self, Command, ExitCode};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use skillrt_safety::guard::{self, GuardCopy, GuardOptions};
use skillrt_safety::{Actuator, ActuatorSpec, Epoch, Grant, Options, RunSpec, Safety, Wire};

const FOR_EVER: Duration = Duration::from_secs(600);

struct Port {
    file: File,
    name: &'static str,
    /// Until then it takes no stop.
    busy_until: Arc<Mutex<Instant>>,
}

impl Wire for Port {
    fn command(&mut self, bytes: &[u8], _: Grant) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    fn stop(&mut self, _: Epoch) -> io::Result<()> {
        if Instant::now() < *self.busy_until.lock().unwrap() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.file.write_all(format!("stop {}\n", self.name).as_bytes())
    }
}

fn main() -> ExitCode {
    if env::args().nth(1).is_some_and(|role| role == "guard") {
        say(format!("guard {}", process::id()));
        return guard::main();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg("guard");
    let guard = Some(GuardOptions { command, timeout: Duration::from_secs(1) });
    let safety = Safety::start(Options { max_runs: 1, priority: Some(10), guard }).unwrap();
    safety.stop_on_signals().unwrap();
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tasks.block_on(serve(&safety));
    ExitCode::SUCCESS
}

async fn serve(safety: &Safety) {
    let busy_until = Arc::new(Mutex::new(Instant::now()));
    let [motor, spare] = ["motor", "spare"].map(|name| wire_up(safety, name, &busy_until));
    let mut run = None;
    say("ready".into());
    for order in io::stdin().lines() {
        let mut answer = "ok".to_owned();
        match order.unwrap().as_str() {
            "arm" => {
                drop(run.take());
                let (deadline, admission) = (safety.now() + FOR_EVER, safety.admit());
                let spec = RunSpec { id: "run".into(), priority: 0, deadline: Some(deadline), admission };
                let run = run.insert(safety.begin(spec).unwrap());
                if let Err(refusal) = run.command(&motor, b"drive\n", deadline).await {
                    answer = format!("{refusal:?}");
                }
            }
            "end" => run = None,
            "busy" => *busy_until.lock().unwrap() = Instant::now() + Duration::from_millis(200),
            "deaf" => *busy_until.lock().unwrap() = Instant::now() + FOR_EVER,
            "clog" => while nix::unistd::write(io::stdout(), b"noise\n").is_ok() {},
            "unlink" => {
                nix::unistd::dup2_stdout(File::open("/dev/null").unwrap()).unwrap();
                motor.link_down().await;
                spare.link_down().await;
            }
            "rights" => answer = format!("{:?}", safety.status().real_time),
            "guarded" => answer = safety.status().guarded.to_string(),
            "await the shutdown" => safety.until_shut_down().await,
            "panic" => _ = thread::spawn(|| panic!("as ordered")).join(),
            unknown => answer = format!("no such order: {unknown}"),
        }
        say(answer);
    }
}

fn wire_up(safety: &Safety, name: &'static str, busy_until: &Arc<Mutex<Instant>>) -> Actuator {
    let stop_budget = Duration::from_secs(5);
    let spec = ActuatorSpec {
        name: name.into(),
        stop_budget,
        hold: Duration::ZERO,
        keepalive: None,
        confirms: false,
    };
    let actuator = safety.add_actuator(spec).unwrap();
    let file = File::from(io::stdout().as_fd().try_clone_to_owned().unwrap());
    // The spare's is as long as a stop may be, which the guard must still take.
    let width = if name == "spare" { 4096 } else { 0 };
    let stop = format!("the guard stops {name}\n");
    let copy = GuardCopy::new(&file, format!("{stop:>width$}").into()).unwrap();
    actuator.link_up(Box::new(Port { file, name, busy_until: Arc::clone(busy_until) }), Some(copy));
    actuator
}

/// In one write, since the guard shares the stream.
fn say(line: String) {
    io::stderr().write_all((line + "\n").as_bytes()).unwrap();
}
