//! `docs/recipes.md` quotes the examples.

use std::fs;
use std::path::Path;

use crate::manual::ROOT;

fn lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).collect()
}

/// Each block must stand in the file that the last link before it leads to, apart from its indent.
#[test]
fn every_recipe_is_a_run_of_lines_from_the_example_that_it_links() {
    let docs = Path::new(ROOT).join("docs");
    let page = fs::read_to_string(docs.join("recipes.md")).unwrap();
    for recipe in page.split("\n### ").skip(1) {
        let parts: Vec<_> = recipe.split("```").collect();
        assert!(parts.len() > 2, "this recipe quotes nothing: {recipe}");
        for pair in parts.chunks_exact(2) {
            let link = pair[0].rsplit_once("](../config/").and_then(|(_, rest)| rest.split_once(')'));
            let (file, _) = link.unwrap_or_else(|| panic!("no link to an example comes before {}", pair[1]));
            let source = fs::read_to_string(docs.join("../config").join(file)).unwrap();
            let quoted = lines(pair[1].split_once('\n').unwrap().1);
            assert!(
                lines(&source).windows(quoted.len()).any(|run| run == quoted),
                "{file} lacks {quoted:#?}"
            );
        }
    }
}
