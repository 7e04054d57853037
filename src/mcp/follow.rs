//! Follows one call for a client of either era, up to its end or its next pause.

use super::outbox::{Outbox, Outcome};
use super::render;
use super::spool::Spool;
use crate::call::{Assembler, Call, CallEvent, Pause};
use crate::host::Session;
use crate::jsonrpc::mcp::Era;
use crate::model::*;

pub(super) struct Following {
    call: Call,
    era: Era,
    method: Method,
    name: String,
    stream: Option<Box<Stream>>,
}

struct Stream {
    assembler: Assembler,
    spool: Spool,
    /// The era's own members have been put into the result.
    is_stamped: bool,
}

/// Where the news of a call goes, and which news is wanted.
pub(super) struct Listener<'a> {
    pub(super) outbox: &'a Outbox,
    pub(super) progress_token: Option<Json>,
    pub(super) wants_log: &'a (dyn Fn(LogLevel) -> bool + Sync),
}

pub(super) enum Step {
    Paused(Pause),
    Done(Outcome),
}

pub(super) fn progress_token(request: &Request) -> Option<Json> {
    let [token] = request.meta.as_ref()?.pick(["progressToken"]);
    token
}

impl Following {
    pub(super) fn start(session: &Session, request: Request, era: Era) -> Following {
        let (method, name) = (request.method, request.name.clone());
        Following { call: session.call(request), era, method, name, stream: None }
    }

    pub(super) async fn step(&mut self, listener: &Listener<'_>) -> Step {
        let result = loop {
            let Some(event) = self.call.next().await else {
                break Err(Error::new(ErrorKind::Cancelled, "the call is over"));
            };
            match (event, &listener.progress_token) {
                (CallEvent::Reply(reply), _) => break Ok(reply.json().clone()),
                (CallEvent::Failed(error), _) => break Err(error),
                (CallEvent::Paused(pause), _) => return Step::Paused(pause),
                (CallEvent::Progress(progress), Some(token)) => {
                    listener
                        .outbox
                        .notify("notifications/progress", &render::progress(token, &progress))
                        .await;
                }
                (CallEvent::Log(record), _) if (listener.wants_log)(record.level) => {
                    listener.outbox.notify("notifications/message", &render::log(&record)).await;
                }
                (event @ (CallEvent::Stream(_) | CallEvent::Chunk(_) | CallEvent::End(_)), _) => {
                    match Box::pin(self.spool(event, listener.outbox)).await {
                        Ok(None) => {}
                        Ok(Some(spool)) if spool.is_short() => break Json::parse(spool.tail),
                        Ok(Some(spool)) => return Step::Done(Outcome::Spooled(Box::new(spool))),
                        Err(error) => break Err(error),
                    }
                }
                _ => {}
            }
        };
        let result = result.or_else(|error| render::failure(&error, self.era, self.method, &self.name));
        Step::Done(result.map(|result| render::result(result, self.era, self.method)).into())
    }

    /// Returns the spool at the stream's end.
    async fn spool(&mut self, event: CallEvent, outbox: &Outbox) -> Result<Option<Spool>, Error> {
        match (event, self.stream.take()) {
            (CallEvent::Stream(header), _) => {
                let mut spool = Spool::new(outbox.budget.clone());
                let assembler = Assembler::begin(&header, &mut spool.tail);
                self.stream = Some(Box::new(Stream { assembler, spool, is_stamped: false }));
            }
            (CallEvent::Chunk(chunk), Some(mut stream)) => {
                stream.assembler.push(&chunk, &mut stream.spool.tail)?;
                if !stream.is_stamped && stream.spool.tail.len() >= Spool::PIECE {
                    stream.is_stamped = stamp(
                        &mut stream.spool.tail,
                        &render::result(Json::EMPTY_OBJECT, self.era, self.method),
                    );
                }
                stream.spool.settle().await?;
                self.stream = Some(stream);
            }
            (CallEvent::End(end), Some(stream)) => {
                let Stream { assembler, mut spool, .. } = *stream;
                return assembler.finish(&end, &mut spool.tail).map(|()| Some(spool));
            }
            _ => {}
        }
        Ok(None)
    }
}

/// Puts `members` at the start of an object that is still being written. Returns false, having dropped the
/// space that made the text long, if the object has shown no member of its own yet.
fn stamp(text: &mut Vec<u8>, members: &Json) -> bool {
    let inside = text[1..].trim_ascii_start();
    if !inside.starts_with(b"\"") {
        *text = [b"{", inside.trim_ascii_end()].concat();
        return false;
    }
    if let [b'{', members @ .., b'}'] = &members.bytes()[..]
        && !members.is_empty()
    {
        text.splice(1..1, members.iter().copied().chain([b',']));
    }
    true
}
