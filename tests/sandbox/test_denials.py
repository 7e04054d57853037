"""A denial reaches the tool's error and the log, with a flag that does allow it."""

import re
import shlex

import pytest
from listeners import canary, port_of, web

pytestmark = pytest.mark.tiers("full", "basic")


def test_the_suggested_flags_lift_the_denials(world):
    port, _ = world.enter_context(web())
    raw, path = port_of(canary(world)), world.root / "canary.sock"
    canary(world, path)
    secret, folder = world.file("outside/two words"), world.folder("out")
    denials = [
        ("read", {"path": secret}, "read", "read", secret),
        ("write", {"path": folder / "new"}, "write", "write", folder),
        ("fetch", {"url": f"http://allowed.test:{port}/"}, "net", "net", f"allowed.test:{port}"),
        ("send", {"port": raw}, "net", "net", f"tcp://localhost:{raw}"),
        ("send_unix", {"path": path}, "socket", "sockets", path),
    ]
    host, flags = world.serve(world.probe), []
    for tool, arguments, flag, key, grant in denials:
        error = host.cannot(tool, **arguments)
        remedy = re.search(r"pass (--.*) or set (.*\])", error)
        assert remedy, error
        assert shlex.split(remedy[1]) == [f"--allow-{flag}", str(grant)]
        assert remedy[2] == f'sandbox.{key} = ["{grant}"]'
        host.logs(remedy[0])
        flags += shlex.split(remedy[1])

    host = world.serve(world.probe, *flags, "--allow-net", f"127.0.0.1:{port}")
    for tool, arguments, *_ in denials:
        host.does(tool, **arguments)


def test_a_failure_of_the_tools_own_is_not_blamed_on_the_sandbox(confined):
    for path in [confined.does("variable", name="HOME") + "/missing", "missing"]:
        assert "the sandbox" not in confined.fails("read", path=path)


def test_no_flag_is_suggested_for_the_hosts_own_files(world):
    error = world.serve(world.probe).cannot("read", path=world.file("state/token"))
    assert "is the host's own" in error
    assert "--allow" not in error


def test_a_denial_during_the_start_is_explained(world):
    secret = world.file("outside/canary")
    outcome = world.run("check", world.file(world.code / "eager.py", f"open({str(secret)!r})"))
    assert outcome.returncode == 2
    assert f"--allow-read {secret}" in outcome.stdout


def test_a_programs_own_path_is_not_taken_for_the_blocked_one(world):
    secret = world.file("outside/canary")
    host = world.serve(world.config(commands={"show": {"exec": ["cat", secret]}}))
    assert re.findall(r"--allow-\w+ \S+", host.cannot("show")) == [f"--allow-read {secret}"]
