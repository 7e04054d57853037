"""Stands in for a Copilot runtime that is signed in, as far as its list of models.

It serves models.json, and writes how it was started to out/NAME.json, where NAME is its first argument.
"""

import json
import os
import sys
from pathlib import Path

folder = Path(__file__).parent
(folder / f"out/{sys.argv[1]}.json").write_text(json.dumps({"argv": sys.argv, "env": dict(os.environ)}))
results = {
    "connect": {"ok": True, "protocolVersion": 3, "version": "1.0.102"},
    "ping": {"message": "pong", "protocolVersion": 3},
    "models.list": json.loads((folder / "models.json").read_text()),
}

while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    request = json.loads(sys.stdin.buffer.read(int(header.partition(b":")[2])))
    if request["method"] in results:
        reply = {"result": results[request["method"]]}
    else:
        said = f"asked for {request['method']} with {request['params'].get('model')}"
        reply = {"error": {"code": -32603, "message": said}}
    body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.buffer.flush()
