//! What each MCP request means, for the methods that need no memory of the client.

use serde_json::json;

use crate::host::Session;
use crate::model::json::Object;
use crate::model::{Fault, Json, Method, Request, code};

pub(super) fn server_info() -> Json {
    json!({ "name": "toolbay", "version": env!("CARGO_PKG_VERSION") }).into()
}

/// Everything is declared, since a reload can add any kind of thing later.
pub(super) fn capabilities() -> Json {
    json!({
        "tools": { "listChanged": true },
        "prompts": { "listChanged": true },
        "resources": { "listChanged": true, "subscribe": true },
        "completions": {},
        "logging": {},
    })
    .into()
}

/// The request to pass to the session, if `method` is one that reaches a server.
pub(super) fn call(method: &str, params: &Json) -> Option<Result<Request, Fault>> {
    let method = match method {
        "tools/call" => Method::CallTool,
        "resources/read" => Method::ReadResource,
        "prompts/get" => Method::GetPrompt,
        "completion/complete" => Method::Complete,
        _ => return None,
    };
    Some(request(method, params))
}

fn request(method: Method, params: &Json) -> Result<Request, Fault> {
    let ([name, uri, arguments, reference, meta], repeated) =
        params.pick_checked(["name", "uri", "arguments", "ref", "_meta"]);
    if let Some(key) = repeated {
        return Err(invalid_params(format!("the key `{key}` appears twice")));
    }
    let (name, arguments) = match method {
        Method::ReadResource => (text(uri, "uri")?, Json::EMPTY_OBJECT),
        Method::Complete => {
            let [kind, name, uri] = reference.unwrap_or(Json::NULL).pick(["type", "name", "uri"]);
            let argument = params.get("argument").unwrap_or(Json::NULL);
            text(argument.get("name"), "argument.name")?;
            text(argument.get("value"), "argument.value")?;
            match text(kind, "ref.type")?.as_str() {
                "ref/prompt" => (text(name, "ref.name")?, params.clone()),
                "ref/resource" => (text(uri, "ref.uri")?, params.clone()),
                _ => return Err(invalid_params("`ref.type` must be `ref/prompt` or `ref/resource`")),
            }
        }
        _ => (text(name, "name")?, arguments.unwrap_or(Json::EMPTY_OBJECT)),
    };
    if !arguments.is_object() || meta.as_ref().is_some_and(|meta| !meta.is_object()) {
        return Err(invalid_params("`arguments` and `_meta` must be objects"));
    }
    Ok(Request { meta, ..Request::new(method, name, arguments) })
}

/// The result, if `method` is one that lists something.
pub(super) async fn list(session: &Session, method: &str, params: &Json) -> Option<Result<Json, Fault>> {
    let (key, definitions) = match method {
        "tools/list" => ("tools", Json::array(session.tools().await.iter().map(|tool| tool.definition()))),
        "prompts/list" => {
            ("prompts", Json::array(session.prompts().await.iter().map(|prompt| prompt.definition())))
        }
        "resources/list" => {
            ("resources", Json::array(session.resources().await.iter().map(|one| one.definition())))
        }
        "resources/templates/list" => {
            ("resourceTemplates", Json::array(session.templates().await.iter().map(|one| one.definition())))
        }
        _ => return None,
    };
    Some(match params.pick(["cursor"]) {
        [None] => Ok(Object::new().member(key, &definitions).build()),
        [Some(_)] => Err(invalid_params("unknown cursor")),
    })
}

pub(super) fn text(value: Option<Json>, key: &str) -> Result<String, Fault> {
    value
        .as_ref()
        .and_then(Json::text)
        .map(String::from)
        .ok_or_else(|| invalid_params(format!("`{key}` must be a string")))
}

pub(super) fn invalid_params(message: impl Into<String>) -> Fault {
    Fault::new(code::INVALID_PARAMS, message)
}
