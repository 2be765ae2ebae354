use std::time::Duration;

use skillrt_lang::parse;
use skillrt_lang::syntax::*;

use crate::{clean, op, refused, skill_of};

fn call(statement: &str) -> Call {
    let OpKind::Call(call) = op(statement).kind else { panic!("{statement} is no call") };
    call
}

fn arguments(statement: &str) -> Vec<String> {
    let shown = |argument: &Kwarg| format!("{}={}", argument.name.value, argument.value.template.text);
    call(statement).arguments.iter().map(shown).collect()
}

fn condition(text: &str) -> Condition {
    let OpKind::If { mut branches, .. } = op(&format!("if {text}:\n    emit()")).kind else { panic!() };
    branches.remove(0).condition
}

#[test]
fn reads_the_headers_for_robots() {
    let header = clean(&skill_of(
        "# Deadline: 250ms\n# Timeout: ${T}\n# Priority: -2\n# Overlap: Restart\n# Revision: 7\n\
         # Triggers: cron: 0 30,45 9 * * MON-FRI, event: jam",
        "emit()",
    ))
    .header;
    assert_eq!(header.deadline.unwrap().value, TimeLimit::Fixed(Duration::from_millis(250)));
    assert!(matches!(header.timeout.unwrap().value, TimeLimit::Computed(_)));
    assert_eq!((header.priority, header.overlap, header.revision), (-2, Some(Overlap::Restart), Some(7)));
    let triggers: Vec<_> = header.triggers.iter().map(|trigger| trigger.name.value.as_str()).collect();
    assert_eq!(triggers, ["0 30,45 9 * * MON-FRI", "jam"]);
}

#[test]
fn splits_vars_only_between_declarations() {
    let vars = |line: &str| -> Vec<String> {
        let vars = clean(&format!("# Vars: {line}\ntext")).header.vars;
        vars.into_iter()
            .map(|var| format!("{}:{}", var.name.value, var.default.unwrap_or("?".into())))
            .collect()
    };
    assert_eq!(vars("A, B=Turin, Italy, C=\"a, D=c\", E"), ["A:?", "B:Turin, Italy", "C:a, D=c", "E:?"]);
    assert_eq!(vars("L=[a, b], U=http://a,http://b, G="), ["L:[a, b]", "U:http://a,http://b", "G:"]);
    assert_eq!(vars("WHO=Bob's, WHAT=Ann's"), ["WHO:Bob's", "WHAT:Ann's"]);
    assert_eq!(vars("SMILE=:(, SIZE=3\", SEP=\",\""), ["SMILE::(", "SIZE:3\"", "SEP:,"]);
    assert_eq!(vars("A, B,"), ["A:?", "B:?"]);
}

#[test]
fn a_call_may_span_lines() {
    let written = op("file_write(path=\"a\",  # where\n    content=\"b\",\n    approved=\"c\",\n) -> R");
    assert!(written.approved && written.binding.is_some());
    assert_eq!(
        arguments("$ arm.move a=1,\n    b={\"k\":\n\n      2}\n    -> R"),
        ["a=1", "b={\"k\":\n    \n          2}"]
    );
}

#[test]
fn a_multi_line_string_keeps_its_binding() {
    let statement = "$ llm prompt=\"\"\"\n    one -> X\n      \"two\"\n    \"\"\" -> R (fallback: \"no\")";
    assert_eq!(op(statement).binding.unwrap().value, "R");
    assert_eq!(arguments(statement), ["prompt=one -> X\n  \"two\""]);
}

#[test]
fn a_comma_separates_arguments_but_never_a_number() {
    assert_eq!(arguments("$ a.b x=1, y=\"2\",z=3 w = 4,"), ["x=1", "y=2", "z=3", "w=4"]);
    assert_eq!(arguments("$ a.b speed=0,5 empty= tags=a,b"), ["speed=0,5", "empty=", "tags=a,b"]);
}

#[test]
fn approval_and_timeout_are_not_arguments() {
    let statement = "$ a.b x=1 approved=\"jog\" timeout=50ms (fallback: [])";
    assert_eq!(arguments(statement), ["x=1"]);
    let parsed = op(statement);
    assert!(parsed.approved && parsed.fallback.is_some());
    assert_eq!(parsed.timeout.unwrap().value.fixed(), Some(Duration::from_millis(50)));
    assert!(op("shell(command=\"ls\", timeout=2)").timeout.is_some());
    for unapproved in ["$ a.b approved=\"\"", "$ a.b approved=no", "$ a.b note='approved=\"x\"'"] {
        assert!(!op(unapproved).approved, "{unapproved}");
    }
}

