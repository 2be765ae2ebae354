use skillrt_host::skills::authoring::{self, LintReport};

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output;
use crate::skills::SkillText;

/// Check a skill without running it. Exits with 1 if it has an error
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt lint dock.skill.md")]
pub(crate) struct Args {
    /// A file, or the name of a stored skill
    #[arg(value_name = "REF")]
    skill: String,
    /// Print for people, which is the default
    #[arg(long)]
    human: bool,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let setup = context.setup()?;
    let skill = SkillText::read(&setup, &args.skill, Exit::Failed)?;
    let mut report = authoring::lint(&setup, &skill.source);
    if context.json {
        report.findings = report.findings.iter().map(|finding| finding.located(&skill.source)).collect();
    }
    context.print(&report, |report| {
        skill.show(&report.findings, output::spans);
        output::line(format!("{}: {}", skill.origin, tally(report)));
    });
    Ok(Exit::success_if(report.error_count == 0))
}

fn tally(report: &LintReport) -> String {
    let counts =
        [(report.error_count, "error"), (report.warning_count, "warning"), (report.info_count, "hint")];
    let found = counts.into_iter().filter(|(count, _)| *count > 0);
    let found: Vec<_> =
        found.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" })).collect();
    if found.is_empty() { "no findings".to_owned() } else { found.join(", ") }
}
