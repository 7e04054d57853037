//! MCP on a child's standard input and output.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::net::unix::pipe;
use tokio_util::io::poll_write_buf;

use super::noise::{Piece, sift};
use super::peer::{Inbound, Outbound, Transport};
use crate::driver::{Disconnect, Start};
use crate::jsonrpc::{Invalid, LineReader};
use crate::model::limits::{MAX_CALLS, MAX_WHOLE_RESULT, MIB};
use crate::model::{Error, ErrorKind};
use crate::process::{Plan, Process, throttled};

/// A server that makes requests without reading our answers must not grow the queue for ever.
const MAX_UNREAD_MESSAGES: usize = 4 * MAX_CALLS;

pub(super) async fn spawn(plan: &Plan, start: &Start) -> Result<(Stdio, Process), Error> {
    // Pipes rather than a socket, which a server could not reopen as /dev/stdin.
    let pipes = || {
        let ((their_input, input), (output, their_output)) = (io::pipe()?, io::pipe()?);
        let ours =
            (pipe::Sender::from_owned_fd(input.into())?, pipe::Receiver::from_owned_fd(output.into())?);
        io::Result::Ok((ours, their_input, their_output))
    };
    let ((input, output), their_input, their_output) =
        pipes().map_err(|error| Error::io("create a pipe", error))?;
    let process = Process::spawn(plan, their_input.into(), Some(their_output.into()), &start.owner()).await?;
    let stdio = Stdio {
        input,
        outgoing: BytesMut::new(),
        unread: 0,
        lines: LineReader::new(output, MAX_WHOLE_RESULT),
        found: VecDeque::new(),
        log: Box::new(throttled(start.output.clone())),
    };
    Ok((stdio, process))
}

type Log = Box<dyn FnMut(&[u8]) + Send>;

pub(super) struct Stdio {
    input: pipe::Sender,
    outgoing: BytesMut,
    /// Messages queued since the server last took any bytes.
    unread: usize,
    lines: LineReader<pipe::Receiver>,
    found: VecDeque<Inbound>,
    log: Log,
}

impl Transport for Stdio {
    fn send(&mut self, outbound: Outbound<'_>) {
        self.outgoing.extend_from_slice(outbound.message.bytes());
        self.outgoing.extend_from_slice(b"\n");
        self.unread += 1;
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Inbound, Disconnect>> {
        self.write(cx);
        if self.unread > MAX_UNREAD_MESSAGES {
            return Poll::Ready(Err(Disconnect::Violation("stopped reading its standard input".to_owned())));
        }
        loop {
            if let Some(inbound) = self.found.pop_front() {
                return Poll::Ready(Ok(inbound));
            }
            match ready!(self.lines.poll_line(cx)).ok_or(Disconnect::Closed)? {
                Ok(line) => sift(line, &mut |piece| match piece {
                    Piece::Message(message) => self.found.push_back(Inbound::Message(message, None)),
                    Piece::Broken(invalid) => self.found.extend(failure(&invalid, ErrorKind::Protocol)),
                    Piece::Noise(text) => (self.log)(&text),
                }),
                Err(too_long) => {
                    (self.log)(format!("[skipped a line: {}]", too_long.fault.message).as_bytes());
                    self.found.extend(failure(&too_long, ErrorKind::TooLarge));
                }
            }
        }
    }
}

impl Stdio {
    fn write(&mut self, cx: &mut Context<'_>) {
        while !self.outgoing.is_empty() {
            match poll_write_buf(Pin::new(&mut self.input), cx, &mut self.outgoing) {
                Poll::Pending => return,
                Poll::Ready(Ok(_)) => self.unread = 0,
                // The server is gone, but its last words may still be there to read.
                Poll::Ready(Err(_)) => self.outgoing.clear(),
            }
            if self.outgoing.is_empty() && self.outgoing.try_reclaim(MIB) {
                self.outgoing = BytesMut::new();
            }
        }
    }
}

fn failure(invalid: &Invalid, kind: ErrorKind) -> Option<Inbound> {
    let id = invalid.id.clone()?;
    if !invalid.is_response {
        return Some(Inbound::Unreadable(id, invalid.fault.clone()));
    }
    Some(Inbound::Failed(
        id.decode().ok()?,
        Error::new(kind, format!("the server's reply is unusable: {}", invalid.fault.message)),
    ))
}
