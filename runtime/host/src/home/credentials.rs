//! Finds what the settings take as a credential, so that it reaches no child process and no record.
//!
//! The engine's [`Environment`](skillrt_engine::Environment) does the masking, for runs and for `monitor` alike.

use std::collections::BTreeSet;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use crate::home::settings::{Environment, JsonFile, Settings, is_comment, variables_in};

/// Settings whose value is a credential wherever they stand.
pub(crate) const KEYS: [&str; 6] = [
    "password",
    "authToken",
    "hmacSecret",
    "dashboardAuthToken",
    "eventIngressAuthToken",
    "approvalPasscode",
];
/// Objects whose keys the operator chooses, so that only a key's name shows what it holds.
const FREE_FORM: [&str; 3] = ["headers", "defaultHeaders", "env"];
const TELLING_PARTS: [&str; 7] =
    ["password", "passwd", "passcode", "passphrase", "secret", "credential", "authorization"];
const TELLING_ENDS: [&str; 8] = ["token", "apikey", "cookie", "_key", "_auth", "_pass", "_pwd", "_pat"];
/// A name that ends so only says where a credential is.
const HARMLESS_ENDS: [&str; 6] = ["file", "path", "dir", "url", "name", "_id"];
/// Every program needs these, and none is a secret, even where a credential is built from it.
const ORDINARY_VARIABLES: [&str; 3] = ["HOME", "USER", "PATH"];
/// Another variable with a credential's value is a copy of it, unless that is short enough to be chance.
const SHORTEST_COPY_BYTES: usize = 8;

/// The credentials of one home.
#[derive(Default)]
pub(crate) struct Credentials {
    values: BTreeSet<String>,
    /// The variables that hold them.
    variables: BTreeSet<String>,
}

impl Credentials {
    /// Those of the settings and of `connectors`, whether or not their entries can be used.
    pub(crate) fn of(settings: &Settings, connectors: &JsonFile) -> Self {
        let mut finder = Finder { found: Self::default(), environment: &settings.environment };
        finder.walk(&settings.file().to_value(), false);
        finder.walk(&connectors.to_value(), false);
        let http = &settings.http;
        for token in [&http.dashboard_token, &http.event_token, &http.approval_passcode].into_iter().flatten()
        {
            finder.add(token);
        }
        finder.add_from_urls("${OLLAMA_BASE_URL}");
        finder.found
    }

    /// The variables that a child process may inherit.
    pub(crate) fn others<'a>(&self, all: &'a Environment) -> impl Iterator<Item = (&'a str, &'a str)> {
        all.iter().filter(|(name, value)| !self.is_held_by(name, value))
    }

    /// Whether this variable must be kept from child processes.
    pub(crate) fn is_held_by(&self, name: &str, value: &str) -> bool {
        let is_copy = value.len() >= SHORTEST_COPY_BYTES && self.values.contains(value);
        // The engine needs skills' secrets, and keeps them from children itself.
        let is_exempt = name.starts_with("SKILLSCRIPT_SECRET_") || ORDINARY_VARIABLES.contains(&name);
        (is_copy || self.variables.contains(name)) && !is_exempt
    }

    /// What a run's children inherit, and what is masked in all that comes back.
    pub(crate) fn for_engine(&self, all: &Environment) -> skillrt_engine::Environment {
        self.others(all)
            .collect::<skillrt_engine::Environment>()
            .with_credentials(self.values.iter().cloned())
    }
}

struct Finder<'a> {
    found: Credentials,
    environment: &'a Environment,
}

