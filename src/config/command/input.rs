//! The short form of a command's inputs.

use super::Mistake;
use crate::model::Json;
use crate::model::json::Object;

/// `object` is not among them, which tells the short form from a schema.
const TYPES: [&str; 4] = ["string", "integer", "number", "boolean"];

pub(super) fn schema(input: &Json) -> Result<Json, Mistake> {
    if !input.is_object() {
        return Err(Mistake::new("input", None, "`input` must be a table"));
    }
    if input.get_text("type").as_deref() == Some("object") {
        return Ok(input.clone());
    }
    let (mut properties, mut required) = (Object::new(), Vec::new());
    for (position, (name, written)) in input.members().enumerate() {
        let (property, is_optional) = written.text().and_then(|written| property(&written)).ok_or_else(|| {
            Mistake::new("input", Some(position), format!("the input `{name}` has no known type")).with_hint(
                "write \"string\", \"integer\", \"number\" or \"boolean\", then `[]` for a list and `?` if it is \
                 optional; or make `input` a JSON Schema, with type = \"object\"",
            )
        })?;
        properties = properties.member(&name, &property);
        required.extend((!is_optional).then(|| Json::string(&name)));
    }
    let schema = Object::new()
        .text("type", "object")
        .member("properties", &properties.build())
        .optional("required", (!required.is_empty()).then(|| Json::array(required)).as_ref())
        .member("additionalProperties", &serde_json::Value::Bool(false).into());
    Ok(schema.build())
}

/// Reads `TYPE[]?: description`, of which only the type must be there. Also says whether it is optional.
fn property(written: &str) -> Option<(Json, bool)> {
    let (kind, description) = written.split_once(':').unwrap_or((written, ""));
    let kind = kind.trim();
    let (kind, is_optional) = kind.strip_suffix('?').map_or((kind, false), |kind| (kind, true));
    let typed = |kind: &str| TYPES.contains(&kind).then(|| Object::new().text("type", kind));
    let property = match kind.strip_suffix("[]") {
        Some(item) => Object::new().text("type", "array").member("items", &typed(item)?.build()),
        None => typed(kind)?,
    };
    Some((property.nonempty_text("description", description.trim()).build(), is_optional))
}
