//! Hooks before and after tool calls.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::handler::{Reply, Runner};
use crate::json::object;
use crate::{Fault, Handler, Outcome, Result, ToolResult, wire};

/// A tool call that is about to run.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The name of the server that has the tool.
    pub server: String,
    /// The tool's name, without the server's prefix.
    pub tool: String,
    /// Its arguments: the one member that a hook can change.
    pub arguments: Map<String, Value>,
}

/// A tool call whose result nobody else has seen yet.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct FinishedCall {
    /// What was called.
    #[serde(flatten)]
    pub call: ToolCall,
    /// What it returned.
    pub result: ToolResult,
}

/// A hook around tool calls, for [`Server::add`](crate::Server::add).
///
/// An error refuses the call or withholds its result, and so does a panic.
#[must_use]
pub struct Middleware {
    pub(crate) definition: wire::Middleware,
    pub(crate) runner: Arc<Runner>,
}

impl Middleware {
    /// A hook that sees each call before it runs, and returns it, changed or not.
    pub fn before<H, S>(name: impl Into<String>, hook: H) -> Middleware
    where
        H: Handler<S, Arguments = ToolCall, Output: Outcome<ToolCall>>,
    {
        let runner = Runner::new(hook, |hook, call| async move {
            let seen: ToolCall = serde_json::from_slice(&call.request.arguments).map_err(Fault::invalid)?;
            let original = seen.arguments.clone();
            let returned = hook.call(seen, call.clone()).await?.into_result(&call);
            verdict("arguments", original.into(), returned.map(|returned| returned.arguments.into()))
        });
        Middleware {
            definition: wire::Middleware { name: name.into(), before: true, ..Default::default() },
            runner,
        }
    }

    /// A hook that sees each call with its result, and returns the result, changed or not.
    pub fn after<H, S>(name: impl Into<String>, hook: H) -> Middleware
    where
        H: Handler<S, Arguments = FinishedCall, Output: Outcome<ToolResult>>,
    {
        let runner = Runner::new(hook, |hook, call| async move {
            let seen: FinishedCall =
                serde_json::from_slice(&call.request.arguments).map_err(Fault::invalid)?;
            let original = seen.result.clone();
            let returned = hook.call(seen, call.clone()).await?.into_result(&call);
            verdict("result", original.into(), returned.map(Value::from))
        });
        Middleware {
            definition: wire::Middleware { name: name.into(), after: true, ..Default::default() },
            runner,
        }
    }

    /// Limits it to the tools that match these globs, by their bare names or as `SERVER__TOOL`.
    pub fn tools(mut self, globs: impl IntoIterator<Item: Into<String>>) -> Middleware {
        self.definition.tools = globs.into_iter().map(Into::into).collect();
        self
    }

    /// `before` hooks run from the lowest priority to the highest, and `after` hooks the other way. The default is 0.
    pub fn priority(mut self, priority: i32) -> Middleware {
        self.definition.priority = priority;
        self
    }
}

fn verdict(member: &str, original: Value, returned: Result<Value>) -> Result<Reply> {
    Ok(match returned {
        // What has not changed is not sent back, so the host keeps the original, digit for digit.
        Ok(same) if same == original => Reply::new("{}"),
        Ok(changed) => Reply::of(object([(member, changed)])),
        Err(error) if error.as_fault().is_some() => return Err(error),
        Err(error) => Reply::of(object([("reject", error.to_string().into())])),
    })
}
