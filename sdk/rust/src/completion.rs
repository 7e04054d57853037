//! Completion of the arguments of prompts and URI templates.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::handler::{Reply, Runner};
use crate::{Fault, Handler, Outcome, schema};

/// MCP's limit on the values in one completion.
const MAX_VALUES: usize = 100;

/// What a completer is asked.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Params")]
#[non_exhaustive]
pub struct Completion {
    /// What has been typed so far.
    pub value: String,
    /// The other arguments that are filled in.
    pub arguments: HashMap<String, String>,
}

/// MCP's `CompleteRequestParams`.
#[derive(Deserialize)]
struct Params {
    argument: Argument,
    context: Option<Others>,
}

#[derive(Deserialize)]
struct Argument {
    name: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
struct Others {
    arguments: Option<HashMap<String, String>>,
}

impl From<Params> for Completion {
    fn from(Params { argument, context }: Params) -> Completion {
        Completion {
            value: argument.value,
            arguments: context.and_then(|it| it.arguments).unwrap_or_default(),
        }
    }
}

/// Those of one prompt or template.
#[derive(Default)]
pub(crate) struct Completers {
    schema: Arc<Value>,
    custom: HashMap<String, Arc<Runner>>,
}

impl Completers {
    pub(crate) fn new(schema: Arc<Value>) -> Completers {
        Completers { schema, custom: HashMap::new() }
    }

    #[track_caller]
    pub(crate) fn add<H, S>(&mut self, argument: &str, completer: H)
    where
        H: Handler<S, Arguments = Completion, Output: Outcome<Vec<String>>>,
    {
        assert!(schema::takes(&self.schema, argument), "there is no argument `{argument}` to complete");
        self.custom.insert(argument.to_owned(), runner(completer));
    }

    pub(crate) fn find(&self, params: &[u8]) -> Result<Arc<Runner>, Fault> {
        let Params { argument, .. } = serde_json::from_slice(params).map_err(Fault::invalid)?;
        Ok(self.custom.get(&argument.name).cloned().unwrap_or_else(|| {
            let mut choices = schema::choices(&self.schema["properties"][&argument.name]);
            let typed = argument.value.to_lowercase();
            choices.retain(|choice| choice.to_lowercase().starts_with(&typed));
            runner(move |_: Completion| ready(choices.clone()))
        }))
    }
}

fn runner<H, S>(completer: H) -> Arc<Runner>
where
    H: Handler<S, Arguments = Completion, Output: Outcome<Vec<String>>>,
{
    Runner::new(completer, |completer, call| async move {
        let completion = serde_json::from_slice(&call.request.arguments).map_err(Fault::invalid)?;
        Ok(render(&completer.call(completion, call.clone()).await?.into_result(&call)?))
    })
}

fn render(values: &[String]) -> Reply {
    let (total, first) = (values.len(), &values[..values.len().min(MAX_VALUES)]);
    Reply::of(json!({ "completion": { "values": first, "total": total, "hasMore": total > MAX_VALUES } }))
}
