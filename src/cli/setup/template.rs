//! A config's string as it is written, in parts: what `config::vars` would fill in, and the rest.

use crate::config::vars::closing_brace;

/// Stands for a value that is not known. No config's string can hold it.
pub(super) const UNKNOWN: &str = "\0";

pub(super) enum Piece {
    Literal(String),
    /// A `~` at the start.
    Home,
    /// The default is as written.
    Variable {
        name: String,
        default: Option<String>,
    },
}

pub(super) fn escape(literal: &str) -> String {
    literal.replace("${", "$${")
}

pub(super) fn reference(name: &str) -> String {
    format!("${{{name}}}")
}

pub(super) fn pieces(text: &str) -> Vec<Piece> {
    let (mut pieces, mut literal, mut rest) = (Vec::new(), String::new(), text);
    if rest == "~" || rest.starts_with("~/") {
        pieces.push(Piece::Home);
        rest = &rest[1..];
    }
    while let Some((before, after)) = rest.split_once("${") {
        literal += before;
        rest = after;
        match closing_brace(after) {
            _ if before.ends_with('$') => literal.push('{'),
            None => literal += "${",
            Some(end) => {
                let (name, default) = match after[..end].split_once(":-") {
                    Some((name, default)) => (name, Some(default.to_owned())),
                    None => (&after[..end], None),
                };
                pieces.push(Piece::Literal(std::mem::take(&mut literal)));
                pieces.push(Piece::Variable { name: name.to_owned(), default });
                rest = &after[end + 1..];
            }
        }
    }
    pieces.push(Piece::Literal(literal + rest));
    pieces
}

impl Piece {
    pub(super) fn written(&self) -> String {
        match self {
            Piece::Literal(text) => escape(text),
            Piece::Home => "~".to_owned(),
            Piece::Variable { name, default: None } => reference(name),
            Piece::Variable { name, default: Some(default) } => reference(&format!("{name}:-{default}")),
        }
    }
}

/// Puts what `change` makes of each variable's name and default in its place.
pub(super) fn rewrite(text: &str, change: &mut dyn FnMut(String, Option<String>) -> Piece) -> String {
    let mut rewritten = String::new();
    for piece in pieces(text) {
        rewritten += &match piece {
            Piece::Variable { name, default } => {
                let default = default.map(|default| rewrite(&default, change));
                change(name, default).written()
            }
            other => other.written(),
        };
    }
    rewritten
}

/// The variables that `text` takes from the environment, each with whether it must be set.
pub(super) fn variables(text: &str) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    rewrite(text, &mut |name, default| {
        let is_built_in =
            name.starts_with("workspace") || matches!(&*name, "userHome" | "HOME" | "pathSeparator" | "/");
        if !is_built_in {
            found.push((name.trim_start_matches("env:").to_owned(), default.is_none()));
        }
        Piece::Variable { name, default }
    });
    found
}

/// Any label, as the name of a variable.
pub(super) fn variable_name(label: &str) -> String {
    crate::model::names::to_server_name(&label.replace('-', "_")).to_uppercase()
}
