"""The command line, as a user meets it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

import numbagpu as ng
from numbagpu.bindings import cutensor
from numbagpu.cli import main
from numbagpu.cli.demo import command as demo
from numbagpu.cli.demo import compiling, pictures, pipeline, trace
from numbagpu.core import libraries
from numbagpu.jit.cache import jobs
from tests import ROOT
from tests.jit.test_notices import forget_kernels

STEPS = ["htj2k.decode", "astype", "dot_general", "rfft2", "low-pass kernel", "irfft2", "scale"]
STEPS += ["to_host", "total"]


def python(*arguments, **variables):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def halves(path):
    with Image.open(path) as picture:
        return np.hsplit(np.asarray(picture), 2)


def assert_timings(report, columns):
    for step in STEPS:
        assert re.search(rf"^{step}( +\d+\.\d+){{{columns}}}$", report, re.MULTILINE), report


def assert_shows(image, path):
    before, after = halves(path)
    assert_array_equal(before, image)
    assert_allclose(after, np.moveaxis(pipeline.expected(before), 0, -1) * 255, atol=0.51)


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photo(empty_directory, no_device):
    Image.fromarray(noise(9, 14)).save("photo.png")
    return "photo.png"


@pytest.fixture
def failure(capsys):
    """Runs a command that must fail, and returns its one line of complaint."""

    def run(*arguments):
        assert main(arguments) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("numbagpu: error: ")
        return line

    return run


def test_version():
    assert python("-m", "numbagpu", "--version").stdout == f"numbagpu {ng.__version__}\n"


def test_a_command_is_required(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "{decode,encode,transcode,demo,info,warmup}" in capsys.readouterr().err


# The demo from end to end


def test_demo_without_a_gpu_says_so_and_uses_the_reference():
    done = python("-m", "numbagpu", "demo", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stderr) == (0, "")
    assert "No GPU" in done.stdout
    assert "numbagpu.reference" in done.stdout
    assert_timings(done.stdout, columns=2)
    assert_shows(pictures.sample(), "demo.png")


@pytest.mark.gpu
def test_demo_on_the_gpu():
    done = python("-m", "numbagpu", "demo")
    assert done.returncode == 0, done.stderr
    assert f"Running on {ng.device_info().name}" in done.stdout
    assert_timings(done.stdout, columns=3)
    assert_shows(pictures.sample(), "demo.png")


@pytest.mark.gpu
@pytest.mark.parametrize("size", [(1, 1), (1, 7), (5, 1), (37, 131), (1000, 701)])
def test_steps_on_the_gpu(size):
    image = noise(*size)
    run = pipeline.process(imagecodecs.htj2k_encode(image), pipeline.gpu_backend())
    assert_array_equal(run.pixels, image)
    assert_allclose(run.planes, pipeline.expected(image), atol=demo.TOLERANCE)


def test_what_is_compiled_side_by_side_is_what_the_steps_use(new_stream, monkeypatch):
    def keys_used_by(*calls):
        forget_kernels()
        used.clear()
        for call in calls:
            call()
        return {job.key() for job in used if "htj2k" not in job.title}

    used, listed, fetch = [], [], jobs.fetch
    monkeypatch.setattr(jobs, "fetch", lambda job: used.append(job) or fetch(job))
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "precompile", lambda needed, likely: listed.extend(needed))
        compiling.compile_for_the_gpu(9, 14)
    ahead = keys_used_by(*(job.build for job in listed if isinstance(job, compiling.Calls)))
    backend = pipeline.Backend(ng, "gpu", new_stream(), lambda *_: None)
    encoded = imagecodecs.htj2k_encode(noise(9, 14))
    steps = (lambda: pipeline.process(encoded, backend), lambda: trace.run(on_gpu=True))
    assert ahead == keys_used_by(*steps) != set()


@pytest.mark.emulated
@pytest.mark.parametrize("size", [(1, 1), (9, 14), (6, 7)])
def test_demo_on_the_emulated_device(size, new_stream, capsys, monkeypatch):
    def low_pass(spectrum, width, decay, stream):  # Numba cannot launch without a real device.
        assert spectrum.stream is stream
        host = ng.to_host(spectrum)
        pipeline.low_pass_on_host(host, width, decay, stream)
        ng.copy(ng.to_device(host), out=spectrum)

    backend = pipeline.Backend(ng, "gpu", new_stream(), low_pass)
    monkeypatch.setattr(pipeline, "gpu_backend", lambda: backend)
    Image.fromarray(noise(*size)).save("in.png")
    assert main(["demo", "in.png"]) == 0
    assert_timings(capsys.readouterr().out, columns=3)
    assert_shows(noise(*size), "demo.png")


@pytest.mark.parametrize("size", [(1, 1), (1, 8), (7, 1), (2, 2), (33, 21)])
def test_demo_takes_any_size(size, no_device):
    Image.fromarray(noise(*size)).save("in.png")
    assert main(["demo", "in.png", "-o", "out.bmp"]) == 0
    assert_shows(noise(*size), "out.bmp")


@pytest.mark.parametrize("channels", [[0], [0, 1], [0, 1, 2], [0, 1, 2, 0, 1]])
def test_demo_takes_an_htj2k_file_as_it_is(channels, no_device, capsys):
    image = noise(40, 33)
    encoded = imagecodecs.htj2k_encode(image.take(channels, axis=2), planar=False)
    Path("in.j2c").write_bytes(encoded)
    assert main(["demo", "in.j2c"]) == 0
    assert f"{len(encoded):,} bytes of JPEG 2000, as found" in capsys.readouterr().out
    assert_shows(image if len(channels) > 2 else image[..., [0, 0, 0]], "demo.png")


def test_demo_stretches_a_signed_htj2k_file(no_device):
    grey = noise(40, 33)[..., 0]
    grey[0, :2] = 0, 255
    Path("in.j2c").write_bytes(imagecodecs.htj2k_encode(grey.astype(np.int16) * 12 - 1000))
    assert main(["demo", "in.j2c"]) == 0
    assert_shows(np.dstack([grey] * 3), "demo.png")


def test_demo_decodes_part_1_as_it_is(no_device, capsys):
    Image.fromarray(noise(40, 33)).save("in.jp2")
    assert main(["demo", "in.jp2"]) == 0
    assert "as found in the file" in capsys.readouterr().out
    assert_shows(noise(40, 33), "demo.png")


@pytest.mark.parametrize("length", [20, 2000])
def test_a_damaged_htj2k_file_fails_the_demo(length, no_device, failure):
    Path("cut.j2c").write_bytes(imagecodecs.htj2k_encode(noise(40, 33))[:length])
    failure("demo", "cut.j2c")
    assert not Path("demo.png").exists()


def test_wrong_pixels_fail_the_demo(photo, failure, monkeypatch):
    correct = ng.htj2k.decode
    monkeypatch.setattr(ng.htj2k, "decode", lambda *args, **options: correct(*args, **options) ^ 1)
    assert "decoded are wrong by 1" in failure("demo", photo)


def test_the_expected_result_is_a_tinted_gaussian():
    image = np.zeros((480, 41, 3), np.uint8)
    image[20, 20, 1] = 255
    sigma = pipeline.blur_sigma(image)
    line = np.exp(-0.5 * (np.arange(-20, 21) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    spot = pipeline.TINT[:, 1, None, None] * np.outer(line, line)
    assert_allclose(pipeline.expected(image)[:, :41], spot, atol=1e-9)


@pytest.mark.parametrize("gain", [1.001, np.nan])
def test_a_wrong_result_fails_the_demo(gain, photo, failure, monkeypatch):
    correct = pipeline.low_pass_on_host

    def faulty(spectrum, *arguments):
        correct(spectrum, *arguments)
        spectrum *= gain

    monkeypatch.setattr(pipeline, "low_pass_on_host", faulty)
    assert "differs from NumPy" in failure("demo", photo)
    assert not Path("demo.png").exists()


# The demo's kernel


@pytest.mark.parametrize("cc", [(8, 0), (9, 0)])
def test_the_kernel_compiles_without_float64(cc):
    from numba import types

    from numbagpu.cli.demo.low_pass import gaussian
    from numbagpu.jit.compiler import compile_ptx

    arguments = (types.complex64[:, :, :], types.int64, types.float32)
    ptx = compile_ptx(gaussian.py_func, arguments, cc, 256)
    assert ".f32" in ptx
    assert ".f64" not in ptx


def test_the_kernel_agrees_with_its_twin_in_the_simulator():
    script = """
