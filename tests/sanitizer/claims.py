"""A pytest plug-in with which several processes share the tests: each runs those it claims first.

xdist's workers have hung as they started under compute-sanitizer, so nothing links these processes
but a folder. It gets a file for each test, with its name and then how it ended.
"""

import hashlib
import itertools
from pathlib import Path

import pytest

GOOD = ("passed", "skipped")


class Claims:
    def __init__(self, folder, left_out):
        self.folder, self.left_out = folder, left_out

    def path(self, name):
        return self.folder / hashlib.sha256(name.encode()).hexdigest()

    def claim(self, item):
        try:
            with self.path(item.nodeid).open("x") as file:
                file.write(f"{item.nodeid}\n")
        except FileExistsError:
            return False
        return True

    @pytest.hookimpl(trylast=True)  # After conftest.py has marked them.
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if not any(map(item.get_closest_marker, self.left_out))]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        if session.config.getoption("collectonly"):
            return None
        if session.testsfailed:
            raise session.Interrupted("errors during collection")
        # pytest keeps a fixture only if the next test needs it, so that one is claimed early.
        own = itertools.chain(filter(self.claim, session.items), [None])
        for item, following in itertools.pairwise(own):
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
        return True

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            with self.path(report.nodeid).open("a") as file:
                file.write(f"{report.outcome}\n")


def outcomes(folder):
    """By test: passed, skipped, failed, or unfinished if its process died."""
    records = (path.read_text().splitlines() for path in folder.iterdir())
    return {name: ends[-1] if ends else "unfinished" for name, *ends in records}


def pytest_addoption(parser):
    parser.addoption("--claims", type=Path, required=True, help="the folder that processes share")
    parser.addoption("--leave-out", action="append", default=[], help="a marker; -m stays free")


def pytest_configure(config):
    config.pluginmanager.register(
        Claims(config.getoption("--claims"), config.getoption("--leave-out"))
    )
