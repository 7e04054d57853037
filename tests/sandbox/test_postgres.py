"""psql reaches a database that it was granted, by TCP or by socket, and not otherwise."""

import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from listeners import port_of
from world import Mode, World, need


@pytest.fixture(scope="session")
def database(binary):
    """The path of psql, and the socket folder and port of a new cluster."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    programs = Path(need(initdb, "PostgreSQL")).resolve().parent
    with World(binary, Mode("basic", None, is_root=False)) as world:
        data, options = world.root / "data", {"cwd": world.root, "env": {"LC_ALL": "C"}, **world.user}
        world.root.chmod(0o755)
        sockets = world.folder("sockets")
        create = [programs / "initdb", "--no-sync", "--auth=trust", "--username=guards", data]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = port_of(free)
        argv = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", sockets]
        server = world.enter_context(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, **options))
        world.callback(server.send_signal, signal.SIGINT)
        assert any("ready to accept connections" in line for line in server.stderr)
        yield programs / "psql", sockets, port


def test_psql_reaches_only_a_granted_database(world, database):
    psql, sockets, port = database
    argv = [psql, "-XAt", "--host={host}", f"--port={port}", "-Uguards", "-cselect 6 * 7", "postgres"]
    policies = {
        "tcp": {"net": [f"tcp://localhost:{port}"]},
        "socket": {"sockets": [sockets / f".s.PGSQL.{port}"]},
        "folder": {"sockets": [sockets]},
        "web": {"net": [f"localhost:{port}"]},
        "default": True,
        "control": False,
    }
    command = {"exec": argv, "input": {"host": "string"}}
    commands = {name: command | {"sandbox": policy} for name, policy in policies.items()}
    host = world.serve(world.config(commands=commands))

    for name in ["tcp", "control"]:
        assert host.does(name, host="localhost") == host.does(name, host="127.0.0.1") == "42\n"
    for name in ["socket", "folder", "control"]:
        assert host.does(name, host=sockets) == "42\n"
    for name in ["default", "socket", "web"]:
        assert f"--allow-net tcp://localhost:{port}" in host.fails(name, host="127.0.0.1")
    for name in ["default", "tcp"]:
        assert f"--allow-socket {sockets}/.s.PGSQL.{port}" in host.fails(name, host=sockets)
