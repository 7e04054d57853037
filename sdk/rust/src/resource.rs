//! Resources, at a fixed URI or behind a URI template.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::completion::Completers;
use crate::definition::definition_methods;
use crate::error::code;
use crate::handler::{Reply, Runner};
use crate::json::{Object, object};
use crate::template::Template;
use crate::{Completion, Error, Fault, Handler, Json, Outcome, Result, content, schema};

/// A resource or a resource template, for [`Server::add`](crate::Server::add).
#[must_use]
pub struct Resource {
    pub(crate) uri: String,
    pub(crate) template: Arc<Template>,
    pub(crate) definition: Value,
    pub(crate) completers: Completers,
    pub(crate) runner: Arc<Runner>,
}

impl Resource {
    /// In `uri`, `{name}` matches within one segment and `{+name}` across several. The values become the
    /// handler's arguments. They are percent-decoded, so either may hold `/` or `..`.
    ///
    /// # Panics
    /// If the template is malformed, or its variables are not the handler's arguments.
    #[track_caller]
    pub fn new<H, S>(uri: impl Into<String>, handler: H) -> Resource
    where
        H: Handler<S, Arguments: JsonSchema, Output: ResourceOutput>,
    {
        let uri = uri.into();
        let (schema, mut definition) = schema::arguments::<H::Arguments>(&uri);
        let (template, schema) = (Arc::new(checked_template(&uri, &schema)), Arc::new(schema));
        definition[if template.is_fixed() { "uri" } else { "uriTemplate" }] = uri.as_str().into();
        let completers = Completers::new(schema.clone());
        let pattern = template.clone();
        let runner = Runner::new(handler, move |handler, call| {
            let values = pattern.capture(&call.request.name).unwrap_or_default();
            let values = schema::from_strings(&schema, values);
            async move {
                let arguments = crate::json::convert(values).map_err(Fault::invalid)?;
                handler.call(arguments, call.clone()).await?.render(&call)
            }
        });
        Resource { uri, template, definition, completers, runner }
    }

    definition_methods!();

    /// Names it. The default is the URI.
    pub fn name(self, name: impl Into<String>) -> Resource {
        self.member("name", name.into())
    }

    /// Gives the type of what the handler returns.
    pub fn mime_type(self, mime_type: impl Into<String>) -> Resource {
        self.member("mimeType", mime_type.into())
    }

    /// Suggests values for one of the template's variables. An enum completes by itself.
    ///
    /// # Panics
    /// If there is no such argument.
    #[track_caller]
    pub fn complete<H, S>(mut self, argument: &str, completer: H) -> Resource
    where
        H: Handler<S, Arguments = Completion, Output: Outcome<Vec<String>>>,
    {
        self.completers.add(argument, completer);
        self
    }

    pub(crate) fn finish(self) -> Resource {
        if let Some(mime_type) = self.definition["mimeType"].as_str() {
            self.runner.mime_type.get_or_init(|| mime_type.to_owned());
        }
        self
    }
}

#[track_caller]
fn checked_template(uri: &str, schema: &Value) -> Template {
    let Some(template) = Template::parse(uri) else {
        panic!("cannot use the template `{uri}`; write {{name}} or {{+name}}, each name once");
    };
    for name in template.names() {
        assert!(schema::takes(schema, name), "the handler of `{uri}` needs an argument `{name}`");
    }
    for name in schema::required(schema) {
        assert!(
            template.names().any(|other| other == name),
            "`{uri}` lacks {{{name}}}, which its handler needs"
        );
    }
    template
}

pub(crate) fn not_found(uri: &str) -> Fault {
    Fault::new(code::NO_SUCH_RESOURCE, format!("no such resource: {uri}")).with_data(json!({ "uri": uri }))
}

/// The text or bytes at a URI.
#[derive(Clone, Debug, PartialEq)]
pub struct Contents(Object);

impl Contents {
    /// Text.
    pub fn text(uri: &str, text: impl Into<String>, mime_type: &str) -> Contents {
        Contents(object([("uri", uri.into()), ("mimeType", mime_type.into()), ("text", text.into().into())]))
    }

    /// Raw bytes.
    pub fn blob(uri: &str, bytes: impl AsRef<[u8]>, mime_type: &str) -> Contents {
        let blob = content::base64(bytes.as_ref());
        Contents(object([("uri", uri.into()), ("mimeType", mime_type.into()), ("blob", blob)]))
    }
}

impl From<Contents> for Value {
    fn from(contents: Contents) -> Value {
        contents.0.into()
    }
}

/// What a resource's handler may return. `None` means that there is no such resource. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a resource cannot return `{Self}`",
    note = "return text, `Vec<u8>`, `Json(data)`, `Vec<Contents>`, `()`, or an `Option` or `Result` of one"
)]
pub trait ResourceOutput {
    #[doc(hidden)]
    fn render(self, call: &Call) -> Result<Reply>;
}

impl ResourceOutput for Vec<Contents> {
    fn render(self, _: &Call) -> Result<Reply> {
        Ok(Reply::of(object([("contents", self.into())])))
    }
}

impl ResourceOutput for String {
    fn render(self, call: &Call) -> Result<Reply> {
        vec![Contents::text(&call.request.name, self, call.mime_type().unwrap_or("text/plain"))].render(call)
    }
}

impl ResourceOutput for &str {
    fn render(self, call: &Call) -> Result<Reply> {
        self.to_owned().render(call)
    }
}

impl ResourceOutput for Vec<u8> {
    fn render(self, call: &Call) -> Result<Reply> {
        let mime_type = call.mime_type().unwrap_or("application/octet-stream");
        vec![Contents::blob(&call.request.name, self, mime_type)].render(call)
    }
}

impl<T: Serialize> ResourceOutput for Json<T> {
    fn render(self, call: &Call) -> Result<Reply> {
        let mime_type = call.mime_type().unwrap_or("application/json");
        vec![Contents::text(&call.request.name, serde_json::to_string(&self.0)?, mime_type)].render(call)
    }
}

impl ResourceOutput for () {
    fn render(self, _: &Call) -> Result<Reply> {
        Ok(Reply::empty(r#"{"contents":[]}"#))
    }
}

impl<T: ResourceOutput> ResourceOutput for Option<T> {
    fn render(self, call: &Call) -> Result<Reply> {
        self.ok_or_else(|| not_found(&call.request.name))?.render(call)
    }
}

impl<T: ResourceOutput, E: Into<Error>> ResourceOutput for Result<T, E> {
    fn render(self, call: &Call) -> Result<Reply> {
        self.map_err(Into::into)?.render(call)
    }
}
