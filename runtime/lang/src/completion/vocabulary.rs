//! What the headers and the ops mean. Tests hold these tables to the parser.

use super::{Candidate, CandidateKind};
use crate::lint::Environment;

/// Each header, an example of its value, and its meaning.
const HEADERS: &[(&str, &str, &str)] = &[
    ("Autonomous", "true", "Authorizes every op that changes or moves something."),
    (
        "Deadline",
        "3s",
        "The time limit of the whole run. At the deadline, everything that it moves is stopped.",
    ),
    ("Description", "Drives to the dock.", "When to use the skill, and what it moves."),
    ("Event-type", "alarm", "A label that goes with output for an agent."),
    (
        "Output",
        "agent: foreman",
        "Where the output goes: text, none, agent: NAME, template: NAME or file: PATH.",
    ),
    ("Overlap", "skip", "What a trigger does while the skill is still running."),
    ("Priority", "10", "A run takes an actuator from a run of lower priority. The default is 0."),
    ("Repeat", "1s", "After a clean run, the daemon starts another this much later."),
    ("Requires", "secret.PLC", "A secret, a looked-up input or a capability that the skill needs."),
    ("Returns", "X, Y", "The variables that the caller gets."),
    ("Revision", "3", "The skill's version in a fleet. A deploy must raise it."),
    ("Skill", "dock", "The skill's name."),
    ("Status", "Draft", "Only an approved skill fires from a trigger, or runs as a child."),
    ("Tags", "base, night", "Labels for finding the skill."),
    ("Templates", "handover", "Skills that the receiving agent may fetch."),
    ("Timeout", "250ms", "The time limit of each op that has no timeout= of its own."),
    ("Triggers", "event: dock, cron: 0 2 * * *", "What starts the skill once it is approved."),
    ("Type", "data", "A data skill is text for other skills to inline."),
    ("Vars", "BAY, SPEED=0.2", "The inputs. An input without a default is required."),
];

/// The headers that have a few fixed values.
const HEADER_VALUES: &[(&str, &str, &str)] = &[
    ("Autonomous", "true", "no op needs approved="),
    ("Autonomous", "false", "each op that changes something needs approved="),
    ("Overlap", "skip", "the new run is dropped"),
    ("Overlap", "queue", "the new run waits for the old one"),
    ("Overlap", "restart", "the old run is cancelled"),
    ("Overlap", "parallel", "both run"),
    ("Status", "Draft", "its triggers do not fire"),
    ("Status", "Approved", "cleared to run"),
    ("Status", "Disabled", "it never runs"),
    ("Type", "procedural", "it has ops to run"),
    ("Type", "data", "it is text for inline"),
];

/// The first word of each statement, an example, and its meaning.
const OPS: &[(&str, &str, &str)] = &[
    ("$", "$ base.drive speed=0.2", "Calls a connector's tool."),
    ("$set", "$set X = 1.5", "Gives a variable a value."),
    ("$append", "$append LOG \"done\"", "Adds to a list or a text."),
    ("if", "if ${X} > 1:", "Runs the block below it if the condition is true."),
    ("elif", "elif ${X} > 0:", "Tests another condition, if those before it were false."),
    ("else", "else:", "Runs the block below it if no condition was true."),
    ("foreach", "foreach X in [1, 2]:", "Runs the block below it once for each item."),
    ("emit", "emit(text=\"Docked.\")", "Adds a line to the transcript."),
    ("execute_skill", "execute_skill(name=\"dock\") -> R", "Runs another skill, and waits for it."),
    ("file_read", "file_read(path=\"/srv/bay\") -> TEXT", "Reads a file in a folder on the allowlist."),
    (
        "file_write",
        "file_write(path=\"/srv/bay\", content=\"4\")",
        "Writes a file in a folder on the allowlist.",
    ),
    ("inline", "inline(skill=\"rules\")", "Takes in the text of a data skill."),
    ("notify", "notify(agent=\"operator\", message=\"Jammed.\")", "Sends a message to an agent."),
    ("shell", "shell(argv=[\"date\"]) -> OUT", "Runs a program on the allowlist."),
];

pub(super) fn headers(environment: &Environment) -> Vec<Candidate> {
    let header = |&(key, example, meaning): &(&str, &str, &str)| {
        let ceiling = environment.ceiling.filter(|_| key == "Deadline");
        let ceiling =
            ceiling.map(|ceiling| format!("The operator's ceiling ends every run after {ceiling:?}."));
        Candidate::new(CandidateKind::Header, key, format!("# {key}: {example}"))
            .with_details(std::iter::once(meaning.to_owned()).chain(ceiling))
    };
    HEADERS.iter().map(header).collect()
}

pub(super) fn header_values(key: &str) -> Vec<Candidate> {
    let values = HEADER_VALUES.iter().filter(|(header, ..)| *header == key);
    values.map(|(_, value, meaning)| Candidate::new(CandidateKind::Value, value, *meaning)).collect()
}

pub(super) fn ops() -> Vec<Candidate> {
    let op = |&(name, example, meaning): &(&str, &str, &str)| {
        Candidate::new(CandidateKind::Op, name, example).with_details([meaning.to_owned()])
    };
    OPS.iter().map(op).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse;
    use crate::parser::{HEADER_KEYS, VERBS};

    #[test]
    fn every_header_and_verb_of_the_parser_is_explained() {
        assert_eq!(HEADERS.iter().map(|(key, ..)| *key).collect::<Vec<_>>(), HEADER_KEYS);
        let verbs = OPS.iter().filter(|(name, example, _)| example.starts_with(&format!("{name}(")));
        assert_eq!(verbs.map(|(name, ..)| *name).collect::<Vec<_>>(), VERBS.map(|(verb, _)| verb));
    }

    #[test]
    fn every_example_and_value_parses() {
        for (key, value, _) in HEADERS.iter().chain(HEADER_VALUES) {
            assert_eq!(parse(&format!("# {key}: {value}\n")).diagnostics, []);
        }
        let block = |example: &str| if example.ends_with(':') { "        emit(text=\"\")\n" } else { "" };
        let ops: String =
            OPS.iter().map(|(_, example, _)| format!("    {example}\n{}", block(example))).collect();
        assert_eq!(parse(&format!("go:\n{ops}")).diagnostics, []);
    }
}
