//! Variables and filters.

use super::{Place, Report, Rule, Subject, advice, error, warning};
use crate::Severity;
use crate::diagnostic::{listed, quoted};
use crate::lint::subject::{Origin, Site, templates, visit_conditions};
use crate::parser::plain_parts;
use crate::syntax::{FilterKind, OpKind, Part, Reference, Shell, Template};

pub(super) const RULES: &[Rule] = &[
    error(
        "undeclared-var",
        undeclared,
        "A variable that nothing binds. Only a warning inside a block or a handler, or with a field.",
    ),
    error("unset-template-var", unset_in_template, "A variable in the output text that nothing binds."),
    error(
        "unknown-filter",
        unknown_filter,
        "A filter that does not exist. Only a warning inside a block, a handler or the output text.",
    ),
    warning("deprecated-substitution-shape", legacy_shape, "`$(NAME)` in place of `${NAME}`."),
    warning("numeric-subscript", subscript, "An index into a list, which fails if the list is shorter."),
    warning(
        "reference-in-condition-text",
        quoted_in_condition,
        "A reference in a condition's quotes, where it is not substituted.",
    ),
    advice("unparsed-json-field-access", json_parse_filter, "`json_parse` used as a filter."),
    advice(
        "object-iteration-advisory",
        iterated_result,
        "A loop over a whole result, where the list may be in one of its fields.",
    ),
    advice("remote-result-needs-parse", length_of_result, "`length` of a whole result, which may be text."),
    advice(
        "set-json-literal-advisory",
        set_of_objects,
        "`$set` of a list of objects, which the reference runtime splits at every comma.",
    ),
];

/// The references of the ops, each with whether a fault in it blocks the run; those that do come first.
///
/// The reference runtime looks only at a target's own ops, and a skill that runs there must run here.
fn by_strictness<'a>(subject: &Subject<'a>) -> Vec<(Site<'a>, &'a Reference, bool)> {
    let blocks =
        |site: Site<'_>, reference: &Reference| !site.is_nested && reference.span.start < site.op.span.end;
    let mut references: Vec<_> =
        subject.references().map(|(site, found)| (site, found, blocks(site, found))).collect();
    references.sort_by_key(|(_, _, blocks)| !blocks);
    references
}

fn undeclared(subject: &Subject<'_>, report: &mut Report) {
    for (site, reference, blocks) in by_strictness(subject) {
        if subject.can_bind(reference) || reference.has_filter(&FilterKind::Fallback) {
            continue;
        }
        let is_for_bash = matches!(site.op.kind, OpKind::Shell(Shell::Unsafe(_)));
        let cure = if is_for_bash { "write `$${NAME}` for a variable of bash" } else { HOW_TO_BIND };
        report
            .add_once(site.at(reference.span), format!("nothing binds {}", quoted(&reference.root)), cure)
            .suggest(&reference.root, subject.variables.iter().copied())
            .soften_if(!blocks || is_for_bash || !reference.path.is_empty(), Severity::Warning)
            .with("var_name", &reference.root);
    }
}

const HOW_TO_BIND: &str = "declare it in `# Vars:`, or bind it with `$set` or `->`";

fn unset_in_template(subject: &Subject<'_>, report: &mut Report) {
    for reference in template_references(subject).filter(|reference| !subject.can_bind(reference)) {
        // Text such as `$(5)` or `${...}` passes in the reference runtime, and fails only when it is rendered.
        let is_name = reference.root.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        report
            .add_once(
                Place::at(reference.span),
                format!("nothing binds {}", quoted(&reference.root)),
                HOW_TO_BIND,
            )
            .suggest(&reference.root, subject.variables.iter().copied())
            .soften_if(!is_name, Severity::Warning)
            .with("var_name", &reference.root);
    }
}

fn template_references<'a>(subject: &Subject<'a>) -> impl Iterator<Item = &'a Reference> {
    subject.skill.template.iter().flat_map(Template::references)
}

fn unknown_filter(subject: &Subject<'_>, report: &mut Report) {
    let in_ops =
        by_strictness(subject).into_iter().map(|(site, found, blocks)| (site.at(found.span), found, blocks));
    let in_template = template_references(subject).map(|found| (Place::at(found.span), found, false));
    let known = FilterKind::KNOWN.map(|(name, _)| name);
    let cure = format!("the filters are {}", listed(known));
    for (place, reference, blocks) in in_ops.chain(in_template) {
        for name in unknown_filters(reference).filter(|name| blocks || *name != "json_parse") {
            let message =
                format!("there is no filter {} to apply to {}", quoted(name), quoted(&reference.root));
            report
                .add_once(place, message, &cure)
                .suggest(name, known)
                .soften_if(!blocks, Severity::Warning)
                .with("filter", name);
        }
    }
}

