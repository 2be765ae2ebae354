use skillrt_store::FilesystemSkillStore;

use super::*;

struct Shelf {
    catalog: Catalog,
    folder: tempfile::TempDir,
}

impl Shelf {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(FilesystemSkillStore::new(folder.path()));
        let approval = Approval::load(false, &folder.path().join("no.pub"));
        Self { catalog: Catalog::new(store, approval, skillrt_lang::Limits::default()), folder }
    }

    fn write(&self, name: &str, headers: &str, op: &str) {
        let source = format!("# Skill: {name}\n{headers}\n\nrun:\n    {op}\n\ndefault: run\n");
        std::fs::write(self.folder.path().join(format!("{name}.skill.md")), source).unwrap();
    }

    fn get(&self, name: &str) -> Arc<CompiledSkill> {
        self.catalog.get(name).unwrap()
    }
}

#[test]
fn a_skill_is_compiled_once_until_its_text_changes() {
    let shelf = Shelf::new();
    shelf.write("a", "# Priority: 1", "emit(text=\"x\")");
    let first = shelf.get("a");
    shelf.write("a", "# Priority: 1", "emit(text=\"x\")");
    assert!(Arc::ptr_eq(&first, &shelf.get("a")));
    shelf.write("a", "# Priority: 2", "emit(text=\"x\")");
    assert_eq!((first.header().priority, shelf.get("a").header().priority), (1, 2));
}

#[test]
fn a_change_to_an_inlined_skill_reaches_the_skill_that_inlines_it() {
    let shelf = Shelf::new();
    shelf.write("a", "# Status: Approved", "inline(skill=\"rules\")");
    let says = |text: &str| shelf.get("a").program().unwrap().listing.iter().any(|op| op.body == text);
    assert!(!says("slowly"));
    shelf.write("rules", "# Status: Approved\n# Type: data", "emit(text=\"slowly\")");
    assert!(says("slowly"));
    shelf.write("rules", "# Status: Draft\n# Type: data", "emit(text=\"fast\")");
    assert!(shelf.get("a").program().unwrap_err().to_string().contains("it is a draft"));
}

#[test]
fn a_skill_reaches_what_its_children_call_even_through_a_cycle() {
    let shelf = Shelf::new();
    shelf.write("a", "", "execute_skill(name=\"b\")");
    shelf.write("b", "", "$ base.drive speed=1\n    execute_skill(name=\"a\")");
    let drive = ToolRef { connector: "base".into(), tool: "drive".into() };
    assert_eq!(shelf.catalog.reach_of(&shelf.get("a")), Reach { calls: [drive].into(), is_open: false });
    shelf.write("b", "# Vars: NEXT", "execute_skill(name=\"${NEXT}\")");
    assert!(shelf.catalog.reach_of(&shelf.get("a")).is_open);
}
