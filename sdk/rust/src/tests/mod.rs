//! What the conformance kit does not reach.

mod calls;
mod golden;
mod host;
