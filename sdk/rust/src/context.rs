//! What a handler can see and do during its call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::call::Call;
use crate::error::code;
use crate::wire::tool_frame::Body;
use crate::wire::{self, Method, StreamKind, VisibilityChange};
use crate::{Cancelled, Fault, Pending, Question, Result, Server, Stream};

/// A handler's own call. It is cheap to clone, and may go to other tasks and threads.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Call>);

/// The severity of a log message, as in syslog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[expect(missing_docs)]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl Context {
    /// The server that runs this call, whose catalog a handler may change.
    pub fn server(&self) -> &Server {
        &self.0.server
    }

    /// Unique to this call, and the same each time that the host runs it again.
    pub fn idempotency_key(&self) -> &str {
        self.caller().map_or("", |caller| &caller.idempotency_key)
    }

    /// Who made the call, if the host knows.
    pub fn principal(&self) -> Option<&str> {
        self.caller().map(|caller| caller.principal.as_str()).filter(|name| !name.is_empty())
    }

    /// Who approved the call, if it needed an approval.
    pub fn approver(&self) -> Option<&str> {
        self.caller().map(|caller| caller.approver.as_str()).filter(|name| !name.is_empty())
    }

    /// The caller's MCP capabilities, which tell what it can be asked.
    pub fn capabilities(&self) -> Map<String, Value> {
        self.caller().and_then(|caller| serde_json::from_slice(&caller.capabilities).ok()).unwrap_or_default()
    }

    /// The `_meta` of the caller's request.
    pub fn meta(&self) -> Map<String, Value> {
        self.caller().and_then(|caller| serde_json::from_slice(&caller.meta).ok()).unwrap_or_default()
    }

    /// Reports progress, which should grow with each report. `message` may be empty.
    pub fn progress(&self, progress: f64, total: impl Into<Option<f64>>, message: &str) {
        self.0.offer(Body::Progress(wire::Progress {
            progress,
            total: total.into(),
            message: message.into(),
        }));
    }

    /// Logs text or JSON to the caller; after the call's end, to stderr. `logger` may be empty.
    pub fn log(&self, level: Level, logger: &str, data: impl Into<Value>) {
        let data = data.into();
        if self.0.offer(log(level, logger, &data)).is_none() {
            eprintln!("{level:?}: {data}");
        }
    }

    /// Goes on as a task if the caller supports that. `message` is a status line.
    pub fn detach(&self, message: &str) {
        self.0.offer(Body::Detach(wire::Detach { message: message.into() }));
    }

    /// Shows tools to the calling session.
    pub fn enable(&self, tools: impl IntoIterator<Item: Into<String>>) {
        self.show(VisibilityChange::Enable, tools);
    }

    /// Hides tools from the calling session.
    pub fn disable(&self, tools: impl IntoIterator<Item: Into<String>>) {
        self.show(VisibilityChange::Disable, tools);
    }

    /// Forgets the session's earlier changes, and shows it these tools only.
    pub fn allow(&self, tools: impl IntoIterator<Item: Into<String>>) {
        self.show(VisibilityChange::Allow, tools);
    }

    /// Forgets the session's earlier changes, and hides these tools.
    pub fn block(&self, tools: impl IntoIterator<Item: Into<String>>) {
        self.show(VisibilityChange::Block, tools);
    }

    /// Asks the caller. Nothing is sent until the first wait, which sends all of the call's unsent questions.
    pub fn ask<T>(&self, question: Question<T>) -> Pending<T> {
        Pending::new(self.0.clone(), question)
    }

    /// Starts to stream the result as UTF-8 text. Only tools and resources can stream, and only once.
    pub fn stream_text(&self) -> Result<Stream> {
        self.stream(StreamKind::Text, self.0.mime_type().unwrap_or("text/plain"))
    }

    /// Starts to stream the result as bytes. Their type decides between an image, a sound and a resource.
    pub fn stream_bytes(&self, mime_type: &str) -> Result<Stream> {
        self.stream(StreamKind::Binary, mime_type)
    }

    /// Whether the call was cancelled, or is over.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_over()
    }

    /// Waits until the call is cancelled, or over. This is for tasks that a handler spawns: an async handler
    /// itself is dropped.
    pub async fn cancelled(&self) {
        _ = self.0.until(|_| None::<()>).await;
    }

    /// Blocks the thread for this long, or until the call is cancelled.
    ///
    /// # Panics
    /// If it is called from async code.
    pub fn blocking_sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        match self.0.runtime.block_on(async { tokio::time::timeout(duration, self.cancelled()).await }) {
            Ok(()) => Err(Cancelled),
            Err(_elapsed) => Ok(()),
        }
    }

    fn caller(&self) -> Option<&wire::Caller> {
        self.0.request.caller.as_ref()
    }

    fn show(&self, change: VisibilityChange, tools: impl IntoIterator<Item: Into<String>>) {
        let tools = tools.into_iter().map(Into::into).collect();
        // Unlike a log, this must not get lost while the call succeeds.
        if self.0.offer(Body::Visibility(wire::Visibility { change: change.into(), tools })) == Some(false) {
            self.0.fail(Fault::new(code::INTERNAL, "a change of visibility could not be sent"));
        }
    }

    fn stream(&self, kind: StreamKind, mime_type: &str) -> Result<Stream> {
        if !matches!(self.0.request.method(), Method::CallTool | Method::ReadResource) {
            return Err("only tools and resources can stream".into());
        }
        self.0.open_stream(kind, mime_type).map(|()| Stream(self.0.clone()))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("name", &self.0.request.name).finish_non_exhaustive()
    }
}

pub(crate) fn log(level: Level, logger: &str, data: &Value) -> Body {
    // `Level` has the wire's order.
    Body::Log(wire::Log { level: level as i32, logger: logger.into(), data: data.to_string().into() })
}
