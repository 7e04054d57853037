import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.register_assert_rewrite("channel", "native", "rig", "stdio_server", "web")


def pytest_configure(config):
    config.addinivalue_line("markers", "background(run): starts with the session, and is judged at its end")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("background") is not None)


@pytest.fixture(scope="session")
def started(request):
    """The future of each selected probe that runs in the background."""
    marks = {item: item.get_closest_marker("background") for item in request.session.items}
    with ThreadPoolExecutor(len(marks)) as threads:
        yield {item: threads.submit(*mark.args) for item, mark in marks.items() if mark}
