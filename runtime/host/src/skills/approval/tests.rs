use std::fs;
use std::os::unix::fs::MetadataExt;

use tempfile::TempDir;

use super::*;

const DOCK: &str = "# Skill: dock\n# Status: Draft\n# Tags: base\n# Deadline: 2\n\n\
    go:\n    $ base.say text=\"\"\"\n    Docking.\n    \"\"\"\n\ndefault: go\n";

fn new_keys() -> (TempDir, KeyFiles) {
    let folder = tempfile::tempdir().unwrap();
    let keys =
        KeyFiles { private: folder.path().join("keys/a.key"), public: folder.path().join("keys/a.pub") };
    assert_eq!(keys.provision(), Ok(true));
    (folder, keys)
}

/// A signed skill, and a robot that has only the public key.
fn signed(source: &str) -> (String, Approval) {
    let (_folder, keys) = new_keys();
    let signed = keys.signer().unwrap().sign(source).unwrap();
    fs::remove_file(&keys.private).unwrap();
    (signed, Approval::load(true, &keys.public))
}

#[test]
fn retagging_and_resaving_keep_approval() {
    let (dock, approval) = signed(DOCK);
    for source in
        [dock.replace("base\n", "base, night\n"), dock.replace('\n', "\r\n"), format!("\u{feff}{dock}")]
    {
        assert_eq!(approval.admit(&source), Ok(()), "{source:?}");
    }
}

#[test]
fn a_file_is_signed_however_it_was_saved() {
    for source in ["\u{feff}# Status: Draft\r\nhi", "\u{feff}hi", "# Skill: a", "# Skill: a\rhi\r"] {
        let (source, approval) = signed(source);
        assert_eq!(approval.admit(&source), Ok(()), "{source:?}");
    }
}

#[test]
fn s13_any_other_edit_voids_approval() {
    let (dock, approval) = signed(DOCK);
    for (old, new, refusal) in [
        ("Deadline: 2", "Deadline: 20", Refusal::Mismatch),
        ("Docking.", "Docking. ", Refusal::Mismatch),
        ("# Tags: base", "# Tags: base\r# Priority: 9", Refusal::Mismatch),
        ("v3:", "v1:", Refusal::Malformed),
        ("Approved", "Disabled", Refusal::Disabled),
    ] {
        assert_eq!(approval.admit(&dock.replace(old, new)), Err(refusal), "{new:?}");
    }
    assert_eq!(approval.admit(&signed(DOCK).0), Err(Refusal::Mismatch));
    assert_eq!(approval.admit(&DOCK.replace("Draft", "Approved")), Err(Refusal::Unsigned));
}

#[test]
fn s13_a_line_outside_the_signature_cannot_enter_a_string() {
    let (dock, approval) = signed(DOCK);
    for line in ["# Tags: \"\"\" speed=9 pad=\"\"\"", "\u{a0} #\tSTATUS : moving"] {
        let edited = dock.replace("    Docking.", &format!("{line}\n    Docking."));
        assert_eq!(approval.admit(&edited), Err(Refusal::UncoveredLine(8)));
        assert_eq!(new_keys().1.signer().unwrap().sign(&edited), Err(Refusal::UncoveredLine(8)));
    }
}

#[test]
fn s13_a_line_outside_the_signature_changes_nothing_that_the_parser_reads() {
    let (dock, approval) = signed(&DOCK.replace("go:", "Docking\n  now.\n\ngo:"));
    let meaning = |source: &str| {
        let skill = skillrt_lang::parse(source).skill;
        let ops: Vec<_> = skill.ops().map(|(_, op)| op.body.clone()).collect();
        let deadline = skill.header.deadline.and_then(|deadline| deadline.value.fixed());
        (ops, deadline, skill.template.map(|template| template.text))
    };
    let mut accepted = 0;
    for line in
        ["# Tags: \"\"\"", "# Tags: (", "  #\u{feff}Tags: ${X}", "#\u{feff}Tags: x", "# Tags: \u{2028}go:"]
    {
        for (place, _) in dock.match_indices('\n') {
            let edited = format!("{}\n{line}{}", &dock[..place], &dock[place..]);
            if approval.admit(&edited).is_ok() {
                assert_eq!(meaning(&edited), meaning(&dock), "{edited}");
                accepted += 1;
            }
        }
    }
    assert!(accepted > 0);
    for (place, _) in dock.match_indices('\n') {
        let edited = format!("{}\r{}", &dock[..place], &dock[place + 1..]);
        let is_refused =
            approval.admit(&edited).is_err() || !skillrt_lang::parse(&edited).diagnostics.is_empty();
        assert!(is_refused || meaning(&edited) == meaning(&dock), "{edited:?}");
    }
}

#[test]
fn unsecured_the_status_alone_decides() {
    let approval = Approval::load(false, Path::new("/nonexistent/approval.pub"));
    assert_eq!(approval.admit(DOCK), Err(Refusal::Draft));
    assert_eq!(approval.admit(&DOCK.replace("Draft", "Approved")), Ok(()));
    assert!(approval.allows_effects(DOCK));
    assert!(matches!(approval.verify(&signed(DOCK).0), Err(Refusal::NoKey(KeyError::Missing(_)))));
}

#[test]
fn provisioning_replaces_no_key_and_hides_the_private_one() {
    let (_folder, keys) = new_keys();
    let public = fs::read(&keys.public).unwrap();
    assert_eq!(keys.provision(), Ok(false));
    fs::remove_file(&keys.public).unwrap();
    assert_eq!(keys.provision(), Ok(true));
    assert_eq!(fs::read(&keys.public).unwrap(), public);
    assert_eq!(fs::metadata(&keys.private).unwrap().mode() & 0o777, 0o600);
    assert!(
        fs::read_to_string(&keys.private).unwrap().contains("\nMC4CAQAwBQYDK2VwBCIEI"),
        "PKCS#8 version 1"
    );
}

#[test]
fn a_pasted_key_is_read_and_a_foreign_one_is_named() {
    let ((_folder, keys), (_other_folder, other)) = (new_keys(), new_keys());
    let pasted = format!("\u{feff}{}\r\n", fs::read_to_string(&keys.public).unwrap().replace('\n', " \r\n"));
    fs::write(&keys.public, pasted).unwrap();
    assert!(keys.signer().is_ok());
    let mixed = KeyFiles { private: keys.private, public: other.public };
    assert_eq!(mixed.signer().err(), Some(KeyError::NotAPair(mixed)));
}
