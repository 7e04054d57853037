//! Frames on their way to the host. Any thread adds to them, and the connection writes them in batches.

use std::mem;
use std::sync::{Mutex, OnceLock};
use std::task::Waker;

use prost::bytes::BytesMut;

use crate::wire::tool_frame::Body;
use crate::{Fault, lock, socket, wire};

/// The most that may wait of frames which neither credit nor the number of calls holds back, such as logs.
const MAX_ASIDE_BYTES: usize = 8 << 20;

/// What a frame needs besides its body: the call's number, tags and lengths.
pub(crate) const OVERHEAD: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) frame: usize,
    pub(crate) window: usize,
    pub(crate) inline: usize,
    pub(crate) open_inputs: usize,
}

impl Limits {
    /// Before the host's hello, and for any limit that it leaves out.
    const USUAL: Limits = Limits { frame: 16 << 20, window: 1 << 20, inline: 256 << 10, open_inputs: 64 };

    pub(crate) fn fits(&self, body: &Body) -> bool {
        body.encoded_len() + OVERHEAD <= self.frame
    }

    /// Cuts a message short, so that it cannot make its frame too long.
    pub(crate) fn clip(&self, mut message: String) -> String {
        message.truncate(message.floor_char_boundary(self.inline));
        message
    }

    /// Leaves out data that is too large.
    pub(crate) fn fault(&self, fault: Fault) -> Body {
        let message = self.clip(fault.message);
        let data = fault.data.map(|data| data.to_string());
        let data = data.filter(|data| message.len() + data.len() <= self.inline).unwrap_or_default().into();
        Body::Fault(wire::Fault { code: fault.code, message, data })
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    limits: OnceLock<Limits>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    batch: Batch,
    aside_bytes: usize,
    writer: Option<Waker>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) frames: BytesMut,
    /// The calls whose last frames are among these.
    pub(crate) ended: Vec<u64>,
    pub(crate) has_catalog_changed: bool,
    pub(crate) dropped: usize,
}

impl Outbox {
    pub(crate) fn limits(&self) -> &Limits {
        self.limits.get().unwrap_or(&Limits::USUAL)
    }

    pub(crate) fn set_limits(&self, given: wire::Limits) {
        let or = |given: u32, usual| if given == 0 { usual } else { given as usize };
        let frame = or(given.max_frame_bytes, Limits::USUAL.frame);
        self.limits.get_or_init(|| Limits {
            frame,
            window: or(given.stream_window_bytes, Limits::USUAL.window),
            inline: or(given.inline_bytes, Limits::USUAL.inline)
                .min(frame.saturating_sub(2 * OVERHEAD))
                .max(1),
            open_inputs: or(given.max_open_inputs, Limits::USUAL.open_inputs),
        });
    }

    pub(crate) fn send(&self, call: u64, body: Body) {
        self.update(|queue| socket::encode(call, body, &mut queue.batch.frames));
    }

    /// Sends a call's last frame.
    pub(crate) fn end(&self, call: u64, body: Body) {
        self.update(|queue| {
            socket::encode(call, body, &mut queue.batch.frames);
            queue.batch.ended.push(call);
        });
    }

    /// Sends a frame, unless it is too long or the host is too far behind.
    pub(crate) fn offer(&self, call: u64, body: Body) -> bool {
        self.update(|queue| {
            let has_room = queue.aside_bytes < MAX_ASIDE_BYTES && self.limits().fits(&body);
            if has_room {
                queue.aside_bytes += body.encoded_len() + OVERHEAD;
                socket::encode(call, body, &mut queue.batch.frames);
            } else {
                queue.batch.dropped += 1;
            }
            has_room
        })
    }

    /// Many changes in a row cost one catalog.
    pub(crate) fn catalog_changed(&self) {
        self.update(|queue| queue.batch.has_catalog_changed = true);
    }

    pub(crate) fn backlog(&self) -> usize {
        lock(&self.queue).batch.frames.len()
    }

    /// Swaps all that waits for a spent batch, whose memory is used again. The next frame wakes `writer`.
    pub(crate) fn take(&self, spent: &mut Batch, writer: &Waker) {
        let mut queue = lock(&self.queue);
        mem::swap(&mut queue.batch, spent);
        queue.aside_bytes = 0;
        queue.writer.get_or_insert_with(|| writer.clone());
    }

    fn update<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = lock(&self.queue);
        let (outcome, writer) = (change(&mut queue), queue.writer.take());
        drop(queue);
        if let Some(writer) = writer {
            writer.wake();
        }
        outcome
    }
}
