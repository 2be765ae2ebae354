use std::fs;

use serde_json::json;

use super::*;

fn in_a_file() -> (tempfile::TempDir, PathBuf, StateStore) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    (folder, path.clone(), StateStore::new(path))
}

#[test]
fn values_keep_their_types_and_reading_makes_no_file() {
    let (_folder, path, store) = in_a_file();
    assert_eq!((store.get("bay"), store.list(), path.exists()), (Ok(None), Ok(Map::new()), false));
    let values = json!({ "a'; --": "007", "bay": { "x": [1, 2.5] }, "none": null, "Größe": true });
    for (key, value) in values.as_object().unwrap() {
        store.set(key, value).unwrap();
    }
    assert_eq!(Value::from(StateStore::new(path).list().unwrap()), values);
    assert_eq!((store.delete("bay"), store.delete("bay"), store.get("bay")), (Ok(true), Ok(false), Ok(None)));
}

#[test]
fn adding_starts_from_zero_and_needs_a_number_that_stays_exact() {
    let store = StateStore::in_memory().unwrap();
    assert_eq!((store.add("n", 2.0), store.add("n", -0.5)), (Ok(json!(2)), Ok(json!(1.5))));
    store.set("text", &json!("41")).unwrap();
    assert_eq!(store.add("text", 1.0), Ok(json!(42)));
    store.set("word", &json!("many")).unwrap();
    assert_eq!(store.add("word", 1.0), Err(StateError::NotANumber("word".into())));
    for by in [MAX_EXACT, f64::NAN] {
        assert_eq!(store.add("n", by), Err(StateError::Overflow("n".into())));
    }
    assert_eq!(store.get("n"), Ok(Some(json!(1.5))));
}

#[test]
fn each_limit_is_a_refusal_that_changes_nothing() {
    let store = StateStore::in_memory().unwrap();
    let text = |json_bytes: usize| json!("x".repeat(json_bytes - 2));
    store.set(&"k".repeat(128), &text(16_384)).unwrap();
    assert_eq!(store.set(&"k".repeat(128), &text(16_385)), Err(StateError::ValueTooLarge(16_385)));
    assert_eq!(store.get(&"k".repeat(128)), Ok(Some(text(16_384))));
    assert_eq!(store.add(&"k".repeat(129), 1.0), Err(StateError::KeyTooLong(129)));
    assert_eq!(store.get(" "), Err(StateError::EmptyKey));
    assert_eq!(store.delete("a\r"), Err(StateError::UnreadableKey("a\r".into())));
    (1..1000).for_each(|key| store.set(&key.to_string(), &json!(0)).unwrap());
    assert_eq!((store.add("1000", 1.0), store.add("999", 1.0)), (Err(StateError::Full), Ok(json!(1))));
}

#[test]
fn no_increment_is_lost_among_connections_to_a_new_file() {
    let (_folder, path, store) = in_a_file();
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| StateStore::new(&path).add("trips", 1.0).unwrap());
        }
    });
    assert_eq!(store.get("trips"), Ok(Some(json!(10))));
}

#[test]
fn a_newer_or_damaged_file_is_refused_and_left_as_it_is() {
    let (_folder, path, store) = in_a_file();
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    assert_eq!(
        (store.get("n"), store.add("n", 1.0)),
        (Err(StateError::NewerFormat(2)), Err(StateError::NewerFormat(2)))
    );
    drop(store);

    let junk = "not a database".repeat(500);
    fs::write(&path, &junk).unwrap();
    assert!(StateStore::new(&path).add("n", 1.0).unwrap_err().to_string().contains("the file is damaged"));
    assert_eq!(fs::read_to_string(&path).unwrap(), junk);
}

#[test]
fn a_file_of_version_1_opens_whole() {
    let (_folder, path, store) = in_a_file();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/state-1/state.db"), path).unwrap();
    assert_eq!(
        Value::from(store.list().unwrap()),
        json!({ "bay": "007", "dock": { "x": 1.5, "y": -2 }, "trips": 12 })
    );
    assert_eq!(store.add("trips", 1.0), Ok(json!(13)));
}
