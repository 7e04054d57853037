"""A running `toolbay serve`, and just enough of an MCP client to call its tools."""

import json
import queue
import re
import subprocess
import threading
from contextlib import suppress

# Seconds after which a wait counts as hung.
DEADLINE = 40
# How the system refuses. Any other error means that the probe itself is broken.
REFUSAL = re.compile(
    r"Permission denied|not permitted|No such (file|process)|Read-only file|cross-device|resource busy"
    r"|not supported|not implemented|ConnectionError|ConnectionReset|EOF|(HTTP Error|failed:) (403|502)"
    r"|fetch failed"
)


class Host:
    def __init__(self, argv, **options):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options)
        self.log = ""
        self._logged = threading.Condition()
        self._replies = queue.Queue()
        threading.Thread(target=self._read_log, daemon=True).start()
        threading.Thread(target=self._read_replies, daemon=True).start()

    def greet(self):
        client = {"name": "guards", "version": "1"}
        self._ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def call(self, tool, /, **arguments):
        """Returns whether the call succeeded, and its text."""
        reply = self._ask("tools/call", name=tool, arguments=arguments)
        if "error" in reply:
            return False, reply["error"]["message"]
        result = reply["result"]
        return not result.get("isError"), "\n".join(block["text"] for block in result["content"])

    def does(self, tool, /, **arguments):
        succeeded, text = self.call(tool, **arguments)
        assert succeeded, f"{tool} {arguments} failed: {text}\n{self.log[-2000:]}"
        return text

    def fails(self, tool, /, **arguments):
        succeeded, text = self.call(tool, **arguments)
        assert not succeeded, f"{tool} {arguments} succeeded: {text}"
        return text

    def cannot(self, tool, /, **arguments):
        """The tool ran, and the system refused it."""
        text = self.fails(tool, **arguments)
        assert REFUSAL.search(text), (
            f"{tool} {arguments} failed for another reason: {text}\n{self.log[-2000:]}"
        )
        return text

    def logs(self, text):
        with self._logged:
            assert self._logged.wait_for(lambda: text in self.log, DEADLINE), f"no {text!r} in:\n{self.log}"

    def close(self):
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(DEADLINE)
        finally:
            self.process.kill()

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}, default=str), file=self.process.stdin, flush=True)

    def _ask(self, method, **params):
        self._send(id=1, method=method, params=params)
        reply = self._replies.get(timeout=DEADLINE)
        assert reply, f"the host exited:\n{self.log}"
        return reply

    def _read_replies(self):
        with self.process.stdout as lines:
            for message in map(json.loads, lines):
                if "method" not in message:
                    self._replies.put(message)
        self._replies.put(None)

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                with self._logged:
                    self.log += line
                    self._logged.notify_all()
