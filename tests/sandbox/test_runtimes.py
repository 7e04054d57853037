"""Runtimes that a version manager keeps in the home folder run, and bring none of that folder with them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from world import PYTHON, SECRET, SYSTEM_PATH, need

pytestmark = pytest.mark.tiers("full", "basic")


def test_pyenv_s_chosen_version_runs_without_its_shim(world):
    ask = [PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'), end='')"]
    library = Path(subprocess.check_output(ask, text=True))
    older, newest = (world.folder(f"home/.pyenv/versions/{name}") for name in ["3.99.9", "3.99.10"])
    for version in older, newest:
        shutil.copy(PYTHON, world.folder(version / "bin") / "python3")
    shutil.copytree(library, newest / "lib" / library.name, symlinks=True)
    shim = world.file("home/.pyenv/shims/python3", "#!/bin/sh\nexit 1\n")
    shim.chmod(0o755)
    world.file("project/.python-version", "3.99\n")
    host = world.serve(world.probe, env={"PATH": f"{shim.parent}:{SYSTEM_PATH}"})
    assert host.does("prefix") == str(newest)
    host.cannot("read", path=world.file("home/canary"))


def test_nvm_s_node_runs(world):
    node = need(shutil.which("node", path=SYSTEM_PATH), "the system's Node")
    programs = world.folder("home/.nvm/versions/node/v20.0.0/bin")
    shutil.copy(node, programs)
    script = world.file(
        "project/code/read.js",
        "require('fs').readFile(process.argv[2], (error, text) =>"
        " process.stdout.write(`${process.execPath} ${error?.code ?? text}`))",
    )
    command = {"exec": ["node", script, "{path}"], "input": {"path": "string"}}
    config = world.config(commands={"read": command, "control": command | {"sandbox": False}})
    host = world.serve(config, env={"PATH": f"{programs}:{SYSTEM_PATH}"})
    canary = world.file("home/canary")
    denial = "ENOENT" if world.mode.tier == "full" else "EACCES"
    assert host.does("read", path=canary) == f"{programs}/node {denial}"
    assert host.does("control", path=canary) == f"{programs}/node {SECRET}"
