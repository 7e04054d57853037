//! Words a validator's findings so that a model can correct its call: which field, what was expected,
//! and what it probably meant.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::paths::LocationSegment;
use serde_json::Value;

use crate::model::names::{clip, did_you_mean, nearest};

const MAX_SHOWN: usize = 8;

pub(super) fn all<'a>(schema: &Value, errors: impl IntoIterator<Item = ValidationError<'a>>) -> String {
    let mut lines = Vec::new();
    for error in errors {
        explain(schema, &error, &mut lines);
        if lines.len() > MAX_SHOWN {
            lines.truncate(MAX_SHOWN);
            lines.push("and more".to_owned());
            break;
        }
    }
    match lines.as_slice() {
        [only] => format!(" {only}"),
        several => several.iter().flat_map(|line| ["\n- ", line]).collect(),
    }
}

fn explain(schema: &Value, error: &ValidationError<'_>, lines: &mut Vec<String>) {
    let path = field_path(error);
    let subject = if path.is_empty() { "the arguments".to_owned() } else { format!("`{path}`") };
    let field = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let got = || clip(&error.instance().to_string(), 60).into_owned();
    let declared = || sibling(schema, error, "properties").and_then(Value::as_object);

    match error.kind() {
        Kind::Required { property } => {
            let name = property.as_str().unwrap_or_default();
            let about = declared().and_then(|fields| fields.get(name)).map(describe).unwrap_or_default();
            let mut line = format!("`{}` is required{about}", field(name));
            // Where unknown fields are refused, their own finding makes the suggestion.
            if sibling(schema, error, "additionalProperties") != Some(&Value::Bool(false)) {
                let given = error.instance().as_object().into_iter().flat_map(|object| object.keys());
                let unknown = given.filter(|key| declared().is_none_or(|fields| !fields.contains_key(*key)));
                if let Some(slip) = nearest(name, unknown.map(String::as_str)) {
                    line += &format!("; did you mean it by `{slip}`?");
                }
            }
            lines.push(line);
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            let known: Vec<&str> = declared().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
            for name in unexpected.iter().take(MAX_SHOWN + 1) {
                let advice = match did_you_mean(name, known.iter().copied()) {
                    suggestion if !suggestion.is_empty() || known.is_empty() => suggestion,
                    _ => format!("; the fields are {}", clip(&known.join(", "), 300)),
                };
                lines.push(format!("`{}` is not a known field{advice}", field(&clip(name, 100))));
            }
        }
        Kind::Type { kind } => {
            lines.push(format!("{subject} must be {}, not {}", type_names(kind).join(" or "), got()));
        }
        Kind::Enum { options } => {
            let choices = options.as_array().into_iter().flatten().filter_map(Value::as_str);
            let advice =
                error.instance().as_str().map(|text| did_you_mean(text, choices)).unwrap_or_default();
            lines.push(format!(
                "{subject} must be one of {}, not {}{advice}",
                clip(&options.to_string(), 300),
                got()
            ));
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            // A branch for the right type of value says more than "none matched".
            let wrong_type = |branch: &[ValidationError<'_>]| {
                branch.iter().find_map(|inner| match inner.kind() {
                    Kind::Type { kind } if inner.instance_path() == error.instance_path() => {
                        Some(type_names(kind))
                    }
                    _ => None,
                })
            };
            match context
                .iter()
                .filter(|branch| wrong_type(branch).is_none())
                .min_by_key(|branch| branch.len())
            {
                Some(closest) => {
                    closest.iter().take(MAX_SHOWN + 1).for_each(|inner| explain(schema, inner, lines))
                }
                None => {
                    let mut types: Vec<_> =
                        context.iter().filter_map(|branch| wrong_type(branch)).flatten().collect();
                    types.dedup();
                    lines.push(format!("{subject} must be {}, not {}", types.join(" or "), got()));
                }
            }
        }
        _ => lines.push(format!("{subject}: {}", clip(&error.masked_with(got()).to_string(), 300))),
    }
}

/// `items[2].name`
fn field_path(error: &ValidationError<'_>) -> String {
    let mut path = String::new();
    for segment in error.instance_path() {
        match segment {
            LocationSegment::Index(index) => path += &format!("[{index}]"),
            LocationSegment::Property(name) if path.is_empty() => path += &clip(&name, 100),
            LocationSegment::Property(name) => path += &format!(".{}", clip(&name, 100)),
        }
    }
    path
}

/// Another keyword of the schema object whose keyword failed.
fn sibling<'a>(schema: &'a Value, error: &ValidationError<'_>, keyword: &str) -> Option<&'a Value> {
    let (parent, _) = error.schema_path().as_str().rsplit_once('/')?;
    schema.pointer(parent)?.get(keyword)
}

/// " (string: Who to greet)"
fn describe(field: &Value) -> String {
    let parts: Vec<&str> =
        ["type", "description"].iter().filter_map(|key| field.get(key)?.as_str()).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", clip(&parts.join(": "), 160)) }
}

fn type_names(kind: &TypeKind) -> Vec<String> {
    let types = match kind {
        TypeKind::Single(only) => vec![*only],
        TypeKind::Multiple(several) => several.iter().collect(),
    };
    let with_article = |name: String| match name.as_str() {
        "null" => name,
        "array" | "integer" | "object" => format!("an {name}"),
        _ => format!("a {name}"),
    };
    types.iter().map(|name| with_article(name.to_string())).collect()
}
