"""Under the default policy, files outside the tool's own are out of reach."""

import pytest
from world import SECRET


@pytest.mark.parametrize("action", ["read", "write", "truncate", "rename", "remove", "link"])
@pytest.mark.parametrize("route", ["direct", "dotdot", "symlink"])
def test_a_file_outside_cannot_be_touched(world, confined, control, action, route):
    canary = world.file("outside/canary")

    def path_for(host):
        if route == "symlink":
            return host.does("symlink", target=canary.parent) + "/canary"
        return f"../../../{canary.relative_to(world.root.parent)}" if route == "dotdot" else canary

    confined.cannot(action, path=path_for(confined))
    assert (canary.read_text(), canary.stat().st_nlink) == (SECRET, 1)
    control.does(action, path=path_for(control))


def test_a_folder_outside_cannot_be_listed_or_added_to(world, confined, control):
    folder = world.file("outside/canary").parent
    confined.cannot("listdir", path=folder)
    confined.cannot("write", path=folder / "new")
    assert control.does("listdir", path=folder) == "canary"
    control.does("write", path=folder / "new")


@pytest.mark.parametrize("script", ['cat "$0"', 'echo changed >"$0"', 'mv "$0" "$HOME"'])
def test_a_grandchild_is_confined_too(world, confined, control, script):
    canary = world.file("outside/canary")
    argv = ["sh", "-c", 'setsid -w sh -c "$0" "$1"; exit $?', script, canary]
    assert "canary" in confined.fails("run", argv=argv)
    assert canary.read_text() == SECRET
    control.does("run", argv=argv)


@pytest.mark.tiers("full")
def test_a_file_outside_cannot_be_seen(world, confined, control):
    canary = world.file("outside/canary")
    confined.cannot("stat", path=canary)
    assert control.does("stat", path=canary) == str(len(SECRET))


def test_the_mode_of_a_file_outside_cannot_be_changed(world, confined, control):
    canary = world.file("outside/canary")
    before = canary.stat().st_mode
    confined.cannot("chmod", path=canary)
    assert canary.stat().st_mode == before
    control.does("chmod", path=canary)


def test_its_own_code_is_read_only(confined, control):
    assert "Server" in confined.does("read", path="probe.py")
    for name in ["probe.py", "new.py"]:
        confined.cannot("run", argv=["truncate", "--size=+0", name])
        control.does("run", argv=["truncate", "--size=+0", name])


def test_a_tool_in_the_home_folder_does_not_get_that_folder(world, control):
    canaries = [world.file("home/canary"), world.file("home/documents/canary")]
    host = world.serve(world.tool("probe.py", "home"))
    for canary in canaries:
        host.cannot("read", path=canary)
        assert control.does("read", path=canary) == SECRET
    assert "canary" not in host.call("listdir", path=world.home)[1].split()
