//! Checks that the folders of `runtime/host/src` import one way only.
//!
//! Cargo keeps crates from depending on each other in a circle, but nothing does that for the modules of one crate.
//! This reads the source as tokens, so it sees paths in `use`, in expressions and in macros alike, under every `cfg`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::toolchain::root;

const SOURCE: &str = "runtime/host/src";
/// Each may use itself and those before it.
const LAYERS: [&str; 7] = ["home", "skills", "runs", "triggers", "diagnostics", "fronts", "runtime"];

pub(crate) fn check() -> Result<()> {
    let violations = violations_below(&root().join(SOURCE), &[])?;
    ensure!(
        violations.is_empty(),
        "in {SOURCE}, each of {} may use only those before it:\n{}",
        LAYERS.join(", "),
        violations.join("\n")
    );
    Ok(())
}

/// Checks every file below `folder`, which holds the submodules of `module`.
fn violations_below(folder: &Path, module: &[String]) -> Result<Vec<String>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut violations = Vec::new();
    for path in paths {
        let name = path.file_stem().context("a file has a name")?.to_string_lossy().into_owned();
        let is_crate_root = module.is_empty() && name == "lib";
        let inner = if name == "mod" { module.to_vec() } else { [module, &[name]].concat() };
        if path.is_dir() {
            violations.extend(violations_below(&path, &inner)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") && !is_crate_root {
            let found = violations_in(&fs::read_to_string(&path)?, &inner);
            let found = found.with_context(|| format!("cannot check {}", path.display()))?;
            violations.extend(found.iter().map(|violation| format!("{}:{violation}", path.display())));
        }
    }
    Ok(violations)
}

/// Checks the source of `module`. Each violation starts with its line number.
fn violations_in(source: &str, module: &[String]) -> Result<Vec<String>> {
    let layer = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let Some(own) = layer(&module[0]) else {
        return Ok(vec![format!("1: `{}` has no place in the order; move it into a folder", module[0])]);
    };
    let mut uses = Vec::new();
    collect_uses(source.parse().map_err(|error| anyhow!("{error}"))?, module, &mut uses);
    let judge = |Use { line, path }: Use| {
        let problem = match path.first().and_then(|first| layer(first)) {
            Some(used) if used <= own => return None,
            Some(_) => format!("comes after `{}`", module[0]),
            // The root re-exports from every folder, so a name taken from there could hide any import.
            None => "is at the crate root; name the folder that defines it".to_owned(),
        };
        Some(format!("{line}: `{}` {problem}", [&["crate".to_owned()], &path[..]].concat().join("::")))
    };
    Ok(uses.into_iter().filter_map(judge).collect())
}

/// A mention of something in this crate.
struct Use {
    line: usize,
    /// From the crate root.
    path: Vec<String>,
}

/// Finds every path that starts with `crate`, `super` or `self`. No other can leave the module that it is in.
fn collect_uses(tokens: TokenStream, module: &[String], uses: &mut Vec<Use>) {
    let tokens = Vec::from_iter(tokens);
    let mut rest = &tokens[..];
    loop {
        rest = match rest {
            [] => return,
            [TokenTree::Ident(keyword), TokenTree::Ident(name), TokenTree::Group(body), rest @ ..]
                if keyword == "mod" =>
            {
                collect_uses(body.stream(), &[module, &[name.to_string()]].concat(), uses);
                rest
            }
            _ if starts_a_path(rest) => follow_path(rest, module.to_vec(), uses),
            [TokenTree::Group(group), rest @ ..] => {
                collect_uses(group.stream(), module, uses);
                rest
            }
            [_, rest @ ..] => rest,
        };
    }
}

fn starts_a_path(tokens: &[TokenTree]) -> bool {
    let [TokenTree::Ident(first), rest @ ..] = tokens else { return false };
    let is_renamed = matches!(rest, [TokenTree::Ident(word), ..] if word == "as");
    ["crate", "super", "self"].iter().any(|start| first == start)
        && (is_renamed || after_separator(rest).is_some())
}

fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..] if [a.as_char(), b.as_char()] == [':'; 2] => {
            Some(rest)
        }
        _ => None,
    }
}

