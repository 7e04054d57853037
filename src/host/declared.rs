//! The tools that a session's client declares, and runs itself.

use super::index::Index;
use crate::model::json::Object;
use crate::model::limits::{MIB, Size};
use crate::model::names::{clip, did_you_mean};
use crate::model::{Error, ErrorKind, Json, Schema, Tool};

const MAX_TOOLS: usize = 1024;
const MAX_BYTES: usize = 4 * MIB;
const KEYS: [&str; 5] = ["name", "description", "parameters", "approve", "output_schema"];

#[derive(Clone)]
pub(super) struct Declared {
    pub(super) tool: Tool,
    pub(super) needs_approval: bool,
    pub(super) result_schema: Option<Json>,
}

pub(super) struct Declarations {
    /// As the client sent them.
    pub(super) source: Json,
    tools: Vec<Declared>,
}

impl Default for Declarations {
    fn default() -> Declarations {
        Declarations { source: Json::EMPTY_LIST, tools: Vec::new() }
    }
}

impl Declarations {
    /// One mistake refuses them all.
    pub(super) fn parse(source: Json) -> Result<Declarations, Error> {
        if !source.is_array() {
            return Err(invalid("`tools` must be a list"));
        } else if source.len() > MAX_BYTES || source.items().nth(MAX_TOOLS).is_some() {
            return Err(invalid(format!(
                "a session may declare up to {MAX_TOOLS} tools, in {}",
                Size::of(MAX_BYTES)
            )));
        }
        let mut all = Declarations { source: source.clone(), tools: Vec::new() };
        for (position, entry) in source.items().enumerate() {
            let declared = parse_one(&entry)
                .map_err(|error| error.within(ErrorKind::InvalidInput, format!("tools[{position}]")))?;
            if all.get(declared.tool.name()).is_some() {
                return Err(invalid(format!(
                    "tools[{position}]: `{}` is declared twice",
                    declared.tool.name()
                )));
            }
            all.tools.push(declared);
        }
        Ok(all)
    }

    pub(super) fn check_against(&self, hosted: &Index) -> Result<(), Error> {
        let clash = self.tools().find(|tool| hosted.tools.get(tool.name()).is_some());
        clash.map_or(Ok(()), |tool| Err(invalid(format!("`{}` is the name of a hosted tool", tool.name()))))
    }

    pub(super) fn get(&self, name: &str) -> Option<&Declared> {
        self.tools.iter().find(|declared| declared.tool.name() == name)
    }

    pub(super) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().map(|declared| &declared.tool)
    }
}

pub(super) fn parse_one(entry: &Json) -> Result<Declared, Error> {
    let ([name, description, parameters, approve, result_schema], repeated) = entry.pick_checked(KEYS);
    // Runtimes add keys of their own, but a slip for `approve` must not turn it off in silence.
    let slip =
        entry.members().find(|(key, _)| key != "approve" && !did_you_mean(key, ["approve"]).is_empty());
    if let Some((key, _)) = slip {
        return Err(invalid(format!("unknown key `{}`; did you mean `approve`?", clip(&key, 100))));
    } else if let Some(key) = repeated {
        return Err(invalid(format!("the key `{key}` appears twice")));
    } else if description.as_ref().is_some_and(|text| !text.is_string()) {
        return Err(invalid("`description` must be a string"));
    }
    let name = name.filter(Json::is_string).ok_or_else(|| invalid("it has no `name`"))?;
    let parameters =
        parameters.filter(Json::is_object).ok_or_else(|| invalid("`parameters` must be a JSON Schema"))?;
    let parameters = if parameters.get("type").is_none() {
        parameters.with("type", &Json::string("object"))
    } else {
        parameters
    };
    if let Some(schema) = &result_schema {
        let unusable = |error: Error| invalid(error.message().replace("its input schema", "`output_schema`"));
        Schema::compile(schema.clone()).map_err(unusable)?;
    }
    let definition = Object::new()
        .member("name", &name)
        .optional("description", description.as_ref())
        .member("inputSchema", &parameters)
        .optional("outputSchema", result_schema.as_ref());
    let needs_approval = approve
        .map_or(Ok(false), |flag| flag.decode())
        .map_err(|_| invalid("`approve` must be true or false"))?;
    Ok(Declared { tool: Tool::parse(definition.build())?, needs_approval, result_schema })
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