#[test]
fn reads_until_and_every() {
    let poll = call("$ base.position until=\"pose.x >= ${N}\" every=10ms").poll.unwrap();
    assert_eq!(
        (poll.condition.fields()[0].name().as_str(), poll.parameters[0].text.as_str()),
        ("pose.x", "${N}")
    );
    assert_eq!(poll.every.unwrap().fixed(), Some(Duration::from_millis(10)));
    for other in ["until=\"2026-01-01\"", "until=\"x > 1,5\"", "until=\"x > 1\" every=soon"] {
        assert_eq!(call(&format!("$ a.b {other}")).poll, None, "{other}");
    }
}

#[test]
fn a_child_gets_the_whole_of_a_value_with_spaces() {
    let OpKind::ExecuteSkill { arguments, .. } = op("execute_skill(name=\"a\", P=\"two words\")").kind else {
        panic!()
    };
    assert_eq!(arguments[0].value.template.text, "two words");
}

#[test]
fn set_reads_json_whole() {
    let OpKind::Set(_, value) = op("$set L = [{\"a\": 1, \"b\": \"${N}\"},\n    2]  # two").kind else {
        panic!()
    };
    assert!(matches!(value.form, Form::Json(Json::List(items)) if items.len() == 2));
}

#[test]
fn a_bare_value_is_taken_as_it_is() {
    for text in ["it's [open", "a # b", "'tis", ":-(", "\"a\" or b"] {
        let OpKind::Set(_, value) = op(&format!("$set X = {text}")).kind else { panic!() };
        assert_eq!((value.template.text.as_str(), value.form), (text, Form::Bare));
    }
}

#[test]
fn filter_arguments_may_be_quoted_either_way() {
    for statement in [r#"emit(text="${N|fallback:"a, b)"}")"#, r#"emit(text="${N | fallback:\"a, b)\"}")"#] {
        let OpKind::Emit(text) = op(statement).kind else { panic!() };
        let filter = &text.sole_reference().unwrap().filters[0];
        assert_eq!(
            (&filter.kind, filter.argument.as_ref().unwrap().text.as_str()),
            (&FilterKind::Fallback, "a, b)")
        );
    }
}

