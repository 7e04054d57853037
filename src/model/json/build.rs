//! Composing JSON from pieces that are already JSON.

use std::borrow::Borrow;

use super::Json;

/// An object under construction. Members keep the order in which they are added.
pub(crate) struct Object(Vec<u8>);

impl Object {
    pub(crate) fn new() -> Object {
        let mut text = Vec::with_capacity(128);
        text.push(b'{');
        Object(text)
    }

    pub(crate) fn member(mut self, key: &str, value: &Json) -> Object {
        self.open_member(key);
        self.0.extend_from_slice(value.bytes());
        self
    }

    pub(crate) fn optional(self, key: &str, value: Option<&Json>) -> Object {
        match value {
            Some(value) => self.member(key, value),
            None => self,
        }
    }

    pub(crate) fn text(mut self, key: &str, value: &str) -> Object {
        self.open_member(key);
        write_string(&mut self.0, value);
        self
    }

    /// Adds a string member unless it is empty.
    pub(crate) fn nonempty_text(self, key: &str, value: &str) -> Object {
        if value.is_empty() { self } else { self.text(key, value) }
    }

    pub(crate) fn build(mut self) -> Json {
        self.0.push(b'}');
        Json(self.0.into())
    }

    fn open_member(&mut self, key: &str) {
        if self.0.len() > 1 {
            self.0.push(b',');
        }
        write_string(&mut self.0, key);
        self.0.push(b':');
    }
}

impl Json {
    pub(crate) fn string(value: &str) -> Json {
        let mut text = Vec::with_capacity(value.len() + 2);
        write_string(&mut text, value);
        Json(text.into())
    }

    /// A number; `null` for NaN and the infinities. Whole floats are written without a fraction.
    pub(crate) fn number(value: f64) -> Json {
        if value.is_finite() { Json(value.to_string().into()) } else { Json::NULL }
    }

    pub(crate) fn array(items: impl IntoIterator<Item = impl Borrow<Json>>) -> Json {
        let mut text = vec![b'['];
        for item in items {
            if text.len() > 1 {
                text.push(b',');
            }
            text.extend_from_slice(item.borrow().bytes());
        }
        text.push(b']');
        Json(text.into())
    }
}

fn write_string(out: &mut Vec<u8>, value: &str) {
    out.push(b'"');
    write_escaped(out, value);
    out.push(b'"');
}

/// Writes the inside of a JSON string, so that one string can be written in pieces.
pub(crate) fn write_escaped(out: &mut Vec<u8>, value: &str) {
    struct Unquoted;
    impl serde_json::ser::Formatter for Unquoted {
        fn begin_string<W: ?Sized + std::io::Write>(&mut self, _: &mut W) -> std::io::Result<()> {
            Ok(())
        }
        fn end_string<W: ?Sized + std::io::Write>(&mut self, _: &mut W) -> std::io::Result<()> {
            Ok(())
        }
    }
    // Writing a string to a vector cannot fail.
    let _ = serde::Serialize::serialize(value, &mut serde_json::Serializer::with_formatter(out, Unquoted));
}
