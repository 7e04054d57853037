//! MCP's content blocks, messages and tool results. Each holds its JSON, so members that are unknown here survive.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Contents;
use crate::handler::Reply;
use crate::json::{self, Object, object};

/// A content block. A string converts into a text block, and a JSON object into any block.
#[derive(Clone, Debug, PartialEq)]
pub struct Content(Object);

impl Content {
    /// A text block.
    pub fn text(text: impl Into<String>) -> Content {
        Content(object([("type", "text".into()), ("text", text.into().into())]))
    }

    /// An image, from its raw bytes.
    pub fn image(bytes: impl AsRef<[u8]>, mime_type: &str) -> Content {
        Content::media("image", bytes.as_ref(), mime_type)
    }

    /// A sound, from its raw bytes.
    pub fn audio(bytes: impl AsRef<[u8]>, mime_type: &str) -> Content {
        Content::media("audio", bytes.as_ref(), mime_type)
    }

    /// An embedded resource.
    pub fn resource(contents: Contents) -> Content {
        Content(object([("type", "resource".into()), ("resource", contents.into())]))
    }

    fn media(kind: &str, bytes: &[u8], mime_type: &str) -> Content {
        Content(object([("type", kind.into()), ("data", base64(bytes)), ("mimeType", mime_type.into())]))
    }
}

impl From<String> for Content {
    fn from(text: String) -> Content {
        Content::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Content {
        Content::text(text)
    }
}

impl From<Map<String, Value>> for Content {
    fn from(block: Map<String, Value>) -> Content {
        Content(block)
    }
}

impl From<Content> for Value {
    fn from(content: Content) -> Value {
        content.0.into()
    }
}

/// One turn of a prompt, or of a conversation to sample from.
#[derive(Clone, Debug, PartialEq)]
pub struct Message(Object);

impl Message {
    /// What the user says.
    pub fn user(content: impl Into<Content>) -> Message {
        Message::new("user", content.into())
    }

    /// What the model says.
    pub fn assistant(content: impl Into<Content>) -> Message {
        Message::new("assistant", content.into())
    }

    fn new(role: &str, content: Content) -> Message {
        Message(object([("role", role.into()), ("content", content.into())]))
    }
}

impl From<Message> for Value {
    fn from(message: Message) -> Value {
        message.0.into()
    }
}

/// A tool's whole result: MCP's `CallToolResult`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct ToolResult(Object);

impl ToolResult {
    /// A result with these blocks.
    pub fn new(content: impl IntoIterator<Item: Into<Content>>) -> ToolResult {
        let blocks = content.into_iter().map(|block| Value::from(block.into())).collect();
        ToolResult(object([("content", Value::Array(blocks))]))
    }

    /// A failure, with a text that says why.
    pub fn error(text: impl Into<String>) -> ToolResult {
        ToolResult::new([text.into()]).member("isError", true)
    }

    /// Sets any member, such as `structuredContent` or `_meta`.
    #[must_use]
    pub fn member(mut self, name: &str, value: impl Into<Value>) -> ToolResult {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    /// Whether the tool failed.
    pub fn is_error(&self) -> bool {
        self.0.get("isError") == Some(&Value::Bool(true))
    }

    /// The text blocks, joined by line breaks.
    pub fn text(&self) -> String {
        self.0.get("content").map(text_of).unwrap_or_default()
    }

    /// Rewrites text blocks, the text of embedded resources, and the string values of structured output.
    #[must_use]
    pub fn map_text(mut self, mut change: impl FnMut(&str) -> String) -> ToolResult {
        let mut rewrite = |value: &mut Value| {
            if let Value::String(text) = value {
                *text = change(text);
            }
        };
        for block in self.0.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
            for place in ["/text", "/resource/text"] {
                block.pointer_mut(place).map(&mut rewrite);
            }
        }
        if let Some(structured) = self.0.get_mut("structuredContent") {
            json::each_scalar(structured, &mut rewrite);
        }
        self
    }

    /// All of its members.
    pub fn as_json(&self) -> &Map<String, Value> {
        &self.0
    }

    /// All of its members, to change.
    pub fn as_json_mut(&mut self) -> &mut Map<String, Value> {
        &mut self.0
    }
}

impl From<ToolResult> for Value {
    fn from(result: ToolResult) -> Value {
        result.0.into()
    }
}

impl From<ToolResult> for Reply {
    fn from(result: ToolResult) -> Reply {
        Reply { is_error: result.is_error(), ..Reply::of(result) }
    }
}

/// The text of one block, or of a list of them.
pub(crate) fn text_of(content: &Value) -> String {
    let blocks = json::items(content).iter().chain([content]).filter(|block| block["type"] == "text");
    blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}

pub(crate) fn base64(bytes: &[u8]) -> Value {
    STANDARD.encode(bytes).into()
}
