//! Turns words typed at a shell into the JSON that a schema expects.

use super::args::mistake;
use crate::model::{Error, Json, Tool};

/// Adds `key=value` words to `base`. A key that takes a list may be repeated.
pub(super) fn arguments(schema: &Json, base: Json, words: &[String]) -> Result<Json, Error> {
    let mut given: Vec<(&str, Vec<&str>)> = Vec::new();
    for word in words {
        let (key, value) = word.split_once('=').ok_or_else(|| {
            mistake(format!("`{word}` is not an argument"))
                .with_hint("write KEY=VALUE, in quotes if the value has spaces")
        })?;
        match given.iter_mut().find(|(earlier, _)| *earlier == key) {
            Some((_, values)) => values.push(value),
            None => given.push((key, vec![value])),
        }
    }
    let properties = schema.get("properties").unwrap_or(Json::EMPTY_OBJECT);
    let mut arguments = base.filtered(|key| given.iter().all(|(other, _)| *other != key));
    for (key, values) in given {
        let field = Field::new(schema, properties.get(key));
        let value = match values[..] {
            [only] => field.parse(only),
            _ if field.accepts("array") => Json::array(values.iter().map(|value| field.items().parse(value))),
            _ => return Err(mistake(format!("`{key}` is given twice, and does not take a list"))),
        };
        arguments = arguments.member(key, &value);
    }
    Ok(arguments.build())
}

/// `greet(name: string, times?: integer)`
pub(super) fn signature(tool: &Tool) -> String {
    let schema = tool.input_schema();
    let properties = schema.get("properties").unwrap_or(Json::EMPTY_OBJECT);
    let parameter = |(key, field): (std::borrow::Cow<'_, str>, Json)| {
        let mark = if is_required(schema, &key) { "" } else { "?" };
        format!("{key}{mark}: {}", Field::new(schema, Some(field)).describe())
    };
    format!("{}({})", tool.name(), properties.members().map(parameter).collect::<Vec<_>>().join(", "))
}

pub(super) fn is_required(schema: &Json, key: &str) -> bool {
    schema.get("required").is_some_and(|names| names.items().any(|name| name.text().as_deref() == Some(key)))
}

/// What one value may be, with unions and local references spread out.
pub(super) struct Field<'a> {
    root: &'a Json,
    alternatives: Vec<Json>,
}

impl<'a> Field<'a> {
    const MAX_ALTERNATIVES: usize = 64;

    pub(super) fn new(root: &'a Json, schema: Option<Json>) -> Field<'a> {
        let mut alternatives = Vec::from_iter(schema);
        for next in 0..Self::MAX_ALTERNATIVES {
            let Some(schema) = alternatives.get(next) else { break };
            let [reference, unions @ ..] = schema.pick(["$ref", "anyOf", "oneOf", "allOf"]);
            let resolve = |reference: Json| {
                reference.text()?.strip_prefix("#/")?.split('/').try_fold(root.clone(), |at, key| at.get(key))
            };
            alternatives.extend(reference.and_then(resolve));
            alternatives.extend(unions.into_iter().flatten().flat_map(|union| union.items()));
        }
        Field { root, alternatives }
    }

    /// Text that fits no type of the field stays a string, and the host then says what was expected.
    pub(super) fn parse(&self, text: &str) -> Json {
        let spelled = match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" if self.accepts("boolean") && !self.accepts("string") => "true".to_owned(),
            "false" | "no" | "n" if self.accepts("boolean") && !self.accepts("string") => "false".to_owned(),
            _ => text.to_owned(),
        };
        match Json::parse(spelled) {
            Ok(json) if !json.is_string() && (self.types().is_empty() || self.accepts(type_of(&json))) => {
                json
            }
            _ if self.accepts("array") && !self.accepts("string") && !text.starts_with('[') => {
                let item = self.items();
                Json::array([if item.accepts("array") { Json::string(text) } else { item.parse(text) }])
            }
            _ => Json::string(text),
        }
    }

    pub(super) fn describe(&self) -> String {
        let choices: Vec<String> = self.choices().take(8).map(|choice| choice.to_string()).collect();
        let names = if (1..8).contains(&choices.len()) { choices } else { self.types() };
        if names.is_empty() { "any".to_owned() } else { names.join(" | ") }
    }

