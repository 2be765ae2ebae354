//! The graph of targets, in Mermaid.

use crate::syntax::Skill;

/// The name of the first node, and the words that Mermaid does not take as a node's id.
const RESERVED_IDS: [&str; 12] = [
    "start",
    "call",
    "class",
    "classDef",
    "click",
    "end",
    "flowchart",
    "graph",
    "href",
    "linkStyle",
    "style",
    "subgraph",
];

/// A fenced Mermaid flowchart of the targets, each with the kinds of its ops.
pub fn diagram(skill: &Skill) -> String {
    let title = label(skill.header.name.as_ref().map_or("skill", |name| &name.value));
    let mut lines =
        vec!["```mermaid".to_owned(), "flowchart TD".to_owned(), format!("  start([\"{title}\"])")];
    for target in &skill.targets {
        let name = &target.name.value;
        let kinds: Vec<_> = target.ops.iter().map(|op| op.kind.name()).collect();
        lines.push(format!("  {}[\"{name}\\n[{}]\"]", id(name), kinds.join(",")));
        lines.extend(target.needs.iter().map(|need| format!("  {} --> {}", id(&need.value), id(name))));
    }
    lines.extend(skill.entry().map(|entry| format!("  start --> {}", id(&entry.name.value))));
    lines.join("\n") + "\n```"
}

/// A target's name never starts with a digit, so the ids that are made here collide with none.
fn id(name: &str) -> String {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|next| next.is_ascii_alphanumeric() || next == '_');
    if name.split('-').all(is_word)
        && !name.split('-').next().is_some_and(|first| RESERVED_IDS.contains(&first))
    {
        return name.to_owned();
    }
    std::iter::once("0".to_owned()).chain(name.bytes().map(|byte| format!("{byte:02x}"))).collect()
}

/// Mermaid reads HTML, Markdown and its own entities in a label.
fn label(text: &str) -> String {
    let escape = |next: char| match next {
        '"' | '#' | '&' | '<' | '>' | '`' | '\\' | '$' | '%' => format!("#{};", u32::from(next)),
        _ => next.to_string(),
    };
    text.chars().map(escape).collect()
}
