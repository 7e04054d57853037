//! One client of the handshake era: what it declared, what it has in flight, and what it was asked.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::methods::{self, invalid_params, text};
use super::outbox::{Outbox, Spool};
use super::{HANDSHAKE_VERSIONS, render};
use crate::call::{CallEvent, Pause};
use crate::host::{Session, SessionEvent};
use crate::jsonrpc::{self, Invalid, Message};
use crate::model::json::Object;
use crate::model::names::clip;
use crate::model::*;

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_URI: usize = 8192;

pub(super) struct Client {
    session: Session,
    state: Mutex<State>,
    /// Rung when the client has been told that the handshake is done.
    greeted: tokio::sync::Notify,
}

struct State {
    /// `None` before `initialize`.
    capabilities: Option<Capabilities>,
    log_level: LogLevel,
    subscriptions: HashSet<String>,
    /// By request id. Sending on one cancels its request.
    running: HashMap<Json, Option<oneshot::Sender<()>>>,
    /// Our requests to the client, by their ids. `None` once it can no longer answer.
    asked: Option<HashMap<Json, Asked>>,
    last_asked: u32,
}

struct Asked {
    /// The client's request during which this one was made.
    parent: Json,
    pause: Pause,
    key: String,
}

impl Client {
    pub(super) fn new(session: Session) -> Arc<Client> {
        let state = State {
            capabilities: None,
            log_level: LogLevel::Info,
            subscriptions: HashSet::new(),
            running: HashMap::new(),
            asked: Some(HashMap::new()),
            last_asked: 0,
        };
        Arc::new(Client { session, state: Mutex::new(state), greeted: <_>::default() })
    }

    /// Takes a request in, so that later messages see its effect. The future does the work and replies.
    pub(super) fn accept(
        self: &Arc<Self>,
        id: Json,
        method: String,
        params: Json,
        outbox: Outbox,
    ) -> impl Future<Output = ()> + use<> {
        let (cancel, cancelled) = oneshot::channel();
        let mut state = lock(&self.state);
        let is_repeat = state.running.contains_key(&id);
        let settled = if is_repeat {
            Some(Err(Fault::new(
                code::INVALID_REQUEST,
                format!("the id {id} is in use by a request that is still running"),
            )))
        } else {
            state.running.insert(id.clone(), Some(cancel));
            state.apply(&method, &params)
        };
        drop(state);

        let client = self.clone();
        async move {
            if is_repeat && let Some(refusal) = settled {
                // Under that id it would pass for the first request's reply.
                return outbox.send(jsonrpc::response(&Json::NULL, refusal.as_ref())).await;
            }
            let outcome = tokio::select! {
                biased;
                _ = cancelled => None,
                outcome = client.work(&id, &method, &params, settled, &outbox) => outcome,
            };
            for abandoned in client.forget(&id) {
                outbox
                    .notify("notifications/cancelled", &Object::new().member("requestId", &abandoned).build())
                    .await;
            }
            if let Some(outcome) = outcome {
                outbox.send(jsonrpc::response(&id, outcome.as_ref())).await;
                if method == "initialize" && outcome.is_ok() {
                    client.greeted.notify_one();
                }
            }
        }
    }

    /// Takes in anything but a request. Returns the error to send back, if there is one.
    pub(super) fn hear(&self, message: Result<Message, Invalid>) -> Option<Json> {
        match message {
            Ok(Message::Notification { method, params }) if method == "notifications/cancelled" => {
                lock(&self.state).running.get_mut(&params.get("requestId")?)?.take();
            }
            Ok(Message::Notification { .. } | Message::Request { .. }) => {}
            Ok(Message::Response { id, outcome }) => self.settle(&id, outcome),
            Err(Invalid { id: Some(id), is_response: true, fault }) => self.settle(&id, Err(fault)),
            Err(Invalid { id, fault, .. }) => {
                return Some(jsonrpc::response(&id.unwrap_or(Json::NULL), Err(&fault)));
            }
        }
        None
    }

    /// The client can send no more, so whatever it was asked is refused, now and later.
    pub(super) fn stop_asking(&self) {
        lock(&self.state).asked = None;
    }

