//! Tests through the public API and the real binary.
