"""Libraries that are written for the Array API compute on our arrays."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.unsanitized
@pytest.mark.parametrize(("library", "oldest"), [("scipy", "1.16"), ("sklearn", "1.7")])
def test_their_functions_give_what_they_give_on_the_host(library, oldest, pytestconfig, _back_end):
    pytest.importorskip(library, oldest)
    back_end = "gpu" if pytestconfig.getoption("--gpu") else "emulator"
    done = subprocess.run(
        [sys.executable, "-m", "tests.integrations.array_api_libraries", library, back_end],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"SCIPY_ARRAY_API": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
