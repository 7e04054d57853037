"""A server that never gets as far as its handshake."""

raise RuntimeError("a screw is loose")
