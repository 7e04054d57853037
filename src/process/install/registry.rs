//! The user's settings for a registry, as an installer gets them.
//!
//! They come from the host's environment and the user's own files. A project's files are the tool's to write, so
//! they never decide what an install may reach.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use toml::de::{DeTable, DeValue};

use crate::config::ServerConfig;
use crate::model::names::Globs;
use crate::model::net::NetRule;

pub(super) const NETRC: &str = "netrc";

#[derive(Default)]
pub(super) struct Registry {
    /// Network grants.
    pub(super) hosts: Vec<String>,
    /// Certificates and the like.
    pub(super) readable: Vec<PathBuf>,
    variables: Vec<(String, String)>,
    /// For the settings folder.
    files: Vec<(&'static str, String)>,
}

impl Registry {
    pub(super) fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        let name = name.into();
        self.variables.retain(|(other, _)| *other != name);
        self.variables.push((name, value.into()));
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn variables(&self, with_credentials: bool) -> impl Iterator<Item = (&str, &str)> {
        let is_secret = |name: &str, value: &str| {
            let name = name.to_lowercase();
            ["auth", "token", "password", "username", "key"].iter().any(|sign| name.contains(sign))
                || without_credentials(value) != value
        };
        let all = self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        all.filter(move |(name, value)| with_credentials || !is_secret(name, value))
    }

    /// Lets the install reach each URL in `text`.
    pub(super) fn allow(&mut self, text: &str) {
        for (at, _) in text.match_indices("://") {
            let Some(scheme) = ["https", "http"].into_iter().find(|scheme| text[..at].ends_with(scheme))
            else {
                continue;
            };
            let authority = text[at + 3..].split(['/', ',', '|', ' ', '\n', '"', '?', '#']).next();
            let host = authority.and_then(|authority| authority.rsplit('@').next()).unwrap_or_default();
            let grant = format!("{scheme}://{host}");
            if grant.parse::<NetRule>().is_ok() && !self.hosts.contains(&grant) {
                self.hosts.push(grant);
            }
        }
    }

    /// Lets the install read `path`, if it is an absolute one.
    pub(super) fn allow_file(&mut self, path: &str) {
        self.readable.extend(Some(PathBuf::from(path)).filter(|path| path.is_absolute()));
    }

    pub(super) fn add_file(&mut self, name: &'static str, text: String) {
        self.files.push((name, text));
    }

    /// Passes on the user's logins for the hosts allowed so far, and no others.
    pub(super) fn add_netrc(&mut self) {
        let text = user_file("NETRC", ".netrc").map(text_of).unwrap_or_default();
        let is_allowed =
            |machine: &str| self.hosts.iter().any(|host| host.split(['/', ':']).nth(3) == Some(machine));
        let (mut kept, mut is_wanted, mut words) = (String::new(), false, text.split_whitespace());
        while let Some(key) = words.next() {
            let value = if key == "default" { "" } else { words.next().unwrap_or_default() };
            if key == "machine" || key == "default" {
                is_wanted = is_allowed(value);
            }
            if is_wanted && ["machine", "login", "password"].contains(&key) {
                kept += &format!("{key} {value}\n");
            }
        }
        self.add_file(NETRC, kept);
    }

    pub(super) fn write_files(&self, folder: &Path) -> io::Result<()> {
        self.files.iter().try_for_each(|(name, text)| {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, text)
        })
    }
}

/// The host's variables with these names, other than its own secrets.
pub(super) fn host_variables(config: &ServerConfig, globs: &[&str]) -> Vec<(String, String)> {
    let globs = Globs::new(globs);
    let all = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut wanted: Vec<_> = all
        .filter(|(name, value)| {
            !value.is_empty() && globs.matches(name) && !config.surroundings.secret_variables.contains(name)
        })
        .collect();
    wanted.sort();
    wanted
}

/// The path in `variable`, or else the one in the home folder.
pub(super) fn user_file(variable: &str, in_home: &str) -> Option<PathBuf> {
    let chosen = env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(env::home_dir()?.join(in_home)))
}

