//! Length-prefixed protobuf messages over a byte stream, read and written in batches.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use crate::driver::Disconnect;
use crate::model::limits::{KIB, MAX_MESSAGE, MIB, Size};

const PREFIX: usize = 4;
const READ_SIZE: usize = 32 * KIB;

pub(super) struct Framed<S> {
    socket: S,
    incoming: BytesMut,
    outgoing: BytesMut,
    needs_flush: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Framed<S> {
    pub(super) fn new(socket: S) -> Self {
        Framed { socket, incoming: BytesMut::new(), outgoing: BytesMut::new(), needs_flush: false }
    }

    /// Adds a frame to the next write, unless it is over the limit.
    pub(super) fn queue(&mut self, message: &impl Message) -> bool {
        let length = message.encoded_len();
        if length > MAX_MESSAGE {
            return false;
        }
        self.outgoing.reserve(PREFIX + length);
        self.outgoing.put_u32(length as u32);
        message.encode(&mut self.outgoing).is_ok()
    }

    /// Writes what it can, and reads on regardless: a peer may be blocked writing to us.
    pub(super) fn poll_next<M: Message + Default>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<M, Disconnect>> {
        if let Poll::Ready(Err(_)) = self.poll_write(cx) {
            // The peer is gone, but its last words may still be there to read.
            self.outgoing.clear();
            self.needs_flush = false;
        }
        loop {
            if let Some(message) = decode(&mut self.incoming)? {
                return Poll::Ready(Ok(message));
            }
            if self.incoming.capacity() - self.incoming.len() < KIB {
                self.incoming.reserve(READ_SIZE);
            }
            if ready!(poll_read_buf(Pin::new(&mut self.socket), cx, &mut self.incoming)).unwrap_or(0) == 0 {
                return Poll::Ready(Err(Disconnect::Closed));
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        while !self.outgoing.is_empty() {
            self.needs_flush = true;
            if ready!(poll_write_buf(Pin::new(&mut self.socket), cx, &mut self.outgoing))? == 0 {
                return Poll::Ready(Err(std::io::ErrorKind::WriteZero.into()));
            }
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
            self.needs_flush = false;
            if self.outgoing.try_reclaim(MIB) {
                self.outgoing = BytesMut::new();
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// Takes one message off the front of `buffer`, if it is all there.
fn decode<M: Message + Default>(buffer: &mut BytesMut) -> Result<Option<M>, Disconnect> {
    let Some(&prefix) = buffer.first_chunk::<PREFIX>() else { return Ok(None) };
    let length = u32::from_be_bytes(prefix) as usize;
    if length > MAX_MESSAGE {
        let mut violation =
            format!("sent a frame of {length} bytes, over the limit of {}", Size::of(MAX_MESSAGE));
        if prefix.iter().all(|byte| byte.is_ascii_graphic() || *byte == b' ') {
            violation +=
                &format!(" (it looks like text: `{}`)", buffer[..buffer.len().min(40)].escape_ascii());
        }
        return Err(Disconnect::Violation(violation));
    }
    if buffer.len() < PREFIX + length {
        buffer.reserve(PREFIX + length - buffer.len() + KIB);
        return Ok(None);
    }
    buffer.advance(PREFIX);
    let message = if length < READ_SIZE {
        // Copied, or one small result kept by a caller would pin the whole buffer.
        let message = M::decode(&buffer[..length]);
        buffer.advance(length);
        message
    } else {
        let rest = BytesMut::from(&buffer[length..]);
        let mut frame = std::mem::replace(buffer, rest);
        frame.truncate(length);
        M::decode(frame.freeze())
    };
    message.map(Some).map_err(|error| Disconnect::Violation(format!("sent a garbled frame: {error}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::wire::{ToolFrame, tool_frame::Body};
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn frames_survive_any_cut(sizes in prop::collection::vec(0..3 * READ_SIZE, 1..5), cut in 1..5000_usize) {
            let frame = |size| ToolFrame { call: 1, body: Some(Body::Chunk(vec![7; size].into())) };
            let sent: Vec<_> = sizes.into_iter().map(frame).collect();
            let mut writer = Framed::new(tokio::io::empty());
            sent.iter().for_each(|frame| assert!(writer.queue(frame)));

            let (mut buffer, mut received) = (BytesMut::new(), Vec::new());
            for piece in writer.outgoing.chunks(cut) {
                buffer.extend_from_slice(piece);
                while let Ok(Some(frame)) = decode::<ToolFrame>(&mut buffer) {
                    received.push(frame);
                }
            }
            prop_assert_eq!(received, sent);
        }
    }
}
