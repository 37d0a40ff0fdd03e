"""``numbagpu decode``, as a user meets it."""

import errno
import os
import re
import sys
import time
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import numbagpu as ng
from numbagpu.cli import decode, formats, main
from numbagpu.cli.files import Folder
from numbagpu.integrations.archives import moving
from numbagpu.integrations.archives import names as file_names

READERS = {
    "png": lambda path: imagecodecs.png_decode(Path(path).read_bytes()),
    "tiff": tifffile.imread,
    "npy": np.load,
}


def make(name, shape=(20, 33), dtype=np.uint8, seed=0):
    """Writes an HTJ2K file of noise that spans the type's range, and returns its pixels."""
    limits = np.iinfo(dtype)
    pixels = np.random.default_rng(seed).integers(limits.min + 1, limits.max, shape, dtype, True)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(imagecodecs.htj2k_encode(pixels, planar=False))
    return pixels


def outputs():
    return sorted(path.name for path in Path("out").iterdir())


def assert_holds(name, pixels):
    assert_array_equal(READERS[name.rpartition(".")[2]](f"out/{name}"), pixels, strict=True)


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Runs the command, on the CPU unless told otherwise, and returns what it printed."""

    def run(*arguments, status=0):
        assert main(["decode", "-o", "out", "--device", "cpu", *arguments]) == status
        return capsys.readouterr()

    return run


# Formats


@pytest.mark.parametrize("wanted", [None, "png", "tiff", "npy"])
@pytest.mark.parametrize(
    ("shape", "dtype", "obstacle"),
    [
        ((20, 33), np.uint8, None),
        ((20, 3), np.uint16, None),
        ((20, 33, 2), np.uint8, None),
        ((20, 33, 3), np.uint16, None),
        ((3, 33, 4), np.uint8, None),
        ((20, 33), np.int16, "int16 samples"),
        ((20, 33, 3), np.int8, "int8 samples"),
        ((20, 33, 7), np.uint16, "7 channels"),
    ],
)
def test_samples_are_kept_or_refused(run, shape, dtype, obstacle, wanted):
    pixels = make("a.b.j2c", shape, dtype)
    if wanted == "png" and obstacle:
        complaint = run("a.b.j2c", "--format", "png", status=1).err
        assert f"a.b.j2c: PNG cannot hold {obstacle}; use --format tiff" in complaint
        assert outputs() == []
    else:
        assert run("a.b.j2c", *(["--format", wanted] if wanted else [])).err == ""
        assert outputs() == [f"a.b.{wanted or ('tiff' if obstacle else 'png')}"]
        assert_holds(outputs()[0], pixels)


def test_reduce(run):
    make("a.j2c", (64, 50))
    run("a.j2c", "--reduce", "1")
    assert_holds("a.png", ng.htj2k.decode("a.j2c", reduce=1, device="cpu"))
    assert READERS["png"]("out/a.png").shape == (32, 25)
    assert "numbagpu: a.j2c: " in run("a.j2c", "--reduce", "20", "--force", status=1).err


def test_classic_jpeg_2000(run):
    pixels = make("a.j2c")
    Path("b.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels))
    run("a.j2c", "b.jp2")
    assert_holds("b.png", pixels)


# Paths


def test_paths_may_start_at_home(run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = make("a.j2c"), make("~/b.j2c", seed=1)
    run("~/a.j2c", "./~/b.j2c", "--output=~/out")
    assert_holds("a.png", first)
    assert_holds("b.png", second)


def test_a_pipe(run):
    pixels = make("a.j2c")
    reader, writer = os.pipe()
    os.write(writer, Path("a.j2c").read_bytes())
    os.close(writer)
    run(f"/dev/fd/{reader}")
    os.close(reader)
    assert_holds(f"{reader}.png", pixels)


# Devices


@pytest.mark.parametrize("device", ["auto", "gpu", "cuda:0"])
def test_the_gpu_is_used_and_named(run, device):
    title, pixels = f"Decoding on {ng.device_info().name} (cuda:0)", make("a.j2c")
    assert title in run("a.j2c", "--device", device).out
    assert_holds("a.png", pixels)


def test_an_absent_gpu_is_an_error(run):
    ng.device_info()
    assert "there is no cuda:99" in run("a.j2c", "--device", "cuda:99", status=1).err
    assert not Path("out").exists()


def test_only_auto_falls_back_to_the_cpu(run, monkeypatch):
    def refuse():
        raise ng.NoDeviceError.because("the test hid it")

    monkeypatch.setattr(ng, "device_info", refuse)
    pixels = make("a.j2c")
    assert "use --device cpu" in run("a.j2c", "--device", "gpu", status=1).err
    report = run("a.j2c", "--device", "auto").out
    assert "Decoding on the CPU" in report
    assert "the test hid it" in report
    assert_holds("a.png", pixels)


@pytest.mark.parametrize(
    "option", ["--device=tpu", "--device=cuda:", "--reduce=-1", "--format=gif"]
)
def test_bad_options(run, option):
    with pytest.raises(SystemExit, match="2"):
        run("a.j2c", option)


# Batches and failures


@pytest.mark.parametrize(("limit", "value"), [("BATCH_FILES", 2), ("BATCH_BYTES", 4000)])
def test_files_are_decoded_in_bounded_batches(run, monkeypatch, limit, value):
    sizes, correct = [], ng.htj2k.decode_batch

    def counting(streams, **options):
        sizes.append(len(streams))
        return correct(streams, **options)

    monkeypatch.setattr(ng.htj2k, "decode_batch", counting)
    monkeypatch.setattr(decode, limit, value)
    images = [make(f"{number}.j2c", seed=number) for number in range(5)]
    run(*(f"{number}.j2c" for number in range(5)))
    assert sizes == [2, 2, 1]
    for number, pixels in enumerate(images):
        assert_holds(f"{number}.png", pixels)


def test_bad_files_are_reported_and_the_rest_are_written(run):
    first, last = make("first.j2c"), make("last.j2c", seed=1)
    Path("cut.j2c").write_bytes(Path("first.j2c").read_bytes()[:-200])
    Path("notes.txt").write_text("not a picture")
    Path("empty.j2c").touch()
    bad = ["cut.j2c", "notes.txt", "empty.j2c", "absent.j2c", "."]
    printed = run("first.j2c", *bad, "last.j2c", status=1)
    assert all(printed.err.count(f"numbagpu: {name}: ") == 1 for name in bad)
    assert "cut.j2c: the stream is truncated" in printed.err
    assert "5 of 7 files failed" in printed.err
    assert "Wrote 2 of 7 files" in printed.out
    assert outputs() == ["first.png", "last.png"]
    assert_holds("first.png", first)
    assert_holds("last.png", last)


def test_the_bar_shows_on_a_terminal(run, monkeypatch):
    make("a.j2c")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/1" in run("a.j2c").err


# Overwriting


def test_an_existing_file_is_replaced_only_by_force(run):
    old = make("a.j2c")
    run("a.j2c")
    new = make("a.j2c", seed=1)
    assert "out/a.png exists" in run("a.j2c", status=1).err
    assert_holds("a.png", old)
    run("a.j2c", "--force")
    assert_holds("a.png", new)


def test_a_replaced_file_keeps_its_permissions(run):
    pixels = make("a.j2c")
    Path("out").mkdir()
    Path("out/a.png").touch(0o600)
    run("a.j2c", "--force")
    assert_holds("a.png", pixels)
    assert Path("out/a.png").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("batch_files", [1, 256])
@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize("second", ["y/a.j2c", "x/a.jph", "x/a.j2c"])
def test_two_inputs_never_share_an_output(run, monkeypatch, second, force, batch_files):
    monkeypatch.setattr(decode, "BATCH_FILES", batch_files)
    make(second, seed=1)
    first = make("x/a.j2c")
    printed = run("x/a.j2c", second, *force, status=1)
    assert f"{second}: out/a.png already holds x/a.j2c" in printed.err
    assert "Wrote 1 of 2 files" in printed.out
    assert_holds("a.png", first)


@pytest.mark.parametrize("has_identities", [True, False])
@pytest.mark.parametrize("names", [("A", "a"), ("\u00e9", "e\u0301")])
def test_nor_where_the_file_system_ignores_case(run, monkeypatch, names, has_identities):
    def folding(function):
        def folded(*arguments, **options):
            paths = [
                file_names.folded(str(each)) if re.fullmatch(r"out/[^/]*png", str(each)) else each
                for each in arguments
            ]
            return function(*paths, **options)

        return folded

    first, _ = make(f"x/{names[0]}.j2c"), make(f"y/{names[1]}.j2c", seed=1)
    monkeypatch.setattr(moving, "_renameat2", None)
    for name in ("stat", "lstat", "link", "replace"):
        monkeypatch.setattr(os, name, folding(getattr(os, name)))
    if not has_identities:
        monkeypatch.setattr(file_names, "identity", lambda path: (0, str(path)))
    printed = run(f"x/{names[0]}.j2c", f"y/{names[1]}.j2c", "--force", status=1)
    assert f"already holds x/{names[0]}.j2c" in printed.err
    (output,) = outputs()
    assert_holds(output, first)


def test_names_that_differ_in_case_are_two_files_where_case_counts(run):
    first, second = make("x/A.j2c"), make("y/a.j2c", seed=1)
    if Path("x/a.j2c").exists():
        pytest.skip("this file system ignores case")
    for _ in range(2):
        run("x/A.j2c", "y/a.j2c", "--force")
    assert_holds("A.png", first)
    assert_holds("a.png", second)


def test_outputs_that_were_links_to_one_file_become_two(run):
    first, second = make("a.j2c"), make("b.j2c", seed=1)
    run("a.j2c")
    Path("out/b.png").symlink_to("a.png")
    run("a.j2c", "b.j2c", "--force")
    assert_holds("a.png", first)
    assert_holds("b.png", second)


def follow(monkeypatch, module, name, action):
    """Runs ``action`` after each call of a function."""
    function = getattr(module, name)

    def followed(*arguments):
        result = function(*arguments)
        action(*arguments)
        return result

    monkeypatch.setattr(module, name, followed)


def test_a_collision_is_named_while_the_first_file_is_being_published(run, monkeypatch):
    _, second = make("x/a.j2c"), make("y/a.jph", (5, 5))
    run("x/a.j2c", "-o", "warm")
    for move in "link", "replace":
        follow(monkeypatch, os, move, lambda *_: time.sleep(0.4))
    follow(monkeypatch, formats, "choose", lambda x, _: time.sleep(0.2 * (x.shape == second.shape)))
    assert "out/a.png already holds x/a.j2c" in run("x/a.j2c", "y/a.jph", status=1).err


@pytest.fixture(params=["hard links", "no hard links", "only plain renames"])
def file_system(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param != "hard links":
        monkeypatch.setattr(os, "link", refuse)
    if request.param == "only plain renames":
        monkeypatch.setattr(moving, "_renameat2", None)


@pytest.mark.usefixtures("file_system")
@pytest.mark.parametrize("checks", [1, 2])
def test_a_file_that_another_program_makes_meanwhile_is_kept(checks, run, monkeypatch):
    def intrude(_, source, extension):
        seen.append(source.name)
        if source.name == "a.j2c" and seen.count("a.j2c") == checks:
            Path("out/a.png").write_text("theirs")

    seen = []
    _, other = make("a.j2c"), make("b.j2c", seed=1)
    follow(monkeypatch, Folder, "target", intrude)
    assert "out/a.png exists; name another folder" in run("a.j2c", "b.j2c", status=1).err
    assert Path("out/a.png").read_text() == "theirs"
    assert outputs() == ["a.png", "b.png"]
    assert_holds("b.png", other)


@pytest.mark.usefixtures("file_system")
def test_files_of_successive_batches_are_kept_apart(run, monkeypatch):
    monkeypatch.setattr(decode, "BATCH_FILES", 1)
    first, second, _ = make("a.j2c"), make("b.j2c", seed=1), make("y/a.j2c", seed=2)
    assert "already holds a.j2c" in run("a.j2c", "b.j2c", "y/a.j2c", status=1).err
    assert_holds("a.png", first)
    assert_holds("b.png", second)


def test_an_input_is_never_replaced(run):
    make("out/a.png")
    original = Path("out/a.png").read_bytes()
    assert "is an input" in run("out/a.png", "--force", status=1).err
    assert Path("out/a.png").read_bytes() == original


def test_nor_is_another_input_or_one_behind_a_link(run):
    make("a.j2c"), make("out/a.png", seed=1)
    original = Path("out/a.png").read_bytes()
    Path("b.j2c").symlink_to("out/a.png")
    assert "a.j2c: out/a.png is an input" in run("a.j2c", "b.j2c", "--force", status=1).err
    assert Path("out/a.png").read_bytes() == original


def test_a_failed_write_keeps_the_old_file(run, monkeypatch):
    def full_disk(path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    pixels = make("a.j2c")
    run("a.j2c")
    monkeypatch.setattr(formats, "write", full_disk)
    assert "cannot write out/a.png: No space" in run("a.j2c", "--force", status=1).err
    assert outputs() == ["a.png"]
    assert_holds("a.png", pixels)


def test_a_failed_move_without_hard_links_leaves_no_file(run, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EIO, "Input/output error")

    make("a.j2c")
    run("a.j2c", "-o", "warm")
    monkeypatch.setattr(moving, "_renameat2", None)
    for move in "link", "replace":
        monkeypatch.setattr(os, move, refuse)
    assert "cannot write out/a.png: Input/output error" in run("a.j2c", status=1).err
    assert outputs() == []


def test_the_output_must_be_a_folder(run):
    Path("out").touch()
    assert "cannot write to out: it is not a folder" in run("a.j2c", status=1).err


def test_missing_packages_are_named(monkeypatch, capsys):
    make("a.j2c")
    for module in ("tifffile", "tqdm"):
        monkeypatch.setitem(sys.modules, module, None)
    assert main(["decode", "a.j2c", "-o", "out"]) == 1
    assert "pip install tifffile tqdm" in capsys.readouterr().err
