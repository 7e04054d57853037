"""Runs `toolbay serve --http` on a config of the test's own, and gives clients for its principals."""

import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2

ROOT = Path(__file__).resolve().parents[2]
TOOLBAY = Path(os.environ.get("TOOLBAY", ROOT / "target/debug/toolbay")).resolve()
# Seconds after which a wait counts as hung.
DEADLINE = 30
# Two callers and an operator.
TOKENS = {name: f"{name}-0123456789abcdef" for name in ("agent", "other", "ops")}

BANK = ROOT / "tests/fixtures/bank/bank.py"
# The bank's tools under their own names. More keys of its table may follow.
BANK_SERVER = """
[servers.bank]
run = "bank.py"
prefix = ""
sandbox.write = ["out"]
stop_timeout = "100ms"
approve = ["pay"]
"""


class Host:
    """A host in `folder`, with copies of `files`. As a context manager, it runs."""

    def __init__(self, folder, config, files=(BANK,), env=None):
        self.folder = Path(folder)
        (self.folder / "out").mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copy(file, self.folder)
        self.env = {
            **{name: os.environ[name] for name in ("PATH", "TOOLBAY_SANDBOX_TIER") if name in os.environ},
            "HOME": str(self.folder / "home"),
            "XDG_CACHE_HOME": str(ROOT / "target/tests/cache"),
            "TOOLBAY_STATE": str(self.folder / "state"),
            **(env or {}),
        }
        # The same objects serve across restarts.
        self.agent, self.other, self.ops = self._clients = [
            httpx2.Client(headers={"Authorization": f"Bearer {token}"}, timeout=DEADLINE, trust_env=False)
            for token in TOKENS.values()
        ]
        self.configure(config)

    def configure(self, config):
        principals = "".join(
            f'[principals.{name}]\ntoken = "{token}"\noperator = {json.dumps(name == "ops")}\n'
            for name, token in TOKENS.items()
        )
        (self.folder / "toolbay.toml").write_text(f"{config}\n{principals}")

    def start(self):
        """Start the host, and point `url` and the clients at its /v1."""
        self.process = subprocess.Popen(
            [TOOLBAY, "serve", "--http", "127.0.0.1:0"],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._stderr = queue.Queue()
        threading.Thread(target=_copy_lines, args=(self.process.stderr, self._stderr), daemon=True).start()
        try:
            self.origin = re.search(r"http://[^/\s]+", self.printed("Serving MCP at "))[0]
        except BaseException:
            self.kill()
            raise
        self.url = f"{self.origin}/v1"
        for client in self._clients:
            client.base_url = self.url

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """SIGKILL the host, and start another on the same state."""
        self.kill()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        for client in self._clients:
            client.close()
        self.process.terminate()
        try:
            self.process.wait(DEADLINE)
        finally:
            self.kill()

    def printed(self, part):
        """Wait for the next line on the host's stderr that has `part`."""
        while (line := self._stderr.get(timeout=DEADLINE)) is not None:
            if part in line:
                return line
        raise AssertionError(f"the host ended without printing {part!r}")

    def run(self, *args):
        """Another command on the same config and state."""
        return subprocess.run(
            [TOOLBAY, *args], cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=DEADLINE
        )

    def effects(self):
        """The lines that tools have added to out/effects."""
        file = self.folder / "out/effects"
        return file.read_text().splitlines() if file.exists() else []

    def answer(self, receipt, **body):
        """Answer a receipt, given by its id, as the operator."""
        return ok(self.ops.post(f"pending/{receipt}", json=body))


def _copy_lines(pipe, lines):
    with pipe:
        for line in pipe:
            print(line, end="", file=sys.stderr)
            lines.put(line)
    lines.put(None)


def ok(response, status=200):
    """The JSON of a response that must have this status."""
    assert response.status_code == status, response.text
    return response.json()


def eventually(probe):
    """The first true value of `probe()`, for what is announced by no event."""
    end = time.monotonic() + DEADLINE
    while not (value := probe()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)
    return value


@dataclass
class Event:
    name: str | None
    # Parsed as JSON, except for OpenAI's `[DONE]`.
    data: object
    id: str | None = None


class Events:
    """A request whose response is read as server-sent events. Closing it drops the connection."""

    def __init__(self, client, method, path, **options):
        self.response = client.send(client.build_request(method, path, **options), stream=True)
        assert self.response.status_code == 200, self.response.read()
        assert self.response.headers["content-type"].startswith("text/event-stream")
        self._lines = self.response.iter_lines()

    def __iter__(self):
        return self

    def __next__(self):
        fields, data, end = {}, [], time.monotonic() + DEADLINE
        for line in self._lines:
            # Keep-alive comments would hold off the client's own timeout for ever.
            assert time.monotonic() < end, "no event came"
            name, _, value = line.partition(":")
            if name == "data":
                data.append(value.removeprefix(" "))
            elif name:
                fields[name] = value.removeprefix(" ")
            elif not line and data:
                text = "\n".join(data)
                return Event(
                    fields.get("event"), text if text == "[DONE]" else json.loads(text), fields.get("id")
                )
        raise StopIteration

    def until(self, name, wanted=lambda data: True):
        """Skip to the next wanted event of this name, and return its data."""
        for event in self:
            if event.name == name and wanted(event.data):
                return event.data
        raise AssertionError(f"the stream ended without the `{name}` event")

    def close(self):
        self.response.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