fn unknown_filters(reference: &Reference) -> impl Iterator<Item = &str> {
    reference.filters.iter().filter_map(|filter| match &filter.kind {
        FilterKind::Unknown(name) => Some(name.as_str()),
        _ => None,
    })
}

fn json_parse_filter(subject: &Subject<'_>, report: &mut Report) {
    for (site, reference) in
        subject.references().filter(|(_, found)| unknown_filters(found).any(|name| name == "json_parse"))
    {
        let cure = "write `$ json_parse ${TEXT} -> DATA`, and then `${DATA.field}`";
        report.add(site.at(reference.span), "`json_parse` is an op, not a filter", cure);
    }
}

fn legacy_shape(subject: &Subject<'_>, report: &mut Report) {
    let message = |name: &str| format!("{} is the old form of a reference", quoted(&format!("$({name})")));
    for (site, reference) in subject.references().filter(|(_, reference)| reference.legacy) {
        report.add_once(site.at(reference.span), message(&reference.dotted()), "use braces: `${NAME}`");
    }
    for (site, command, inside) in super::shell::parenthesized(subject) {
        let word = inside.split(['|', ' ']).next().unwrap_or_default();
        report.add_once(
            site.at(command.span),
            message(word),
            "write `${NAME}` for a variable, or `$$(...)` for bash",
        );
    }
}

fn subscript(subject: &Subject<'_>, report: &mut Report) {
    let is_index = |field: &String| !field.is_empty() && field.bytes().all(|byte| byte.is_ascii_digit());
    for (site, reference) in
        subject.references().filter(|(_, found)| !found.legacy && found.path.iter().any(is_index))
    {
        let message = format!("{} has no value if the list is shorter", quoted(&reference.dotted()));
        report.add_once(
            site.at(reference.span),
            message,
            "go through the list with `foreach`, or check its `length` first",
        );
    }
}

fn quoted_in_condition(subject: &Subject<'_>, report: &mut Report) {
    for site in &subject.sites {
        visit_conditions(site.op, &mut |_| {}, &mut |literal| {
            if plain_parts(&literal.text, literal.span).iter().any(|part| matches!(part, Part::Reference(_)))
            {
                let cure = "drop the quotes; to compare with longer text, `$set` it first";
                report.add(
                    site.at(literal.span),
                    "in a condition, quoted text is compared as it is written",
                    cure,
                );
            }
        });
    }
}

fn iterated_result(subject: &Subject<'_>, report: &mut Report) {
    for site in &subject.sites {
        let OpKind::Foreach { list, .. } = &site.op.kind else { continue };
        let Some(list) =
            list.template.sole_reference().filter(|list| list.path.is_empty() && list.filters.is_empty())
        else {
            continue;
        };
        if let Some(Origin::Dispatch(_)) = subject.origin(&list.root) {
            let message =
                format!("if {} is an object that holds the list, this loop runs once", quoted(&list.root));
            report.add(
                site.at(list.span),
                message,
                "check the result's shape, and name the list: `${RESULT.items}`",
            );
        }
    }
}

fn length_of_result(subject: &Subject<'_>, report: &mut Report) {
    let parses = subject.sites.iter().filter(|site| matches!(site.op.kind, OpKind::JsonParse(_)));
    let parsed = parses.flat_map(|site| templates(site.op)).flat_map(Template::references);
    let parsed: std::collections::HashSet<&str> = parsed.map(|reference| reference.root.as_str()).collect();
    for (site, reference) in subject.references() {
        let is_length = reference.path.is_empty()
            && reference.filters.first().is_some_and(|first| first.kind == FilterKind::Length);
        let is_result = matches!(subject.origin(&reference.root), Some(Origin::Dispatch(op)) if !matches!(op.kind, OpKind::JsonParse(_)));
        if is_length && is_result && !parsed.contains(reference.root.as_str()) {
            let message = format!("unless {} is a list, this counts its characters", quoted(&reference.root));
            report.add_once(
                site.at(reference.span),
                message,
                "name the list in the result, or `$ json_parse` it first",
            );
        }
    }
}

fn set_of_objects(subject: &Subject<'_>, report: &mut Report) {
    for site in &subject.sites {
        let OpKind::Set(name, value) = &site.op.kind else { continue };
        if value
            .template
            .text
            .trim_start()
            .strip_prefix('[')
            .is_some_and(|rest| rest.trim_start().starts_with('{'))
        {
            let message =
                format!("the reference runtime does not read the value of {} as JSON", quoted(&name.value));
            report.add_once(
                site.at(value.template.span),
                message,
                "to run on both, write `$ json_parse [...] -> NAME`",
            );
        }
    }
}
