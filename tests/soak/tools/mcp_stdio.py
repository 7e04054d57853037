"""An MCP server on stdio, of the era that its name gives."""

import json
import os
import sys
import threading
from typing import Any

from work import SCHEMA, SERVER, Job

TOOLS: dict[str, Any] = {"capabilities": {"tools": {}}}
RESULTS: dict[str, dict[str, Any]] = {
    "ping": {},
    "tools/list": {"tools": [{"name": "work", "inputSchema": SCHEMA}]},
}
if SERVER == "mcp-stateless":
    STAMP = {"resultType": "complete"}
    RESULTS["server/discover"] = {"supportedVersions": ["2026-07-28"], **TOOLS}
else:
    STAMP = {}
    INFO = {"name": SERVER, "version": "1"}
    RESULTS["initialize"] = {"protocolVersion": "2025-11-25", "serverInfo": INFO, **TOOLS}

writing = threading.Lock()
cancellations: dict[object, threading.Event] = {}


class Cancelled(Exception):
    pass


def send(**message: object) -> None:
    line = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
    with writing:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def call(request: object, job: Job, token: object) -> None:
    def pause(seconds: float) -> None:
        if cancellations[request].wait(seconds):
            raise Cancelled

    try:
        job.run(pause)
        if token is not None:
            send(method="notifications/progress", params={"progressToken": token, "progress": job.n})
        send(id=request, result={"content": [{"type": "text", "text": "".join(job.answer())}], **STAMP})
    except Cancelled:
        pass
    finally:
        cancellations.pop(request, None)


for line in sys.stdin.buffer:
    message = json.loads(line)
    method, request, params = message["method"], message.get("id"), message.get("params", {})
    if method == "tools/call":
        job = Job(**params["arguments"])
        token = params.get("_meta", {}).get("progressToken") if job.pieces > 1 else None
        if job.sleep or job.hold:
            cancellations[request] = threading.Event()
            threading.Thread(target=call, args=(request, job, token)).start()
        else:
            call(request, job, token)
    elif method == "notifications/cancelled":
        if cancellation := cancellations.get(params["requestId"]):
            cancellation.set()
    elif method in RESULTS:
        send(id=request, result={**RESULTS[method], **STAMP})
    elif request is not None:
        send(id=request, error={"code": -32601, "message": "no such method"})
os._exit(0)
