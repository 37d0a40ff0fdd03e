"""Runs the GPU tests under compute-sanitizer. Other arguments go to pytest."""

import argparse
import collections
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.sanitizer import claims

ROOT = Path(__file__).parents[2]
# What each tool is given, and how it reports the planted fault. Tests provoke API errors, and
# have kernels of their own that call our device functions.
TOOLS = {
    "memcheck": (["--report-api-errors", "no"], "Invalid __global__ write"),
    "racecheck": (["--kernel-name", "kns=numbagpu", "--kernel-name", "kns=tests"], "Race reported"),
}
# With more connections each, the processes run out of contexts.
VARIABLES = {"HYPOTHESIS_PROFILE": "sanitizer", "CUDA_DEVICE_MAX_CONNECTIONS": "4"}
PYTEST = ["pytest", "--gpu", "-v", "-m", "not unsanitized", "-p", claims.__name__]
_CLEAN = re.compile(r"^=+ (ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards)", re.MULTILINE)


def start(tool, module, log):
    sanitizer = ["compute-sanitizer", "--tool", tool, "--target-processes", "application-only"]
    command = [*sanitizer, *TOOLS[tool][0], sys.executable, "-u", "-m", *module]
    with log.open("w") as file:
        return subprocess.Popen(
            command, cwd=ROOT, env=VARIABLES | os.environ, stdout=file, stderr=subprocess.STDOUT
        )


def run(tool, jobs, logs, arguments):
    """Prints a summary, and gives the reasons for which the run does not count as clean."""
    planted, *own = (logs / f"{tool}-{name}.log" for name in ("planted", *range(jobs)))
    with tempfile.TemporaryDirectory() as folder:
        control = start(tool, ["tests.sanitizer.planted", tool], planted)
        workers = [start(tool, [*PYTEST, f"--claims={folder}", *arguments], log) for log in own]
        statuses = [worker.wait() for worker in workers]
        control.wait()
        outcomes = claims.outcomes(Path(folder))
    counts = collections.Counter(outcomes.values())
    print(f"{tool}:", ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "no test")
    problems = [f"{end}: {name}" for name, end in outcomes.items() if end not in claims.GOOD]
    for status, log in zip(statuses, own, strict=True):
        if status or not _CLEAN.search(log.read_text(errors="replace")):
            problems.append(f"not clean: see {log}")
    if not counts["passed"]:
        problems.append("no test passed, so nothing was checked")
    if TOOLS[tool][1] not in planted.read_text(errors="replace"):
        problems.append(f"a planted fault went unnoticed, so others would too: see {planted}")
    return problems


def main(argv=None):
    parser = argparse.ArgumentParser("python -m tests.sanitizer", None, __doc__, allow_abbrev=False)
    parser.add_argument("--tool", choices=TOOLS, action="append", help="default: both")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="processes")
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "sanitizer", help="a folder")
    options, arguments = parser.parse_known_args(argv)
    if not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on the PATH. Add the CUDA toolkit's bin folder.")
    options.logs.mkdir(parents=True, exist_ok=True)
    is_clean = True
    for tool in options.tool or TOOLS:
        problems = run(tool, options.jobs, options.logs, arguments)
        print(*problems or ["clean"], sep="\n", flush=True)
        is_clean &= not problems
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
