"""The config, the state folder, tokens and .env files stay out of reach, wherever they lie."""

import json
import re
import time

import pytest
from host import DEADLINE
from world import SECRET

pytestmark = pytest.mark.tiers("full", "basic")


def probe_config(world, folder, name="probe"):
    servers = {name: {"run": world.probe, "prefix": ""}}
    return world.config(f"{folder}/settings.toml", servers=servers)


def assert_refused(world, *arguments, naming, env=None):
    outcome = world.run("check", *arguments, env=env)
    assert outcome.returncode == 2
    assert str(naming) in outcome.stdout
    assert "--no-sandbox" in outcome.stdout


def test_secrets_beside_the_code_are_out_of_reach(world, control):
    names = [".env", ".env.local", "lib/.env", "state/token", ".git/config"]
    secrets = [world.file(world.code / name, f"KEY={SECRET}") for name in names]
    config = probe_config(world, world.code)
    public = [world.file(world.code / name) for name in ["data", "lib/data", ".env.example"]]
    host = world.serve(config, env={"TOOLBAY_STATE": world.code / "state"})
    for path in [config, *secrets]:
        host.cannot("read", path=path)
        control.does("read", path=path)
    for path in public:
        assert host.does("read", path=path) == SECRET


def test_the_file_that_a_clients_config_takes_variables_from_is_out_of_reach(world, control):
    keys = world.file(world.code / "keys", f"KEY={SECRET}")
    server = {
        "command": "python3",
        "args": [str(world.tool("stdio_server.py"))],
        "envFile": "keys",
        "prefix": "",
    }
    config = world.file(world.code / "client.json", json.dumps({"mcpServers": {"reader": server}}))
    host = world.serve(config)
    assert f"KEY={SECRET}" in host.does("read", path="/proc/self/environ")
    for path in [keys, config]:
        host.cannot("read", path=path)
        control.does("read", path=path)


def test_a_read_grant_leaves_out_the_config_and_env_files(world, control):
    config, data = probe_config(world, "project"), world.file("project/data")
    env_file = world.file("project/.env")
    host = world.serve(config, "--allow-read", config.parent)
    assert host.does("read", path=data) == SECRET
    for path in [config, env_file]:
        host.cannot("read", path=path)
        control.does("read", path=path)


def test_a_grant_above_the_code_leaves_out_the_env_file_beside_it(world, control):
    env_file = world.file(world.code / ".env")
    world.serve(world.probe, "--allow-read", world.code.parent).cannot("read", path=env_file)
    assert control.does("read", path=env_file) == SECRET


def test_an_env_file_can_be_granted_by_name(world, way):
    granted, other = world.file(world.code / ".env"), world.file(world.code / ".env.local")
    host = world.serve(*world.granting(way, read=[granted]))
    assert host.does("read", path=granted) == SECRET
    host.cannot("read", path=other)


@pytest.mark.tiers("full")
def test_a_write_grant_masks_them(world, control):
    config, env_file = probe_config(world, "work/etc"), world.file("work/.env")
    token, before = world.file("work/var/state/token"), config.read_text()
    host = world.serve(config, "--allow-write", env_file.parent, env={"TOOLBAY_STATE": token.parent})
    host.does("write", path=config.parent / "new")
    for action in ["read", "rename", "remove", "link"]:
        for path in [config, env_file, token]:
            host.cannot(action, path=path)
    for path in [config, env_file]:
        host.cannot("write", path=path)
        host.cannot("rename", path=config.parent / "new", to=path)
    for folder in [config.parent, token.parent, token.parent.parent]:
        host.cannot("rename", path=folder)
    # This may land in the mask, but not in the state folder.
    host.call("write", path=token)
    assert [path.read_text() for path in [config, env_file, token]] == [before, SECRET, SECRET]
    for path in [config, env_file, token]:
        control.does("write", path=path)


@pytest.mark.tiers("basic")
def test_a_write_grant_over_them_is_refused(world):
    config, env_file = probe_config(world, "etc"), world.file("work/.env")
    for covered in [config, env_file]:
        assert_refused(world, config, "--allow-write", covered.parent, naming=covered)
    assert world.run("check", config, "--allow-write", world.folder("elsewhere")).returncode == 0


def test_a_read_grant_over_the_state_folder_is_masked_or_refused(world, control):
    token, data = world.file("work/state/token"), world.file("work/data")
    arguments, env = [world.probe, "--allow-read", data.parent], {"TOOLBAY_STATE": token.parent}
    assert control.does("read", path=token) == SECRET
    if world.mode.tier == "basic":
        assert_refused(world, *arguments, naming=token.parent, env=env)
    else:
        host = world.serve(*arguments, env=env)
        assert host.does("read", path=data) == SECRET
        host.cannot("read", path=token)
        host.does("write", path=host.does("variable", name="HOME") + "/note")


def test_the_hosts_own_files_cannot_be_granted_by_name(world):
    config = probe_config(world, "etc")
    for path in [config, world.state, world.file("state/token")]:
        assert_refused(world, config, "--allow-read", path, naming=f"{path} is the host's own")


def test_a_config_replaced_by_rename_is_hidden_again(world, control):
    config = probe_config(world, "project")
    host = world.serve(config, "--allow-read", config.parent)
    world.file("project/saved", config.read_text()).rename(config)
    # The launcher announces nothing when it has masked the new file.
    give_up = time.monotonic() + DEADLINE
    while host.call("read", path=config)[0] and time.monotonic() < give_up:
        pass
    host.cannot("read", path=config)
    control.does("read", path=config)


def test_a_token_variable_is_withheld_even_from_a_glob(world):
    server = {"run": world.probe, "prefix": "", "sandbox": {"env": ["APP_*"]}}
    config = world.config(servers={"probe": server}, principals={"ada": {"token": "${APP_TOKEN}"}})
    host = world.serve(config, env={"APP_TOKEN": SECRET * 2, "APP_OTHER": "other"})
    assert host.does("variable", name="APP_OTHER") == "other"
    assert "KeyError" in host.fails("variable", name="APP_TOKEN")


@pytest.mark.parametrize("name", [".", ".."])
def test_a_servers_name_cannot_widen_its_home(world, control, name):
    note = world.file("state/homes/other/note")
    outcome = world.run("call", probe_config(world, "etc", name), "read", f"path={note}")
    assert SECRET not in outcome.stdout
    assert re.search("cannot be a server's name|cannot be sandboxed|the host's own", outcome.stdout)
    assert control.does("read", path=note) == SECRET


def test_a_link_to_the_config_cannot_be_replaced(world, control):
    link = world.folder("work") / "settings.toml"
    link.symlink_to(probe_config(world, "dotfiles"))
    outcome = world.run("call", world.own(link), "--allow-write", link.parent, "remove", f"path={link}")
    assert link.is_symlink()
    assert str(link) in outcome.stdout
    control.does("remove", path=link)
