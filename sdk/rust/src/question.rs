//! What a handler can ask its caller, and the answers.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::json::object;
use crate::{Message, content, schema, template};

const DEFAULT_MAX_TOKENS: u32 = 1024;
const ELICIT: &str = "elicitation/create";

pub(crate) type Reader<T> = fn(Value) -> serde_json::Result<T>;

/// A request for [`Context::ask`](crate::Context::ask), whose answer is a `T`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Question<T> {
    pub(crate) key: Option<String>,
    pub(crate) method: String,
    pub(crate) params: Map<String, Value>,
    pub(crate) read: Reader<T>,
}

impl Question<()> {
    /// Asks the caller's model to reply to one message from the user.
    pub fn sample(prompt: impl Into<String>) -> Question<Sample> {
        Question::sample_messages([Message::user(prompt.into())])
    }

    /// Asks the caller's model to go on with a conversation.
    pub fn sample_messages(messages: impl IntoIterator<Item = Message>) -> Question<Sample> {
        let read = |raw: Value| {
            let model = raw["model"].as_str().unwrap_or_default().to_owned();
            Ok(Sample { text: content::text_of(&raw["content"]), model, raw })
        };
        let params = object([("messages", messages.into_iter().collect())]);
        Question::new("sampling/createMessage", params, read).max_tokens(DEFAULT_MAX_TOKENS)
    }

    /// Asks which folders the caller is working in.
    pub fn roots() -> Question<Vec<Root>> {
        Question::new("roots/list", Map::new(), |raw| Vec::deserialize(&raw["roots"]))
    }

    /// Asks the user to fill in the fields of `T`.
    ///
    /// # Panics
    /// Unless `T` is a struct of strings, numbers, bools, enums, lists of enums, and options of these.
    #[track_caller]
    pub fn form<T: DeserializeOwned + JsonSchema>(message: &str) -> Question<Elicitation<T>> {
        match schema::form(&schema::for_input::<T>()) {
            Ok(form) => Question::form_with_schema(message, form),
            Err(why) => panic!("{why}"),
        }
    }

    /// Asks the user to fill in a form with this MCP `requestedSchema`.
    pub fn form_with_schema<T: DeserializeOwned>(message: &str, schema: Value) -> Question<Elicitation<T>> {
        Question::new(ELICIT, object([("message", message.into()), ("requestedSchema", schema)]), |raw| {
            let content = raw.get("content").filter(|content| !content.is_null());
            elicitation(&raw, || crate::json::convert(content.cloned().unwrap_or_else(|| json!({}))))
        })
    }

    /// Asks the user to open a page. Unless `elicitationId` is set, it is made from the call's and the question's keys.
    pub fn url(message: &str, url: &str) -> Question<Elicitation<()>> {
        let params = object([("mode", "url".into()), ("message", message.into()), ("url", url.into())]);
        Question::new(ELICIT, params, |raw| elicitation(&raw, || Ok(())))
    }

    /// Any MCP request that the host passes on. The answer is its result.
    pub fn raw(method: &str) -> Question<Value> {
        Question::new(method, Map::new(), Ok)
    }

    fn new<T>(method: &str, params: Map<String, Value>, read: Reader<T>) -> Question<T> {
        Question { key: None, method: method.to_owned(), params, read }
    }
}

impl<T> Question<T> {
    /// Names it, so that a resumed call finds its answer. The default counts the call's questions, so set a key if
    /// their order can vary.
    pub fn key(self, key: impl Into<String>) -> Question<T> {
        Question { key: Some(key.into()), ..self }
    }

    /// Sets any member of the MCP request's params, such as `temperature`.
    pub fn param(mut self, name: &str, value: impl Into<Value>) -> Question<T> {
        self.params.insert(name.to_owned(), value.into());
        self
    }
}

impl Question<Sample> {
    /// Sets the system prompt.
    pub fn system(self, prompt: impl Into<String>) -> Question<Sample> {
        self.param("systemPrompt", prompt.into())
    }

    /// Limits the reply's length. The default is 1,024.
    pub fn max_tokens(self, tokens: u32) -> Question<Sample> {
        self.param("maxTokens", tokens)
    }
}

/// A model's reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// Its text blocks, joined by line breaks.
    pub text: String,
    /// The name of the model.
    pub model: String,
    /// The whole MCP `CreateMessageResult`.
    pub raw: Value,
}

/// A folder or file that the caller is working in.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Root {
    /// Usually a `file:` URI.
    pub uri: String,
    /// A name for people to read.
    pub name: Option<String>,
}

impl Root {
    /// The path that a `file:` URI names.
    pub fn path(&self) -> Option<PathBuf> {
        template::file_path(&self.uri)
    }
}

/// What a user did when asked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Elicitation<T> {
    /// They agreed, and entered this.
    Accepted(T),
    /// They said no.
    Declined,
    /// They dismissed the question.
    Cancelled,
}

impl<T> Elicitation<T> {
    /// What they entered, if they agreed.
    pub fn accepted(self) -> Option<T> {
        if let Elicitation::Accepted(value) = self { Some(value) } else { None }
    }
}

fn elicitation<T>(
    raw: &Value,
    content: impl FnOnce() -> serde_json::Result<T>,
) -> serde_json::Result<Elicitation<T>> {
    Ok(match raw["action"].as_str() {
        Some("accept") => Elicitation::Accepted(content()?),
        Some("decline") => Elicitation::Declined,
        _ => Elicitation::Cancelled,
    })
}
