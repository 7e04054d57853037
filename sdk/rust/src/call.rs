//! One open call: what the host has said about it, and the only way to send on it.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::handler::Runner;
use crate::inputs::Inputs;
use crate::outbox::{Limits, Outbox};
use crate::wire::tool_frame::Body;
use crate::{Cancelled, Fault, Result, Server, lock, wire};

/// Public but not exported. Traits that mention it are thereby sealed.
pub struct Call {
    pub(crate) number: u64,
    pub(crate) request: wire::Request,
    pub(crate) server: Server,
    pub(crate) runner: Arc<Runner>,
    /// For blocking handlers to wait on.
    pub(crate) runtime: Handle,
    /// Held while sending, so that no frame slips in behind the call's end.
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    is_cancelled: bool,
    has_ended: bool,
    is_streaming: bool,
    credit: usize,
    /// Made by the first question.
    pub(crate) inputs: Option<Box<Inputs>>,
}

impl State {
    fn is_over(&self) -> bool {
        self.is_cancelled || self.has_ended
    }
}

impl Call {
    pub(crate) fn new(number: u64, request: wire::Request, server: Server, runner: Arc<Runner>) -> Call {
        let runtime = Handle::current();
        Call { number, request, server, runner, runtime, state: Mutex::default(), changed: Notify::new() }
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        self.server.outbox()
    }

    pub(crate) fn limits(&self) -> &Limits {
        self.outbox().limits()
    }

    pub(crate) fn mime_type(&self) -> Option<&str> {
        self.runner.mime_type.get().map(String::as_str)
    }

    pub(crate) fn is_over(&self) -> bool {
        lock(&self.state).is_over()
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        lock(&self.state).is_cancelled
    }

    pub(crate) fn is_streaming(&self) -> bool {
        lock(&self.state).is_streaming
    }

    /// As `Outbox::offer`. `None` if the call has ended.
    pub(crate) fn offer(&self, body: Body) -> Option<bool> {
        let state = lock(&self.state);
        (!state.has_ended).then(|| self.outbox().offer(self.number, body))
    }

    /// Sends the last frame, unless there has been one.
    pub(crate) fn end(&self, body: Body) {
        self.update(|state| {
            if !std::mem::replace(&mut state.has_ended, true) {
                self.outbox().end(self.number, body);
            }
        });
    }

    pub(crate) fn fail(&self, fault: Fault) {
        self.end(self.limits().fault(fault));
    }

    pub(crate) fn cancel(&self) {
        self.update(|state| state.is_cancelled = true);
    }

    pub(crate) fn grant(&self, credit: u64) {
        self.update(|state| {
            state.credit = state.credit.saturating_add(credit.try_into().unwrap_or(usize::MAX))
        });
    }

    /// Changes the state, and has every wait look at it again.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut lock(&self.state));
        self.changed.notify_waiters();
        outcome
    }

    /// Waits until `ready` gives a value. It runs only while the call is open, so it may send.
    pub(crate) async fn until<T>(
        &self,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, Cancelled> {
        loop {
            // Made first, so that no change is missed.
            let changed = pin!(self.changed.notified());
            {
                let mut state = lock(&self.state);
                if state.is_over() {
                    return Err(Cancelled);
                }
                if let Some(value) = ready(&mut state) {
                    return Ok(value);
                }
            }
            changed.await;
        }
    }

    pub(crate) fn open_stream(&self, kind: wire::StreamKind, mime_type: &str) -> Result {
        let mut state = lock(&self.state);
        if state.is_over() {
            return Err(Cancelled.into());
        }
        if state.is_streaming {
            return Err("a call has only one stream".into());
        }
        (state.is_streaming, state.credit) = (true, self.limits().window);
        let mime_type = self.limits().clip(mime_type.to_owned());
        self.outbox().send(self.number, Body::Header(wire::StreamHeader { kind: kind.into(), mime_type }));
        Ok(())
    }

    /// Waits for credit, sends one chunk, and says how many bytes it held.
    pub(crate) async fn send_chunk(&self, bytes: &[u8]) -> Result<usize, Cancelled> {
        self.until(|state| {
            let size = bytes.len().min(state.credit).min(self.limits().inline);
            if size > 0 {
                state.credit -= size;
                self.outbox().send(self.number, Body::Chunk(bytes[..size].to_vec().into()));
            }
            (size > 0 || bytes.is_empty()).then_some(size)
        })
        .await
    }

    pub(crate) async fn send_all(&self, mut bytes: &[u8]) -> Result<(), Cancelled> {
        loop {
            // A handler that does nothing but send must still let the socket be served.
            tokio::task::coop::consume_budget().await;
            bytes = &bytes[self.send_chunk(bytes).await?..];
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    pub(crate) fn end_stream(&self, is_error: bool, message: String) {
        self.end(Body::End(wire::StreamEnd { is_error, message: self.limits().clip(message) }));
    }
}
