//! What holds for any input at all. Property tests and the fuzzer both come here.

use skillrt_lang::expression::Expression;
use skillrt_lang::lint::{Environment, errors, lint};
use skillrt_lang::program::{
    Action, EffectKind, EvalError, Evaluator, Meter, Op, Program, Value, ValueLimits, Variables,
};
use skillrt_lang::render::{Format, Rendering, diagram};
use skillrt_lang::syntax::Skill;
use skillrt_lang::{Severity, Surface, parse};

const LIMITS: ValueLimits = ValueLimits { bytes: 1 << 14, nesting: 8 };
/// No input that reaches these checks holds this character, and no filter makes it.
const SECRET: char = '\u{f8ff}';

/// The tree without its places, which differ from one way of saving to the next.
pub(crate) fn meaning(skill: &Skill) -> String {
    let tree = format!("{skill:?}");
    tree.split("Span {").map(|piece| piece.split_once('}').map_or(piece, |(_, rest)| rest)).collect()
}

/// Every finding can be shown, no deadline is passed over, and an editor's line ends and mark change nothing.
pub(crate) fn skill(source: &str) {
    let (parsed, environment) = (parse(source), Environment::default());
    let mut findings = lint(&parsed, &environment);
    for finding in findings.iter().take(4) {
        assert!(finding.render(source, "test").contains(finding.rule));
    }
    assert!(
        findings.iter().filter_map(|finding| finding.span).all(|span| source.get(span.range()).is_some())
    );
    findings.retain(|finding| finding.severity == Severity::Error);
    assert_eq!(findings, errors(&parsed, &environment), "a run and `lint` disagree");

    if !source.contains(['\r', '\u{feff}']) {
        let saved = parse(&format!("\u{feff}{}", source.replace('\n', "\r\n")));
        assert_eq!(saved.diagnostics.is_empty(), parsed.diagnostics.is_empty(), "{saved:?}");
        if parsed.diagnostics.is_empty() {
            assert_eq!(meaning(&saved.skill), meaning(&parsed.skill));
        }
    }
    if !findings.is_empty() {
        return;
    }
    let program = Program::lower(&parsed.skill);
    let may_be_quoted = source.contains("\"\"\"") || source.contains("```");
    if !may_be_quoted && source.lines().any(|line| line.starts_with("# Deadline:")) {
        assert!(program.deadline.is_some(), "the deadline was passed over");
    }
    assert!(Surface::of(&parsed.skill).calls.len() <= parsed.skill.ops().count());
    assert!(diagram(&parsed.skill).ends_with("```\n") || diagram(&parsed.skill).ends_with("```"));
    if let Ok(rendering) = Rendering::new(&parsed.skill, &Default::default()) {
        drop([Format::Prompt, Format::Prose].map(|format| rendering.text(format)));
    }
}

/// With `value` in the variable `A`, and as JSON in `B`: it stays data (S11), no op sees a secret that it does not
/// name, and nothing grows past a limit.
pub(crate) fn templates(ops: &str, value: &str) {
    if [ops, value].iter().any(|text| text.contains(SECRET) || text.to_lowercase().contains("f8ff")) {
        return;
    }
    let indented: String = ops.lines().map(|line| format!("    {line}\n")).collect();
    let parsed = parse(&format!(
        "# Vars: A, B\n# Requires: secret.K\ngo:\n    $ a.b x=\"<${{A}}>\" y={{\"k\": \"${{A}}\"}}\n{indented}default: go\n"
    ));
    let program = Program::lower(&parsed.skill);
    let (Some(a), Some(b), Some(target)) = (program.slot("A"), program.slot("B"), program.targets.first())
    else {
        return;
    };
    let mut variables = Variables::new(&program, LIMITS);
    variables.set(a, value.into()).expect("an input is within the limit");
    if let Ok(Ok(json)) = Value::parse(value, LIMITS) {
        let printed = json.to_json().to_string();
        assert_eq!(Value::parse(&printed, ValueLimits::default()).map(Result::ok), Ok(Some(json.clone())));
        variables.set(b, json).expect("what was read is within the limits");
    }
    if let Some(Op { action: Action::Effect(effect), .. }) = target.ops.first()
        && let EffectKind::Call(call) = &effect.kind
        && call.label == "a.b"
        && let Ok(sent) =
            Evaluator::new(&variables, &mut Unmetered).arguments(call.arguments.iter().take(2), |_| false)
    {
        assert_eq!(sent["x"], format!("<{value}>"));
        assert_eq!(sent["y"].as_object().map(|fields| fields.len()), Some(1));
        assert_eq!(sent["y"]["k"], value);
    }
    evaluate_all(&target.ops, &mut variables);
}

