use std::path::{Path, PathBuf};

use serde_json::json;
use skillrt_host::skills::authoring::{self, CompileError, Format, Severity};

use crate::context::{Context, collect_inputs, parse_input};
use crate::exit::{Exit, Outcome};
use crate::output;
use crate::skills::SkillText;

/// Print a skill as steps for an agent or a person, and record what went into it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt compile dock --input BAY=3 --format prose")]
pub(crate) struct Args {
    /// A file, or the name of a stored skill
    #[arg(value_name = "REF")]
    skill: String,
    /// Give an input a value
    #[arg(long = "input", value_name = "K=V", value_parser = parse_input)]
    inputs: Vec<(String, String)>,
    /// Who the text is for
    #[arg(long, value_enum, default_value = "prompt")]
    format: Reader,
    /// Put the provenance at the end of the text, and write no file
    #[arg(long)]
    inline_provenance: bool,
    /// Where to write the provenance [default: beside the skill, as NAME.provenance.json]
    #[arg(long, value_name = "PATH")]
    sidecar: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Reader {
    /// Numbered steps for an agent
    Prompt,
    /// Paragraphs for a person
    Prose,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let inputs = collect_inputs(args.inputs)?;
    let setup = context.setup()?;
    let skill = SkillText::read(&setup, &args.skill, Exit::Failed)?;
    let format = match args.format {
        Reader::Prompt => Format::Prompt,
        Reader::Prose => Format::Prose,
    };
    let mut compiled = match authoring::compile(&setup, &skill.source, &inputs, format) {
        Ok(compiled) => compiled,
        Err(CompileError::Incomplete(cause)) => {
            return Err(Exit::Failed.because(format!("{}: {cause}", skill.origin)));
        }
        Err(CompileError::Flawed(errors)) => {
            skill.show(&errors, output::aside);
            return Err(Exit::Failed.because(format!("{} has errors", skill.origin)));
        }
    };
    compiled.findings.retain(|finding| finding.severity == Severity::Warning);
    skill.show(&compiled.findings, output::aside);
    let provenance = format!("{:#}\n", json!(compiled.provenance));
    if args.inline_provenance {
        compiled.rendered += &format!("\n\n## Provenance\n\n```json\n{provenance}```");
    } else {
        write_sidecar(&args.sidecar.unwrap_or_else(|| sidecar_of(&args.skill)), &provenance)?;
    }
    context.print(&compiled, |compiled| output::line(&compiled.rendered));
    Ok(Exit::Success)
}

fn sidecar_of(reference: &str) -> PathBuf {
    let stem = reference.strip_suffix(".md").filter(|stem| stem.ends_with(".skill")).unwrap_or(reference);
    format!("{stem}.provenance.json").into()
}

fn write_sidecar(path: &Path, provenance: &str) -> Outcome {
    std::fs::write(path, provenance).map_err(|error| {
        let cure = "choose another place with --sidecar, or use --inline-provenance";
        Exit::Failed.because(format!("cannot write {}: {error}; {cure}", path.display()))
    })?;
    output::aside([format!("The provenance is in {}.", path.display()).into()]);
    Ok(Exit::Success)
}
