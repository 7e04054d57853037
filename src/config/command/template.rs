//! The words of `exec`, and the placeholders in them.

use super::Mistake;
use crate::model::Json;
use crate::model::names::{did_you_mean, is_plain};

pub(crate) enum Word {
    Literal(String),
    /// Has at least one placeholder.
    Pattern(Vec<Piece>),
    /// `{input?text}`: the text, if the input is true.
    Switch {
        input: String,
        text: String,
    },
}

pub(crate) enum Piece {
    /// Never empty.
    Text(String),
    Input(String),
}

const BRACES: &str = "for a literal brace, write `{{` or `}}`";

/// Makes `text` stand for itself.
pub(super) fn escape(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

pub(super) fn parse(exec: &[String], schema: &Json) -> Result<Vec<Word>, Mistake> {
    if exec.is_empty() {
        return Err(Mistake::new("exec", None, "`exec` must be a list that starts with a program"));
    }
    let properties = schema.get("properties").unwrap_or(Json::EMPTY_OBJECT);
    let checked = |(position, written): (usize, &String)| {
        let mistake = |message: &str| Mistake::new("exec", Some(position), message);
        let word = word(written).ok_or_else(|| {
            mistake(&format!("word {} of `exec` has a brace that is not part of a placeholder", position + 1))
                .with_hint(BRACES)
        })?;
        if position == 0 && !matches!(word, Word::Literal(_)) {
            return Err(mistake("the program in `exec` cannot have a placeholder").with_hint(
                "`exec` is a list of the program and each argument, such as [\"rg\", \"--\", \"{pattern}\"]",
            ));
        }
        if let Some(name) = word.inputs().into_iter().find(|name| properties.get(name).is_none()) {
            let known: Vec<_> = properties.members().map(|(name, _)| name).collect();
            let suggestion = did_you_mean(name, known.iter().map(AsRef::as_ref));
            return Err(mistake(&format!("`{{{name}}}` in `exec` names no input{suggestion}"))
                .with_hint(format!("declare it in `input`; {BRACES}")));
        }
        if let Word::Switch { input, .. } = &word
            && properties
                .get(input)
                .and_then(|one| one.get_text("type"))
                .is_some_and(|kind| kind != "boolean")
        {
            return Err(mistake(&format!("`{{{input}?...}}` in `exec` needs `{input}` to be a boolean")));
        }
        Ok(word)
    };
    exec.iter().enumerate().map(checked).collect()
}

/// `None` if a brace is out of place.
fn word(written: &str) -> Option<Word> {
    let inside = written.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    if let Some((input, text)) = inside.and_then(|inside| inside.split_once('?'))
        && is_plain(input)
        && !text.contains(['{', '}'])
    {
        return Some(Word::Switch { input: input.to_owned(), text: text.to_owned() });
    }

    let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), written);
    while let Some(at) = rest.find(['{', '}']) {
        text += &rest[..at];
        let (brace, after) = rest[at..].split_at(1);
        if let Some(after) = after.strip_prefix(brace) {
            text += brace;
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').filter(|(name, _)| brace == "{" && is_plain(name))?;
        pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
        pieces.push(Piece::Input(name.to_owned()));
        rest = after;
    }
    text += rest;
    if pieces.is_empty() {
        return Some(Word::Literal(text));
    }
    pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
    Some(Word::Pattern(pieces))
}

impl Word {
    fn inputs(&self) -> Vec<&str> {
        match self {
            Word::Literal(_) => Vec::new(),
            Word::Switch { input, .. } => vec![input],
            Word::Pattern(pieces) => pieces.iter().filter_map(Piece::input).collect(),
        }
    }
}

impl Piece {
    pub(crate) fn input(&self) -> Option<&str> {
        match self {
            Piece::Text(_) => None,
            Piece::Input(name) => Some(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::props::*;

    fn written(word: &Word) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => escape(text),
            Piece::Input(name) => format!("{{{name}}}"),
        };
        match word {
            Word::Literal(text) => escape(text),
            Word::Pattern(pieces) => pieces.iter().map(piece).collect(),
            Word::Switch { input, text } => format!("{{{input}?{text}}}"),
        }
    }

    proptest! {
        #![proptest_config(cases(256))]

        #[test]
        fn a_word_that_is_accepted_is_read_without_loss(text in r"(a|é|\?|\{|\}|\{a\}|\{\{|\}\}){0,6}") {
            if let Some(word) = word(&text) {
                prop_assert_eq!(written(&word), text);
            }
        }

        #[test]
        fn escaped_text_stands_for_itself(before in "[a{}?é]{0,6}", after in "[a{}?é]{0,6}") {
            prop_assert!(matches!(word(&escape(&before)), Some(Word::Literal(text)) if text == before));
            let around = word(&format!("{}{{name}}{}", escape(&before), escape(&after))).unwrap();
            prop_assert_eq!(around.inputs(), ["name"]);
        }
    }
}
