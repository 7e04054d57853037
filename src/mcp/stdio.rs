//! MCP on standard input and output: one client, one message to a line.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::client::Client;
use super::outbox::{Outbox, Outgoing};
use super::streams::{Input, Output, Standard};
use crate::call::mailbox::Receiver;
use crate::host::Session;
use crate::jsonrpc::{self, LineReader, Message};
use crate::model::limits::{INLINE, KIB, MAX_MESSAGE};
use crate::model::{Error, ErrorKind, Fault, code};

/// Requests in flight, each counted once for every `SLOT_BYTES` of its size.
const SLOTS: u32 = 1024;
const SLOT_BYTES: usize = 64 * KIB;
/// How long a request may wait for a slot. The cancellations and answers that would free one may be behind it.
const SLOT_PATIENCE: Duration = Duration::from_secs(1);
/// How long requests may go on after the client has closed its end.
const FAREWELL: Duration = Duration::from_secs(5);
/// A client that reads nothing for this long is dropped.
const STALL: Duration = Duration::from_secs(60);
const BATCH: usize = 64 * KIB;

/// Serves until the client leaves or `stop` resolves, then shuts the host down.
pub(crate) async fn serve(session: Session, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let Standard { input, output, input_is_file, flags: _restored_on_return } =
        Standard::open().map_err(|error| Error::io("use standard input and output", error))?;
    let host = session.host().clone();
    let client = Client::new(session);
    let (outbox, outgoing) = Outbox::new();
    let slots = Arc::new(Semaphore::new(SLOTS as usize));

    let mut writer = AbortOnDropHandle::new(tokio::spawn(write(outgoing, output)));
    let reader =
        AbortOnDropHandle::new(tokio::spawn(read(input, client.clone(), outbox.clone(), slots.clone())));
    let all_answered = || async { _ = slots.acquire_many(SLOTS).await };
    let conversation = async {
        let _ = reader.await;
        client.stop_asking();
        if input_is_file { all_answered().await } else { _ = timeout(FAREWELL, all_answered()).await }
    };
    let written = tokio::select! {
        () = conversation => None,
        () = stop => None,
        () = client.announce(&outbox) => None,
        written = &mut writer => Some(written),
    };

    client.stop_asking();
    host.shutdown().await;
    // Every call has ended by now, and those that were cut short still owe the client their errors.
    let flush = async {
        all_answered().await;
        outbox.close();
        writer.await
    };
    let written = match written {
        Some(written) => written,
        None => timeout(STALL, flush).await.unwrap_or(Ok(Ok(()))),
    };
    match written {
        Ok(Err(error)) if error.kind() == io::ErrorKind::TimedOut => Err(Error::new(
            ErrorKind::Io,
            format!("dropped the client, which read nothing for {} s", STALL.as_secs()),
        )),
        Ok(Err(error))
            if !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
        {
            Err(Error::io("write to standard output", error))
        }
        _ => Ok(()),
    }
}

async fn read(input: Input, client: Arc<Client>, outbox: Outbox, slots: Arc<Semaphore>) {
    let mut lines = LineReader::new(input, MAX_MESSAGE);
    let mut slots = Slots { free: slots, is_jammed: false };
    while let Some(line) = poll_fn(|cx| lines.poll_line(cx)).await {
        let size = line.as_ref().map_or(0, |line| line.len());
        let refusal = match line.and_then(Message::parse) {
            Ok(Message::Request { id, method, params }) => {
                // A client that does not read its replies is slowed down.
                outbox.room().await;
                if let Some(slot) = slots.take(size).await {
                    let work = client.accept(id, method, params, outbox.clone());
                    tokio::spawn(async move {
                        work.await;
                        drop(slot);
                    });
                    continue;
                }
                let message =
                    format!("too many requests are in flight: the limit is {SLOTS}, or 64 MiB of them");
                Some(jsonrpc::response(&id, Err(&Fault::new(code::INTERNAL_ERROR, message))))
            }
            other => client.hear(other),
        };
        if let Some(refusal) = refusal {
            outbox.send(refusal).await;
        }
    }
}

struct Slots {
    free: Arc<Semaphore>,
    /// The last request waited in vain, so the next is not made to wait.
    is_jammed: bool,
}

impl Slots {
    async fn take(&mut self, size: usize) -> Option<OwnedSemaphorePermit> {
        let count = 1 + (size / SLOT_BYTES) as u32;
        let mut slot = self.free.clone().try_acquire_many_owned(count).ok();
        if slot.is_none() && !self.is_jammed {
            slot = timeout(SLOT_PATIENCE, self.free.clone().acquire_many_owned(count))
                .await
                .ok()
                .and_then(Result::ok);
        }
        self.is_jammed = slot.is_none();
        slot
    }
}

/// Writes whatever is ready in one go.
async fn write(mut outgoing: Receiver<Outgoing>, mut output: Output) -> io::Result<()> {
    let mut batch = Vec::new();
    loop {
        let next = match outgoing.try_recv() {
            Some(next) => next,
            None => {
                write_out(&mut output, &mut batch).await?;
                outgoing.recv().await
            }
        };
        let Outgoing::Message { file, text } = next else { return write_out(&mut output, &mut batch).await };
        if let Some(mut file) = file {
            batch.reserve(INLINE);
            while file.read_buf(&mut batch).await? > 0 {
                write_out(&mut output, &mut batch).await?;
            }
        }
        for piece in text.chunks(BATCH) {
            batch.extend_from_slice(piece);
            if batch.len() >= BATCH {
                write_out(&mut output, &mut batch).await?;
            }
        }
        batch.push(b'\n');
    }
}

async fn write_out(output: &mut Output, batch: &mut Vec<u8>) -> io::Result<()> {
    let mut rest = batch.as_slice();
    while !rest.is_empty() {
        if timeout(STALL, output.write_buf(&mut rest)).await?? == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
    }
    batch.clear();
    timeout(STALL, output.flush()).await?
}
