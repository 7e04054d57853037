//! JSON Schemas from types, and what can be read from them.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::json::{self, Object};

pub(crate) fn for_input<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft2020_12().for_deserialize())
}

pub(crate) fn for_output<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize())
}

fn generate<T: JsonSchema>(settings: SchemaSettings) -> Value {
    // Models and clients do better without references. Only recursive types keep them.
    let settings =
        settings.with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let settings = settings.with_transform(RecursiveTransform(drop_number_format));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    // It is only the name of the Rust type.
    schema.remove("title");
    schema.into()
}

/// Formats such as `uint32` are not standard, and strict validators refuse them.
fn drop_number_format(schema: &mut Schema) {
    if types(schema.as_value()).any(|name| name == "integer" || name == "number") {
        schema.remove("format");
    }
}

/// The schema of a handler's arguments, and a definition that has their type's doc comment.
#[track_caller]
pub(crate) fn arguments<T: JsonSchema>(name: &str) -> (Value, Value) {
    let mut schema = for_input::<T>();
    assert!(
        schema.get("type").is_none_or(|kind| kind == "object"),
        "the arguments of `{name}` must be a struct with named fields or a map, not `{}`",
        std::any::type_name::<T>()
    );
    schema["type"] = "object".into();
    let mut definition = json!({ "name": name });
    if let Some(description) = schema.as_object_mut().and_then(|schema| schema.remove("description")) {
        definition["description"] = description;
    }
    (schema, definition)
}

pub(crate) fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

pub(crate) fn required(schema: &Value) -> impl Iterator<Item = &str> {
    json::items(&schema["required"]).iter().filter_map(Value::as_str)
}

/// Whether the type has a field of this name, or takes any.
pub(crate) fn takes(schema: &Value, name: &str) -> bool {
    let is_map = schema.get("properties").is_none() && schema["additionalProperties"] != false;
    is_map || schema["properties"].get(name).is_some()
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    json::items(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str)
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    json::items(&schema["oneOf"]).iter().chain(json::items(&schema["anyOf"]))
}

/// The names of an enum's unit variants.
pub(crate) fn choices(schema: &Value) -> Vec<String> {
    let own = json::items(&schema["enum"]).iter().chain([&schema["const"]]).filter_map(Value::as_str);
    own.map(str::to_owned).chain(alternatives(schema).flat_map(choices)).collect()
}

/// The arguments of prompts and templates arrive as strings. Parses those that the schema wants otherwise.
pub(crate) fn from_strings(schema: &Value, mut arguments: Object) -> Value {
    for (name, value) in &mut arguments {
        let wanted = &schema["properties"][name];
        if types(wanted).next().is_some()
            && types(wanted).all(|kind| kind != "string")
            && let Some(parsed) = value.as_str().and_then(|text| text.parse().ok())
        {
            *value = parsed;
        }
    }
    arguments.into()
}

/// MCP's forms are flat, and have no null.
pub(crate) fn form(schema: &Value) -> Result<Value, String> {
    if !schema["properties"].is_object() {
        return Err("a form must be a struct with named fields".into());
    }
    let mut form =
        json!({ "type": "object", "properties": {}, "required": required(schema).collect::<Vec<_>>() });
    for (name, field) in properties(schema) {
        form["properties"][name] = form_field(field).ok_or_else(|| {
            format!("the form field `{name}` must be a string, a number, a bool, an enum or a list of enums")
        })?;
    }
    Ok(form)
}

fn form_field(schema: &Value) -> Option<Value> {
    let mut field = schema.as_object()?.clone();
    field.retain(|key, value| !value.is_null() && !["oneOf", "anyOf", "uniqueItems"].contains(&key.as_str()));
    let (mut field, options) = (Value::from(field), choices(schema));
    match types(schema).find(|kind| *kind != "null") {
        _ if !options.is_empty() => (field["type"], field["enum"]) = ("string".into(), options.into()),
        Some(kind @ ("string" | "number" | "integer" | "boolean")) => field["type"] = kind.into(),
        Some("array") => {
            let items = form_field(&schema["items"]).filter(|items| items.get("enum").is_some())?;
            (field["type"], field["items"]) = ("array".into(), items);
        }
        _ => return None,
    }
    Some(field)
}
