//! Frames over the socket, without ever blocking.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use prost::Message;
use prost::bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;

use crate::wire;

const READ_SIZE: usize = 64 << 10;
const PREFIX: usize = size_of::<u32>();

pub(crate) struct Socket {
    stream: UnixStream,
    scratch: Box<[u8]>,
    unread: BytesMut,
}

impl Socket {
    pub(crate) fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Socket> {
        stream.set_nonblocking(true)?;
        let stream = UnixStream::from_std(stream)?;
        Ok(Socket { stream, scratch: vec![0; READ_SIZE].into(), unread: BytesMut::new() })
    }

    /// The next frame. The end of the stream is an `UnexpectedEof`.
    pub(crate) fn poll_frame(&mut self, cx: &mut Context, limit: usize) -> Poll<io::Result<wire::HostFrame>> {
        loop {
            if let Some(&prefix) = self.unread.first_chunk() {
                let length = u32::from_be_bytes(prefix) as usize;
                if length > limit {
                    let why = format!("the host sent a frame of {length} bytes, over the limit of {limit}");
                    return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, why)));
                }
                if self.unread.len() - PREFIX >= length {
                    // A copy, or each long call would pin a whole read buffer.
                    let frame = Bytes::copy_from_slice(&self.unread[PREFIX..][..length]);
                    self.unread.advance(PREFIX + length);
                    return Poll::Ready(Ok(wire::HostFrame::decode(frame)?));
                }
            }
            let mut buffer = ReadBuf::new(&mut self.scratch);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.unread.extend_from_slice(buffer.filled());
        }
    }

    /// Ready once `bytes` is empty.
    pub(crate) fn poll_send(&mut self, cx: &mut Context, bytes: &mut BytesMut) -> Poll<io::Result<()>> {
        while !bytes.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
            bytes.advance(written);
        }
        Poll::Ready(Ok(()))
    }
}

pub(crate) fn encode(call: u64, body: wire::tool_frame::Body, into: &mut BytesMut) {
    let frame = wire::ToolFrame { call, body: Some(body) };
    let length = frame.encoded_len();
    into.reserve(PREFIX + length);
    into.extend_from_slice(&(length as u32).to_be_bytes());
    // It fails only for want of room, and this buffer grows.
    _ = frame.encode(into);
}