pub(super) fn text_of(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

/// The `key = value` lines of an INI file.
pub(super) fn ini_values(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text
        .lines()
        .filter(|line| !line.trim().starts_with(['#', ';']))
        .filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.trim(), value.trim().trim_matches(['"', '\''])))
}

/// Each string and boolean of a TOML file, by its dotted key. The items of a list share the list's key.
pub(super) fn toml_values(text: &str) -> Vec<(String, String)> {
    fn collect(key: &str, value: &DeValue<'_>, found: &mut Vec<(String, String)>) {
        match value {
            DeValue::String(text) => found.push((key[1..].to_owned(), text.to_string())),
            DeValue::Boolean(flag) => found.push((key[1..].to_owned(), flag.to_string())),
            DeValue::Array(items) => items.iter().for_each(|item| collect(key, item.get_ref(), found)),
            DeValue::Table(entries) => entries.iter().for_each(|(name, value)| {
                collect(&format!("{key}.{}", name.get_ref()), value.get_ref(), found)
            }),
            _ => {}
        }
    }
    let mut found = Vec::new();
    if let Ok(root) = DeTable::parse(text) {
        collect("", &DeValue::Table(root.into_inner()), &mut found);
    }
    found
}

pub(super) fn toml_value(text: &str, key: &str) -> Option<String> {
    toml_values(text).into_iter().find(|(other, _)| other == key).map(|(_, value)| value)
}

/// `text` without the user and password of any URL in it.
pub(super) fn without_credentials(text: &str) -> String {
    let parts = text.split("://").enumerate().map(|(at, part)| {
        let authority = part.split(['/', ' ']).next().filter(|_| at > 0);
        &part[authority.and_then(|authority| authority.rfind('@')).map_or(0, |end| end + 1)..]
    });
    parts.collect::<Vec<_>>().join("://")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::props::*;

    #[test]
    fn urls_become_grants_and_their_passwords_stay_with_the_download() {
        let mut registry = Registry::default();
        let list = "https://me:pw@a.test/simple,sparse+http://b.test:8080|file:///c,direct";
        registry.allow(list);
        assert_eq!(registry.hosts, ["https://a.test", "http://b.test:8080"]);
        registry.set("INDEX", list);
        registry.set("npm_config_//a.test/:_authToken", "secret");
        registry.set("npm_config_registry", "https://a.test/@scope");
        assert_eq!(registry.variables(true).count(), 3);
        assert_eq!(
            registry.variables(false).collect::<Vec<_>>(),
            [("npm_config_registry", "https://a.test/@scope")]
        );
    }

    proptest! {
        #![proptest_config(cases(256))]

        #[test]
        fn a_url_is_granted_and_shown_without_its_login(
            scheme in "https?",
            login in "([a-z]{1,3}(:[a-z0-9%@:]{1,6})?@)?",
            host in r"[a-z]{1,3}\.test(:81)?",
            path in "(/[a@/]{0,5})?",
        ) {
            let (url, mut registry) = (format!("{scheme}://{login}{host}{path}"), Registry::default());
            prop_assert_eq!(without_credentials(&url), format!("{scheme}://{host}{path}"));
            registry.allow(&format!("{url} {url},direct"));
            prop_assert_eq!(registry.hosts, [format!("{scheme}://{host}")]);
        }

        #[test]
        fn ini_values_are_read_back(
            pairs in some(("[a@:/_]{1,5}", "[a=#;/]{0,5}"), 4),
            line in r#"([;#] ?a=b\n|\[a\]\n)? ?K ?= ?(V|"V"|'V')\r?\n"#,
        ) {
            let lines = pairs.iter().map(|(key, value)| line.replace('K', key).replace('V', value));
            let text: String = lines.collect();
            let found = ini_values(&text).map(|(key, value)| (key.to_owned(), value.to_owned()));
            prop_assert_eq!(found.collect::<Vec<_>>(), pairs);
        }
    }
}