impl Finder<'_> {
    fn walk(&mut self, value: &Value, is_free_form: bool) {
        match value {
            Value::Object(members) => {
                for (key, member) in members.iter().filter(|(key, _)| !is_comment(key)) {
                    match member {
                        Value::String(name) if key == "authTokenEnvVar" => {
                            let name = self.environment.expand(name).unwrap_or_default();
                            self.add_written(&format!("${{{name}}}"));
                            self.add_variable(&name);
                        }
                        Value::String(text)
                            if KEYS.contains(&key.as_str())
                                || (self.is_credential(key, text)
                                    && (is_free_form || text.contains("${"))) =>
                        {
                            self.add_written(text);
                        }
                        _ => self.walk(member, FREE_FORM.contains(&key.as_str())),
                    }
                }
            }
            Value::Array(items) => {
                items.iter().for_each(|item| self.walk(item, false));
                self.add_from_arguments(items.iter().filter_map(Value::as_str));
            }
            Value::String(text) => {
                for name in variables_in(text) {
                    if self.is_credential(name, &format!("${{{name}}}")) {
                        self.add_variable(name);
                    }
                }
                self.add_from_urls(text);
            }
            _ => {}
        }
    }

    /// Whether `name` shows that what is `written` for it is a credential, and that is not just the path of one.
    fn is_credential(&self, name: &str, written: &str) -> bool {
        is_telling(name) && !self.environment.expand(written).is_ok_and(|value| is_path(&value))
    }

    /// As in `--token VALUE` and `--token=VALUE`.
    fn add_from_arguments<'a>(&mut self, mut arguments: impl Iterator<Item = &'a str>) {
        while let Some(argument) = arguments.next() {
            let (flag, value) =
                argument.split_once('=').map_or((argument, None), |(flag, it)| (flag, Some(it)));
            if flag.starts_with("--") && is_telling(flag) {
                let value = value.or_else(|| arguments.next()).filter(|value| !value.starts_with('-'));
                if let Some(value) = value.filter(|value| self.is_credential(flag, value)) {
                    self.add_written(value);
                }
            }
        }
    }

    /// Takes a whole setting as a credential, as it is written.
    fn add_written(&mut self, written: &str) {
        variables_in(written).for_each(|name| self.add_variable(name));
        let Ok(text) = self.environment.expand(written) else { return };
        let is_scheme =
            |word: &str| ["bearer", "basic", "token"].iter().any(|it| word.eq_ignore_ascii_case(it));
        self.add(
            text.split_once(' ').filter(|(scheme, _)| is_scheme(scheme)).map_or(&*text, |(_, rest)| rest),
        );
    }

    fn add_variable(&mut self, name: &str) {
        let Some(value) = self.environment.get(name).filter(|_| !ORDINARY_VARIABLES.contains(&name)) else {
            return;
        };
        self.found.variables.insert(name.to_owned());
        self.add(value);
        // Beside its name, even a short one is unmistakable.
        if !value.is_empty() && value.len() < SHORTEST_COPY_BYTES {
            self.add(&format!("{name}={value}"));
        }
    }

    /// Takes the password of a URL, and the telling parts of its query.
    fn add_from_urls(&mut self, written: &str) {
        let Ok(text) = self.environment.expand(written) else { return };
        let Some((_, rest)) = text.split_once("://") else { return };
        let login = rest.split('/').next().and_then(|authority| authority.rsplit_once('@')).map(|it| it.0);
        let pairs = rest.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
        let in_query = pairs.filter(|(name, _)| is_telling(name)).map(|(_, value)| value);
        let password = login.map(|login| login.split_once(':').map_or(login, |(_, password)| password));
        for secret in in_query.chain(password).filter(|secret| !secret.is_empty()) {
            self.add(secret);
            let holds_it = |name: &&str| self.environment.get(name).is_some_and(|it| it.contains(secret));
            self.found.variables.extend(variables_in(written).filter(holds_it).map(str::to_owned));
        }
        if let Some(login) = login {
            self.add(&format!("{login}@"));
            self.add(&BASE64_STANDARD.encode(login));
        }
    }

    fn add(&mut self, value: &str) {
        self.found.values.extend(Some(value.trim().to_owned()).filter(|value| !value.is_empty()));
    }
}

/// Whether the name of a variable, a header or a flag shows that its value is a credential.
fn is_telling(name: &str) -> bool {
    let name = format!("_{}", name.to_ascii_lowercase().replace('-', "_"));
    let tells = TELLING_PARTS.iter().any(|part| name.contains(part))
        || TELLING_ENDS.iter().any(|end| name.ends_with(end));
    // `PWD` is the working directory.
    tells && name != "_pwd" && !HARMLESS_ENDS.iter().any(|end| name.ends_with(end))
}

