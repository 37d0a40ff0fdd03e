"""``numbagpu warmup``."""

import functools
import os
import pickle
import re
import sys

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.cli import main, sample_streams, workloads
from numbagpu.jit.cache import disk_cache, notices
from tests.jit.test_notices import compile_for, forget_kernels
from tests.terminal import stderr_on_a_terminal
from tests.test_imports import run

EVERYTHING = workloads.Choices(double=True, lengths=None, devices=("gpu", "cpu"))


def warmup(*arguments):
    return main(["warmup", "--jobs", "1", *arguments])


def family_of(*functions):
    return lambda _: ((f"task {number}", each) for number, each in enumerate(functions))


def lack_a_library():
    raise ng.MissingLibraryError("cuFFT could not be loaded")


def recording_its_process(path):
    """As source, since importing this module would take a worker seconds."""
    source = """
import os
from numbagpu.jit.cache import notices
with notices.compiling("something"):
    path.write_text(str(os.getpid()))
"""
    return functools.partial(exec, source, {"path": path})


def test_a_second_run_and_a_program_compile_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path))
    forget_kernels()
    assert warmup("cosines", "--lengths", "32") == 0
    assert re.search(r"cosines +compiled 3\n", capsys.readouterr().out)  # With zeros' fill.

    before = notices.compilations()
    forget_kernels()
    assert warmup("cosines", "--lengths", "32") == 0
    assert re.search(r"cosines +already in the cache\n", capsys.readouterr().out)
    forget_kernels()
    x = ng.to_device(np.ones((3, 50, 32), "float32"))
    assert np.allclose(ng.to_host(ng.fft.idct(ng.fft.dct(x, norm="ortho"), norm="ortho")), 1)
    assert notices.compilations() == before


def test_a_length_that_is_named_is_warmed_for_large_arrays_too(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path))
    forget_kernels()
    assert warmup("cosines", "--lengths", "48") == 0
    before = notices.compilations()
    forget_kernels()
    for rows in 4, 2000:
        ng.fft.idct(ng.fft.dct(ng.to_device(np.ones((rows, 48), "float32"))))
    assert notices.compilations() == before


@pytest.mark.gpu
@pytest.mark.parametrize("family", sorted({*workloads.FAMILIES} - {"htj2k"}))
def test_each_family_runs(family):
    if family == "dicom":
        pytest.importorskip("pydicom")
    tasks = workloads.tasks([family], EVERYTHING._replace(double=False))
    tasks[-1].run()
    before = notices.compilations()
    forget_kernels()
    tasks[-1].run()
    assert notices.compilations() == before


@pytest.mark.xdist_group("htj2k")
def test_without_a_gpu_it_warms_all_of_the_host_decoder(no_device, capsys):
    imagecodecs = pytest.importorskip("imagecodecs")
    assert warmup() == 0
    report = capsys.readouterr().out
    assert "for the CPU" in report
    families = re.findall(r"^  (\w+)", report, re.MULTILINE)
    assert families in (["htj2k", "encoding"], ["htj2k", "encoding", "dicom"])

    before = notices.compilations()
    pixels = np.random.default_rng(0).integers(4096, size=(900, 900), dtype="uint16")
    streams = [imagecodecs.htj2k_encode(pixels, tile=(256, 256)), imagecodecs.jpeg2k_encode(pixels)]
    assert (ng.htj2k.decode_stack(streams, dtype="float32", device="cpu") == pixels).all()
    ng.htj2k.transcode_batch(
        [*streams, ng.htj2k.encode(pixels, step=4, device="cpu")], device="cpu"
    )
    assert notices.compilations() == before


@pytest.mark.xdist_group("htj2k")
def test_it_fetches_all_that_reading_an_uncompressed_series_does(tmp_path):
    files = pytest.importorskip("tests.integrations.dicom.files")
    (path,) = files.write(tmp_path, files.uncompressed(*files.volume(2)))
    script = f"""
from numbagpu.cli import main
from numbagpu.integrations import dicom
from numbagpu.jit.cache import jobs

fetch, keys = jobs.fetch, set()
jobs.fetch = lambda job: keys.add(job.key()) or fetch(job)
assert main(["warmup", "dicom", "--device", "cpu", "--jobs", "1"]) == 0
warmed = set(keys)
dicom.read_series({str(path)!r}, rescale=True, device="cpu")
assert keys == warmed
"""
    assert re.search(r"^  dicom", run(script), re.MULTILINE)


def test_without_pydicom_its_family_is_left_out_unless_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pydicom.pixels", None)
    monkeypatch.delitem(sys.modules, "numbagpu.integrations.dicom", raising=False)
    monkeypatch.setitem(workloads.FAMILIES, "htj2k", family_of(int))
    assert warmup("--device", "cpu") == 0
    assert "dicom" not in capsys.readouterr().out
    assert warmup("dicom") == 1
    assert 'pip install "pydicom>=3"' in capsys.readouterr().err


