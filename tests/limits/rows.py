"""The rows of docs/limits.md, and the decorator that makes a probe the test of one."""

import contextlib
import multiprocessing
import re
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from channel import KIB, MIB
from rig import ROOT, Rig

UNITS = {"KiB": KIB, "MiB": MIB, "GiB": 1024 * MIB, "min": 60, "h": 3600, "days": 86400}
NUMBER = re.compile(rf"(?<![\w.])(\d+(?:,\d{{3}})*(?:\.\d+)?)(?: ({'|'.join(UNITS)}))?(?![\w-])")

# Each row's cells, starting with "What".
TABLE = [
    [cell.strip() for cell in line.strip("|").split("|")]
    for line in (ROOT / "docs/limits.md").read_text().splitlines()
    if line.startswith("| ") and not line.startswith("| What |")
]
LIMITS = {what: limit for what, limit, *_ in TABLE}
PROBES = defaultdict(list)
FORKING = multiprocessing.get_context("fork")
SECOND_CORE = FORKING.Lock()


def numbers(text):
    """Those in a cell, in bytes and seconds."""
    found = NUMBER.findall(text)
    return [int(float(digits.replace(",", "")) * UNITS.get(unit, 1)) for digits, unit in found]


def row(what, memory=64, background=False, heavy=False):
    """The probe gets a Rig, then the numbers that the row states, so the page cannot differ from the test.

    Its hosts must stay under `memory` MiB, and still serve a call afterwards. One that mostly waits runs in
    the `background` of the others. The `heavy` ones do too, but one at a time, to use a second core.
    """
    is_aside = background or heavy

    def register(probe):
        def run():
            with (
                SECOND_CORE if heavy else contextlib.nullcontext(),
                tempfile.TemporaryDirectory(prefix="limits-") as folder,
                Rig(Path(folder), memory) as rig,
            ):
                probe(rig, *numbers(LIMITS[what]))
                rig.check()

        def test(request, started):
            started[request.node].result() if is_aside else run()

        PROBES[what].append(probe)
        return pytest.mark.background.with_args(run)(test) if is_aside else test

    return register
