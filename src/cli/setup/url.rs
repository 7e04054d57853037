//! Finds the parts of a URL of any scheme, by position. A URL library would refuse one that has variables or
//! several hosts in it, and would not give it back as it was written.

use std::ops::Range;

use crate::model::net::Target;

pub(super) struct Url<'a> {
    text: &'a str,
    /// In lower case, without a wrapper such as `jdbc:`.
    pub(super) scheme: String,
    pub(super) user: Option<Range<usize>>,
    pub(super) authority: Range<usize>,
    pub(super) path: Range<usize>,
    /// With the fragment.
    pub(super) query: Range<usize>,
}

impl<'a> Url<'a> {
    pub(super) fn split(text: &'a str) -> Option<Url<'a>> {
        let (scheme, rest) = text.split_once("://")?;
        let is_scheme = scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte));
        if !is_scheme || scheme.is_empty() || rest.contains(char::is_whitespace) {
            return None;
        }
        let next = |from: usize, ends: &[char]| text[from..].find(ends).map_or(text.len(), |at| from + at);
        let start = scheme.len() + "://".len();
        let path = next(start, &['/', '?', '#']);
        let query = next(path, &['?', '#']);
        let user = text[start..path].rfind('@').map(|at| start..start + at);
        // A password with a `/` that is not escaped would pass for a host and a path.
        if text[start..path].contains(':') && text[path..].contains('@') {
            return None;
        }
        Some(Url {
            text,
            scheme: scheme.rsplit(':').next().unwrap_or(scheme).to_ascii_lowercase(),
            authority: user.as_ref().map_or(start, |user| user.end + 1)..path,
            user,
            path: path..query,
            query: (query + 1).min(text.len())..text.len(),
        })
    }

    pub(super) fn part(&self, range: &Range<usize>) -> &'a str {
        &self.text[range.clone()]
    }

    /// A database's URL may name several.
    pub(super) fn hosts(&self) -> impl Iterator<Item = (Target, Option<u16>)> {
        let authority = self.part(&self.authority);
        authority.split(';').next().unwrap_or(authority).split(',').filter_map(Target::with_port)
    }

    pub(super) fn is_web(&self) -> bool {
        matches!(self.scheme.trim_start_matches("git+"), "http" | "https" | "ws" | "wss")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::props::*;

    proptest! {
        #![proptest_config(cases(256))]

        #[test]
        fn a_url_gives_back_its_parts(
            user in "([a-zé]{1,3}(:[a-z@%]{1,3})?)?",
            authority in "[a-z]{1,3}(:[0-9]{2})?(,[a-z]{1,3})?",
            path in "(/[a-zé:]{0,3}){0,2}",
            query in "[a-z=&/?]{0,5}",
        ) {
            let text = format!("jdbc:PG://{user}{}{authority}{path}?{query}", if user.is_empty() { "" } else { "@" });
            let url = Url::split(&text).unwrap();
            let parts = [&url.user.clone().unwrap_or_default(), &url.authority, &url.path, &url.query];
            prop_assert_eq!(parts.map(|range| url.part(range)), [&user, &authority, &path, &query]);
            prop_assert_eq!(url.scheme, "pg");
        }
    }
}
