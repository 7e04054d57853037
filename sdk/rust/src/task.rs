//! Runs a call's handler, and ends the call exactly once whatever the handler does.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Poll;

use tokio::task::AbortHandle;

use crate::call::Call;
use crate::error::code;
use crate::handler::Reply;
use crate::wire::tool_frame::Body;
use crate::wire::{Method, StreamKind};
use crate::{Cancelled, Error, Fault, Result, ToolResult};

pub(crate) struct Task {
    pub(crate) call: Arc<Call>,
    /// `None` for a thread, which cannot be stopped. Its call stays open, so that the host knows of it.
    abort: Option<AbortHandle>,
}

impl Task {
    pub(crate) fn spawn(call: Call) -> Task {
        let call = Arc::new(call);
        let open = Open(call.clone());
        let task = tokio::spawn(async move {
            let call = &open.0;
            let outcome = run(call).await;
            if let Err(error) = finish(call, outcome).await {
                call.fail(error.as_fault().unwrap_or_else(|| Fault::new(code::INTERNAL, error.to_string())));
            }
        });
        Task { abort: (!call.runner.is_blocking).then(|| task.abort_handle()), call }
    }

    pub(crate) fn cancel(&self) {
        self.call.cancel();
        if let Some(task) = &self.abort {
            task.abort();
        }
    }
}

/// Ends the call if its task is dropped early.
struct Open(Arc<Call>);

impl Drop for Open {
    fn drop(&mut self) {
        if self.0.is_cancelled() {
            self.0.fail(Cancelled.into());
        } else if !self.0.is_over() {
            self.0.fail(Fault::new(code::INTERNAL, "the call's task was lost"));
        }
    }
}

async fn run(call: &Arc<Call>) -> Result<Reply> {
    let mut handler =
        catch_unwind(AssertUnwindSafe(|| (call.runner.start)(call.clone()))).map_err(panicked)?;
    poll_fn(|cx| {
        catch_unwind(AssertUnwindSafe(|| handler.as_mut().poll(cx)))
            .unwrap_or_else(|panic| Poll::Ready(Err(panicked(panic))))
    })
    .await
}

fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let message =
        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("the handler panicked: {}", message.unwrap_or("no message")).into()
}

/// Ends the call, or gives the error that should end it as a fault.
async fn finish(call: &Call, outcome: Result<Reply>) -> Result {
    if call.is_cancelled() {
        return Err(Fault::from(Cancelled).into());
    }
    let reply = match outcome {
        Err(error) if error.as_fault().is_some() => return Err(error),
        outcome if call.is_streaming() => {
            match outcome {
                Ok(reply) if reply.is_empty => call.end_stream(false, String::new()),
                Ok(_) => call.end_stream(true, "a handler that streams must return `()`".into()),
                Err(error) => call.end_stream(true, error.to_string()),
            }
            return Ok(());
        }
        Err(error) if call.request.method() == Method::CallTool => {
            ToolResult::error(error.to_string()).into()
        }
        outcome => outcome?,
    };
    if reply.json.len() <= call.limits().inline {
        call.end(Body::Result(reply.json.into()));
    } else {
        call.open_stream(StreamKind::Json, "")?;
        call.send_all(&reply.json).await.map_err(Fault::from)?;
        call.end_stream(reply.is_error, String::new());
    }
    Ok(())
}