#[test]
fn references_know_their_place() {
    let source = skill_of("", r#"emit(text="é\n${A} \"${A.b|trim}\"")"#);
    let OpKind::Emit(text) = &clean(&source).targets[0].ops[0].kind else { panic!() };
    let places = text.parts.iter().filter_map(|part| match part {
        Part::Reference(reference) => Some(&source[reference.span.range()]),
        _ => None,
    });
    assert_eq!(places.collect::<Vec<_>>(), ["${A}", "${A.b|trim}"]);
}

#[test]
fn bash_keeps_its_own_substitutions() {
    let statement = "shell(command=\"$(pwd) $(ls|wc) $${x} $$(N) $(N)\", unsafe=true)";
    let OpKind::Shell(Shell::Unsafe(command)) = op(statement).kind else { panic!() };
    assert!(
        matches!(&command.parts[..], [Part::Text(text), Part::Reference(_)] if text == "$(pwd) $(ls|wc) ${x} $(N) ")
    );
    assert!(op(statement).is_mutation());
}

#[test]
fn conditions_take_bare_numbers_and_indices() {
    let Condition::Compare(Operand::Reference(left), Comparison::Greater, Operand::Number(right)) =
        condition("${L.0} > -5.5")
    else {
        panic!()
    };
    assert_eq!((left.dotted().as_str(), right.literal()), ("L.0", Some("-5.5")));
}

#[test]
fn or_binds_loosest_and_not_tightest() {
    let Condition::Any(terms) = condition("${A} or not ${B} in ${L} and (${C} or ${D})") else { panic!() };
    let [Condition::Truthy(_), Condition::All(both)] = &terms[..] else { panic!("{terms:?}") };
    assert!(
        matches!(&both[..], [Condition::Not(inner), Condition::Any(_)] if matches!(**inner, Condition::In { .. }))
    );
}

#[test]
fn targets_run_after_what_they_need() {
    let skill =
        clean("d: needs: c, b\n  emit()\nb:\n  needs: a\n  emit()\nc: a\n  emit()\na:\n  emit()\ndefault: d");
    let order: Vec<_> = skill.run_order().iter().map(|target| target.name.value.as_str()).collect();
    assert_eq!(order, ["a", "c", "b", "d"]);
}

#[test]
fn a_line_that_means_nothing_is_an_error() {
    refused(&skill_of("", "foreach I in [1]:\n    break"), "break", "runs to its end");
    refused(&skill_of("", "repeat 3:\n    emit()\n    nonsense"), "repeat 3:", "the blocks are");
    refused(&skill_of("", "$base.stop"), "$base.stop", "`$ base.stop`");
    refused("go:\n    emit()\n$ base.stop\ndefault: go", "$ base.stop", "belongs to no target");
    refused("go:\n    emit()\nhalt\n    $ base.stop\ndefault: go", "$ base.stop", "belongs to no target");
    refused(&skill_of("", "if ${A}:\n$ base.drive"), "if ${A}:", "nothing is indented");
}

#[test]
fn s10_a_deadline_that_was_saved_in_colour_is_not_taken_for_output_text() {
    let header = "\u{1b}[32m# Deadline: 1s\u{1b}[0m";
    refused(&skill_of(header, "emit()"), header, "colour codes");
}

#[test]
fn a_slip_in_a_call_is_never_passed_over() {
    for (statement, marked, words) in [
        ("shell(command=\"ls\", timout=1)", "timout", "did you mean `timeout`"),
        ("shell(command=\"ls\" timeout=1)", "timeout=1", "put a comma"),
        ("$ a.b x=1 x=2", "x", "twice"),
        ("$ a.b x=\"open -> R", "\"", "never closed"),
        ("$ a.b x=[1 -> R", "[", "never closed"),
        ("$ a.b -> R timeout=1", "timeout=1", "cannot follow"),
        ("$ a.b (fallback: 1) -> R", "(fallback: 1) -> R", "in that order"),
        ("$ a.b timeout=5m", "5m", "not a duration"),
        ("emit(\"hello\")", "\"hello\"", "no name"),
        ("emit(text=\"a\"", "(", "never closed"),
        ("$set A = \"x\"  $set B = \"y\"", "$set B = \"y\"", "one op"),
    ] {
        refused(&skill_of("", statement), marked, words);
    }
}

#[test]
fn parsing_goes_on_after_a_fault() {
    let parsed = parse(&skill_of("# Type: odd", "$set A 1\nif ${A} is 2:\n    beep()\nemit(text=\"kept\")"));
    let rules: Vec<_> = parsed.diagnostics.iter().map(|fault| fault.rule).collect();
    assert_eq!(rules, ["parse-error", "malformed-op-grammar", "invalid-conditional-syntax", "parse-error"]);
    assert_eq!(parsed.skill.targets[0].ops[0].body, "kept");
}

#[test]
fn a_diagnostic_shows_the_line_a_caret_and_the_cure() {
    let source = skill_of("# Skill: größe", "if ${Ä} = \"4\":\n    emit()").replace('\n', "\r\n");
    let expected = "\
error[single-equals]: `=` does not compare
 --> dock.skill.md:3:13
  |
3 |     if ${Ä} = \"4\":
  |             ^
  |
  = help: write `==`";
    assert_eq!(parse(&source).diagnostics[0].render(&source, "dock.skill.md"), expected);
}

#[test]
fn s13_an_unsigned_line_cannot_reach_into_a_signed_op() {
    let line = "# Tags: \"\"\" speed=9 note=\"\"\"";
    refused(&skill_of("", &format!("$ a.b text=\"\"\"\n{line}\n\"\"\"")), line, "does not cover");
    let plain = clean("# Skill: a\n\ngo:\n    emit()\ndefault: go");
    let tagged = clean("# Skill: a\n# Tags: \"\"\"\n\ngo:\n# Tags: x\n    emit()\ndefault: go");
    assert_eq!((plain.targets[0].ops.len(), plain.template), (tagged.targets[0].ops.len(), tagged.template));
}

#[test]
fn the_manual_opens_with_a_skill_that_lints_clean() {
    use skillrt_lang::lint::{Environment, lint};
    let parsed = parse(include_str!("../../../../docs/language.md"));
    let findings = lint(&parsed, &Environment::default());
    assert_eq!(findings.iter().map(|finding| finding.rule).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(parsed.skill.run_order().len(), 1);
}