import numpy as np
from numbagpu.cli.demo import low_pass, pipeline

for height, width in (1, 1), (5, 7), (6, 4):
    ours = np.full((3, height, width // 2 + 1), 2 - 1j, np.complex64)
    twin = ours.copy()
    low_pass.gaussian[2, 3](ours, width, np.float32(9))
    pipeline.low_pass_on_host(twin, width, 9, None)
    np.testing.assert_allclose(ours, twin, rtol=1e-5)
"""
    done = python("-c", script, NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stderr


# Reading pictures


def palette():
    picture = Image.new("P", (3, 2), 1)
    picture.putpalette([0, 0, 0, 10, 20, 30])
    return picture


@pytest.mark.parametrize(
    ("picture", "name", "options", "colour"),
    [
        (Image.new("1", (3, 2), 1), "a.png", {}, [255, 255, 255]),
        (Image.new("L", (3, 2), 77), "a.jpg", {}, [77, 77, 77]),
        (Image.new("LA", (3, 2), (0, 51)), "a.png", {}, [204, 204, 204]),
        (Image.new("RGBA", (3, 2), (255, 0, 0, 51)), "a.png", {}, [255, 204, 204]),
        (Image.new("CMYK", (3, 2), (255, 0, 0, 0)), "a.tif", {}, [0, 255, 255]),
        (palette(), "a.gif", {}, [10, 20, 30]),
        (palette(), "a.png", {"transparency": 1}, [255, 255, 255]),
        (Image.new("I;16", (3, 2), 0), "a.png", {}, [0, 0, 0]),
    ],
)
def test_every_mode_becomes_rgb(picture, name, options, colour):
    picture.save(name, **options)
    assert_array_equal(pictures.read(Path(name)), np.full((2, 3, 3), colour, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("samples", "name"),
    [
        (np.array([0, 13107, 65535], "<u2"), "a.png"),
        (np.array([0, 819, 4095], ">u2"), "a.tif"),
        (np.array([-1000, 0, 4000], np.int32), "a.tif"),
        (np.array([np.nan, 0.1, 0.5], np.float32), "a.tif"),
    ],
)
def test_deep_samples_are_stretched_and_not_clipped(samples, name):
    Image.fromarray(samples[None]).save(name)
    assert pictures.read(Path(name))[0, :, 0].tolist() == [0, 51, 255]


def test_a_rotated_photograph_is_read_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # To be turned clockwise.
    Image.fromarray(noise(2, 5)).save("a.png", exif=exif)
    assert_array_equal(pictures.read(Path("a.png")), np.rot90(noise(2, 5), -1))


def test_unreadable_inputs(photo, failure):
    Path("notes.png").write_text("not a picture")
    Path("cut.png").write_bytes(Path(photo).read_bytes()[:100])
    assert "cannot read absent.png: No such file" in failure("demo", "absent.png")
    assert "cannot read notes.png: it is not a picture" in failure("demo", "notes.png")
    assert "cannot read cut.png" in failure("demo", "cut.png")
    assert "cannot read ." in failure("demo", ".")


# Writing the result


def test_the_demo_replaces_its_own_default_output(photo):
    Image.fromarray(noise(2, 2)).save("small.png")
    assert main(["demo", photo]) == main(["demo", "small.png"]) == 0
    assert_array_equal(halves("demo.png")[0], noise(2, 2))


def test_other_files_are_replaced_only_by_force(photo, failure):
    Image.fromarray(noise(2, 2)).save("demo.png")
    original = Path("demo.png").read_bytes()
    assert "--force" in failure("demo", photo)
    assert Path("demo.png").read_bytes() == original
    assert main(["demo", photo, "--force"]) == 0
    assert_array_equal(halves("demo.png")[0], noise(9, 14))
    assert "--force" in failure("demo", photo, "-o", "demo.png")


def test_a_file_that_appears_while_the_demo_runs_is_kept(photo, failure, monkeypatch):
    def measure(*arguments, measure=demo._measure):
        Path("demo.png").write_text("theirs")
        return measure(*arguments)

    monkeypatch.setattr(demo, "_measure", measure)
    assert "demo.png exists; name another output" in failure("demo", photo)
    assert Path("demo.png").read_text() == "theirs"


@pytest.fixture
def full_disk(monkeypatch):
    """The system refuses to let the demo's output grow past a few bytes."""
    resource = pytest.importorskip("resource")

    def write(*arguments, write=pictures.write):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
        try:
            write(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(pictures, "write", write)


def test_a_full_disk_leaves_the_old_output_and_no_part_of_a_new_one(photo, full_disk, failure):
    Path("old.png").write_text("earlier")
    assert "cannot write old.png" in failure("demo", photo, "-o", "old.png", "--force")
    assert "cannot write new.png" in failure("demo", photo, "-o", "new.png")
    assert Path("old.png").read_text() == "earlier"
    assert sorted(os.listdir()) == ["old.png", photo]


def test_a_replaced_output_keeps_its_permissions_and_the_link_to_it(photo):
    Path("private.png").touch(0o600)
    Path("link.png").symlink_to("private.png")
    assert main(["demo", photo, "-o", "link.png", "--force"]) == 0
    assert_shows(noise(9, 14), "private.png")
    assert Path("link.png").is_symlink()
    assert Path("private.png").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_stays(photo):
    os.mkfifo("pipe.png")
    with open(os.open("pipe.png", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert main(["demo", photo, "-o", "pipe.png", "--force"]) == 0
        assert_shows(noise(9, 14), reader)
    assert Path("pipe.png").is_fifo()


def test_the_input_is_never_replaced(photo, failure):
    original = Path(photo).read_bytes()
    Path("link.png").symlink_to(photo)
    for output in (photo, "link.png"):
        assert "is the input" in failure("demo", photo, "-o", output, "--force")
    assert Path(photo).read_bytes() == original
    assert main(["demo", photo]) == 0
    assert "is the input" in failure("demo", "demo.png")


def test_unwritable_outputs(photo, failure):
    Path("folder.png").mkdir()
    assert "no directory absent" in failure("demo", photo, "-o", "absent/out.png")
    assert "extension" in failure("demo", photo, "-o", "out.txt")
    assert "cannot write folder.png" in failure("demo", photo, "-o", "folder.png", "--force")
    assert "cannot write out.xbm" in failure("demo", photo, "-o", "out.xbm")  # It has no colour.
    assert not Path("out.xbm").exists()


# Missing parts


@pytest.mark.parametrize(
    ("module", "package"),
    [("PIL", "pillow"), ("skimage", "scikit-image"), ("imagecodecs", "imagecodecs")],
)
def test_a_missing_package_is_named(module, package, failure, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {package}" in failure("demo")


@pytest.fixture
def no_cufft(monkeypatch):
    locate = libraries.locate

    def locate_others(name):
        if name == "cufft":
            raise libraries.missing(name, "could not be loaded")
        return locate(name)

    monkeypatch.setattr(libraries, "locate", locate_others)


def test_the_demo_names_a_missing_library(no_cufft, failure):
    assert "pip install nvidia-cufft" in failure("demo")


def test_the_demo_names_all_that_is_missing_at_once(no_cufft, failure, monkeypatch):
    for module in ("PIL", "imagecodecs", "skimage"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install pillow imagecodecs scikit-image nvidia-cufft" in failure("demo")
    assert "pip install pillow imagecodecs nvidia-cufft" in failure("demo", "photo.png")


def test_the_demo_asks_only_for_what_it_will_use(photo, no_cufft, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    assert main(["demo", photo]) == 0


# Info


def test_info_without_a_device(tmp_path):
    cache = str(tmp_path / "kernels")
    done = python("-m", "numbagpu", "info", CUDA_VISIBLE_DEVICES="", NUMBAGPU_CACHE_DIR=cache)
    assert (done.returncode, done.stderr) == (0, "")
    assert "no usable CUDA device" in done.stdout
    assert "numbagpu info" not in done.stdout
    assert re.search(rf"numpy +{re.escape(np.__version__)}\n", done.stdout)
    assert cache in done.stdout
    for name in libraries.NAMES:
        path = re.search(rf"^  {libraries.title(name)} +(/\S+)", done.stdout, re.MULTILINE)[1]
        assert Path(path).is_file()
    assert len(re.findall(r"\(version \d+\.\d+\.\d+\)", done.stdout)) == 2


def test_info_shows_the_device(capsys):
    device = ng.device_info()
    assert main(["info"]) == 0
    report = capsys.readouterr().out
    assert device.name in report
    assert re.search(r"compute capability +{}\.{}\n".format(*device.compute_capability), report)
    assert f"CUDA {device.driver_version}" in report


def test_info_gives_the_commands_for_missing_and_old_libraries(no_cufft, capsys, monkeypatch):
    def too_old():
        raise libraries.missing("cutensor", "2.3.1 is too old")

    monkeypatch.setattr(cutensor, "library", too_old)
    assert main(["info"]) == 0
    report = capsys.readouterr().out
    assert re.search(r"cuFFT +missing; install it with: pip install nvidia-cufft", report)
    assert "2.3.1 is too old; install it with: pip install 'cutensor-cu1" in report
