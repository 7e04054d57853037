//! Checks arguments against a tool's JSON Schema.

mod explain;
mod shape;

use std::fmt;

use jsonschema::Validator;
use jsonschema::json::JsonText;
use serde_json::Value;

use self::shape::Shape;
use super::limits::{KIB, MAX_SCHEMA, Size};
use super::names::clip;
use super::{Error, ErrorKind, Json};

/// Beyond this size only the first mistake is looked for: listing them all takes memory for each.
const EXPLAIN_ALL_UP_TO: usize = 64 * KIB;

pub(crate) struct Schema {
    source: Json,
    validator: Validator<JsonText>,
    /// Only a schema with references needs one.
    shape: Option<Shape>,
}

impl Schema {
    /// References resolve within the schema only; nothing is fetched.
    pub(crate) fn compile(source: Json) -> Result<Schema, Error> {
        let invalid =
            |why: &str| Error::new(ErrorKind::Protocol, format!("its input schema {}", clip(why, 300)));
        if source.len() > MAX_SCHEMA {
            return Err(invalid(&format!("is over the limit of {}", Size::of(MAX_SCHEMA))));
        }
        if source.get_text("type").as_deref() != Some("object") {
            return Err(invalid(r#"must have "type": "object""#));
        }
        let schema: Value = source.decode().map_err(|error| invalid(&format!("is unusable: {error}")))?;
        let shape = has_references(&schema).then(|| Shape::of(&schema)).transpose();
        let shape = shape.map_err(|why| invalid(&format!("is unusable: {why}")))?;
        let validator =
            jsonschema::options_for::<JsonText>()
                .should_validate_formats(false)
                .build(&schema)
                .map_err(|error| invalid(&format!("is invalid at `#{}`: {error}", error.instance_path())))?;
        Ok(Schema { source, validator, shape })
    }

    pub(super) fn source(&self) -> &Json {
        &self.source
    }

    /// On failure, says what to change, in words that follow a colon.
    pub(super) fn validate(&self, arguments: &Json) -> Result<(), String> {
        // Parsers disagree on which of two equal keys counts, so the tool might not see what was checked.
        if let Some(key) = arguments.duplicate_key() {
            return Err(format!(" the key `{}` appears twice in one object", clip(&key, 100)));
        }
        let document = JsonText::parse(arguments.bytes()).map_err(|error| format!(" {error}"))?;
        if self.validator.is_valid(document.root()) {
            return Ok(());
        }
        if let Some(shape) = &self.shape
            && !arguments.decode().is_ok_and(|value| shape.is_cheap_to_explain(&value))
        {
            return Err(" they do not match its input schema, and are too intricate to say where".to_owned());
        }
        let schema = self.source.decode().unwrap_or_default();
        Err(if arguments.len() <= EXPLAIN_ALL_UP_TO {
            explain::all(&schema, self.validator.iter_errors(document.root()))
        } else {
            explain::all(&schema, self.validator.validate(document.root()).err())
        })
    }
}

fn has_references(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.iter().any(|(key, value)| {
            matches!(key.as_str(), "$ref" | "$dynamicRef" | "$recursiveRef") || has_references(value)
        }),
        Value::Array(items) => items.iter().any(has_references),
        _ => false,
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Schema) -> bool {
        self.source == other.source
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

#[cfg(test)]
mod tests;
