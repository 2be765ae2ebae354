use skillrt_host::skills::authoring::ShellAudit;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Table};

/// List the programs that the stored skills run, as an allowlist
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt shell-audit")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, context: &Context) -> Outcome {
    let audit = ShellAudit::of(&context.setup()?).map_err(|error| Exit::Failed.because(error))?;
    audit.gaps.iter().for_each(output::warning);
    context.print(&audit, for_people);
    Ok(Exit::Success)
}

fn for_people(audit: &ShellAudit) {
    if audit.binaries.is_empty() {
        return output::line(format!("No stored skill names a program ({} read).", audit.skills_scanned));
    }
    let mut table = Table::with_header(["PROGRAM", "SKILLS"]);
    for program in &audit.binaries {
        table.row([(&program.binary).into(), program.used_by.join(", ").into()]);
    }
    table.print();
    output::line("\nTo allow them all, put this in .env:\n");
    output::line(format!("SKILLSCRIPT_SHELL_ALLOWLIST={}", audit.allowlist_value));
    if audit.binaries.iter().any(|program| program.binary == "bash") {
        output::line(
            "\nbash can run any program. `unsafe=true` also needs SKILLSCRIPT_ENABLE_UNSAFE_SHELL=true.",
        );
    }
}
