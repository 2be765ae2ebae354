use super::*;

const CEILING: &str = "SKILLSCRIPT_MAX_DEADLINE_SECONDS";

fn load(variables: &[(&str, &str)], env_file: &str, config: &str) -> Result<Settings, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::new(folder.path());
    std::fs::write(home.env_file(), env_file).unwrap();
    std::fs::write(home.config_file(), config).unwrap();
    Settings::load_with(
        home,
        &Flags::default(),
        variables.iter().map(|(k, v)| (k.to_string(), v.to_string())),
    )
}

#[track_caller]
fn assert_refused(loaded: Result<Settings, ConfigError>, words: &[&str]) {
    let message = loaded.err().expect("the settings are refused").to_string();
    for word in words {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
}

#[test]
fn the_environment_beats_the_env_file_which_beats_the_config_file() {
    let ceiling =
        |variables, env_file| load(variables, env_file, r#"{"maxDeadlineSeconds": 3}"#).unwrap().ceiling;
    let env_file = format!("{CEILING}=0.25");
    assert_eq!(ceiling(&[], ""), Some(Duration::from_secs(3)));
    assert_eq!(ceiling(&[], &env_file), Some(Duration::from_millis(250)));
    assert_eq!(ceiling(&[(CEILING, "40ms")], &env_file), Some(Duration::from_millis(40)));
}

#[test]
fn a_flag_beats_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    let flags = Flags { port: Some(9), ..Flags::default() };
    let variables = [("SKILLSCRIPT_PORT".to_owned(), "8".to_owned())];
    assert_eq!(Settings::load_with(Home::new(folder.path()), &flags, variables).unwrap().http.port, 9);
}

#[test]
fn s10_a_malformed_ceiling_stops_the_start() {
    for ceiling in ["", "0", "-1", "5m", "0,5", "soon", "1e3", "inf", "5 # seconds"] {
        assert_refused(load(&[(CEILING, ceiling)], "", "{}"), &[CEILING, "250ms"]);
        assert_refused(load(&[], &format!("# limits\n{CEILING}={ceiling}"), "{}"), &[".env:2", CEILING]);
    }
    for ceiling in ["null", "0", "true", "[1]", "\"5m\""] {
        let config = format!("{{\n\"maxDeadlineSeconds\": {ceiling}}}");
        assert_refused(load(&[(CEILING, "1")], "", &config), &["config.json:2: maxDeadlineSeconds"]);
    }
}

#[test]
fn s10_a_misspelt_setting_stops_the_start() {
    for name in
        ["SKILLSCRIPT_MAX_DEADLINE", "SKILSCRIPT_MAX_DEADLINE_SECONDS", "skillscript_max_deadline_seconds"]
    {
        assert_refused(load(&[(name, "1")], "", "{}"), &[name, &format!("did you mean {CEILING}?")]);
    }
    assert_refused(load(&[], "SECURED_MODE=true", "{}"), &["did you mean SKILLSCRIPT_SECURED_MODE?"]);
    assert_refused(load(&[], "", r#"{"maxDeadlineSecs": 1}"#), &["did you mean maxDeadlineSeconds?"]);
    assert_refused(load(&[], "", r#"{"dashboard": {"prot": 1}}"#), &["dashboard.prot", "dashboard.port"]);
    assert_refused(load(&[], "", r#"{"port": 1}"#), &["did you mean dashboard.port?"]);
}

#[test]
fn s10_a_repeated_setting_stops_the_start() {
    assert_refused(load(&[], &format!("{CEILING}=1\n\n{CEILING}=9"), "{}"), &[".env:3", "line 1"]);
    let config = "{\"maxDeadlineSeconds\": 1,\n\"maxDeadlineSeconds\": 9}";
    assert_refused(load(&[], "", config), &["config.json:2", "set twice"]);
}

#[test]
fn s10_a_switch_never_falls_to_its_looser_side() {
    assert_refused(load(&[("SKILLSCRIPT_SECURED_MODE", "1")], "", "{}"), &["true or false"]);
    assert!(load(&[], "SKILLSCRIPT_SECURED_MODE=True", "{}").unwrap().policy.secured);
    let settings =
        load(&[("SKILLSCRIPT_ENABLE_UNSAFE_SHELL", "1")], "", r#"{"enableUnsafeShell": true}"#).unwrap();
    assert!(!settings.policy.unsafe_shell);
    assert_eq!(settings.warnings.len(), 1);
}

#[test]
fn s10_a_named_config_file_must_exist() {
    let flags = Flags { config: Some("/no/such.json".into()), ..Flags::default() };
    assert_refused(Settings::load_with(Home::new("/no/home"), &flags, []), &["/no/such.json"]);
}

#[test]
fn broken_json_gets_its_place_and_cure() {
    assert_refused(load(&[], "", "{\"trustAgents\": false,\n}"), &["config.json:2:1", "remove the comma"]);
    assert_refused(load(&[], "", "{ // why\n}"), &["no comments"]);
    assert_refused(load(&[], "", "{“trustAgents”: false}"), &["straight double quotes"]);
    assert_refused(load(&[], "", "{\"maxDeadlineSeconds\": 0,5}"), &["decimal point"]);
    assert_refused(load(&[], "", ""), &["restore the file"]);
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let env_file = format!("\u{feff}\r\n  {CEILING} = \"2\"  \r\nexport SKILLSCRIPT_SECRET_PIN=a$b #ü\\n");
    let settings =
        load(&[], &env_file, "\u{feff}{\r\n\"_why\": \"${UNSET}\", \"guardTimeoutMs\": 90}").unwrap();
    assert_eq!(settings.ceiling, Some(Duration::from_secs(2)));
    assert_eq!(settings.guard_timeout, Duration::from_millis(90));
    assert_eq!(settings.environment.get("SKILLSCRIPT_SECRET_PIN"), Some("a$b #ü\\n"));
}

#[test]
fn variables_are_expanded_in_the_config_file() {
    let config = r#"{"skillsDir": "${SITE}/${x}", "dashboard": {"port": "${PORT}"}}"#;
    let settings = load(&[("PORT", "81")], "SITE=cell-4", config).unwrap();
    assert_eq!(settings.paths.skills, settings.home.root().join("cell-4/${x}"));
    assert_eq!(settings.http.port, 81);
    assert_refused(load(&[], "", config), &["skillsDir", "${SITE} is not set"]);
}

#[test]
fn an_empty_allowlist_variable_denies_what_the_config_file_allows() {
    let settings = load(&[("SKILLSCRIPT_SHELL_ALLOWLIST", "")], "", r#"{"shellAllowlist": ["rm"]}"#).unwrap();
    assert!(settings.policy.shell_allowlist.is_empty());
}

#[test]
fn s10_a_comment_after_a_value_is_found_and_a_real_hash_is_left() {
    let check = |line: &str| load(&[], &format!("\n{line}"), "{}").unwrap().environment.check_no_comments();
    for line in ["A=OFF # or 0", "A=OFF\t#or 0", "A=OFF# or 0", "A= # unset", "A=\"OFF\" # or \"0\""] {
        assert!(check(line).unwrap_err().place.ends_with(".env:2: A"), "{line}");
    }
    for line in ["A=\"OFF # or 0\"", "A='a # b'", "A=pass#word", "A=#ff0000", "A=plant/#"] {
        assert_eq!(check(line), Ok(()), "{line}");
    }
    let overridden = load(&[("A", "a # b")], "A=OFF # or 0", "{}").unwrap();
    assert_eq!(overridden.environment.check_no_comments(), Ok(()));
}

#[test]
fn a_credential_of_the_wrong_type_is_not_quoted() {
    let settings = load(&[], "", r#"{"fleet": {"url": "mqtt://broker", "password": 47114711}}"#).unwrap();
    let error = settings.section::<std::collections::HashMap<String, String>>("fleet").unwrap_err();
    assert_eq!(error.cause, "this must be text, in quotes");
}
