//! Drivers speak one server protocol each. They only translate: timeouts, pauses, credit checks and
//! restarts are the manager's, and so the same for all.

mod native;

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;

pub(crate) use self::native::NativeDriver;
use crate::config::ServerConfig;
use crate::model::{
    Answer, Catalog, Error, InputRequest, LogRecord, Progress, Reply, Request, StreamEnd, StreamHeader,
    Visibility,
};
use crate::process::{OutputSink, Process, runtime};

/// Numbers a call on one connection, from 1.
pub(crate) type CallId = u64;

pub(crate) enum ToServer {
    Request(CallId, Arc<Request>),
    Cancel(CallId, &'static str),
    Answers(CallId, Vec<Answer>),
    /// The server may send this many more chunk bytes.
    Credit(CallId, usize),
    Ping,
}

pub(crate) enum FromServer {
    /// The handshake is over. Always the first message. A concurrency of 0 leaves it to the host.
    Ready {
        catalog: Catalog,
        concurrency: usize,
    },
    Catalog(Catalog),
    ResourceChanged(String),
    Log(LogRecord),
    Pong,
    Call(CallId, CallMessage),
}

pub(crate) enum CallMessage {
    Progress(Progress),
    Log(LogRecord),
    Visibility(Visibility),
    Detach(String),
    Ask(Vec<InputRequest>),
    Stream(StreamHeader),
    Chunk(Bytes),
    /// The server said something about the call that makes no sense. The call fails, but is not over.
    Garbled(Error),
    /// The server has ended the call.
    End(StreamEnd),
    Reply(Result<Reply, Error>),
}

impl CallMessage {
    /// About how much memory it holds.
    pub(crate) fn weight(&self) -> usize {
        match self {
            CallMessage::Progress(Progress { message, .. }) | CallMessage::Detach(message) => message.len(),
            CallMessage::Log(record) => record.weight(),
            CallMessage::Visibility(change) => change.weight(),
            CallMessage::Ask(requests) => requests.iter().map(InputRequest::weight).sum(),
            CallMessage::Chunk(chunk) => chunk.len(),
            CallMessage::Stream(_)
            | CallMessage::Garbled(_)
            | CallMessage::End(_)
            | CallMessage::Reply(_) => 0,
        }
    }
}

/// Why a connection is of no more use.
pub(crate) enum Disconnect {
    Closed,
    /// What the server did, as the rest of a sentence about it.
    Violation(String),
}

pub(crate) trait Driver: Send {
    /// Queues a message without waiting. The manager bounds how many there can be.
    fn send(&mut self, message: ToServer);

    /// Writes what is queued, and yields the server's next message.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<FromServer, Disconnect>>;
}

/// A server that has been started or handed to us, before its handshake.
pub(crate) struct Connection {
    pub(crate) driver: Box<dyn Driver>,
    pub(crate) process: Option<Process>,
}

impl Connection {
    pub(crate) async fn launch(config: &ServerConfig, output: OutputSink) -> Result<Connection, Error> {
        if let Some(defect) = &config.defect {
            return Err(defect.into());
        }
        let plan = runtime::plan(config)?;
        let pair = UnixStream::pair().and_then(|(ours, theirs)| {
            ours.set_nonblocking(true)?;
            Ok((tokio::net::UnixStream::from_std(ours)?, theirs))
        });
        let (ours, theirs) = pair.map_err(|error| Error::io("create a socket", error))?;
        let process = Process::spawn(&plan, theirs.into(), output).await?;
        Ok(Connection { driver: Box::new(NativeDriver::new(ours)), process: Some(process) })
    }
}
