use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use skillrt_host::parse_duration;
use skillrt_host::skills::Setup;
use skillrt_host::skills::testing::{SUFFIX, Suite, Verdict};

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::output::{self, Tone};

/// How many calls of a failed case are listed. `--json` has them all.
const CALLS_SHOWN: usize = 20;

const EXAMPLE: &str = r#"Example:
  skillrt test
  skillrt test dock --case blocked

The cases of dock.skill.md are in dock.test.json, beside it:
  {
    "actuators": { "base": { "readOnly": ["position"] } },
    "cases": {
      "stops at the mark": {
        "inputs": { "X": 0.5 },
        "replies": { "base.position": [{ "result": { "x": 0 } }, { "fromMs": 800, "result": { "x": 0.5 } }] },
        "expect": {
          "calls": [{ "tool": "base.drive", "args": { "speed": 0.8 } }, { "tool": "base.drive", "atMs": 800 }],
          "stops": [{ "connector": "base", "reason": "requested", "atMs": 800 }],
          "outputs": { "text": "Docked at 0.5 m." }
        }
      }
    }
  }"#;

/// Run skills' test cases against scripted devices, on a virtual clock. Nothing real is touched
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(crate) struct Args {
    /// A stored skill's name, a .skill.md or .test.json file, or a folder; by default, the home's skills
    #[arg(value_name = "REF")]
    skills: Vec<PathBuf>,
    /// Only the cases whose names hold this text
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// The real time that one case may take
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    timeout: Duration,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let setup = context.setup()?;
    let (mut verdicts, mut errors) = (Vec::new(), Vec::new());
    for path in case_files(&setup, &args.skills)? {
        match Suite::load(&setup, &path) {
            Ok(suite) => {
                let cases = suite.run(args.case.as_deref().unwrap_or_default(), args.timeout);
                verdicts.extend(cases.inspect(|verdict| _ = (!context.json).then(|| show(verdict))));
            }
            Err(error) => {
                output::error(&error);
                errors.push(json!({ "place": error.place, "cause": error.cause, "cure": error.cure }));
            }
        }
    }
    if verdicts.is_empty() && errors.is_empty() {
        return Err(Exit::NotFound.because("no case was found; `skillrt test --help` shows how to write one"));
    }
    let failed = verdicts.iter().filter(|verdict| !verdict.passed).count();
    let (passed, unread) = (verdicts.len() - failed, errors.len());
    let report =
        json!({ "version": 1, "passed": passed, "failed": failed, "cases": verdicts, "errors": errors });
    context.print(&report, |_| {
        let unread =
            if unread == 0 { String::new() } else { format!(", {unread} of the files unfit to run") };
        output::line(format!("{passed} passed, {failed} failed{unread}"));
    });
    Ok(Exit::success_if(failed + unread == 0))
}

fn case_files(setup: &Setup, references: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let stored = &setup.settings.paths.skills;
    let mut files = Vec::new();
    for reference in if references.is_empty() { std::slice::from_ref(stored) } else { references } {
        let text = reference.to_string_lossy();
        match text.strip_suffix(".skill.md").or(text.strip_suffix(SUFFIX)) {
            Some(stem) => files.push(format!("{stem}{SUFFIX}").into()),
            None if reference.is_dir() || text.contains('/') => files.extend(in_folder(reference)?),
            None => files.push(stored.join(format!("{text}{SUFFIX}"))),
        }
    }
    Ok(files)
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let entries = folder
        .read_dir()
        .map_err(|error| Exit::NotFound.because(format!("{}: {error}", folder.display())))?;
    // Editors and macOS leave hidden files beside the real ones.
    let is_cases = |name: &str| name.ends_with(SUFFIX) && !name.starts_with('.');
    let cases = entries.flatten().filter(|entry| is_cases(&entry.file_name().to_string_lossy()));
    let mut files: Vec<_> = cases.map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

fn show(Verdict { file, case, passed, differences, actual, .. }: &Verdict) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    output::spans([
        if *passed { Tone::Good.on("ok    ") } else { Tone::Bad.on("FAIL  ") },
        Tone::Strong.on(name.trim_end_matches(SUFFIX)),
        format!(": {case}").into(),
        Tone::Faint.on(format!("  ({} ms on the virtual clock)", actual["durationMs"])),
    ]);
    for difference in differences {
        output::spans([
            Tone::Faint.on(format!("      {}:{}: ", file.display(), difference.line)),
            difference.at.as_str().into(),
        ]);
        output::spans([Tone::Bad.on(format!("        {}", difference.message))]);
    }
    if !passed {
        timeline(actual).into_iter().for_each(|line| output::spans([Tone::Faint.on(line)]));
    }
}

/// The calls and the stops, in the order of their times.
fn timeline(actual: &Value) -> Vec<String> {
    let list = |key: &str| actual[key].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let calls = list("calls")
        .take(CALLS_SHOWN)
        .map(|call| (call, format!("{} {}", text(&call["tool"]), call["args"])));
    let stops = list("stops")
        .take(CALLS_SHOWN)
        .map(|stop| (stop, format!("stop of {} ({})", text(&stop["connector"]), text(&stop["reason"]))));
    let mut events: Vec<_> = calls.chain(stops).map(|(event, what)| (event["atMs"].as_u64(), what)).collect();
    events.sort_by_key(|(at_ms, _)| *at_ms);
    events.into_iter().map(|(at_ms, what)| format!("{:>12} ms  {what}", at_ms.unwrap_or_default())).collect()
}