/// Records the path that `tokens` start with, or each path of a group such as `{a, b::c}`. Returns what follows.
fn follow_path<'a>(tokens: &'a [TokenTree], mut path: Vec<String>, uses: &mut Vec<Use>) -> &'a [TokenTree] {
    let [first, rest @ ..] = tokens else { return tokens };
    match (first, first.to_string().as_str()) {
        (TokenTree::Group(group), _) if group.delimiter() == Delimiter::Brace => {
            let is_comma =
                |token: &TokenTree| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ',');
            for item in Vec::from_iter(group.stream()).split(is_comma) {
                follow_path(item, path.clone(), uses);
            }
            return rest;
        }
        (_, "crate") => path.clear(),
        (_, "super") => drop(path.pop()),
        (_, "self") => {}
        (_, name) => path.push(name.to_owned()),
    }
    match after_separator(rest) {
        Some(rest) => follow_path(rest, path, uses),
        None => {
            uses.push(Use { line: first.span().start().line, path });
            rest
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_folders_import_one_way() {
        check().unwrap();
    }

    fn violations_in_runs_queue(source: &str) -> Vec<String> {
        violations_in(source, &["runs".into(), "queue".into()]).unwrap()
    }

    #[test]
    fn every_way_to_name_a_later_folder_or_the_crate_root_is_found() {
        for (source, named) in [
            ("use crate::fronts::Fleet;", "`crate::fronts::Fleet` comes after `runs`"),
            (
                "use crate::{home::Home, skills::{self, A}, triggers::{Cron as C},};",
                "`crate::triggers::Cron`",
            ),
            ("use {std::fs, crate::runtime::Host};", "`crate::runtime::Host`"),
            ("use super::super::diagnostics::*;", "`crate::diagnostics::*`"),
            ("use super::{Job, super::fronts};", "`crate::fronts`"),
            ("use self::super::super::fronts;", "`crate::fronts`"),
            ("mod tests { use super::super::super::fronts; }", "`crate::fronts`"),
            ("fn f() { println!(\"{}\", g::<crate::fronts::Fleet>()); }", "`crate::fronts::Fleet`"),
            ("macro_rules! m { () => { $crate::fronts::serve() } }", "`crate::fronts::serve`"),
            ("use crate::Host;", "`crate::Host` is at the crate root"),
            ("use crate::{home::Home, Host};", "`crate::Host` is at the crate root"),
            ("use super::super::Host;", "`crate::Host` is at the crate root"),
            ("use crate::*;", "`crate::*` is at the crate root"),
            ("use crate as root;", "`crate` is at the crate root"),
        ] {
            let found = violations_in_runs_queue(source);
            assert!(matches!(&found[..], [only] if only.contains(named)), "{source} gave {found:?}");
        }
    }

    #[test]
    fn earlier_folders_its_own_and_mere_text_are_allowed() {
        let source = r#"
            //! Used by [`crate::fronts::Fleet`].
            use crate::{home::Home, runs::Job, skills};
            use super::{super::home, fronts};
            pub(crate) fn f(&self) -> &str { "crate::fronts" } // crate::Host
            pub(super) mod tests { use super::super::*; }
        "#;
        assert_eq!(violations_in_runs_queue(source), [""; 0]);
    }

    #[test]
    fn a_folder_is_searched_to_its_depth_and_a_file_outside_the_order_is_named() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("home/settings")).unwrap();
        for (file, source) in [
            ("lib.rs", "pub use self::fronts::Fleet;"),
            ("runtime.rs", "use crate::fronts::Fleet;"),
            ("helpers.rs", ""),
            ("home/mod.rs", "\nuse super::skills;"),
            ("home/settings/file.rs", "use super::super::Home;\n\nuse crate::runs::Job;"),
        ] {
            fs::write(folder.path().join(file), source).unwrap();
        }
        let found = violations_below(folder.path(), &[]).unwrap();
        let expected = ["helpers.rs:1: ", "home/mod.rs:2: `crate::skills`", "file.rs:3: `crate::runs::Job`"];
        assert_eq!(found.len(), expected.len(), "{found:#?}");
        assert!(found.iter().zip(expected).all(|(found, expected)| found.contains(expected)), "{found:#?}");
    }
}
