use std::fs::File;
use std::path::PathBuf;

use serde_json::json;
use skillrt_host::diagnostics::bundle::Bundle;
use skillrt_host::home::Home;
use skillrt_host::home::settings::{Flags, Settings};
use skillrt_host::skills::Setup;

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::output::{self, Tone};
use crate::progress::Progress;
use crate::session;
use crate::traces::with_traces;

/// Write one archive for support: settings, status and recent traces, with no secret or key
///
/// It touches no device, and works when the settings are broken.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt bundle\n  skillrt bundle --output /media/stick/cell-4.tar.gz")]
pub(crate) struct Args {
    /// Where to write it [default: skillrt-bundle-DATE-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let name = jiff::Timestamp::now().strftime("skillrt-bundle-%Y%m%d-%H%M%SZ").to_string();
    let path = args.output.unwrap_or_else(|| format!("{name}.tar.gz").into());
    let progress = Progress::start("gathering".to_owned());
    let bundle = gather(&Home::locate()?)?;
    let written =
        File::create(&path).and_then(|file| Ok((bundle.write(&name, &file)?, file.metadata()?.len())));
    let (manifest, bytes) =
        written.map_err(|error| Exit::Failed.because(format!("cannot write {}: {error}", path.display())))?;
    drop(progress);

    let (files, problems) = (&manifest["files"], &manifest["problems"]);
    context.print(
        &json!({ "path": path.display().to_string(), "bytes": bytes, "files": files, "problems": problems }),
        |_| {
            problems.as_array().into_iter().flatten().flat_map(|it| it.as_str()).for_each(output::warning);
            output::line(path.display());
            let files: Vec<_> = files.as_array().into_iter().flatten().flat_map(|it| it.as_str()).collect();
            let about = format!("{} KB, with secrets removed: {}", bytes.div_ceil(1000), files.join(", "));
            output::aside([Tone::Faint.on(about)]);
        },
    );
    Ok(Exit::Success)
}

fn gather(home: &Home) -> Result<Bundle, Failure> {
    let settings = Settings::load(home.clone(), &Flags::default());
    let mut bundle = Bundle::new(home, settings.as_ref().ok());
    let setup = settings.and_then(Setup::load);
    let status = session::status(home, || Ok(setup.clone()?));
    bundle.add("status.json", status.as_ref().map_err(Failure::message));
    match &setup {
        Ok(setup) => with_traces(setup, async |traces| {
            bundle.add_records(traces).await;
            Ok(())
        })?,
        Err(error) => bundle.add("traces.json", Err::<(), _>(error)),
    }
    Ok(bundle)
}
