use std::num::NonZeroU32;

use serde_json::json;
use skillrt_host::Mode;
use skillrt_host::diagnostics::doctor::{Finding, Lateness, Level};
use skillrt_host::fronts::control::{Client, Request};
use skillrt_host::home::Home;
use skillrt_host::home::settings::{ConfigError, Flags, Settings};
use skillrt_host::skills::Setup;

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::output::{self, Span, Tone};
use crate::progress::Progress;
use crate::session;

/// Check the settings, ports, broker, keys, clock and scheduling, and time each stop
///
/// It sends real stops: several to each actuator that no run is using. If a stop at rest moves a device, first set its
/// `onAbort.idle` to `skip`. It also calls each read-only tool that needs no argument, and reads the sensor of each
/// interlock and watch. While a daemon runs, the daemon is examined. Each fault comes with its cure, and makes the
/// exit code 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt doctor\n  skillrt doctor --latency")]
pub(crate) struct Args {
    /// Measure instead how late this computer makes a stop. This opens no port
    #[arg(long)]
    latency: bool,
    /// How many stops to time
    #[arg(long, value_name = "N", default_value = "1000", requires = "latency")]
    samples: NonZeroU32,
    /// Exit with 1 for a warning too
    #[arg(long)]
    strict: bool,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let passes = |level: Level| level < if args.strict { Level::Warning } else { Level::Fault };
    if args.latency {
        return Ok(Exit::success_if(passes(latency(args.samples.get() as usize, context)?)));
    }
    let findings = examine(&Home::locate()?);
    let is_well = findings.iter().all(|finding| passes(finding.level));
    context.print(&json!({ "ok": is_well, "findings": findings }), |_| {
        print(&findings);
        output::spans(["\n".into(), verdict(&findings)]);
    });
    Ok(Exit::success_if(is_well))
}

/// What keeps the examination from being made is a finding too.
fn examine(home: &Home) -> Vec<Finding> {
    let _progress =
        Progress::start("sending stops to each actuator, and trying each read-only tool".to_owned());
    // Warnings about the settings come back as findings.
    let setup = Settings::load(home.clone(), &Flags::default()).and_then(Setup::load);
    let mut findings: Vec<_> = setup.as_ref().err().map(Finding::from).into_iter().collect();
    if !home.root().exists() {
        let missing = format!("there is no home at {}", home.root().display());
        return vec![Finding::fault(
            "settings",
            missing,
            "make one with `skillrt init`, or set SKILLSCRIPT_HOME",
        )];
    }
    match ask(home, setup) {
        Ok(found) => findings.extend(found),
        Err(failure) => {
            findings.push(Finding::of_error("runtime", failure.message(), "see the runtime's log"))
        }
    }
    findings
}

/// A daemon that runs is examined even if the files would no longer start one.
fn ask(home: &Home, setup: Result<Setup, ConfigError>) -> Result<Vec<Finding>, Failure> {
    let request = Request::Doctor;
    let Ok(setup) = setup else {
        let answer = Client::connect(home)?.map(|owner| session::ask_owner(owner, &request, drop));
        return Ok(answer.transpose()?.flatten().unwrap_or_default());
    };
    let answer = session::ask::<Vec<Finding>>(home, &request, drop, |ownership, on_item| {
        session::start(setup, Mode::Command(ownership), &request, on_item)
    })?;
    Ok(answer.value.clone())
}

fn latency(samples: usize, context: &Context) -> Result<Level, Failure> {
    let (setup, progress) = (context.setup()?, Progress::start(String::new()));
    let measure =
        Lateness::measure(&setup, samples, |done| progress.set(format!("{done} of {samples} stops")));
    let lateness = tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(measure)?;
    drop(progress);

    let finding = lateness.finding();
    let mut report = json!(lateness);
    report["findings"] = json!([finding]);
    context.print(&report, |_| {
        let Lateness { samples, p50_ms, p99_ms, max_ms, real_time_priority, .. } = &lateness;
        let scheduling =
            real_time_priority.map_or("ordinary scheduling".to_owned(), |it| format!("SCHED_FIFO {it}"));
        output::line(format!(
            "From when a stop was due until it was written: {samples} stops, {scheduling}.\n"
        ));
        for (name, ms) in [("p50", p50_ms), ("p99", p99_ms), ("max", max_ms)] {
            output::spans([Tone::Faint.on(format!("  {name}")), format!("{ms:9.3} ms").into()]);
        }
        output::line("");
        print(std::slice::from_ref(&finding));
    });
    Ok(finding.level)
}

fn print(findings: &[Finding]) {
    const LEVEL_WIDTH: usize = "warning  ".len();
    let width = findings.iter().map(|finding| finding.subject.chars().count() + 2).max().unwrap_or(0);
    let margin = LEVEL_WIDTH + width;
    for Finding { level, subject, message, cure, .. } in findings {
        let (tone, word) = match level {
            Level::Ok => (Tone::Good, "ok"),
            Level::Warning => (Tone::Warning, "warning"),
            Level::Fault => (Tone::Bad, "FAULT"),
        };
        let (word, subject) = (format!("{word:LEVEL_WIDTH$}"), format!("{subject:width$}"));
        output::spans([tone.on(word), Tone::Strong.on(subject), output::hang(message, margin).into()]);
        if let Some(cure) = cure {
            let label = format!("{:margin$}cure: ", "");
            output::spans([tone.on(&label), output::hang(cure, label.len()).into()]);
        }
    }
}

fn verdict(findings: &[Finding]) -> Span {
    let tally = |level: Level, what: &str| match findings.iter().filter(|it| it.level == level).count() {
        0 => format!("no {what}s"),
        1 => format!("1 {what}"),
        many => format!("{many} {what}s"),
    };
    let tone = if findings.iter().any(|it| it.level == Level::Fault) { Tone::Bad } else { Tone::Good };
    tone.on(format!("Found {} and {}.", tally(Level::Fault, "fault"), tally(Level::Warning, "warning")))
}
