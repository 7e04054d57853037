//! The model's events and errors as MCP messages.

use super::methods::invalid_params;
use crate::host::SessionEvent;
use crate::model::json::Object;
use crate::model::*;

pub(super) fn progress(token: &Json, progress: &Progress) -> Json {
    Object::new()
        .member("progressToken", token)
        .member("progress", &Json::number(progress.progress))
        .optional("total", progress.total.map(Json::number).as_ref())
        .nonempty_text("message", &progress.message)
        .build()
}

pub(super) fn log(record: &LogRecord) -> Json {
    Object::new()
        .text("level", record.level.name())
        .nonempty_text("logger", &record.logger)
        .member("data", &record.data)
        .build()
}

/// A notification's method and params.
pub(super) fn session_event(event: &SessionEvent) -> (&'static str, Json) {
    match event {
        SessionEvent::ToolsChanged => ("notifications/tools/list_changed", Json::EMPTY_OBJECT),
        SessionEvent::PromptsChanged => ("notifications/prompts/list_changed", Json::EMPTY_OBJECT),
        SessionEvent::ResourcesChanged => ("notifications/resources/list_changed", Json::EMPTY_OBJECT),
        SessionEvent::ResourceUpdated(uri) => {
            ("notifications/resources/updated", Object::new().text("uri", uri).build())
        }
        SessionEvent::Log(record) => ("notifications/message", log(record)),
    }
}

/// What a model can act on becomes an error result of its tool call. The rest are protocol errors.
pub(super) fn failure(error: &Error, method: Method, name: &str) -> Result<Json, Fault> {
    match (error.fault(), error.kind(), method) {
        (Some(fault), _, _) if fault.code != code::MISSING_CAPABILITY => Err(fault.clone()),
        (_, ErrorKind::NotFound, Method::ReadResource) => {
            Err(Fault::new(code::RESOURCE_NOT_FOUND, error.message())
                .with_data(Object::new().text("uri", name).build()))
        }
        (_, ErrorKind::NotFound, _) => Err(invalid_params(error.message())),
        (_, _, Method::CallTool) => Ok(Reply::tool_error(&error.to_string()).json().clone()),
        (_, ErrorKind::InvalidInput, _) => Err(invalid_params(error.message())),
        _ => Err(Fault::new(code::INTERNAL_ERROR, error.to_string())),
    }
}
