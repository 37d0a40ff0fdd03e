"""A pytest plug-in with which several processes share the tests: each runs those it claims first.

xdist's workers have hung as they started under compute-sanitizer, so nothing links these processes
but a folder. It gets a file for each test, with its name, its process and then how it ended.
"""

import hashlib
import itertools
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.sanitizer import ledger

EARLIER, LEFT = "passed earlier", "left"
GOOD = ("passed", "skipped", EARLIER)


class Record(NamedTuple):
    job: int
    end: str  # One of GOOD, LEFT, failed, or unfinished if its process died.


class Claims:
    def __init__(self, options):
        self.folder, self.job, self.left_out = options.claims, options.job, options.leave_out
        self.earlier = ledger.read(options.ledger)

    def path(self, name):
        return self.folder / hashlib.sha256(name.encode()).hexdigest()

    def claim(self, item):
        try:
            with self.path(item.nodeid).open("x") as file:
                file.write(f"{item.nodeid}\n{self.job}\n")
        except FileExistsError:
            return False
        if item.nodeid in self.earlier:
            self.note(item.nodeid, EARLIER)
            return False
        return True

    def note(self, name, end):
        with self.path(name).open("a") as file:
            file.write(f"{end}\n")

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
            if time.time() > session.config.option.deadline:
                self.note(item.nodeid, LEFT)
                continue
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
        return True

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.note(report.nodeid, report.outcome)


def records(folder):
    files = (path.read_text().splitlines() for path in folder.iterdir())
    return {name: Record(int(job), ["unfinished", *ends][-1]) for name, job, *ends in files}


def pytest_addoption(parser):
    parser.addoption("--claims", type=Path, required=True, help="the folder that processes share")
    parser.addoption("--job", type=int, required=True, help="this process's number")
    parser.addoption("--ledger", type=Path, required=True, help="lists the tests to pass over")
    parser.addoption("--deadline", type=float, required=True, help="no test starts after it")
    parser.addoption("--leave-out", action="append", default=[], help="a marker; -m stays free")


def pytest_configure(config):
    config.pluginmanager.register(Claims(config.option))
