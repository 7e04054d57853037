//! Prompts.

use std::sync::Arc;

use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::completion::Completers;
use crate::definition::definition_methods;
use crate::handler::{Reply, Runner};
use crate::json::object;
use crate::{Completion, Error, Fault, Handler, Message, Outcome, Result, schema};

/// A prompt, for [`Server::add`](crate::Server::add).
#[must_use]
pub struct Prompt {
    pub(crate) name: String,
    pub(crate) definition: Value,
    pub(crate) runner: Arc<Runner>,
    pub(crate) completers: Completers,
}

impl Prompt {
    /// A prompt whose arguments are the fields of the handler's. Numbers and booleans are parsed from strings.
    ///
    /// # Panics
    /// If the arguments' type is not read from a JSON object.
    #[track_caller]
    pub fn new<H, S>(name: impl Into<String>, handler: H) -> Prompt
    where
        H: Handler<S, Arguments: JsonSchema, Output: PromptOutput>,
    {
        let name = name.into();
        let (schema, mut definition) = schema::arguments::<H::Arguments>(&name);
        definition["arguments"] = describe_arguments(&schema);
        let schema = Arc::new(schema);
        let completers = Completers::new(schema.clone());
        let runner = Runner::new(handler, move |handler, call| {
            let values = serde_json::from_slice(&call.request.arguments);
            let values = values.map(|values| schema::from_strings(&schema, values));
            async move {
                let arguments = values.and_then(crate::json::convert).map_err(Fault::invalid)?;
                handler.call(arguments, call).await?.render()
            }
        });
        Prompt { name, definition, runner, completers }
    }

    definition_methods!();

    /// Suggests values for one argument. An enum completes by itself.
    ///
    /// # Panics
    /// If there is no such argument.
    #[track_caller]
    pub fn complete<H, S>(mut self, argument: &str, completer: H) -> Prompt
    where
        H: Handler<S, Arguments = Completion, Output: Outcome<Vec<String>>>,
    {
        self.completers.add(argument, completer);
        self
    }
}

/// Required ones come first, in the order of their fields, since some clients fill them in by position.
fn describe_arguments(schema: &Value) -> Value {
    let place = |name: &str| schema::required(schema).position(|other| other == name);
    let mut properties: Vec<_> = schema::properties(schema).collect();
    properties.sort_by_key(|(name, _)| place(name).unwrap_or(usize::MAX));
    let describe = |(name, property): (&String, &Value)| {
        let mut argument = json!({ "name": name, "required": place(name).is_some() });
        if let Some(description) = property.get("description") {
            argument["description"] = description.clone();
        }
        argument
    };
    properties.into_iter().map(describe).collect()
}

/// What a prompt's handler may return. Text is one message from the user. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a prompt cannot return `{Self}`",
    note = "return text, `Vec<Message>`, or a `Result` of one"
)]
pub trait PromptOutput {
    #[doc(hidden)]
    fn render(self) -> Result<Reply>;
}

impl PromptOutput for Vec<Message> {
    fn render(self) -> Result<Reply> {
        Ok(Reply::of(object([("messages", self.into())])))
    }
}

impl PromptOutput for String {
    fn render(self) -> Result<Reply> {
        vec![Message::user(self)].render()
    }
}

impl PromptOutput for &str {
    fn render(self) -> Result<Reply> {
        self.to_owned().render()
    }
}

impl<T: PromptOutput, E: Into<Error>> PromptOutput for Result<T, E> {
    fn render(self) -> Result<Reply> {
        self.map_err(Into::into)?.render()
    }
}
