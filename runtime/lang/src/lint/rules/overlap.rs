//! A skill that an event can both start and stop. By default the event that should stop it is skipped, because the
//! skill is still running.

use std::collections::HashSet;

use super::composition::named_skill;
use super::{Place, Report, Rule, Subject, error};
use crate::lint::Environment;
use crate::lint::subject::references;
use crate::program::Value;
use crate::syntax::{Call, Kwarg, Op, OpKind, TriggerSource};

pub(super) const RULES: &[Rule] = &[error(
    "overlap-not-chosen",
    overlap_not_chosen,
    "No `# Overlap:` in a skill where the same event can start a machine or stop it.",
)];

/// Arguments for which 0 means "stand still". For others it may well be a place to go to.
const RATES: [&str; 12] =
    ["angular", "duty", "left", "linear", "on", "power", "rate", "right", "rpm", "speed", "turn", "velocity"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Motion {
    None,
    Stops,
    Starts,
}

fn overlap_not_chosen(subject: &Subject<'_>, report: &mut Report) {
    let mut events = subject.header.triggers.iter().filter(|trigger| trigger.source == TriggerSource::Event);
    let Some(event) = events.next().filter(|_| subject.header.overlap.is_none()) else { return };
    let search = Search { environment: subject.environment, from_event: set_by_event(subject) };
    let ops: Vec<_> = subject.skill.run_order().into_iter().flat_map(|target| &target.ops).collect();
    let can_start = subject.sites.iter().any(|site| search.motion(site.op) == Motion::Starts);
    if can_start && search.only_stops(&ops, false) {
        report.add(
            Place::at(event.name.span),
            "an event can both start and stop this skill's motion, and the one that should stop it is skipped while \
             the skill runs",
            "add `# Overlap: restart`, so that a new event ends the run before it",
        );
    }
}

/// The variables that tell one event from another: the inputs, and what is computed from them.
fn set_by_event<'a>(subject: &Subject<'a>) -> HashSet<&'a str> {
    let inputs = subject.header.inputs().map(|name| name.value.as_str());
    let mut variables: HashSet<_> = inputs.chain(["TRIGGER_PAYLOAD", "EVENT"]).collect();
    for op in subject.skill.run_order().into_iter().flat_map(|target| target.all_ops()) {
        if references(op).iter().any(|reference| variables.contains(reference.root.as_str())) {
            let inner = op.blocks().into_iter().flatten();
            variables.extend(std::iter::once(op).chain(inner).filter_map(computed_variable));
        }
    }
    variables
}

fn computed_variable(op: &Op) -> Option<&str> {
    match &op.kind {
        OpKind::Set(name, _) | OpKind::Append(name, _) | OpKind::Foreach { item: name, .. } => {
            Some(&name.value)
        }
        OpKind::Call(call) if call.builtin.as_ref().is_none_or(|builtin| builtin.formula.is_none()) => None,
        OpKind::Call(_) | OpKind::JsonParse(_) => op.binding.as_ref().map(|name| name.value.as_str()),
        _ => None,
    }
}

struct Search<'a> {
    environment: &'a Environment,
    from_event: HashSet<&'a str>,
}

impl Search<'_> {
    /// Whether an event can choose a way through `block` that stops an actuator and starts none.
    fn only_stops(&self, block: &[&Op], is_chosen: bool) -> bool {
        match block.iter().map(|op| self.motion(op)).max() {
            Some(Motion::Starts) => false,
            Some(Motion::Stops) if is_chosen => true,
            _ => block.iter().any(|op| {
                let asks_event = matches!(op.kind, OpKind::If { .. })
                    && references(op)
                        .iter()
                        .any(|reference| self.from_event.contains(reference.root.as_str()));
                let mut blocks = op.blocks().into_iter();
                blocks.any(|inner| self.only_stops(&Vec::from_iter(inner), is_chosen || asks_event))
            }),
        }
    }

    /// What the op itself does, apart from the blocks beneath it.
    fn motion(&self, op: &Op) -> Motion {
        let OpKind::Call(call) = &op.kind else {
            let child = named_skill(op).and_then(|(name, _)| self.environment.skill(name));
            let calls = child.into_iter().flat_map(|child| &child.calls);
            return calls
                .map(|(connector, tool)| self.of_tool(connector, tool))
                .max()
                .unwrap_or(Motion::None);
        };
        // Where only the device knows its tools, a sensor shows by how it is used.
        let is_read = call.poll.is_some() || (call.arguments.is_empty() && op.binding.is_some());
        match self.of_tool(call.connector_name(), &call.tool.value) {
            Motion::Starts if is_read && !self.is_described(call) => Motion::None,
            Motion::Starts if !call.arguments.is_empty() && call.arguments.iter().all(means_off) => {
                Motion::Stops
            }
            motion => motion,
        }
    }

    fn of_tool(&self, connector: &str, tool: &str) -> Motion {
        match self.environment.arms(connector, tool) {
            Some(_) if matches!(tool, "off" | "halt") => Motion::Stops,
            Some(_) => Motion::Starts,
            None if self.environment.connector(connector).is_some_and(|it| it.is_stop(tool)) => Motion::Stops,
            None => Motion::None,
        }
    }

    fn is_described(&self, call: &Call) -> bool {
        self.environment
            .connector(call.connector_name())
            .is_some_and(|it| it.tools.contains_key(&call.tool.value))
    }
}

fn means_off(argument: &Kwarg) -> bool {
    argument.value.template.literal().is_some_and(|text| {
        ["off", "false", "stop"].iter().any(|word| text.eq_ignore_ascii_case(word))
            || (RATES.contains(&argument.name.value.as_str()) && Value::from(text).number() == Some(0.0))
    })
}
