//! A result that is sent as it is made.

use std::sync::Arc;
use std::{fmt, io};

use crate::Cancelled;
use crate::call::Call;

/// A call's result stream. It ends when the handler returns: well with `()`, and as a failure with an error.
///
/// Async handlers use [`Stream::send`], and [blocking](crate::blocking) ones use [`io::Write`]. Both wait while the
/// caller is behind.
pub struct Stream(pub(crate) Arc<Call>);

impl Stream {
    /// Sends text or bytes.
    pub async fn send(&mut self, chunk: impl AsRef<[u8]>) -> Result<(), Cancelled> {
        self.0.send_all(chunk.as_ref()).await
    }
}

/// Blocks the thread, and so panics in async code.
impl io::Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.runtime.block_on(self.0.send_chunk(bytes));
        sent.map_err(|cancelled| io::Error::new(io::ErrorKind::BrokenPipe, cancelled))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}
