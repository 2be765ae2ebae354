//! `shell` and the file ops.

use super::{Report, Rule, Subject, error, names, warning};
use crate::diagnostic::{listed, quoted};
use crate::lint::subject::{Origin, Site};
use crate::syntax::{AMBIENT_VARIABLES, FilterKind, OpKind, Part, Reference, Shell, Template};

pub(super) const RULES: &[Rule] = &[
    error("shell-binary-not-allowed", not_allowed, "A program that is not on the operator's allowlist."),
    error("unsafe-shell-disabled", unsafe_disabled, "`unsafe=true` where the operator has not enabled it."),
    warning("unsafe-shell-op", unsafe_op, "A command that goes through bash."),
    warning("unsafe-shell-ambiguous-subst", ambiguous, "A `$(...)` for bash that is not written `$$(...)`."),
    warning(
        "unsafe-shell-unescaped-subst",
        unescaped,
        "A variable that reaches bash without the `shell` filter.",
    ),
    warning(
        "shell-quoted-var-in-command",
        quoted_variable,
        "A variable in quotes in `command=`. A quote in its value would break the command.",
    ),
    warning(
        "unquoted-substitution-in-kwarg-value",
        unquoted_variable,
        "A variable in `command=` that may be split into several words.",
    ),
    warning("unknown-file-encoding", unknown_encoding, "An `encoding=` other than `utf8` and `base64`."),
];

const USE_ARGV: &str = "use `argv=[\"program\", \"${NAME}\"]`, where each element stays one word";

fn not_allowed(subject: &Subject<'_>, report: &mut Report) {
    let Some(allowed) = &subject.environment.shell_allowlist else { return };
    let cure = format!(
        "ask the operator to add it to SKILLSCRIPT_SHELL_ALLOWLIST, which has {}",
        listed(names(allowed))
    );
    for (site, shell) in subject.shells() {
        if let Some(binary) = shell.binary().filter(|binary| !allowed.contains(*binary)) {
            report
                .add(site.at(shell.start().span), format!("{} may not be run", quoted(binary)), &cure)
                .with("binary", binary);
        }
    }
}

fn bash_commands<'a>(subject: &Subject<'a>) -> impl Iterator<Item = (Site<'a>, &'a Template)> {
    subject
        .shells()
        .filter(|(_, shell)| matches!(shell, Shell::Unsafe(_)))
        .map(|(site, shell)| (site, shell.start()))
}

fn unsafe_disabled(subject: &Subject<'_>, report: &mut Report) {
    for (site, _) in bash_commands(subject).filter(|_| subject.environment.unsafe_shell == Some(false)) {
        let cure = "use `argv=`, or ask the operator to set SKILLSCRIPT_ENABLE_UNSAFE_SHELL=true";
        report.add(site.place(), "commands for bash are not enabled", cure);
    }
}

fn unsafe_op(subject: &Subject<'_>, report: &mut Report) {
    for (site, _) in bash_commands(subject) {
        let cure = if site.op.approved || subject.header.autonomous {
            "review it with care, or use `argv=` where one program will do"
        } else {
            "it is refused without `approved=\"why\"` or `# Autonomous: true`; use `argv=` where one program will do"
        };
        report.add(site.place(), "this command goes through bash, and can run any program", cure);
    }
}

/// What stands inside each `$(...)` of the commands for bash, except the escaped `$$(...)`.
pub(super) fn parenthesized<'a>(
    subject: &Subject<'a>,
) -> impl Iterator<Item = (Site<'a>, &'a Template, &'a str)> {
    bash_commands(subject).flat_map(|(site, command)| {
        let pieces = || command.text.split("$(");
        let unescaped = pieces().zip(pieces().skip(1)).filter(|(before, _)| !before.ends_with('$'));
        unescaped.map(move |(_, rest)| {
            (site, command, rest.split_once(')').map_or(rest, |(inside, _)| inside).trim())
        })
    })
}

fn ambiguous(subject: &Subject<'_>, report: &mut Report) {
    for (site, command, inside) in parenthesized(subject) {
        if !(subject.variables.contains(inside)
            || AMBIENT_VARIABLES.contains(&inside)
            || inside.contains('.'))
        {
            let message =
                format!("{} could be a command for bash or a variable", quoted(&format!("$({inside})")));
            report.add_once(
                site.at(command.span),
                message,
                "write `$$(...)` for bash, or `${NAME}` for a variable",
            );
        }
    }
}

fn unescaped(subject: &Subject<'_>, report: &mut Report) {
    for (site, command) in bash_commands(subject) {
        let inputs =
            command.references().filter(|reference| subject.variables.contains(reference.root.as_str()));
        for reference in inputs.filter(|reference| !reference.has_filter(&FilterKind::Shell)) {
            let message = format!("bash will run whatever {} holds", quoted(&reference.dotted()));
            report.add_once(site.at(reference.span), message, "quote it with the filter: `${NAME|shell}`");
        }
    }
}

fn quoted_variable(subject: &Subject<'_>, report: &mut Report) {
    for (site, shell) in subject.shells() {
        let Shell::Command(command) = shell else { continue };
        for window in command.parts.windows(3) {
            let [Part::Text(before), Part::Reference(reference), Part::Text(after)] = window else {
                continue;
            };
            if ['"', '\''].into_iter().any(|quote| before.ends_with(quote) && after.starts_with(quote)) {
                let message = format!("a quote in {} would end these quotes", quoted(&reference.dotted()));
                report.add_once(site.at(reference.span), message, USE_ARGV);
            }
        }
    }
}

/// The references that start a word outside quotes.
fn word_starts(command: &Template) -> impl Iterator<Item = &Reference> {
    let (mut open, mut at_start) = (None, true);
    command.parts.iter().filter_map(move |part| {
        let was_at_start = std::mem::replace(&mut at_start, false);
        match part {
            Part::Reference(reference) if was_at_start && open.is_none() => return Some(reference),
            Part::Text(text) => {
                at_start = text.ends_with(char::is_whitespace);
                for quote in text.chars().filter(|character| matches!(character, '"' | '\'')) {
                    open = if open == Some(quote) { None } else { open.or(Some(quote)) };
                }
            }
            _ => {}
        }
        None
    })
}

fn unquoted_variable(subject: &Subject<'_>, report: &mut Report) {
    let may_hold_spaces = |reference: &&Reference| match subject.origin(&reference.root) {
        Some(Origin::Literal(text)) => text.chars().take(1000).any(char::is_whitespace),
        origin => origin.is_some(),
    };
    for (site, shell) in subject.shells().filter(|(_, shell)| !matches!(shell, Shell::Argv(_))) {
        for reference in word_starts(shell.start()).filter(may_hold_spaces) {
            let message =
                format!("a space in {} would split it into several words", quoted(&reference.dotted()));
            report.add_once(site.at(reference.span), message, USE_ARGV);
        }
    }
}

fn unknown_encoding(subject: &Subject<'_>, report: &mut Report) {
    for site in &subject.sites {
        let OpKind::FileRead { encoding: Some(encoding), .. } = &site.op.kind else { continue };
        if let Some(name) = encoding.literal().filter(|name| !matches!(*name, "utf8" | "base64")) {
            report.add(
                site.at(encoding.span),
                format!("there is no encoding {}", quoted(name)),
                "write `utf8` or `base64`",
            );
        }
    }
}
