//! `help`: the language, and how to use it safely, written for an agent.

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::json;
use skillrt_lang::Severity;

use super::capabilities::tools_of;
use super::{Answer, failed};
use crate::diagnostics::status::InterlockStatus;
use crate::fronts::Host;
use crate::home::connectors::RunningConnector;

const START: &str = include_str!("help/start.md");
const TOPICS: [(&str, &str); 7] = [
    ("ops", include_str!("help/ops.md")),
    ("frontmatter", include_str!("help/frontmatter.md")),
    ("examples", include_str!("help/examples.md")),
    ("composition", include_str!("help/composition.md")),
    ("error-handling", include_str!("help/error-handling.md")),
    ("connectors", include_str!("help/connectors.md")),
    (
        "lint-codes",
        "# Lint rules\n\nTier 1 blocks a run, tier 2 is a likely mistake, and tier 3 is advice.\n",
    ),
];

#[derive(Deserialize)]
pub(super) struct Request {
    topic: Option<String>,
}

pub(super) async fn answer(host: &Host, Request { topic }: Request) -> Answer {
    let (version, names) = (env!("CARGO_PKG_VERSION"), TOPICS.map(|(name, _)| name));
    let Some(topic) = topic else {
        return Ok(json!({ "topic": null, "version": version, "content": START, "available_topics": names }));
    };
    let unknown = || failed(format!("there is no topic {topic:?}; use one of {}", names.join(", ")));
    let (_, text) = TOPICS.iter().find(|(name, _)| *name == topic).ok_or_else(unknown)?;
    let live = match topic.as_str() {
        "connectors" => wired_here(host).await,
        "lint-codes" => lint_rules(),
        _ => String::new(),
    };
    Ok(json!({ "topic": topic, "version": version, "content": format!("{text}{live}") }))
}

async fn wired_here(host: &Host) -> String {
    let ceiling = match host.settings().ceiling {
        Some(ceiling) => format!("No run may last longer than {} s.", ceiling.as_secs_f64()),
        None => "The operator has set no ceiling on a run's time.".to_owned(),
    };
    let connectors = join_all(host.connectors.iter().map(connector_line)).await.concat();
    let connectors =
        if connectors.is_empty() { "Only the built-in ops are available.\n" } else { &connectors };
    format!("\n{ceiling}\n\n{connectors}{}", interlocks(host))
}

fn interlocks(host: &Host) -> String {
    let line = |it: &InterlockStatus| format!("- `{}`, now {}: {}.\n", it.rule.name, it.state, it.rule);
    match host.status().interlocks.iter().map(line).collect::<String>() {
        lines if lines.is_empty() => lines,
        lines => format!("\n## Interlocks here\n\n{lines}"),
    }
}

async fn connector_line(wired: &RunningConnector) -> String {
    let role = match wired.motion {
        None => "not an actuator".to_owned(),
        Some(motion) if motion.keeps_on_abort => {
            "an actuator that is sent no stop, and stays as it is".to_owned()
        }
        Some(motion) => format!("an actuator, whose stop may take {} ms", motion.stop_budget.as_millis()),
    };
    let tools = tools_of(wired).await.map(|tools| {
        let names = tools
            .iter()
            .map(|tool| format!("`{}`{}", tool.name, if tool.read_only { " (read-only)" } else { "" }));
        names.collect::<Vec<_>>().join(", ")
    });
    format!(
        "- `{}`, {role}: {}\n",
        wired.name,
        tools.unwrap_or_else(|cause| format!("tools unknown, as {cause}"))
    )
}

fn lint_rules() -> String {
    let tier = |(severity, number): (Severity, u8)| {
        let rules = skillrt_lang::lint::rules().filter(|rule| rule.severity == severity);
        let lines: String = rules.map(|rule| format!("- `{}`: {}\n", rule.id, rule.summary)).collect();
        format!("\n## Tier {number}\n\n{lines}")
    };
    [(Severity::Error, 1), (Severity::Warning, 2), (Severity::Info, 3)].map(tier).concat()
}

#[cfg(test)]
mod tests {
    use skillrt_lang::lint::{Environment, lint};

    use super::*;

    #[test]
    fn every_example_passes_lint() {
        let pages = TOPICS.iter().map(|(_, text)| *text).chain([START]);
        let fenced = pages.flat_map(|page| page.split("```skillscript\n").skip(1));
        let examples: Vec<_> = fenced.map(|rest| rest.split_once("```").unwrap().0).collect();
        assert!(examples.len() >= 7);
        for example in examples {
            let mut findings = lint(&skillrt_lang::parse(example), &Environment::default());
            findings
                .retain(|finding| finding.severity != Severity::Info && finding.rule != "draft-with-trigger");
            assert_eq!(findings, [], "{example}");
        }
    }
}
