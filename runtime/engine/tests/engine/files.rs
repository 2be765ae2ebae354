//! `file_read` and `file_write`, with real files.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use tempfile::TempDir;

use crate::rig::*;

/// A folder in which `yard` is allowed but for `yard/home`, and a header that names it `${D}`.
fn yard() -> (Rig, TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    for name in ["yard/home", "office"] {
        fs::create_dir_all(root.join(name)).unwrap();
        fs::write(root.join(name).join("key"), "private").unwrap();
    }
    let rig = Rig::with(|setup| {
        setup.policy.fs_allowlist = vec![root.join("yard"), "/dev".into(), "/proc".into(), "".into()];
        setup.policy.protected_paths = vec![root.join("yard/home")];
        setup.limits.value_bytes = 1000;
    });
    let headers = format!("# Autonomous: true\n# Vars: D={}", root.display());
    (rig, folder, headers)
}

#[tokio::test]
async fn s13_no_path_leads_out_or_to_the_runtimes_files_or_to_a_device() {
    let (rig, folder, headers) = yard();
    symlink("../office", folder.path().join("yard/door")).unwrap();
    symlink("home/key", folder.path().join("yard/alias")).unwrap();
    for path in [
        "${D}/office/key",
        "${D}/yard/door/key",
        "${D}/yard/door/../office/key",
        "${D}/yard/none/../door/key",
        "${D}/yard/home/key",
        "${D}/yard/home/new/file",
        "${D}/yard/alias",
        "/dev/null",
        "/proc/self/environ",
        "Cargo.toml.absent",
    ] {
        for op in [
            format!("file_read(path=\"{path}\") -> F"),
            format!("file_write(path=\"{path}\", content=\"x\")"),
        ] {
            assert_eq!(rig.run(&headers, &op).await.classes(), ["FilePathNotAllowedError"], "{op}");
        }
    }
    assert_eq!(fs::read_to_string(folder.path().join("yard/home/key")).unwrap(), "private");
    assert!(!folder.path().join("yard/home/new").exists());
}

#[tokio::test]
async fn a_dangling_link_creates_nothing_outside() {
    let (rig, folder, headers) = yard();
    symlink("../office/new", folder.path().join("yard/trap")).unwrap();
    for path in ["trap", "trap/file"] {
        let outcome =
            rig.run(&headers, &format!("file_write(path=\"${{D}}/yard/{path}\", content=\"x\")")).await;
        assert!(!outcome.result.is_clean() && !folder.path().join("office/new").exists());
    }
}

#[tokio::test]
async fn a_write_replaces_the_file_and_a_link_inside_is_followed() {
    let (rig, folder, headers) = yard();
    symlink("a/b", folder.path().join("yard/short")).unwrap();
    let body = "foreach TEXT in [longer, ß]:\n  file_write(path=\"${D}/yard/a/b/out\", content=\"${TEXT}\")\n\
                file_read(path=\"${D}/yard/short/out\") -> F\nemit(text=\"${F}\")";
    assert_eq!(rig.says(&headers, body).await[2], "ß");

    fs::write(folder.path().join("yard/big"), [0; 1001]).unwrap();
    assert_eq!(
        rig.run(&headers, "file_read(path=\"${D}/yard/big\") -> F").await.classes(),
        ["LimitExceededError"]
    );
}

#[tokio::test]
async fn s1_a_fifo_carries_data_and_never_holds_a_run_past_its_cut() {
    let (rig, folder, headers) = yard();
    mkfifo(&folder.path().join("yard/pipe"), Mode::S_IRWXU).unwrap();
    let (read, write) =
        ("file_read(path=\"${D}/yard/pipe\") -> F", "file_write(path=\"${D}/yard/pipe\", content=\"hi\")");
    let (reader, _) = tokio::join!(rig.run(&headers, read), rig.says(&headers, write));
    assert_eq!(reader.result.outputs["text"], "hi");
    for op in [read, write] {
        assert_eq!(
            rig.run(&format!("{headers}\n# Deadline: 100ms"), op).await.classes(),
            ["RunDeadlineExceeded"]
        );
    }
}
