"""One call outlives two hosts: it is made on the first, approved on the second and finished on the third.

python3 survive_restarts.py [PATH_TO_TOOLBAY]
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

TOOLBAY = sys.argv[1] if len(sys.argv) > 1 else "toolbay"
CONFIG = Path(__file__).with_name("toolbay.toml")

REFUND = {
    "name": "refund",
    "description": "Pay an order back",
    "parameters": {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]},
    "approve": True,
}


@contextmanager
def host(state: Path) -> Iterator[Callable[..., Any]]:
    """Start a host, yield a function that sends it requests, and end it with SIGKILL."""
    command = [TOOLBAY, "serve", str(CONFIG), "--http", "0", "--state", str(state)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            api = next(line.split()[-1] for line in process.stderr or () if "HTTP API" in line)

            def send(who: str, path: str, body: object = None) -> Any:
                token = (state / f"{who}.token").read_text().strip()
                headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
                request = Request(api + path, None if body is None else json.dumps(body).encode(), headers)
                with build_opener(ProxyHandler({})).open(request) as response:
                    return json.load(response)

            yield send
        finally:
            process.kill()


def main(state: Path) -> None:
    with host(state) as send:
        send("caller", "/sessions", {"id": "chat", "tools": [REFUND]})
        call = send(
            "caller", "/sessions/chat/calls", {"id": "1", "name": "refund", "arguments": {"order": "A7"}}
        )
    print(f"The call is {call['state']} its {call['pending']['kind']}. Killed the host.")

    with host(state) as send:
        [approval] = send("operator", "/pending")["pending"]
        send("operator", f"/pending/{approval['id']}", {"decision": "approve", "reason": "arrived broken"})
    print(f"Approved {approval['tool']} with {json.dumps(approval['arguments'])}. Killed the host.")

    with host(state) as send:
        [wanted] = send("caller", "/sessions", {"id": "chat"})["pending"]
        send("caller", f"/pending/{wanted['id']}", {"result": f"refunded {wanted['arguments']['order']}"})
        call = send("caller", "/sessions/chat/calls/1")
    print(f"The call is {call['state']}: {call['result']['content'][0]['text']}")


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder))
