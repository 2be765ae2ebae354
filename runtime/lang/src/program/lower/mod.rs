//! Syntax tree to program.

mod expression;

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::expression::Part;
use super::{
    Action, BuiltinCall, Call, Child, Condition, Effect, EffectKind, Formula, Input, Listed, Notify, Op,
    Output, Program, Shell, Slot, Target, Until, Value, ValueLimits,
};
use crate::syntax::{self, OpKind, OutputKind};

impl Program {
    /// Lowers a skill that has passed lint, and whose `inline` ops have been expanded.
    pub fn lower(skill: &syntax::Skill) -> Self {
        let header = &skill.header;
        let mut lowering = Lowering {
            target_names: skill.targets.iter().map(|target| target.name.value.as_str()).collect(),
            autonomous: header.autonomous,
            ..Lowering::default()
        };
        let order = skill.run_order().into_iter().enumerate();
        let mut program = Self {
            name: header.name.as_ref().map(|name| name.value.clone()),
            priority: header.priority,
            deadline: header.deadline.as_ref().map(|limit| lowering.time_limit(&limit.value)),
            timeout: header.timeout.as_ref().map(|limit| lowering.time_limit(&limit.value)),
            repeat: header.repeat.as_ref().map(|gap| gap.value),
            event_type: header.event_type.as_ref().map(|name| name.value.clone()),
            secrets: header.secrets.iter().map(|name| name.value.clone()).collect(),
            inputs: lowering.inputs(header),
            targets: order.map(|(index, target)| lowering.target(index, target)).collect(),
            template: {
                lowering.errors_read.clear();
                lowering.optional(&skill.template)
            },
            template_reads_errors: std::mem::take(&mut lowering.errors_read),
            outputs: header.outputs.iter().map(|output| lowering.output(output)).collect(),
            returns: header.returns.iter().map(|name| lowering.read(&name.value)).collect(),
            listing: lowering.listing,
            names: lowering.names,
        };
        for target in &mut program.targets {
            target.output_is_read = lowering.slots_read.contains(&target.output);
        }
        if program.outputs.is_empty() {
            program.outputs.push(Output { kind: OutputKind::Text, key: "text".into(), agent: None });
        }
        program
    }
}

#[derive(Default)]
struct Lowering<'a> {
    target_names: HashSet<&'a str>,
    autonomous: bool,
    names: IndexSet<String>,
    slots_read: HashSet<Slot>,
    /// The variable of each `${NAME.errors}` so far.
    errors_read: Vec<Slot>,
    listing: Vec<Listed>,
    /// The index of the target being lowered.
    target: usize,
    /// The secrets named since the current op began.
    secrets: IndexSet<String>,
}

