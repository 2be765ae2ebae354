//! A skill as lanes of steps, for a client that draws it.

use serde_json::{Value, json};
use skillrt_lang::syntax::{Op, OpKind, Skill, Target};

use super::without_nulls;

const MAX_LANES: usize = 40;
const DETAIL_CHARACTERS: usize = 80;

/// The targets that a run visits, in that order, and then the rest.
pub(super) fn of(skill: &Skill) -> Value {
    let entry = skill.entry().map(|target| &target.name.value);
    let mut targets = skill.run_order();
    targets.truncate(MAX_LANES);
    for target in &skill.targets {
        if targets.len() < MAX_LANES && !targets.iter().any(|known| known.name == target.name) {
            targets.push(target);
        }
    }
    let lane = |target: &&Target| {
        let needs: Vec<_> = target.needs.iter().map(|need| &need.value).collect();
        let id = &target.name.value;
        json!({ "id": id, "isEntry": Some(id) == entry, "deps": needs, "steps": steps(&target.ops) })
    };
    let lanes: Vec<_> = targets.iter().map(lane).collect();
    json!({ "lanes": lanes, "entry": entry, "truncated": skill.targets.len() > MAX_LANES })
}

fn steps(ops: &[Op]) -> Value {
    ops.iter().map(step).collect()
}

fn step(op: &Op) -> Value {
    let (label, tone) = label_and_tone(&op.kind);
    let mut step = json!({
        "label": label,
        "tone": if op.is_mutation() && tone != "shell" { "mutation" } else { tone },
        "produces": op.binding.as_ref().map(|name| &name.value),
    });
    match &op.kind {
        OpKind::Foreach { body, .. } => step["children"] = steps(body),
        OpKind::If { branches, otherwise } => {
            let guarded = branches.iter().map(|branch| (format!("If {}", branch.text), &branch.body));
            let all = guarded.chain(otherwise.iter().map(|body| ("Otherwise".to_owned(), body)));
            step["branches"] =
                all.map(|(label, body)| json!({ "label": label, "steps": steps(body) })).collect();
        }
        OpKind::ExecuteSkill { name, .. } => step["ref"] = json!({ "skill": name.text }),
        OpKind::Inline(name) => step["ref"] = json!({ "skill": name.value }),
        _ => step["detail"] = op.body.chars().take(DETAIL_CHARACTERS).collect::<String>().into(),
    }
    without_nulls(step)
}

fn label_and_tone(kind: &OpKind) -> (String, &'static str) {
    match kind {
        OpKind::Set(name, _) => (format!("Set {}", name.value), "plumbing"),
        OpKind::Append(name, _) => (format!("Add to {}", name.value), "plumbing"),
        OpKind::Emit(_) | OpKind::Reason(_) => ("Emit".into(), "plumbing"),
        OpKind::If { .. } => ("Choose".into(), "plumbing"),
        OpKind::Foreach { item, list, .. } => {
            (format!("For each {} in {}", item.value, list.template.text), "plumbing")
        }
        OpKind::JsonParse(_) => ("Parse JSON".into(), "plumbing"),
        OpKind::Call(call) => (format!("Call {}", call.connector_name()), "external"),
        OpKind::ExecuteSkill { name, .. } => (format!("Run the skill {}", name.text), "external"),
        OpKind::Inline(name) => (format!("Inline the skill {}", name.value), "external"),
        OpKind::Shell(shell) => (format!("Start {}", shell.binary().unwrap_or("a program")), "shell"),
        OpKind::FileRead { path, .. } => (format!("Read {}", path.text), "external"),
        OpKind::FileWrite { path, .. } => (format!("Write {}", path.text), "mutation"),
        OpKind::Notify(notify) => (format!("Notify {}", notify.agent.text), "mutation"),
    }
}
