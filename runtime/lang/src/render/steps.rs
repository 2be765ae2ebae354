//! Ops as sentences.

use super::Rendering;
use crate::syntax::{Form, Kwarg, Op, OpKind, Shell, TimeLimit, Value};

/// What one op says to do, and the steps beneath it.
pub(super) struct Step {
    text: String,
    inner: Vec<Step>,
}

impl Step {
    pub(super) fn write_item(&self, list: &mut String, depth: usize) {
        let indent = "  ".repeat(depth);
        let text = self.text.replace('\n', &format!("\n{indent}  "));
        list.extend([indent.as_str(), "- ", &text, if self.inner.is_empty() { "\n" } else { ":\n" }]);
        self.inner.iter().for_each(|step| step.write_item(list, depth + 1));
    }

    pub(super) fn sentences(steps: &[Self]) -> String {
        let sentence = |step: &Self| match step.inner.as_slice() {
            [] => format!("{}.", step.text),
            inner => format!("{}: ({})", step.text, Self::sentences(inner)),
        };
        steps.iter().map(sentence).collect::<Vec<_>>().join(" ")
    }
}

impl Rendering<'_> {
    pub(super) fn steps(&self, block: &[Op]) -> Vec<Step> {
        let mut steps = Vec::new();
        for op in block {
            let mut blocks = op.blocks().into_iter();
            let mut beneath = || self.steps(blocks.next().unwrap_or_default());
            steps.extend(
                self.instructions(op)
                    .into_iter()
                    .map(|text| Step { text: text + &self.trailers(op), inner: beneath() }),
            );
        }
        steps
    }

    /// What the op says to do: one text, or one for each block of an `if`.
    fn instructions(&self, op: &Op) -> Vec<String> {
        let text = |template| format!("\"{}\"", self.fill(template));
        vec![match &op.kind {
            OpKind::If { branches, otherwise } => {
                let words = std::iter::once("If").chain(std::iter::repeat("Otherwise, if"));
                let guarded = words.zip(branches).map(|(word, branch)| format!("{word} {}", branch.text));
                return guarded.chain(otherwise.as_ref().map(|_| "Otherwise".to_owned())).collect();
            }
            OpKind::Foreach { item, list, .. } => format!("For each {} in {}", item.value, self.value(list)),
            OpKind::Set(name, value) => format!("Set {} to {}", name.value, self.value(value)),
            OpKind::Append(name, value) => format!("Append {} to {}", self.value(value), name.value),
            OpKind::Emit(said) => format!("Say {}", text(said)),
            OpKind::Reason(question) => format!("Think through {}", text(question)),
            OpKind::Call(call) => {
                let connector =
                    call.connector.as_ref().map(|name| format!("{}.", name.value)).unwrap_or_default();
                format!(
                    "Call the tool {connector}{}{}",
                    call.tool.value,
                    self.arguments(None, &call.arguments)
                )
            }
            OpKind::JsonParse(json) => format!("Parse {} as JSON", self.fill(json)),
            OpKind::ExecuteSkill { name, inputs, arguments } => {
                format!("Run the skill {}{}", text(name), self.arguments(inputs.as_ref(), arguments))
            }
            OpKind::Inline(name) => format!("Include the skill \"{}\"", name.value),
            OpKind::Shell(Shell::Command(command)) => format!("Run the command {}", text(command)),
            OpKind::Shell(Shell::Unsafe(command)) => format!("Run {} in bash", text(command)),
            OpKind::Shell(Shell::Argv(words)) => {
                format!("Run the command {}", words.iter().map(text).collect::<Vec<_>>().join(" "))
            }
            OpKind::FileRead { path, encoding } => {
                let encoding = encoding.as_ref().map(|name| format!(" as {}", self.fill(name)));
                format!("Read the file {}{}", text(path), encoding.unwrap_or_default())
            }
            OpKind::FileWrite { path, content } => {
                format!("Write {} to the file {}", text(content), text(path))
            }
            OpKind::Notify(notify) => {
                let message = notify.message.as_ref().map_or("what has been said so far".to_owned(), text);
                format!("Send the agent {} {message}", text(&notify.agent))
            }
        }]
    }

    fn trailers(&self, op: &Op) -> String {
        let timeout = op.timeout.as_ref().map(|timeout| match &timeout.value {
            TimeLimit::Fixed(duration) => format!(", within {duration:?}"),
            TimeLimit::Computed(template) => format!(", within {}", self.fill(template)),
        });
        let binding = op.binding.as_ref().map(|name| format!(", and keep the result as {}", name.value));
        let fallback = op
            .fallback
            .as_ref()
            .map(|value| format!("; if that fails or gives nothing, use {}", self.value(value)));
        [timeout, binding, fallback].into_iter().flatten().collect()
    }

    fn arguments(&self, inputs: Option<&Value>, named: &[Kwarg]) -> String {
        let named =
            named.iter().map(|argument| format!("{}={}", argument.name.value, self.value(&argument.value)));
        let all: Vec<_> = inputs.map(|inputs| self.value(inputs)).into_iter().chain(named).collect();
        if all.is_empty() { String::new() } else { format!(" with {}", all.join(", ")) }
    }

    fn value(&self, value: &Value) -> String {
        let text = self.fill(&value.template);
        if value.form == Form::Quoted { format!("\"{text}\"") } else { text }
    }
}
