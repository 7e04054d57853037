"""An MCP server on standard input and output, with one tool that reads a file."""

import json
import sys
from pathlib import Path


def answer(method, params):
    if method == "initialize":
        about = {"name": "reader", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        try:
            return {"content": [{"type": "text", "text": Path(params["arguments"]["path"]).read_text()}]}
        except OSError as error:
            return {
                "content": [{"type": "text", "text": f"{type(error).__name__}: {error}"}],
                "isError": True,
            }
    return {} if method == "ping" else None


for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = answer(message["method"], message.get("params"))
        outcome = {"error": {"code": -32601, "message": "unknown"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}), flush=True)
