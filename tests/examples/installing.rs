//! `init --example`.

use std::fs;
use std::path::Path;

use skillrt_host::home::starter::EXAMPLES;

use super::*;
use crate::manual::{ROOT, files};

#[test]
fn each_example_is_installed_whole_has_no_lint_finding_and_passes_its_cases() {
    let folder = Path::new(ROOT).join("config/examples");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), EXAMPLES.len());
    for example in EXAMPLES {
        let (home, source) = (install(Home::new(), example.name), folder.join(example.name));
        for file in [files(&source, "json"), files(&source, "md")].concat() {
            let installed = home.path().join(file.strip_prefix(&source).unwrap());
            assert_eq!(fs::read_to_string(installed).ok(), fs::read_to_string(&file).ok(), "{file:?}");
        }
        for skill in files(home.path(), "md") {
            assert!(!fs::read_to_string(&skill).unwrap().contains("shell("));
            let lint = home.run(&["lint", skill.to_str().unwrap(), "--json"]).exited(0).json();
            assert_eq!(lint["findings"], json!([]), "{skill:?}");
        }
        home.run(&["test"]).exited(0);
        let again = home.run(&["init", "--example", example.name, "--json"]).exited(0).json();
        assert_eq!(again["created"], json!([]));
    }
}

#[test]
fn no_example_goes_into_a_home_that_has_other_devices_or_settings() {
    for file in ["connectors.json", "skillscript.config.json"] {
        let home = Home::new();
        home.write(file, "{}");
        home.run(&["init", "--example", "packing-cell"]).exited(1).says(&[file, "nothing was written"]);
        assert_eq!(files(home.path(), "json").len() + files(home.path(), "md").len(), 1);
    }
    Home::new().run(&["init", "--example", "oven"]).exited(64).says(&["amr, packing-cell, greenhouse"]);
}
