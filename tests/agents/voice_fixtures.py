"""One provider and two hosts serve the voice tests. Each test has a session of its own."""

import contextlib

import pytest
from voice_client import Talk, VoiceHost
from voice_provider import Provider

KEYS = """
model = "the-model"
voice = "cedar"
instructions = "Keep notes."
headers = { X-Team = "voice" }
handler = "agent__work"
"""


@pytest.fixture(scope="session")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    yield running_provider
    assert running_provider.faults == []


@pytest.fixture(scope="session")
def realtime_host(tmp_path_factory, running_provider):
    keys = f'{KEYS}transcription_model = "the-ear"\ntools = ["notes__*"]'
    with VoiceHost(tmp_path_factory.mktemp("realtime"), running_provider, keys) as host:
        yield host


@pytest.fixture(scope="session")
def live_host(tmp_path_factory, running_provider):
    keys = f'{KEYS}provider = "openai-live"'
    with VoiceHost(tmp_path_factory.mktemp("live"), running_provider, keys) as host:
        yield host


def new_talk(host):
    for name in ("effects", "go"):
        (host.folder / "out" / name).unlink(missing_ok=True)
    with Talk(host) as talk:
        yield talk
        if talk.events:
            # No tool of this test may run on into the next. It may have ended already.
            talk.post("voice/end", owner=talk.owner)


@pytest.fixture
def realtime(provider, realtime_host):
    yield from new_talk(realtime_host)


@pytest.fixture
def live(provider, live_host):
    yield from new_talk(live_host)


@pytest.fixture(params=["realtime", "live"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def talk_with(provider, tmp_path):
    """Makes a session on a host of its own, with these keys under `[voice]`."""
    with contextlib.ExitStack() as stack:

        def make(keys="", url=None):
            return stack.enter_context(Talk(stack.enter_context(VoiceHost(tmp_path, provider, keys, url))))

        yield make
