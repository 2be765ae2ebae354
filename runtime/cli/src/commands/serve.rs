use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::SIGTSTP;
use signal_hook::flag;
use skillrt_host::fronts::control::{self, ControlError, Ownership, Reached};
use skillrt_host::fronts::reload::{Restart, Resumed};
use skillrt_host::home::settings::{Flags, Settings};
use skillrt_host::home::{Home, Role};
use skillrt_host::skills::Setup;
use skillrt_host::skills::approval::KeyFiles;
use skillrt_host::{HostRuntime, operator_signals};

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::{logs, output};

/// How often to look whether a plain command has let go of the ports.
const RETRY: Duration = Duration::from_millis(50);

/// Run unattended: fire triggers, supervise, and serve commands, MCP and events
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt serve --port 7878\n  skillrt serve --sim")]
pub(crate) struct Args {
    /// The port to listen on; 0 takes a free one [default: 7878]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    host: Option<String>,
    /// The connectors file, in place of the home's connectors.json
    #[arg(long, value_name = "PATH")]
    connectors: Option<PathBuf>,
    /// The settings file, in place of the home's skillscript.config.json
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
    /// Also run the home's simulated devices, as `skillrt sim` does. It is refused if any other device is wired
    #[arg(long)]
    sim: bool,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    serve(args, false, context)
}

/// A daemon starts, runs and ends whether or not its output is read.
pub(super) fn serve(args: Args, dashboard: bool, context: &Context) -> Outcome {
    let outcome = serve_until_signal(args, dashboard, context);
    output::never_block();
    outcome
}

fn serve_until_signal(args: Args, dashboard: bool, context: &Context) -> Outcome {
    if args.sim && !cfg!(feature = "sim") {
        return Err(super::left_out("serve --sim", "sim"));
    }
    let home = Home::locate()?;
    let (resumed, signals) = (Resumed::find(&home), EndSignals::default());
    let restart = match serve_once(args, dashboard, home, resumed.clone(), &signals, context) {
        Ok(Ending::Exit(exit)) => return Ok(exit),
        Ok(Ending::Restart(restart)) => restart,
        Err(failure) => resumed.and_then(|resumed| resumed.give_up(failure.message())).ok_or(failure)?,
    };
    logs::flush();
    if signals.have_come() {
        return Ok(Exit::Success);
    }
    Err(Exit::Failed.because(format!("the daemon cannot start again: {}", restart.exec())))
}

enum Ending {
    Exit(Exit),
    Restart(Restart),
}

/// The signals that end a daemon. One that comes during the shutdown for a reload must still end it.
#[derive(Default)]
struct EndSignals {
    came: Arc<AtomicBool>,
    are_fatal: Arc<AtomicBool>,
}

impl EndSignals {
    /// Call it once the runtime handles them.
    fn watch(&self) -> std::io::Result<()> {
        for signal in operator_signals().into_iter().filter(|signal| *signal != SIGTSTP) {
            flag::register_conditional_default(signal, Arc::clone(&self.are_fatal))?;
            flag::register(signal, Arc::clone(&self.came))?;
        }
        Ok(())
    }

    /// Whether one has come. Any that comes later ends the process at once.
    fn have_come(&self) -> bool {
        self.are_fatal.store(true, Ordering::SeqCst);
        self.came.load(Ordering::SeqCst)
    }
}

fn serve_once(
    args: Args,
    dashboard: bool,
    home: Home,
    resumed: Option<Resumed>,
    signals: &EndSignals,
    context: &Context,
) -> Result<Ending, Failure> {
    let Args { port, host, connectors, config, .. } = args;
    if !cfg!(feature = "web") && (port.is_some() || host.is_some()) {
        tracing::warn!("this build has no HTTP front, so `--host` and `--port` have no effect");
    }
    let flags = Flags { config, connectors, host, port, dashboard };
    let settings = match &resumed {
        Some(resumed) => resumed.settings(home, &flags)?,
        None => Settings::load(home, &flags)?,
    };
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if settings.policy.secured && KeyFiles::of(&settings).provision()? {
        tracing::info!("made the operator's public key, {}", settings.paths.approval_public_key.display());
    }
    let setup = match &resumed {
        Some(resumed) => resumed.setup(settings)?,
        None => Setup::load(settings)?,
    };
    setup.check_ceiling()?;
    let ownership = take(&setup.settings.home)?;
    // The devices outlast the runtime, so that they confirm its last stops.
    #[cfg(feature = "sim")]
    let _simulation = args.sim.then(|| super::sim::Running::for_daemon(&setup)).transpose()?;
    let runtime = HostRuntime::start_reloadable(setup, ownership, resumed)?;
    signals.watch()?;
    let url = listen(&runtime)?;
    let port = url.as_ref().and_then(|url| url.rsplit(':').next()?.parse().ok());
    let host = runtime.host().clone();
    announce(host.settings().home.root().to_owned(), url, Context { json: context.json })?;
    runtime.serve()?;
    tracing::info!("shutting down");
    let restart = runtime.take_restart();
    // The shutdown logs each actuator that has not confirmed its stop.
    drop(runtime);
    Ok(match restart {
        Some(restart) => Ending::Restart(restart.after(&host, port)),
        None => Ending::Exit(Exit::success_if(host.status().check_no_stop_failed().is_ok())),
    })
}

/// Prints from a thread of its own, since standard output may be a full pipe.
fn announce(home: PathBuf, url: Option<String>, context: Context) -> std::io::Result<()> {
    let print = move || {
        context.print(&serde_json::json!({ "home": home, "url": url }), |_| match &url {
            Some(url) => output::line(format!("skillrt serves {} at {url}", home.display())),
            None => output::line(format!("skillrt serves {}", home.display())),
        });
    };
    std::thread::Builder::new().spawn(print).map(drop)
}

/// Starts the HTTP front, which lasts as long as the runtime does, and returns its URL.
#[cfg(feature = "web")]
fn listen(runtime: &HostRuntime) -> Result<Option<String>, Failure> {
    let binding = skillrt_host::fronts::http::Front::bind(runtime.host().clone());
    let front = runtime.block_on(binding).map_err(|error| Exit::Failed.because(error.to_string()))?;
    let url = front.url();
    runtime.host().tasks.spawn(front.serve());
    Ok(Some(url))
}

#[cfg(not(feature = "web"))]
fn listen(_runtime: &HostRuntime) -> Result<Option<String>, Failure> {
    Ok(None)
}

/// Takes the home, after any plain command that has it.
fn take(home: &Home) -> Result<Ownership, Failure> {
    let mut has_said = false;
    loop {
        let role = match control::reach(home)? {
            Reached::Vacant(ownership) => return Ok(ownership),
            Reached::Owner(mut owner) => owner.role(),
        };
        match role {
            Ok(Role::Daemon) => {
                let home = home.root().display();
                return Err(Exit::Failed
                    .because(format!("a daemon serves {home} already; `skillrt status` shows it")));
            }
            Ok(Role::Command) if !std::mem::replace(&mut has_said, true) => {
                tracing::info!("waiting for the command that has the ports to end");
            }
            Ok(Role::Command) | Err(ControlError::Closing) => std::thread::sleep(RETRY),
            Err(error) => return Err(error.into()),
        }
    }
}
