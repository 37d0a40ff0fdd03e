"""Compiled kernels on disk."""

import os
import pwd
import re
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import numbagpu as ng
from numbagpu.bindings import headers
from numbagpu.jit import compiler
from numbagpu.jit.cache import disk_cache
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.launcher import Kernel


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    headers.declarations("cuda")  # Or its entry would land among a test's own.
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    """A function that uses one kernel as a new process would, and counts what it compiles."""
    compiled, compile_kernel = [], compiler.compile_kernel
    monkeypatch.setattr(
        compiler, "compile_kernel", lambda *a: compiled.append(a) or compile_kernel(*a)
    )

    def use():
        compiled.clear()
        resources = current_device().resources
        for key in [key for key in resources if isinstance(key, Kernel)]:
            del resources[key]
        ng.cache.clear()
        assert ng.to_host(ng.fft.fftfreq(4)).tolist() == [0, 0.25, -0.5, -0.25]
        return len(compiled)

    return use


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_kernel_is_compiled_once(compilations):
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
    ],
    ids=["emptied", "cut short", "one bit"],
)
def test_a_damaged_entry_is_rebuilt(compilations, folder, damage):
    compilations()
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.emulated
def test_an_entry_that_the_driver_refuses_is_rebuilt(compilations, emulator):
    compilations()
    with emulator.fail("cuModuleLoadData", "CUDA_ERROR_INVALID_IMAGE"):
        assert compilations() == 1


def test_other_sources_or_another_toolchain_miss(compilations, monkeypatch):
    compilations()
    monkeypatch.setattr(disk_cache, "fingerprint", lambda module: "edited")
    assert compilations() == 1
    monkeypatch.setattr(compiler, "toolchain", lambda: "another")
    assert compilations() == 1


@pytest.mark.parametrize(
    ("edited", "noticed"),
    [
        ("ops.engine.maps", True),
        ("ops.engine.complex_math", True),
        ("jit.intrinsics.instructions", True),
        ("core.layout", True),  # Only through jit/.
        ("jit.language", True),
        ("fft.cufft.planner", False),
    ],
)
def test_the_fingerprint_follows_imports(edited, noticed):
    sources, kernels = (
        disk_cache.read_sources(Path(ng.__file__).parent),
        "numbagpu.ops.engine.maps",
    )
    before = disk_cache.fingerprint_in(sources, kernels)
    sources[f"numbagpu.{edited}"] += b"CONSTANT = 1\n"
    assert (disk_cache.fingerprint_in(sources, kernels) != before) == noticed


def test_the_package_imports_itself_only_in_the_form_that_the_fingerprint_follows():
    sources = disk_cache.read_sources(Path(ng.__file__).parent)
    others = re.compile(rb"^\s*(import numbagpu|from \.)", re.MULTILINE)
    assert [n for n, text in sources.items() if others.search(text) and ".cli" not in n] == []


def test_every_module_is_read():
    package = Path(ng.__file__).parent
    sources = disk_cache.read_sources(package)
    assert sorted(sources.values()) == sorted(path.read_bytes() for path in package.rglob("*.py"))
    assert {"numbagpu", "numbagpu.htj2k.blockcoder", "numbagpu.htj2k.blockcoder.work"} <= set(
        sources
    )


def test_a_header_is_parsed_once_in_silence_and_again_after_damage(folder):
    script = """
import sys
from numbagpu.bindings import headers
print(headers.declarations("cuda").sizeof("CUlaunchConfig"), "pycparser" in sys.modules)
"""

    def start():
        root = Path(ng.__file__).parent.parent
        return subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)

    assert [start(), start()] == ["56 True\n", "56 False\n"]
    (entry,) = entries(folder)
    entry.write_bytes(entry.read_bytes().replace(b"gridDimX", b"gridDimW"))
    assert [start(), start()] == ["56 True\n", "56 False\n"]


def test_an_edited_header_is_parsed_again(tmp_path, monkeypatch):
    header = tmp_path / "edited.h"
    monkeypatch.setattr(headers, "header_path", lambda name: header)
    for ctype, size in (("int32_t", 4), ("int64_t", 8)):
        header.write_text(f"typedef {ctype} word;")
        assert headers.declarations.__wrapped__("edited").sizeof("word") == size