    /// Passes on what happens outside any request, from the handshake on.
    pub(super) async fn announce(&self, outbox: &Outbox) {
        self.greeted.notified().await;
        let mut events = self.session.events();
        while let Some(event) = events.next().await {
            let is_wanted = match &event {
                SessionEvent::ResourceUpdated(uri) => lock(&self.state).subscriptions.contains(uri),
                SessionEvent::Log(record) => self.wants(record),
                _ => true,
            };
            if is_wanted {
                let (method, params) = render::session_event(&event);
                outbox.notify(method, &params).await;
            }
        }
    }

    /// `None` if the reply has been sent already.
    async fn work(
        &self,
        id: &Json,
        method: &str,
        params: &Json,
        settled: Option<Result<Json, Fault>>,
        outbox: &Outbox,
    ) -> Option<Result<Json, Fault>> {
        match (settled, methods::call(method, params)) {
            (Some(Ok(greeting)), _) if method == "initialize" => {
                Some(Ok(Box::pin(self.add_instructions(greeting)).await))
            }
            (Some(outcome), _) => Some(outcome),
            (None, Some(Ok(request))) => self.call(id, request, outbox).await,
            (None, Some(Err(fault))) => Some(Err(fault)),
            (None, None) => Some(
                Box::pin(methods::list(&self.session, method, params))
                    .await
                    .unwrap_or_else(|| Err(unknown_method(method))),
            ),
        }
    }

    async fn add_instructions(&self, greeting: Json) -> Json {
        // Clients give the handshake little time, so a slow server's advice is left out.
        let advice =
            tokio::time::timeout(std::time::Duration::from_secs(2), self.session.instructions()).await;
        match advice {
            Ok(advice) if !advice.is_empty() => greeting.with("instructions", &Json::string(&advice)),
            _ => greeting,
        }
    }

    async fn call(&self, id: &Json, mut request: Request, outbox: &Outbox) -> Option<Result<Json, Fault>> {
        request.capabilities = lock(&self.state).capabilities.clone();
        let token = request
            .meta
            .as_ref()
            .and_then(|meta| meta.get("progressToken"))
            .filter(|token| *token != Json::NULL);
        let (method, name) = (request.method, request.name.clone());
        let mut call = self.session.call(request);
        let mut spool = None;
        let error = loop {
            let step = match (call.next().await?, &token) {
                (CallEvent::Reply(reply), _) => return Some(Ok(reply.json().clone())),
                (CallEvent::Failed(error), _) => Err(error),
                (CallEvent::Stream(header), _) => {
                    spool = Some(Box::new(Spool::begin(id, &header)));
                    Ok(())
                }
                (CallEvent::Chunk(chunk), _) => Box::pin(spool.as_mut()?.push(&chunk)).await,
                (CallEvent::End(end), _) => Box::pin(spool.take()?.send(&end, outbox)).await,
                (CallEvent::Progress(progress), Some(token)) => {
                    outbox.notify("notifications/progress", &render::progress(token, &progress)).await;
                    Ok(())
                }
                (CallEvent::Log(record), _) if self.wants(&record) => {
                    outbox.notify("notifications/message", &render::log(&record)).await;
                    Ok(())
                }
                (CallEvent::Paused(pause), _) => {
                    for question in self.ask(id, &pause) {
                        outbox.send(question).await;
                    }
                    Ok(())
                }
                _ => Ok(()),
            };
            if let Err(error) = step {
                break error;
            }
        };
        Some(render::failure(&error, method, &name))
    }

    /// Records a pause's requests, and returns the messages that put them to the client.
    fn ask(&self, parent: &Json, pause: &Pause) -> Vec<Json> {
        let mut state = lock(&self.state);
        let State { asked: Some(asked), last_asked, .. } = &mut *state else { return Vec::new() };
        let question = |request: &InputRequest| {
            *last_asked = last_asked.wrapping_add(1);
            let id = Json::number((*last_asked).into());
            asked.insert(
                id.clone(),
                Asked { parent: parent.clone(), pause: pause.clone(), key: request.key.clone() },
            );
            jsonrpc::request(&id, request.kind.method(), &with_elicitation_id(request))
        };
        pause.requests().iter().map(question).collect()
    }

