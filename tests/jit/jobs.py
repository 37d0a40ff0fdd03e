"""Jobs that helpers can import in an instant."""

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from numbagpu.jit.cache import helpers


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def builders(folder, name="*"):
    """The process of each build that has begun."""
    return [int(path.suffix[1:]) for path in Path(folder).glob(f"{name}.[0-9]*")]


class Note(NamedTuple):
    """Leaves a file for each build, and ends it once a file matches ``after``."""

    folder: str
    name: str
    after: str = "*"
    in_helper: str = ""
    title: str = "a note"

    def key(self):
        return self.name

    def build(self):
        Path(self.folder, f"{self.name}.{os.getpid()}").touch()
        if helpers.is_helper and self.in_helper == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if helpers.is_helper and self.in_helper == "hang":
            time.sleep(60)
        if self.in_helper == "raise":
            raise ValueError("it cannot be built")
        print("Noise on the standard output")
        wait_until(lambda: any(Path(self.folder).glob(self.after)))
        return self.name.encode()
