use skillrt_host::home::starter::Installed;
use skillrt_host::skills::install::install;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Table, Tone};

/// Make a home with starter settings and skills, keeping whatever is there
#[derive(clap::Args)]
#[command(after_help = "Example:\n  SKILLSCRIPT_HOME=~/cell-4 skillrt init")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, context: &Context) -> Outcome {
    context.print(&install(context.settings()?)?, summary);
    Ok(Exit::Success)
}

fn summary(installed: &Installed) {
    output::spans(["The home is ".into(), Tone::Strong.on(installed.home.display())]);
    let mut files = Table::default();
    installed.created.iter().for_each(|path| files.row([Tone::Good.on("  created"), path.into()]));
    installed.kept.iter().for_each(|path| files.row([Tone::Faint.on("  kept"), path.into()]));
    files.print();

    output::line("\nNext:");
    let mut next = Table::default();
    next.row(["  skillrt execute hello".into(), Tone::Faint.on("checks the installation")]);
    if installed.has_robot {
        next.row(["  skillrt sim".into(), Tone::Faint.on("runs the simulated robot; leave it running")]);
        next.row(["  skillrt execute nudge".into(), Tone::Faint.on("moves that robot, and stops it")]);
    }
    next.print();
}
