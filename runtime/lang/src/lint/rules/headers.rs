//! Headers and triggers.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Place, Report, Rule, Subject, error, names, warning};
use crate::Cron;
use crate::diagnostic::{closest, listed, quoted};
use crate::parser::HEADER_KEYS;
use crate::syntax::{Name, Remark, Status, TriggerSource};

pub(super) const RULES: &[Rule] = &[
    error("status-disabled", disabled, "`# Status: Disabled`."),
    error("unknown-capability", unknown_capability, "A `# Requires:` feature that nothing here provides."),
    error("unknown-returns-ref", unknown_return, "A name in `# Returns:` that nothing binds."),
    error(
        "misspelt-limit",
        misspelt_limit,
        "A comment that looks like a misspelling of `# Deadline:` or `# Timeout:`.",
    ),
    error("invalid-cron", invalid_cron, "A cron expression that cannot be read."),
    warning("misspelt-header", misspelt_header, "A comment that looks like a misspelling of another header."),
    warning(
        "legacy-frontmatter-header",
        legacy_header,
        "`# Delivery-context:`, which is now `# Event-type:`.",
    ),
    warning("space-separated-vars", spaced_names, "Names in `# Vars:` with no comma between them."),
    warning(
        "vars-space-separated",
        spaced_defaults,
        "A default in `# Vars:` with no comma before the next `NAME=`.",
    ),
    warning("draft-with-trigger", draft_with_trigger, "Triggers on a draft, which do not fire."),
    warning("cron-day-and-weekday", day_and_weekday, "A cron expression that sets both day fields."),
    warning("cron-never-fires", never_fires, "A cron expression for a date that does not exist."),
];

fn disabled(subject: &Subject<'_>, report: &mut Report) {
    if let Some(status) = subject.header.status.as_ref().filter(|status| status.value == Status::Disabled) {
        report.add(Place::at(status.span), "the skill is disabled", "make it a `Draft`, or approve it again");
    }
}

fn unknown_capability(subject: &Subject<'_>, report: &mut Report) {
    let Some(provided) = &subject.environment.capabilities else { return };
    for wanted in subject.header.capabilities.iter().filter(|wanted| !provided.contains(&wanted.value)) {
        let message = format!("nothing here provides {}", quoted(&wanted.value));
        let cure = format!("drop the requirement, or choose from {}", listed(names(provided)));
        report.add(Place::at(wanted.span), message, cure).suggest(&wanted.value, names(provided));
    }
}

fn unknown_return(subject: &Subject<'_>, report: &mut Report) {
    for name in subject.header.returns.iter().filter(|name| !subject.variables.contains(name.value.as_str()))
    {
        let message = format!("{} is returned, but nothing binds it", quoted(&name.value));
        report
            .add(Place::in_front_matter(name.span), message, "bind it with `$set` or `->`, or drop it here")
            .suggest(&name.value, subject.variables.iter().copied())
            .with("referenced_name", &name.value);
    }
}

/// The comments that look like a header, each with that header and whether it would have set a limit.
fn misspellings<'a>(subject: &Subject<'a>) -> impl Iterator<Item = (&'a Remark, &'static str, bool)> {
    subject.header.remarks.iter().filter_map(|remark| {
        let key = closest(&remark.key.value, HEADER_KEYS)?;
        // Short words differ in a letter or two by chance: `Date` and `Note` are not misspellings of `Type`.
        let is_chance =
            key.len() <= 6 && strsim::osa_distance(&key.to_lowercase(), &remark.key.value.to_lowercase()) > 1;
        let is_limit = matches!(key, "Deadline" | "Timeout")
            && remark.value.starts_with(|first: char| first.is_ascii_digit() || first == '$');
        (!is_chance).then_some((remark, key, is_limit))
    })
}

fn report_misspellings(subject: &Subject<'_>, report: &mut Report, limits: bool) {
    for (remark, key, _) in misspellings(subject).filter(|(_, _, is_limit)| *is_limit == limits) {
        let message = format!("this line is a comment, so it does not set `# {key}:`");
        report.add(Place::at(remark.key.span), message, format!("start it with `# {key}: `, or reword it"));
    }
}

fn misspelt_limit(subject: &Subject<'_>, report: &mut Report) {
    report_misspellings(subject, report, true);
}

fn misspelt_header(subject: &Subject<'_>, report: &mut Report) {
    report_misspellings(subject, report, false);
}

fn legacy_header(subject: &Subject<'_>, report: &mut Report) {
    let keys = subject.header.remarks.iter().map(|remark| &remark.key);
    for key in keys.filter(|key| key.value.eq_ignore_ascii_case("Delivery-context")) {
        report.add(Place::at(key.span), "`# Delivery-context:` has no effect", "write `# Event-type:`");
    }
}

fn spaced_names(subject: &Subject<'_>, report: &mut Report) {
    for var in subject.header.vars.iter().filter(|var| var.name.value.contains(char::is_whitespace)) {
        let message = format!("{} is read as one name", quoted(&var.name.value));
        report.add(Place::at(var.name.span), message, "put commas between the names");
    }
}

fn spaced_defaults(subject: &Subject<'_>, report: &mut Report) {
    static DECLARATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\s[A-Za-z_]\w*\s*=").expect("the pattern is valid"));
    for var in &subject.header.vars {
        if let Some(default) = var.default.as_ref().filter(|default| DECLARATION.is_match(default)) {
            let message = format!("all of {} is the default of {}", quoted(default), quoted(&var.name.value));
            report.add(Place::at(var.name.span), message, "put a comma before each further variable");
        }
    }
}

fn draft_with_trigger(subject: &Subject<'_>, report: &mut Report) {
    let draft = subject.header.status.as_ref().filter(|status| status.value == Status::Draft);
    if let Some(status) = draft.filter(|_| !subject.header.triggers.is_empty()) {
        report.add(
            Place::at(status.span),
            "the triggers of a draft do not fire",
            "approve the skill once it works",
        );
    }
}

fn schedules<'a>(subject: &Subject<'a>) -> impl Iterator<Item = &'a Name> {
    let triggers = subject.header.triggers.iter();
    triggers.filter(|trigger| trigger.source == TriggerSource::Cron).map(|trigger| &trigger.name)
}

fn invalid_cron(subject: &Subject<'_>, report: &mut Report) {
    for schedule in schedules(subject) {
        if let Err(error) = Cron::parse(&schedule.value) {
            let cure = "write minute, hour, day, month and weekday, as in `30 6 * * MON-FRI`";
            report.add(Place::at(schedule.span), error.to_string(), cure);
        }
    }
}

fn day_and_weekday(subject: &Subject<'_>, report: &mut Report) {
    for schedule in
        schedules(subject).filter(|name| Cron::parse(&name.value).is_ok_and(|cron| cron.sets_both_days()))
    {
        let message = "this fires only when the day of the month and the weekday both match";
        report.add(Place::at(schedule.span), message, "to fire when either does, write two triggers");
    }
}

fn never_fires(subject: &Subject<'_>, report: &mut Report) {
    for schedule in
        schedules(subject).filter(|name| Cron::parse(&name.value).is_ok_and(|cron| !cron.has_a_date()))
    {
        report.add(
            Place::at(schedule.span),
            "none of these months has such a day",
            "check the day and the month",
        );
    }
}
