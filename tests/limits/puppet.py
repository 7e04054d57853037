"""A tool that hands its standard streams to the test, which then speaks for it. It ends when told to."""

import os
import socket
import sys

test = socket.socket(socket.AF_UNIX)
test.connect(f"\0{sys.argv[1]}")
if path := os.environ.get("PROTOMCP_SOCKET"):
    host = socket.socket(socket.AF_UNIX)
    host.connect(path)
    os.dup2(host.detach(), 0)
socket.send_fds(test, [b"."], [0, 1, 2])
os.closerange(0, 3)
test.recv(1)
os._exit(1)