impl Lowering<'_> {
    fn slot(&mut self, name: &str) -> Slot {
        Slot(self.names.insert_full(name.to_owned()).0)
    }

    fn read(&mut self, name: &str) -> Slot {
        let slot = self.slot(name);
        self.slots_read.insert(slot);
        slot
    }

    /// The fallback of a `# Requires:` wins over the default of a `# Vars:` for the same name.
    fn inputs(&mut self, header: &syntax::Header) -> Vec<Input> {
        let required = header.requires.iter().map(|required| (&required.name, &required.fallback));
        let declared = header.vars.iter().map(|var| (&var.name, &var.default));
        let mut defaults = IndexMap::<Slot, Option<String>>::new();
        for (name, default) in declared.chain(required) {
            let known = defaults.entry(self.slot(&name.value)).or_default();
            *known = default.clone().or(known.take());
        }
        defaults.into_iter().map(|(slot, default)| Input { slot, default }).collect()
    }

    fn output(&mut self, output: &syntax::Output) -> Output {
        let (kind, target) = (output.kind, output.target.as_ref());
        let key = target
            .map_or_else(|| kind.as_str().into(), |target| format!("{}:{}", kind.as_str(), target.text));
        Output { kind, key, agent: target.filter(|_| kind.is_for_agent()).map(|agent| self.template(agent)) }
    }

    fn target(&mut self, index: usize, target: &syntax::Target) -> Target {
        self.target = index;
        Target {
            name: target.name.value.clone(),
            ops: self.block(&target.ops),
            handler: target.handler.as_deref().map(|handler| self.block(handler)),
            output: self.slot(&format!("{}.output", target.name.value)),
            output_is_read: false,
        }
    }

    fn block(&mut self, ops: &[syntax::Op]) -> Vec<Op> {
        ops.iter().map(|op| self.op(op)).collect()
    }

    fn op(&mut self, op: &syntax::Op) -> Op {
        self.secrets.clear();
        let read_before = self.errors_read.len();
        let (kind, action) = (op.kind.name(), self.action(op));
        let reads_errors = self.errors_read[read_before..].to_vec();
        let connector = match &op.kind {
            OpKind::Call(syntax::Call { connector: Some(name), .. }) => Some(name.value.clone()),
            _ => (kind == "$").then(|| "primary".to_owned()),
        };
        self.listing.push(Listed {
            kind,
            target: self.target,
            body: op.body.clone(),
            connector,
            reads_errors,
        });
        Op { id: self.listing.len() - 1, action }
    }

    fn action(&mut self, op: &syntax::Op) -> Action {
        let kind = match &op.kind {
            OpKind::Set(name, value) => return Action::Set(self.slot(&name.value), self.assigned(value)),
            OpKind::Append(name, value) => {
                return Action::Append(self.slot(&name.value), self.assigned(value));
            }
            OpKind::Emit(text) => return Action::Emit(self.template(text)),
            OpKind::Reason(text) => {
                let mut text = self.template(text);
                text.0.insert(0, Part::Text("Reason: ".into()));
                return Action::Emit(text);
            }
            OpKind::If { branches, otherwise } => return self.branches(branches, otherwise.as_deref()),
            OpKind::Foreach { item, list, body } => {
                return Action::Foreach(self.slot(&item.value), self.items(list), self.block(body));
            }
            OpKind::Inline(name) => return Action::Unexpanded(name.value.clone()),
            OpKind::Call(call) => EffectKind::Call(self.call(call)),
            OpKind::JsonParse(text) => EffectKind::JsonParse(self.template(text)),
            OpKind::ExecuteSkill { name, inputs, arguments } => {
                EffectKind::Child(self.child(name, inputs.as_ref(), arguments))
            }
            OpKind::Shell(shell) => EffectKind::Shell(self.shell(shell)),
            OpKind::FileRead { path, encoding } => {
                EffectKind::FileRead { path: self.template(path), encoding: self.optional(encoding) }
            }
            OpKind::FileWrite { path, content } => {
                EffectKind::FileWrite { path: self.template(path), content: self.template(content) }
            }
            OpKind::Notify(notify) => EffectKind::Notify(self.notify(notify)),
        };
        Action::Effect(Box::new(self.effect(op, kind)))
    }

    /// A fallback is bound as written. On an op that can return a list, `[a, b]` stands for one.
    fn effect(&mut self, op: &syntax::Op, kind: EffectKind) -> Effect {
        let returns_lists = op.kind.name() == "$";
        let fallback = op.fallback.as_ref().map(|fallback| {
            let text = fallback.template.text.as_str();
            let literal = Value::from_literal(text, ValueLimits::default()).ok().filter(|_| returns_lists);
            literal.unwrap_or_else(|| text.into())
        });
        Effect {
            kind,
            binding: op.binding.as_ref().map(|name| self.slot(&name.value)),
            fallback,
            timeout: op.timeout.as_ref().map(|limit| self.time_limit(&limit.value)),
            is_mutation: op.is_mutation(),
            may_mutate: op.approved || self.autonomous,
            secrets: self.secrets.drain(..).collect(),
        }
    }

    fn branches(&mut self, branches: &[syntax::Branch], otherwise: Option<&[syntax::Op]>) -> Action {
        let guarded = branches.iter().map(|branch| (Some(&branch.condition), branch.body.as_slice()));
        let all = guarded.chain(otherwise.map(|body| (None, body)));
        let lowered = all.map(|(test, body)| (test.map(|test| Condition(self.test(test))), self.block(body)));
        Action::If(lowered.collect())
    }

    fn call(&mut self, call: &syntax::Call) -> Call {
        let tool = call.tool.value.clone();
        Call {
            connector: call.connector_name().to_owned(),
            label: call
                .connector
                .as_ref()
                .map_or_else(|| tool.clone(), |name| format!("{}.{tool}", name.value)),
            tool,
            arguments: (call.arguments.iter())
                .map(|argument| (argument.name.value.clone(), self.argument(&argument.value)))
                .collect(),
            until: (call.poll.as_ref().map(|poll| Ok(self.until(poll))))
                .or_else(|| call.poll_fault.as_deref().cloned().map(Err)),
            builtin: call.builtin.as_ref().map(|builtin| Box::new(self.builtin(builtin))),
        }
    }

    fn builtin(&mut self, call: &syntax::BuiltinCall) -> BuiltinCall {
        let formula = call.formula.as_ref().map(|formula| Formula {
            expression: formula.expression.clone(),
            parameters: formula.parameters.iter().map(|parameter| self.template(parameter)).collect(),
            text: formula.text.clone(),
        });
        BuiltinCall {
            builtin: call.builtin,
            is_mutation: call.is_mutation,
            formula,
            fault: call.fault.clone(),
        }
    }

    fn until(&mut self, poll: &syntax::Poll) -> Until {
        Until {
            condition: poll.condition.clone(),
            parameters: poll.parameters.iter().map(|parameter| self.template(parameter)).collect(),
            every: poll.every.as_ref().map(|every| self.time_limit(every)),
        }
    }

    fn child(
        &mut self,
        name: &syntax::Template,
        inputs: Option<&syntax::Value>,
        rest: &[syntax::Kwarg],
    ) -> Child {
        Child {
            name: self.template(name),
            inputs: inputs.map(|inputs| self.argument(inputs)),
            arguments: (rest.iter())
                .map(|argument| (argument.name.value.clone(), self.template(&argument.value.template)))
                .collect(),
        }
    }

    fn shell(&mut self, shell: &syntax::Shell) -> Shell {
        match shell {
            syntax::Shell::Command(command) => Shell::Command(self.template(command)),
            syntax::Shell::Argv(words) => Shell::Argv(words.iter().map(|word| self.template(word)).collect()),
            syntax::Shell::Unsafe(script) => Shell::Unsafe(self.template(script)),
        }
    }

    fn notify(&mut self, notify: &syntax::Notify) -> Notify {
        Notify {
            agent: self.template(&notify.agent),
            message: self.optional(&notify.message),
            connectors: notify.connectors.clone(),
            event_type: self.optional(&notify.event_type),
            correlation_id: self.optional(&notify.correlation_id),
        }
    }
}