/// Every span lies in the text, a result is finite, and `not` keeps what is unknown so. With no reading, no
/// condition's fields are known. `reading` is JSON or else text, and also fills each parameter.
pub(crate) fn expression(text: &str, reading: &str) {
    let json = Value::parse(reading, LIMITS).ok().and_then(Result::ok);
    let reading = json.unwrap_or_else(|| reading.into());
    for parsed in [Expression::parse(text), Expression::parse_condition(text), Expression::parse_until(text)]
    {
        let expression = match parsed {
            Ok(expression) => expression,
            Err(error) => {
                assert!(text.get(error.span.range()).is_some(), "{error:?}");
                continue;
            }
        };
        let fields = expression.fields().iter().map(|field| field.span);
        let parameters = expression.parameters().iter().map(|parameter| parameter.span);
        let mut spans = fields.chain(parameters).chain(expression.bare_words().iter().copied());
        assert!(spans.all(|span| text.get(span.range()).is_some_and(|written| !written.is_empty())));
        assert!(expression.fields().iter().all(|field| field.read(&Value::Null).is_err()));
        let parameters = vec![reading.clone(); expression.parameters().len()];
        if let Ok(Value::Number(number)) = expression.evaluate(&reading, &parameters) {
            assert!(number.is_finite());
        }
    }
    if let Ok(condition) = Expression::parse_condition(text) {
        assert!(condition.parameters().is_empty());
        assert_eq!(Expression::parse_until(text).as_ref(), Ok(&condition), "a skill and a setting disagree");
        if let Ok(opposite) = Expression::parse_condition(&format!("not ({text})")) {
            assert_eq!(opposite.holds(&reading, &[]), condition.holds(&reading, &[]).map(|holds| !holds));
        }
    }
}

struct Unmetered;

impl Meter for Unmetered {
    fn spend(&mut self, _: usize) -> Result<(), EvalError> {
        Ok(())
    }
}

/// Takes every branch, and each loop once.
fn evaluate_all(ops: &[Op], variables: &mut Variables) {
    for op in ops {
        let _refusal = evaluate(op, variables);
        match &op.action {
            Action::If(branches) => branches.iter().for_each(|(_, ops)| evaluate_all(ops, variables)),
            Action::Foreach(_, _, ops) => evaluate_all(ops, variables),
            Action::Set(slot, _) | Action::Append(slot, _) => {
                assert_eq!(variables.get(*slot).map_or(Ok(()), |value| LIMITS.check(value)), Ok(()));
            }
            _ => {}
        }
    }
}

fn evaluate(op: &Op, variables: &mut Variables) -> Result<(), EvalError> {
    let mut meter = Unmetered;
    let mut evaluator = Evaluator::new(variables, &mut meter);
    match &op.action {
        Action::Set(slot, assigned) => {
            let mut text = String::new();
            match evaluator.assigned(assigned, &mut text)? {
                Some(value) => variables.set(*slot, value)?,
                None => variables.set_literal(*slot, &text)?,
            }
        }
        Action::Append(slot, assigned) => {
            let item = evaluator.appended(assigned, *slot)?;
            variables.append(*slot, item)?;
        }
        Action::Emit(template) => assert!(evaluator.text(template)?.len() <= LIMITS.bytes),
        Action::If(branches) => {
            for condition in branches.iter().filter_map(|(condition, _)| condition.as_ref()) {
                evaluator.holds(condition)?;
            }
        }
        Action::Foreach(slot, items, _) => {
            let items = evaluator.items(items)?;
            if let Some(first) = items.as_list().expect("a loop goes through a list").first() {
                variables.set(*slot, first.clone())?;
            }
        }
        Action::Effect(effect) => {
            let secret = SECRET.to_string();
            let secrets = [("K", secret.as_str())];
            let mut evaluator = evaluator.revealing(&secrets);
            let sent = match &effect.kind {
                EffectKind::Call(call) => {
                    call.until
                        .iter()
                        .flatten()
                        .try_for_each(|until| evaluator.parameters(until).map(drop))?;
                    evaluator
                        .arguments(&call.arguments, |name| name == "raw")?
                        .values()
                        .map(ToString::to_string)
                        .collect()
                }
                EffectKind::Shell(shell) => evaluator.words(shell)?.concat(),
                _ => String::new(),
            };
            assert!(!sent.contains(SECRET) || effect.secrets.iter().any(|name| name == "K"));
        }
        Action::Unexpanded(_) => {}
    }
    Ok(())
}
