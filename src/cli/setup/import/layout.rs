//! TOML's values and comments, laid out for reading.

use crate::cli::stderr::printable;

const WIDTH: usize = 100;

/// On one line. JSON's escapes are all TOML's too.
pub(super) fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

pub(super) fn list(items: &[String]) -> String {
    let line = format!("[{}]", items.join(", "));
    if line.len() < WIDTH || items.len() == 1 {
        line
    } else {
        format!("[\n    {},\n]", items.join(",\n    "))
    }
}

pub(super) fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

pub(super) fn comment(text: &str) -> String {
    wrap(text, "# ", "# ")
}

pub(super) fn wrap(text: &str, first: &str, further: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in one_line(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{further}{word}")),
            None => lines.push(format!("{first}{word}")),
        }
    }
    lines.join("\n") + "\n"
}