    fn settle(&self, id: &Json, outcome: Result<Json, Fault>) {
        let asked = lock(&self.state).asked.as_mut().and_then(|asked| asked.remove(id));
        let Some(Asked { pause, key, .. }) = asked else { return };
        let settled = match outcome {
            Ok(result) => pause.answer(&key, result),
            Err(fault) => pause.settle(&key, Err(fault)),
        };
        if let Err(error) = settled {
            // The client will not answer again, so the tool is told why this answer was no use.
            let _ = pause.refuse(&key, error.message());
        }
    }

    /// Ends a request, and returns the ids of the questions that were still open in it.
    fn forget(&self, id: &Json) -> Vec<Json> {
        let mut state = lock(&self.state);
        state.running.remove(id);
        let open = state.asked.iter_mut().flat_map(|asked| asked.extract_if(|_, asked| asked.parent == *id));
        open.map(|(id, _)| id).collect()
    }

    fn wants(&self, record: &LogRecord) -> bool {
        record.level >= lock(&self.state).log_level
    }
}

impl State {
    /// Carries out a request that only changes what is known of the client.
    fn apply(&mut self, method: &str, params: &Json) -> Option<Result<Json, Fault>> {
        let done = match method {
            "initialize" => return Some(self.initialize(params)),
            "ping" => Ok(()),
            // Clients of both eras take this as the sign to try the handshake.
            "server/discover" => Err(unknown_method(method)),
            _ if self.capabilities.is_none() => {
                Err(Fault::new(code::INVALID_REQUEST, "send `initialize` first"))
            }
            "logging/setLevel" => text(params.get("level"), "level").and_then(|name| {
                self.log_level =
                    LogLevel::from_name(&name).ok_or_else(|| invalid_params("unknown log level"))?;
                Ok(())
            }),
            "resources/subscribe" => text(params.get("uri"), "uri").and_then(|uri| self.subscribe(uri)),
            "resources/unsubscribe" => {
                text(params.get("uri"), "uri").map(|uri| _ = self.subscriptions.remove(&uri))
            }
            _ => return None,
        };
        Some(done.map(|()| Json::EMPTY_OBJECT))
    }

    fn initialize(&mut self, params: &Json) -> Result<Json, Fault> {
        if self.capabilities.is_some() {
            return Err(Fault::new(code::INVALID_REQUEST, "`initialize` was sent already"));
        }
        let [version, capabilities] = params.pick(["protocolVersion", "capabilities"]);
        let wanted = text(version, "protocolVersion")?;
        let version = HANDSHAKE_VERSIONS
            .into_iter()
            .find(|version| *version == wanted)
            .unwrap_or(HANDSHAKE_VERSIONS[0]);
        let capabilities = Capabilities::from_mcp(capabilities.unwrap_or(Json::EMPTY_OBJECT));
        self.capabilities = Some(capabilities.map_err(|error| invalid_params(error.message()))?);
        let greeting =
            Object::new().text("protocolVersion", version).member("capabilities", &methods::capabilities());
        Ok(greeting.member("serverInfo", &methods::server_info()).build())
    }

    fn subscribe(&mut self, uri: String) -> Result<(), Fault> {
        if uri.len() > MAX_URI
            || (self.subscriptions.len() >= MAX_SUBSCRIPTIONS && !self.subscriptions.contains(&uri))
        {
            return Err(invalid_params(format!(
                "the limit is {MAX_SUBSCRIPTIONS} subscriptions of {MAX_URI} bytes each"
            )));
        }
        self.subscriptions.insert(uri);
        Ok(())
    }
}

/// This era requires an id on a URL elicitation, which a tool need not know.
fn with_elicitation_id(request: &InputRequest) -> Json {
    match request.params.pick(["url", "elicitationId"]) {
        [Some(_), None] if request.kind == InputKind::Elicitation => {
            request.params.with("elicitationId", &Json::string(&crate::crypto::hex::<16>()))
        }
        _ => request.params.clone(),
    }
}

fn unknown_method(method: &str) -> Fault {
    Fault::new(code::METHOD_NOT_FOUND, format!("unknown method `{}`", clip(method, 100)))
}
