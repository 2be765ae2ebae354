use std::path::PathBuf;
use std::time::Duration;

use skillrt_host::fronts::control::{self, ControlError, Ownership, Reached};
use skillrt_host::home::settings::{Flags, Settings};
use skillrt_host::home::{Home, Role};
use skillrt_host::skills::Setup;
use skillrt_host::skills::approval::KeyFiles;
use skillrt_host::{HostRuntime, Mode};

use super::sim;
use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::output;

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
    let Args { port, host, connectors, config, sim } = args;
    let settings = Settings::load(Home::locate()?, &Flags { config, connectors, host, port, dashboard })?;
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if settings.policy.secured && KeyFiles::of(&settings).provision()? {
        tracing::info!("made the operator's public key, {}", settings.paths.approval_public_key.display());
    }
    let setup = Setup::load(settings)?;
    setup.check_ceiling()?;
    let ownership = take(&setup.settings.home)?;
    // The devices outlast the runtime, so that they confirm its last stops.
    let _simulation = sim.then(|| sim::Running::for_daemon(&setup)).transpose()?;
    let runtime = HostRuntime::start(setup, Mode::Daemon(ownership))?;
    let url = listen(&runtime)?;
    let host = runtime.host().clone();
    announce(host.settings().home.root().to_owned(), url, Context { json: context.json })?;
    runtime.serve()?;
    tracing::info!("shutting down");
    // The shutdown logs each actuator that has not confirmed its stop.
    drop(runtime);
    Ok(Exit::success_if(host.status().check_no_stop_failed().is_ok()))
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
