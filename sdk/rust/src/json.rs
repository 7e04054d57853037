//! JSON on its way in and out.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Data that a handler returns as JSON. From a tool it is structured output, and `T` gives the output schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

pub(crate) type Object = Map<String, Value>;

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|_| convert(serde_json::from_slice(json)?))
}

/// JSON Schema counts 2.0 as an integer, so the host lets it through. serde does not.
pub(crate) fn convert<T: DeserializeOwned>(mut value: Value) -> serde_json::Result<T> {
    each_scalar(&mut value, &mut |scalar| {
        let whole = scalar.as_f64().filter(|number| scalar.is_f64() && number.fract() == 0.0);
        if let Some(integer) = whole.and_then(|number| serde_json::Number::from_i128(number as i128)) {
            *scalar = integer.into();
        }
    });
    serde_json::from_value(value)
}

pub(crate) fn each_scalar(value: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_scalar(item, visit)),
        Value::Object(members) => members.values_mut().for_each(|member| each_scalar(member, visit)),
        scalar => visit(scalar),
    }
}

/// Takes the values as they are. `json!` would copy them.
pub(crate) fn object<const N: usize>(members: [(&str, Value); N]) -> Object {
    members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// As serde_json would, but it copies the stretches that need no escape whole, and finds them a block at a time.
pub(crate) fn write_string(json: &mut Vec<u8>, text: &str) {
    let needs_escape = |byte: u8| (byte == b'"') | (byte == b'\\') | (byte < b' ');
    json.push(b'"');
    let (text, mut copied) = (text.as_bytes(), 0);
    for (start, block) in (0..).step_by(32).zip(text.chunks(32)) {
        // With no early exit, this is a few vector instructions.
        if !block.iter().fold(false, |found, &byte| found | needs_escape(byte)) {
            continue;
        }
        json.extend_from_slice(&text[copied..start]);
        copied = start + block.len();
        for &byte in block {
            match byte {
                b'"' | b'\\' => json.extend_from_slice(&[b'\\', byte]),
                b'\n' => json.extend_from_slice(br"\n"),
                b'\r' => json.extend_from_slice(br"\r"),
                b'\t' => json.extend_from_slice(br"\t"),
                ..b' ' => json.extend_from_slice(format!(r"\u{byte:04x}").as_bytes()),
                _ => json.push(byte),
            }
        }
    }
    json.extend_from_slice(&text[copied..]);
    json.push(b'"');
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_string_reads_back_whatever_stands_wherever() {
        for (special, place) in
            ('\0'..='\u{100}').flat_map(|special| [0, 31, 32, 69].map(|place| (special, place)))
        {
            let mut text = "x".repeat(70);
            text.insert(place, special);
            let mut json = Vec::new();
            super::write_string(&mut json, &text);
            assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
        }
    }
}
