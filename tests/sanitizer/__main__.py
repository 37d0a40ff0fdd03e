"""Runs the GPU tests under compute-sanitizer. Other arguments go to pytest."""

import argparse
import collections
import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.sanitizer import claims, ledger

ROOT = Path(__file__).parents[2]


class Tool(NamedTuple):
    options: list[str]
    planted_report: str
    left_out: list[str]


TOOLS = {
    # Tests provoke API errors.
    "memcheck": Tool(["--report-api-errors", "no"], "Invalid __global__ write", ["unsanitized"]),
    # Only Numba's kernels, known by their ABI tag. A launch with clusters faults if it is not one.
    "racecheck": Tool(
        ["--kernel-name", "regex=B[0-9]+v[0-9]+B"],
        "Race reported",
        ["unsanitized", "vendor_clusters"],
    ),
}
VARIABLES = {
    "HYPOTHESIS_PROFILE": "sanitizer",
    "CUDA_DEVICE_MAX_CONNECTIONS": "4",  # With more each, the processes run out of contexts.
    "DASK_NUM_WORKERS": "1",  # Under the tool, threads that load kernels and launch may deadlock.
}
# The timeout's thread ends a process that hangs in the driver, which a signal would not.
PYTEST = ["pytest", "--gpu", "-v", "--timeout=1800", "--timeout-method=thread"]
_CLEAN = re.compile(r"ERROR SUMMARY: 0 errors|.*: 0 hazards displayed \(0 errors, 0 warnings\)")


@contextlib.contextmanager
def started(tool, module, log):
    """The tool and its Python form a process group, which does not outlast the block."""
    sanitizer = ["compute-sanitizer", "--tool", tool, "--target-processes", "application-only"]
    # For host backtraces, version 2025.3 keeps Python's frames and so all their arrays for ever.
    options = ["--error-exitcode", "9", "--show-backtrace", "device", *TOOLS[tool].options]
    command = [*sanitizer, *options, sys.executable, "-u", "-m", *module]
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=VARIABLES | os.environ, stdout=file, stderr=file, process_group=0
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def is_clean(log):
    summaries = re.findall(r"^=+ (\w+ SUMMARY.*)", log.read_text(errors="replace"), re.MULTILINE)
    return bool(summaries) and all(map(_CLEAN.fullmatch, summaries))


def share(tool, arguments, job_logs, planted_log):
    """Runs a process for each log, and gives their statuses and the tests' records."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pytest = [*PYTEST, "-p", claims.__name__, f"--claims={folder}", *arguments]
        pytest += (f"--leave-out={marker}" for marker in TOOLS[tool].left_out)
        control = stack.enter_context(started(tool, ["tests.sanitizer.planted", tool], planted_log))
        workers = [
            stack.enter_context(started(tool, [*pytest, f"--job={job}"], log))
            for job, log in enumerate(job_logs)
        ]
        statuses = [worker.wait() for worker in workers]
        control.wait()
        return statuses, claims.records(Path(folder))


def run(tool, options, arguments):
    """Prints a summary, and gives the reasons for which the run does not count as clean."""
    names = ("planted", *range(options.jobs))
    planted, *logs = (options.logs / f"{tool}-{name}.log" for name in names)
    checked = ledger.path(options.logs, tool)
    if not options.resume:
        checked.unlink(missing_ok=True)
    statuses, records = share(tool, [f"--ledger={checked}", *arguments], logs, planted)
    counts = collections.Counter(record.end for record in records.values())
    print(f"{tool}:", ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "no test")

    expected = (*claims.GOOD, claims.LEFT)
    problems = [f"{end}: {name}" for name, (_, end) in records.items() if end not in expected]
    clean = [is_clean(log) for log in logs]
    for job, log in enumerate(logs):
        if statuses[job] or not clean[job]:
            problems.append(f"not clean: see {log}")
    if counts[claims.LEFT]:
        problems.append("the time ran out; go on with --resume")
    elif not counts["passed"] + counts[claims.EARLIER]:
        problems.append("no test passed, so nothing was checked")
    if TOOLS[tool].planted_report in planted.read_text(errors="replace"):
        passed = (name for name, (job, end) in records.items() if end == "passed" and clean[job])
        ledger.add(checked, passed)
    else:
        problems.append(f"a planted fault went unnoticed, so others would too: see {planted}")
    return problems


def main(argv=None):
    parser = argparse.ArgumentParser("python -m tests.sanitizer", None, __doc__, allow_abbrev=False)
    parser.add_argument("--tool", choices=TOOLS, action="append", help="default: both")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="processes")
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "sanitizer", help="a folder")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no test after this")
    parser.add_argument("--resume", action="store_true", help="pass over tests found clean before")
    options, arguments = parser.parse_known_args(argv)
    arguments.insert(0, f"--deadline={time.time() + 60 * options.minutes}")
    if not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on the PATH. Add the CUDA toolkit's bin folder.")
    options.logs = options.logs.absolute()  # The processes start in another folder.
    options.logs.mkdir(parents=True, exist_ok=True)
    status = 0
    for tool in options.tool or TOOLS:
        problems = run(tool, options, arguments)
        print(*problems or ["clean"], sep="\n", flush=True)
        status |= bool(problems)
    return status


if __name__ == "__main__":
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: sys.exit("stopped; the logs show what has run"))
    sys.exit(main())
