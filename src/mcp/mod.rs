//! The MCP front end. It renders sessions, calls and pauses as JSON-RPC, and decides nothing about them.

mod client;
mod methods;
mod outbox;
mod render;
pub(crate) mod stdio;
mod streams;

/// The revisions that open with `initialize`, newest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
