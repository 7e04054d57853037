//! Tools, and what their handlers may return.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::definition::definition_methods;
use crate::handler::{Reply, Runner};
use crate::{Content, Error, Handler, Json, Result, ToolResult, json, schema, wire};

/// A tool with options, for [`Server::add`](crate::Server::add).
#[must_use]
pub struct Tool {
    pub(crate) name: String,
    pub(crate) runner: Arc<Runner>,
    definition: Value,
    flags: wire::Tool,
}

/// Whether a call may go on as a task, which its caller collects later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskSupport {
    /// It may not.
    #[default]
    Never,
    /// It may, if the caller asks or the handler [detaches](crate::Context::detach).
    Optional,
    /// It must.
    Required,
}

impl Tool {
    /// A tool whose schemas come from the handler's types.
    ///
    /// # Panics
    /// If the arguments' type is not read from a JSON object.
    #[track_caller]
    pub fn new<H, S>(name: impl Into<String>, handler: H) -> Tool
    where
        H: Handler<S, Arguments: JsonSchema, Output: ToolOutput>,
    {
        let name = name.into();
        let (input, mut definition) = schema::arguments::<H::Arguments>(&name);
        definition["inputSchema"] = input;
        let Layout { schema, is_wrapped } = H::Output::layout();
        if let Some(schema) = schema {
            definition["outputSchema"] = schema;
        }
        let runner = Runner::new(handler, move |handler, call| async move {
            let arguments = json::decode(&call.request.arguments);
            let arguments = arguments.map_err(|error| format!("bad arguments: {error}"))?;
            handler.call(arguments, call).await?.render(is_wrapped)
        });
        Tool { name, runner, definition, flags: wire::Tool::default() }
    }

    definition_methods!();

    /// Replaces the schema from the arguments' type.
    pub fn input_schema(self, schema: impl Into<Value>) -> Tool {
        self.member("inputSchema", schema)
    }

    /// Replaces the schema from the returned type.
    pub fn output_schema(self, schema: impl Into<Value>) -> Tool {
        self.member("outputSchema", schema)
    }

    /// Keeps the tool from a session until [`Context::enable`](crate::Context::enable) names it.
    pub fn hidden(mut self) -> Tool {
        self.flags.hidden = true;
        self
    }

    /// Lets the host run a call again from the start, with the same idempotency key and the answers so far.
    pub fn resumable(mut self) -> Tool {
        self.flags.resumable = true;
        self
    }

    /// Says whether a call may go on as a task.
    pub fn task(mut self, support: TaskSupport) -> Tool {
        self.flags.set_task(match support {
            TaskSupport::Never => wire::TaskSupport::Never,
            TaskSupport::Optional => wire::TaskSupport::Optional,
            TaskSupport::Required => wire::TaskSupport::Required,
        });
        self
    }

    pub(crate) fn encode(&self) -> wire::Tool {
        wire::Tool { definition: self.definition.to_string().into(), ..self.flags }
    }
}

/// What a tool's handler may return. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "return text, `()`, `Json(data)`, `Content`, `Vec<Content>`, `ToolResult`, or a `Result` of one"
)]
pub trait ToolOutput {
    #[doc(hidden)]
    fn layout() -> Layout {
        Layout::default()
    }

    #[doc(hidden)]
    fn render(self, is_wrapped: bool) -> Result<Reply>;
}

/// The form of a tool's structured output. Public but not exported.
#[derive(Default)]
pub struct Layout {
    schema: Option<Value>,
    is_wrapped: bool,
}

impl ToolOutput for &str {
    fn render(self, _: bool) -> Result<Reply> {
        Ok(text_result(self, &[]))
    }
}

impl ToolOutput for String {
    fn render(self, _: bool) -> Result<Reply> {
        Ok(text_result(&self, &[]))
    }
}

impl ToolOutput for () {
    fn render(self, _: bool) -> Result<Reply> {
        Ok(Reply::empty(r#"{"content":[]}"#))
    }
}

impl ToolOutput for Content {
    fn render(self, _: bool) -> Result<Reply> {
        Ok(ToolResult::new([self]).into())
    }
}

impl ToolOutput for Vec<Content> {
    fn render(self, _: bool) -> Result<Reply> {
        Ok(ToolResult::new(self).into())
    }
}

impl ToolOutput for ToolResult {
    fn render(self, _: bool) -> Result<Reply> {
        Ok(self.into())
    }
}

impl<T: Serialize + JsonSchema> ToolOutput for Json<T> {
    fn layout() -> Layout {
        // MCP wants an object.
        #[derive(JsonSchema)]
        #[expect(dead_code)]
        struct Wrapped<T> {
            result: T,
        }

        match schema::for_output::<T>() {
            schema if schema["type"] == "object" => Layout { schema: Some(schema), is_wrapped: false },
            // Any JSON value. Those that are not objects are wrapped one by one.
            schema if schema.as_object().is_none_or(|schema| schema.is_empty()) => Layout::default(),
            _ => Layout { schema: Some(schema::for_output::<Wrapped<T>>()), is_wrapped: true },
        }
    }

    fn render(self, is_wrapped: bool) -> Result<Reply> {
        let json = serde_json::to_string(&self.0)?;
        if is_wrapped || !json.starts_with('{') {
            Ok(text_result(&json, &[r#","structuredContent":{"result":"#, &json, "}"]))
        } else {
            Ok(text_result(&json, &[r#","structuredContent":"#, &json]))
        }
    }
}

impl<T: ToolOutput, E: Into<Error>> ToolOutput for Result<T, E> {
    fn layout() -> Layout {
        T::layout()
    }

    fn render(self, is_wrapped: bool) -> Result<Reply> {
        self.map_err(Into::into)?.render(is_wrapped)
    }
}

/// The usual result, written without building a tree. The parts of `rest` join into its other members.
fn text_result(text: &str, rest: &[&str]) -> Reply {
    let mut json = Vec::with_capacity(64 + text.len() + rest.iter().map(|part| part.len()).sum::<usize>());
    json.extend_from_slice(br#"{"content":[{"type":"text","text":"#);
    json::write_string(&mut json, text);
    json.extend_from_slice(b"}]");
    rest.iter().for_each(|part| json.extend_from_slice(part.as_bytes()));
    json.push(b'}');
    Reply::new(json)
}
