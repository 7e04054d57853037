//! RFC 6570's `{name}`, which stays within a segment, and `{+name}`.

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::json::Object;

/// Matching takes memory for each byte.
const MAX_MATCHED_BYTES: usize = 64 << 10;

/// A fixed URI is a template without variables.
pub(crate) struct Template {
    prefix: String,
    variables: Vec<Variable>,
}

struct Variable {
    name: String,
    spans_segments: bool,
    /// The literal text behind it.
    suffix: String,
}

impl Template {
    pub(crate) fn parse(template: &str) -> Option<Template> {
        let mut parts = template.split('{');
        let mut parsed = Template { prefix: parts.next()?.to_owned(), variables: Vec::new() };
        for part in parts {
            let (expression, suffix) = part.split_once('}')?;
            let name = expression.strip_prefix('+').unwrap_or(expression);
            let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            if !is_name || parsed.names().any(|other| other == name) {
                return None;
            }
            let spans_segments = name != expression;
            parsed.variables.push(Variable { name: name.into(), spans_segments, suffix: suffix.into() });
        }
        Some(parsed)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(|variable| variable.name.as_str())
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.variables.is_empty()
    }

    /// The variables' decoded values, if the URI fits. Earlier variables take as much as they can.
    pub(crate) fn capture(&self, uri: &str) -> Option<Object> {
        let text = uri.strip_prefix(&self.prefix).filter(|text| text.len() <= MAX_MATCHED_BYTES)?;
        // Backtracking would let a long URI stall the server. So work from the last variable to the first, and
        // note for each place where the variable would end if it started there.
        let mut ends: Vec<Vec<Option<usize>>> = Vec::new();
        for variable in self.variables.iter().rev() {
            let rest_fits = |at: usize| ends.last().map_or(at == text.len(), |next| next[at].is_some());
            let mut own = vec![None; text.len() + 1];
            for (start, c) in text.char_indices().rev() {
                let end = start + c.len_utf8();
                if variable.spans_segments || !matches!(c, '/' | '?' | '#') {
                    let may_end =
                        text[end..].starts_with(&variable.suffix) && rest_fits(end + variable.suffix.len());
                    own[start] = own[end].or(may_end.then_some(end));
                }
            }
            ends.push(own);
        }
        let (mut values, mut start) = (Object::new(), 0);
        for (variable, ends) in self.variables.iter().zip(ends.iter().rev()) {
            let end = ends[start]?;
            values
                .insert(variable.name.clone(), String::from_utf8_lossy(&unescape(&text[start..end])).into());
            start = end + variable.suffix.len();
        }
        (start == text.len()).then_some(values)
    }
}

/// The path that a `file:` URI names.
pub(crate) fn file_path(uri: &str) -> Option<PathBuf> {
    let rest = uri.strip_prefix("file:")?.split(['?', '#']).next()?;
    let path =
        rest.strip_prefix("//").map_or(Some(rest), |rest| rest.find('/').map(|slash| &rest[slash..]))?;
    Some(std::ffi::OsString::from_vec(unescape(path)).into())
}

fn unescape(text: &str) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let [first, tail @ ..] = rest {
        if let (b'%', [high, low, after @ ..]) = (first, tail)
            && let Some((high, low)) = digit(high).zip(digit(low))
        {
            bytes.push((high * 16 + low) as u8);
            rest = after;
        } else {
            bytes.push(*first);
            rest = tail;
        }
    }
    bytes
}