@pytest.mark.xdist_group("htj2k")
def test_the_sample_streams_are_what_they_claim():
    pixels = 5 * np.arange(48).reshape(4, 4, 3)
    assert (ng.htj2k.decode(sample_streams.LOSSLESS, device="cpu") == pixels).all()
    assert not ng.htj2k.info(sample_streams.LOSSY).reversible
    assert ng.htj2k.info(sample_streams.REFINED).colorspace.lower() == "sycc"


def test_every_task_can_go_to_another_process():
    pytest.importorskip("pydicom")
    tasks = workloads.tasks(list(workloads.FAMILIES), EVERYTHING)
    assert {task.family for task in pickle.loads(pickle.dumps(tasks))} == {*workloads.FAMILIES}


def test_double_precision_is_only_on_request():
    pytest.importorskip("pydicom")

    def titles(choices):
        return " ".join(task.title for task in workloads.tasks(list(workloads.FAMILIES), choices))

    assert not re.search("float64|complex128", titles(EVERYTHING._replace(double=False)))
    assert "complex128, n = 1024" in titles(EVERYTHING)


def test_a_failure_is_reported_once_and_the_rest_go_on(monkeypatch, capsys):
    work = functools.partial(compile_for, 0)
    families = {"fft": family_of(lack_a_library, work, lack_a_library), "circle": family_of(work)}
    monkeypatch.setattr(workloads, "FAMILIES", families)
    assert warmup() == 1
    report, errors = capsys.readouterr()
    assert re.search(r"fft +compiled 1; 2 of 3 tasks failed\n  circle +compiled 1\n", report)
    assert errors == (
        "numbagpu: fft (task 0): cuFFT could not be loaded\n"
        "numbagpu: error: fft could not be warmed in full\n"
    )


def test_jobs_are_other_processes(tmp_path, monkeypatch, capsys):
    work = [recording_its_process(tmp_path / name) for name in "abc"]
    monkeypatch.setattr(workloads, "FAMILIES", {"fft": family_of(*work)})
    assert main(["warmup", "--jobs", "2"]) == 0
    assert re.search(r"in 2 processes.*fft +compiled 3\n", capsys.readouterr().out, re.DOTALL)
    assert os.getpid() not in {int((tmp_path / name).read_text()) for name in "abc"}


def test_a_process_that_dies_is_reported(monkeypatch, capsys):
    die = functools.partial(os._exit, 1)
    monkeypatch.setattr(workloads, "FAMILIES", {"fft": family_of(die, die)})
    assert main(["warmup", "--jobs", "2"]) == 1
    assert "a process died" in capsys.readouterr().err


@pytest.mark.parametrize(("has_tqdm", "progress"), [(True, "| 1/2 ["), (False, "[1/2] fft")])
def test_a_terminal_shows_progress_and_no_notice(has_tqdm, progress, monkeypatch):
    if not has_tqdm:
        monkeypatch.setitem(sys.modules, "tqdm", None)
    work = functools.partial(compile_for, 0.15)
    monkeypatch.setattr(workloads, "FAMILIES", {"fft": family_of(work, work)})
    monkeypatch.setattr(notices, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(notices, "_bursts", notices._Bursts())
    with stderr_on_a_terminal() as shown:
        assert warmup() == 0
        assert progress in shown()
        assert "compiling" not in shown()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ffts", "no family is named ffts; choose from arrays, circle"),
        ("fft --device cpu", "only htj2k, encoding and dicom run on the CPU"),
        ("circle --lengths 1000", "powers of two"),
        ("fft circle --lengths 1000", "powers of two; add one, or leave out circle"),
    ],
)
def test_bad_choices(arguments, message, capsys):
    assert warmup(*arguments.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "notes"),
    [
        ("--lengths 1000", ["circle skips 1000: its lengths are powers of two."]),
        ("circle --lengths 12,64,10", ["circle skips 10, 12: its lengths are powers of two."]),
        ("circle --lengths 64", []),
        ("fft --lengths 1000", []),
    ],
)
def test_lengths_that_are_skipped_are_named(arguments, notes, monkeypatch, capsys):
    families = {"fft": family_of(int), "circle": workloads.FAMILIES["circle"]}
    monkeypatch.setattr(workloads, "FAMILIES", families)
    monkeypatch.setattr(workloads, "_extend", int)
    assert warmup(*arguments.split()) == 0
    assert re.findall(r".*skips.*", capsys.readouterr().out) == notes


@pytest.mark.parametrize("option", ["--jobs=0", "--lengths=", "--lengths=64,x", "--lengths=1"])
def test_bad_numbers(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        warmup(option)
    assert "is not a" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", ["fft", "--device=gpu"])
def test_work_for_a_missing_gpu_is_refused(arguments, no_device, capsys):
    assert warmup(arguments) == 1
    assert "the test hid it; `numbagpu warmup --device cpu`" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_refused(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path / "file"))
    assert warmup("fft") == 1
    assert f"cannot write to {disk_cache.entries_folder()}" in capsys.readouterr().err
