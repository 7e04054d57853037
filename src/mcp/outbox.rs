//! Messages on their way to a client.

use std::io;

use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use crate::call::Assembler;
use crate::call::mailbox::{Receiver, Sender, mailbox};
use crate::jsonrpc;
use crate::model::limits::{INLINE, MIB};
use crate::model::{Error, Json, StreamEnd, StreamHeader};

/// How much of a streamed result is held in memory; the rest goes to a file.
const SPOOL_BUFFER: usize = MIB;

pub(super) enum Outgoing {
    /// One message, which is `file` followed by `text`.
    Message { file: Option<File>, text: bytes::Bytes },
    /// Nothing follows.
    Close,
}

#[derive(Clone)]
pub(super) struct Outbox(Sender<Outgoing>);

impl Outbox {
    pub(super) fn new() -> (Outbox, Receiver<Outgoing>) {
        let (sender, receiver) = mailbox();
        (Outbox(sender), receiver)
    }

    /// Waits while the client is behind.
    pub(super) async fn send(&self, message: Json) {
        self.queue(None, message.bytes().clone()).await;
    }

    pub(super) async fn notify(&self, method: &str, params: &Json) {
        self.send(jsonrpc::notification(method, params)).await;
    }

    pub(super) async fn room(&self) {
        self.0.room().await;
    }

    pub(super) fn close(&self) {
        self.0.send(Outgoing::Close, 0);
    }

    async fn queue(&self, file: Option<File>, text: bytes::Bytes) {
        self.0.room().await;
        let weight = text.len() + if file.is_some() { INLINE } else { 0 };
        self.0.send(Outgoing::Message { file, text }, weight);
    }
}

/// A response whose result is still streaming. MCP has no partial results, and starting the message early
/// would hold up every other one behind it.
pub(super) struct Spool {
    assembler: Assembler,
    text: Vec<u8>,
    /// Has no name, so it is private and vanishes with the host.
    file: Option<File>,
}

impl Spool {
    pub(super) fn begin(id: &Json, header: &StreamHeader) -> Spool {
        let mut text = jsonrpc::response_opening(id).into_bytes();
        Spool { assembler: Assembler::begin(header, &mut text), text, file: None }
    }

    pub(super) async fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.assembler.push(chunk, &mut self.text)?;
        if self.text.len() >= SPOOL_BUFFER {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(File::from_std(tempfile::tempfile().map_err(spool_failed)?)),
            };
            file.write_all(&self.text).await.map_err(spool_failed)?;
            self.text.clear();
        }
        Ok(())
    }

    pub(super) async fn send(mut self, end: &StreamEnd, outbox: &Outbox) -> Result<(), Error> {
        self.assembler.finish(end, &mut self.text)?;
        self.text.push(b'}');
        if let Some(file) = &mut self.file {
            file.flush().await.map_err(spool_failed)?;
            file.rewind().await.map_err(spool_failed)?;
        }
        outbox.queue(self.file, self.text.into()).await;
        Ok(())
    }
}

fn spool_failed(error: io::Error) -> Error {
    Error::io(format_args!("spool the result in {}", std::env::temp_dir().display()), error)
        .with_hint("free some space there, or set TMPDIR")
}
