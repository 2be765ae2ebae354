use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::os::unix::net::UnixListener;

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::*;

const SERVICE: u32 = 61_234;

/// As root, it belongs to another user.
fn home(mode: u32) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    if geteuid().is_root() {
        chown(&home, Some(SERVICE), Some(SERVICE)).unwrap();
    }
    fs::set_permissions(&home, Permissions::from_mode(mode)).unwrap();
    home
}

fn owner_and_mode(path: &Path) -> ((u32, u32), u32) {
    let found = fs::symlink_metadata(path).unwrap();
    ((found.uid(), found.gid()), found.mode() & 0o7777)
}

#[test]
fn whatever_is_made_takes_the_owner_group_and_access_of_the_home() {
    for (folder, file, closed) in [(0o2770, 0o660, 0o2770), (0o700, 0o600, 0o700), (0o775, 0o664, 0o770)] {
        let home = home(folder);
        let (at, (owner, _)) = (|name| home.path().join(name), owner_and_mode(home.path()));
        replace(&at("a/b/replaced"), b"").unwrap();
        replace_as_sole_writer(&at("sole"), |_| Ok(())).unwrap();
        create_new(&at("new")).unwrap();
        append(&at("log")).unwrap();
        create_private(&at("key"), b"").unwrap();
        create_group_folder(&at("state")).unwrap();
        UnixListener::bind(at("socket")).unwrap();
        adopt(&at("socket"), Some(0o660)).unwrap();

        let files = ["a/b/replaced", "sole", "new", "log"].map(|name| (name, file));
        let others = [("a", folder), ("a/b", folder), ("key", 0o600), ("state", closed), ("socket", 0o660)];
        for (name, mode) in files.into_iter().chain(others) {
            assert_eq!(owner_and_mode(&at(name)), (owner, mode), "{name} in {folder:o}");
        }
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_the_link_to_it() {
    let home = home(0o770);
    let (file, link) = (home.path().join("file"), home.path().join("link"));
    replace(&file, b"old").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink("file", &link).unwrap();

    replace(&link, b"new").unwrap();

    assert_eq!((fs::read(&file).unwrap(), owner_and_mode(&file).1), (b"new".to_vec(), 0o640));
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 2);
}

#[test]
fn only_a_tiny_file_that_keeps_its_length_and_has_one_name_is_written_in_place() {
    let home = home(0o770);
    let (file, backup) = (home.path().join("file"), home.path().join("backup"));
    let is_in_place = |bytes: &[u8]| {
        // While it is open, no new file can get its number.
        let old = File::open(&file).unwrap();
        overwrite(&file, bytes).unwrap();
        assert_eq!(fs::read(&file).unwrap(), bytes);
        old.metadata().unwrap().ino() == fs::metadata(&file).unwrap().ino()
    };
    overwrite(&file, b"one").unwrap();
    assert!(is_in_place(b"two"));
    assert!(!is_in_place(b"three") && !is_in_place(b"four"));
    fs::hard_link(&file, &backup).unwrap();
    assert!(!is_in_place(b"five"));
    assert_eq!(fs::read(&backup).unwrap(), b"four");
    assert!(!is_in_place(&[1; SECTOR_BYTES + 1]) && !is_in_place(&[2; SECTOR_BYTES + 1]));
}

#[test]
fn a_new_file_replaces_nothing_and_follows_no_link() {
    let home = home(0o770);
    let (target, link) = (home.path().join("target"), home.path().join("link"));
    symlink(&target, &link).unwrap();
    assert_eq!(create_new(&link).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    assert_eq!(create_private(&link, b"key").unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 1);
}

#[test]
fn only_root_refuses_a_users_link_to_what_that_user_does_not_own() {
    let (home, elsewhere, is_root) = (home(0o770), tempfile::tempdir().unwrap(), geteuid().is_root());
    let link = home.path().join("state");
    symlink(elsewhere.path(), &link).unwrap();
    lchown(&link, is_root.then_some(SERVICE), None).unwrap();
    assert_eq!(replace(&link.join("file"), b"").is_err(), is_root);
    assert_eq!(elsewhere.path().join("file").exists(), !is_root);
}

#[test]
fn root_follows_an_operators_link_to_the_home_owners_folder_and_not_to_a_third_users() {
    let (operator, third, is_root) = (SERVICE + 1, SERVICE + 2, geteuid().is_root());
    for (owner, is_refused) in [(operator, false), (SERVICE, false), (third, is_root)] {
        let (home, elsewhere) = (home(0o770), tempfile::tempdir().unwrap());
        let (link, target) = (home.path().join("link"), elsewhere.path().join("file"));
        chown(&elsewhere, is_root.then_some(owner), None).unwrap();
        symlink(&target, &link).unwrap();
        lchown(&link, is_root.then_some(operator), None).unwrap();
        assert_eq!((replace(&link, b"").is_err(), target.exists()), (is_refused, !is_refused));
        fs::write(&target, "private").unwrap();
        chown(&target, is_root.then_some(third), None).unwrap();
        assert_eq!(read(&link).is_err(), is_root);
        assert!(read_regular(&link).is_err());
    }
}