    fn choices(&self) -> impl Iterator<Item = Json> {
        self.alternatives.iter().flat_map(|schema| {
            let [several, only] = schema.pick(["enum", "const"]);
            several.into_iter().flat_map(|choices| choices.items()).chain(only)
        })
    }

    fn types(&self) -> Vec<String> {
        let declared = self.alternatives.iter().filter_map(|schema| schema.get("type"));
        let declared = declared
            .flat_map(|kind| kind.items().chain([kind]))
            .filter_map(|kind| Some(kind.text()?.into_owned()));
        let mut types: Vec<String> = declared.collect();
        if types.is_empty() {
            types.extend(self.choices().map(|choice| type_of(&choice).to_owned()));
        }
        types.dedup();
        types
    }

    fn accepts(&self, kind: &str) -> bool {
        self.types().iter().any(|other| other == kind || (kind == "number" && other == "integer"))
    }

    fn items(&self) -> Field<'a> {
        Field::new(self.root, self.alternatives.iter().find_map(|schema| schema.get("items")))
    }
}

fn type_of(value: &Json) -> &'static str {
    match value.as_str().chars().next() {
        Some('{') => "object",
        Some('[') => "array",
        Some('"') => "string",
        Some('t' | 'f') => "boolean",
        Some('n') => "null",
        _ => "number",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::props::*;

    fn typed(words: &[&str]) -> String {
        let schema = json!({
            "properties": {
                "zip": { "type": "string" },
                "count": { "anyOf": [{ "type": "integer" }, { "type": "null" }] },
                "dry": { "type": "boolean" },
                "ids": { "type": "array", "items": { "$ref": "#/$defs/Id" } },
                "tree": { "$ref": "#/$defs/Tree" },
                "level": { "enum": ["1", "2"] },
            },
            "$defs": { "Id": { "type": "integer" }, "Tree": { "type": "array", "items": { "$ref": "#/$defs/Tree" } } },
        });
        let words: Vec<String> = words.iter().map(|word| word.to_string()).collect();
        arguments(&schema.into(), Json::EMPTY_OBJECT, &words)
            .map_or_else(|error| error.message().to_owned(), |json| json.to_string())
    }

    #[test]
    fn the_schema_decides_what_a_word_means() {
        for (words, expected) in [
            (&["zip=01234"][..], r#"{"zip":"01234"}"#),
            (&["zip=true"], r#"{"zip":"true"}"#),
            (&["zip=a=\"b\""], r#"{"zip":"a=\"b\""}"#),
            (&["count=123456789012345678901234567890"], r#"{"count":123456789012345678901234567890}"#),
            (&["count=null", "dry=Yes"], r#"{"count":null,"dry":true}"#),
            (&["count=many"], r#"{"count":"many"}"#),
            (&["ids=1"], r#"{"ids":[1]}"#),
            (&["ids=1", "ids=2"], r#"{"ids":[1,2]}"#),
            (&["ids=[1, 2]"], r#"{"ids":[1, 2]}"#),
            (&["tree=x"], r#"{"tree":["x"]}"#),
            (&["level=1", "other=1.50"], r#"{"level":"1","other":1.50}"#),
            (&["zip=1", "zip=2"], "`zip` is given twice, and does not take a list"),
        ] {
            assert_eq!(typed(words), expected);
        }
    }

    proptest! {
        #![proptest_config(cases(128))]

        #[test]
        fn a_value_of_the_right_type_is_taken_as_typed(
            zip in r#"true|null|[0-9]{1,3}|\[1\]|[ -~é]{0,9}"#,
            count: Option<i64>,
            dry: bool,
            ids in prop::collection::vec(any::<i64>(), 1..4),
            other in values().prop_map(|value| json!([value])),
        ) {
            let count = json!(count);
            let mut words = vec![format!("zip={zip}"), format!("count={count}"), format!("dry={dry}")];
            words.extend(ids.iter().map(|id| format!("ids={id}")).chain([format!("other={other}")]));
            let found = typed(&words.iter().map(String::as_str).collect::<Vec<_>>());
            let expected = json!({ "zip": zip, "count": count, "dry": dry, "ids": ids, "other": other });
            prop_assert_eq!(serde_json::from_str::<serde_json::Value>(&found)?, expected);
        }
    }
}