/// A key in base 64 may start with a slash too, but it leads into no folder of this machine.
fn is_path(value: &str) -> bool {
    let is_folder = |folder: &Path| folder.parent().is_some() && folder.is_dir();
    ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || (value.starts_with('/')
            && (Path::new(value).is_file() || Path::new(value).ancestors().any(is_folder)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::home::Home;
    use crate::home::settings::Flags;

    #[test]
    fn every_way_of_giving_a_credential_is_found_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let (home, path) = (Home::new(folder.path()), folder.path().join("connectors.json"));
        let connectors = json!({
            "rest": { "baseUrl": "https://me:${A}@${HOST}/v1?api_key=in-query-1&page=everything", "authTokenEnvVar": "B",
                      "headers": { "Authorization": "Bearer ${C}", "Accept": "application/json" } },
            "mcp": { "args": ["--token", "in-arguments-1", "--root", "/srv/maps-2"],
                     "env": { "PGPASSWORD": "literal-1", "X": "${DB_SECRET}", "SITE": "${SITE}", "KEY_FILE": "/etc/key-1" } },
            "mqtt": { "password": "${SHORT}", "payload": { "key": "brightness" } },
        });
        std::fs::write(&path, connectors.to_string()).unwrap();
        let variables = "A=in-url-1\nB=by-name-1\nC=in-header-1\nDB_SECRET=by-telling-1\nSHORT=42\nCOPY=literal-1\n\
                         HOST=wms.local\nSITE=cell-4-north\nSKILLSCRIPT_DASHBOARD_AUTH_TOKEN=front-door-1";
        std::fs::write(home.env_file(), variables).unwrap();
        let settings = Settings::load_with(home, &Flags::default(), []).unwrap();
        let credentials = Credentials::of(&settings, &JsonFile::load(&path, true).unwrap());

        assert_eq!(
            credentials.others(&settings.environment).map(|it| it.0).collect::<Vec<_>>(),
            ["HOST", "SITE"]
        );
        let masked = |text: &str| credentials.for_engine(&settings.environment).masked(text.to_owned());
        let secrets =
            "in-url-1 in-query-1 by-name-1 in-header-1 in-arguments-1 literal-1 by-telling-1 front-door-1";
        for secret in secrets.split(' ').chain(["SHORT=42"]) {
            assert_eq!(masked(secret), "[removed]", "{secret}");
        }
        let honest =
            "42 1.42 application/json everything /srv/maps-2 /etc/key-1 cell-4-north brightness wms.local";
        assert_eq!(masked(honest), honest);
    }

    #[test]
    fn a_path_is_no_credential_and_nor_are_the_variables_that_every_program_needs() {
        let folder = tempfile::tempdir().unwrap();
        let (home, path) = (Home::new(folder.path()), folder.path().join("connectors.json"));
        let connectors = json!({ "mcp": { "args": ["--credentials", "./cloud-1.json"], "env": {
            "GOOGLE_APPLICATION_CREDENTIALS": "${HOME}/key.json", "A": "${CLOUD_CREDENTIALS}",
            "AUTHORIZATION": "${USER}:${PW}", "AWS_SECRET": "/k7Mdeng/bPxRfiCY1",
        } } });
        std::fs::write(&path, connectors.to_string()).unwrap();
        let root = folder.path().display();
        let variables =
            format!("HOME={root}\nUSER=operator-1\nPW=hidden-1234\nCLOUD_CREDENTIALS={root}/b.json");
        std::fs::write(home.env_file(), variables).unwrap();
        let settings = Settings::load_with(home, &Flags::default(), []).unwrap();
        let credentials = Credentials::of(&settings, &JsonFile::load(&path, true).unwrap());

        let inherited: BTreeSet<_> = credentials.others(&settings.environment).map(|it| it.0).collect();
        assert_eq!(inherited, ["CLOUD_CREDENTIALS", "HOME", "USER"].into());
        let masked = |text: &str| credentials.for_engine(&settings.environment).masked(text.to_owned());
        let honest = format!("{root}/key.json {root}/b.json ./cloud-1.json operator-1");
        assert_eq!(masked(&honest), honest);
        assert_eq!(masked("hidden-1234 /k7Mdeng/bPxRfiCY1"), "[removed] [removed]");
    }
}