def test_an_unusable_folder_only_costs_time_and_is_mentioned_once(compilations, folder):
    folder.write_text("a file, where the folder should be")
    with pytest.warns(RuntimeWarning, match=f"{folder}.*NUMBAGPU_CACHE_DIR") as caught:
        assert [compilations(), compilations()] == [1, 1]
    assert sum("NUMBAGPU_CACHE_DIR" in str(each.message) for each in caught) == 1


def stored_paths(folder):
    """A new entry, and its two folders."""
    disk_cache.store("key", b"payload")
    (entry,) = entries(folder)
    assert disk_cache.load("key") == b"payload"
    return entry, entry.parent, folder


@pytest.mark.parametrize("bit", [stat.S_IWGRP, stat.S_IWOTH])
@pytest.mark.parametrize("depth", range(3))
def test_what_others_can_write_is_not_trusted(folder, depth, bit):
    path = stored_paths(folder)[depth]
    path.chmod(path.stat().st_mode | bit)
    assert disk_cache.load("key") is None
    if depth:
        with pytest.warns(RuntimeWarning, match="other users can write.*chmod go-w"):
            disk_cache.store("another", b"payload")
        assert len(entries(folder)) == 1
    else:
        disk_cache.store("key", b"rebuilt")
        assert disk_cache.load("key") == b"rebuilt"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("depth", range(3))
def test_only_the_users_and_roots_are_trusted(folder, depth, monkeypatch):
    os.chown(stored_paths(folder)[depth], 4242, -1)
    assert disk_cache.load("key") is None
    monkeypatch.setattr(disk_cache, "_USER", 4242)
    assert disk_cache.load("key") == b"payload"


@pytest.mark.parametrize("umask", [0, 0o002, 0o022])
def test_every_user_can_read_what_is_stored(folder, umask):
    previous = os.umask(umask)
    try:
        modes = [stat.S_IMODE(path.stat().st_mode) for path in stored_paths(folder)]
    finally:
        os.umask(previous)
    assert modes == [0o644, 0o755, 0o755]


def test_without_a_home_the_folder_is_a_temporary_one(monkeypatch, tmp_path):
    for name in ("HOME", "XDG_CACHE_HOME", "NUMBAGPU_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    stored_paths(tmp_path / f"numbagpu-{os.geteuid()}")
    assert not (tmp_path / "~").exists()


def test_each_interpreter_abi_has_entries_of_its_own(monkeypatch):
    abis = [".cpython-314-x86_64-linux-gnu.so", ".cpython-314t-x86_64-linux-gnu.so"]
    for abi in abis:
        monkeypatch.setattr(disk_cache, "_ABI", abi)
        assert disk_cache.load("key") is None
        disk_cache.store("key", abi.encode())
    monkeypatch.setattr(disk_cache, "_ABI", abis[0])
    assert disk_cache.load("key") == abis[0].encode()


def test_readers_see_whole_entries_among_concurrent_writers(folder):
    payloads = [bytes([k]) * (100_000 + k) for k in range(6)]

    def write_and_read(payload):
        for _ in range(40):
            disk_cache.store("key", payload)
            assert disk_cache.load("key") in payloads

    with ThreadPoolExecutor(len(payloads)) as pool:
        list(pool.map(write_and_read, payloads))
    assert len(entries(folder)) == 1


def test_only_our_own_unused_entries_are_removed(folder):
    old, recent, other = (folder / "compiled" / name for name in ("a" * 64, "b" * 64, "notes"))
    for each in folder, old.parent:
        each.mkdir(0o755)
    for path in (old, recent, other):
        path.touch()
    for path in (old, other):
        os.utime(path, (0, 0))
    disk_cache.store("key", b"payload")
    assert [path.exists() for path in (old, recent, other)] == [False, True, True]


def test_a_full_disk_is_a_problem_though_it_takes_an_empty_file(tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path))
    assert disk_cache.problem() is None
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        found = disk_cache.problem()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "NUMBAGPU_CACHE_DIR" in found
