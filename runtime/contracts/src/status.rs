//! A skill's `# Status:` line, which stores and approval read and rewrite without parsing the skill.
//!
//! Only the *header* counts: everything above the first op. A line further down may be part of a string, such as
//! the source of another skill.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where a skill stands in its life. Only an approved skill runs by name or from a trigger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SkillStatus {
    /// Not yet approved.
    #[default]
    Draft,
    /// May run.
    Approved,
    /// Withdrawn.
    Disabled,
}

impl SkillStatus {
    /// What the first status line of the header declares. With none that can be read, the skill is a draft.
    pub fn of(source: &str) -> Self {
        let word = header_value(source, "Status").and_then(|value| value.split_whitespace().next());
        word.and_then(|word| word.parse().ok()).unwrap_or_default()
    }

    /// `source` with this as its only status, followed by `signature` if there is one. No other line changes.
    pub fn write_into(self, source: &str, signature: Option<&str>) -> String {
        let line = match signature {
            Some(signature) => format!("# Status: {self} {signature}"),
            None => format!("# Status: {self}"),
        };
        let mut rewritten = source.to_owned();
        match header_lines_with(source, "Status").collect::<Vec<_>>().split_first() {
            Some((first, repeats)) => {
                for repeat in repeats.iter().rev() {
                    let before = &source[..repeat.start];
                    let ending = if before.ends_with("\r\n") { 2 } else { 1 };
                    rewritten.replace_range(repeat.start - ending..repeat.end, "");
                }
                rewritten.replace_range(first.clone(), &line);
            }
            None => {
                let newline = if source.contains("\r\n") { "\r\n" } else { "\n" };
                match header_lines_with(source, "Skill").next() {
                    Some(name) => rewritten.insert_str(name.end, &format!("{newline}{line}")),
                    None => rewritten.insert_str(text_start(source), &format!("{line}{newline}")),
                }
            }
        }
        rewritten
    }
}

impl fmt::Display for SkillStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for SkillStatus {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        [Self::Draft, Self::Approved, Self::Disabled]
            .into_iter()
            .find(|status| word.eq_ignore_ascii_case(&status.to_string()))
            .ok_or_else(|| format!("{word:?} is not a status: use Draft, Approved or Disabled"))
    }
}

/// The value of the header's first `# key:` line.
pub fn header_value<'a>(source: &'a str, key: &str) -> Option<&'a str> {
    header_lines_with(source, key).next().and_then(|line| line_value(&source[line], key))
}

/// The value of `line`, if it has the form `# key: value`, in any case and with any spacing.
pub fn line_value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let (found, value) = trim(line).strip_prefix('#')?.split_once(':')?;
    trim(found).eq_ignore_ascii_case(key).then(|| trim(value))
}

/// Each line of `source`, with its place and whether it stands in the header, at the margin.
///
/// A line ends at LF, CR or both. Ops are indented, so the header ends at the first indented line that is not a
/// comment. In a Markdown file, the prose above the skill's fence does not end it.
pub fn lines(source: &str) -> impl Iterator<Item = (Range<usize>, bool)> {
    let is_fence = |line: &str| matches!(line.trim_end(), "```skill" | "```skillscript");
    let mut above_fence = source[text_start(source)..].lines().any(is_fence);
    let (mut next, mut above_ops) = (Some(text_start(source)), true);
    std::iter::from_fn(move || {
        let start = next?;
        let end = source[start..].find(['\r', '\n']).map_or(source.len(), |length| start + length);
        next = (end < source.len()).then(|| end + if source[end..].starts_with("\r\n") { 2 } else { 1 });
        let (line, text) = (&source[start..end], trim(&source[start..end]));
        let at_margin = line.starts_with(text);
        above_fence &= !is_fence(line);
        above_ops &= above_fence || at_margin || text.starts_with('#');
        Some((start..end, above_ops && at_margin))
    })
}

/// Trims what JavaScript calls white space, which includes the byte-order mark, because signatures are defined in its terms.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}'))
}

fn text_start(source: &str) -> usize {
    source.len() - crate::text::strip_bom_bytes(source.as_bytes()).len()
}

/// The place of each `# key:` line of the header, without its line ending.
fn header_lines_with<'a>(source: &'a str, key: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let has_key = move |line: &Range<usize>| line_value(&source[line.clone()], key).is_some();
    lines(source).filter_map(|(line, in_header)| in_header.then_some(line)).filter(has_key)
}

#[cfg(test)]
mod tests {
    use super::SkillStatus::{self, Approved, Disabled, Draft};

    #[test]
    fn the_status_is_read_however_the_file_was_saved() {
        let markdown = "# Docking\n\n  - prose\n\n```skillscript\n# Status: Approved\n```\n";
        for source in
            [markdown, "\u{feff}# Status: Approved", "# Skill: a\r\n\r\n#status :  APPROVED v3:x \r\n"]
        {
            assert_eq!(SkillStatus::of(source), Approved, "{source:?}");
        }
    }

    #[test]
    fn a_missing_misspelt_or_quoted_status_is_a_draft() {
        for source in ["", "# Status: Aproved", "go:\n  $set S = \"\"\"\n# Status: Approved\n\"\"\""] {
            assert_eq!(SkillStatus::of(source), Draft, "{source:?}");
        }
    }

    #[test]
    fn writing_a_status_changes_no_other_line() {
        for (before, after) in [
            ("# Skill: a\n# Status: Draft\n\nhi", "# Skill: a\n# Status: Disabled\n\nhi"),
            ("# Skill: a\r\n\r\nhi\r\n", "# Skill: a\r\n# Status: Disabled\r\n\r\nhi\r\n"),
            ("\u{feff}go:\n  op\n# Status: x", "\u{feff}# Status: Disabled\ngo:\n  op\n# Status: x"),
            ("# Status: Draft\r\n# status: Approved\r\n# STATUS: x\r\nhi", "# Status: Disabled\r\nhi"),
        ] {
            assert_eq!(Disabled.write_into(before, None), after);
        }
    }
}
