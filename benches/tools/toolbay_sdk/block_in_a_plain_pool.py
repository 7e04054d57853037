"""The same tool and codec, with every call handed to the standard library's thread pool."""

from concurrent.futures import ThreadPoolExecutor

from block import server

from toolbay._call import Call
from toolbay._scheduler import Scheduler

pool = ThreadPoolExecutor(max_workers=64)


def submit(scheduler: Scheduler, call: Call) -> None:
    pool.submit(scheduler._work, call, scheduler._run)


Scheduler.add = submit  # type: ignore[assignment, method-assign]
server.run()
