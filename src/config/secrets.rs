//! Which values in a config are secrets.

use percent_encoding::percent_decode_str;

use super::{HostConfig, Launch};

/// Anything shorter would be found in ordinary words.
pub(super) const SHORTEST_SECRET: usize = 8;
const TELLING_WORDS: [&str; 8] =
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "AUTH", "CREDENTIALS"];

impl HostConfig {
    /// The values that no log may show.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let tokens = self.http.principals.iter().filter_map(|principal| principal.token.clone().ok());
        let mut secrets: Vec<String> = tokens.collect();
        for endpoint in self.endpoints() {
            secrets.extend(endpoint.credentials().map(str::to_owned).chain(passwords_in(&endpoint.url)));
        }
        // A server may be given any of the host's own variables.
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let given = self.servers.iter().flat_map(|server| &server.env).chain(&self.secrets_file.values);
        for (name, value) in given.cloned().chain(inherited) {
            secrets.extend(passwords_in(&value));
            // Such as the place of a key file.
            let is_path = value.starts_with('/') && std::path::Path::new(&value).exists();
            if !is_path && names_secret(&name) {
                // The log takes one line at a time.
                secrets.extend(value.lines().map(|line| line.trim().to_owned()));
            }
        }
        for server in &self.servers {
            secrets.extend(of_headers(&server.headers).map(str::to_owned));
            if let Launch::Remote(url) = &server.launch {
                secrets.extend(passwords_in(url));
            }
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets
    }
}

fn names_secret(name: &str) -> bool {
    name.to_uppercase().split(['_', '-']).any(|word| TELLING_WORDS.iter().any(|end| word.ends_with(end)))
}

/// Without a scheme such as `Bearer`.
pub(super) fn of_headers(headers: &[(String, String)]) -> impl Iterator<Item = &str> {
    headers.iter().filter_map(|(_, value)| value.split_whitespace().last())
}

/// As it is written, and decoded.
fn passwords_in(url: &str) -> Vec<String> {
    let password =
        || Some(url.split_once("://")?.1.split('/').next()?.rsplit_once('@')?.0.split_once(':')?.1);
    let forms = |written: &str| [written.to_owned(), percent_decode_str(written).decode_utf8_lossy().into()];
    password().into_iter().flat_map(forms).collect()
}
