"""The examples in the README and the manual run, and what the pages refer to exists."""

import functools
import glob
import importlib.util
import os
import pkgutil
import re
import runpy
import shlex
import sys
import tomllib
import types
from pathlib import Path

import imagecodecs
import numpy as np
import pytest

import numbagpu
from numbagpu import cli
from tests.htj2k.end_to_end import encode, picture
from tests.test_docstrings import PUBLIC

ROOT = Path(__file__).resolve().parent.parent
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))
}
ARCHIVES = ROOT / "docs" / "archives.md"
TUTORIAL = ROOT / "docs" / "tutorial.md"
MANUAL = "\n".join(PAGES.values())
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
BLOCKS = {page: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for page, text in PAGES.items()}
BLOCKS[TUTORIAL] = ["\n".join(BLOCKS[TUTORIAL])]  # Each of its blocks continues the one before.
EXAMPLES = {
    f"{page.name}-{number}": code
    for page, blocks in BLOCKS.items()
    for number, code in enumerate(blocks)
}
OPTIONAL = re.compile(r"^\s*(?:import|from) (torch|cupy|jax)\b", re.MULTILINE)
# By page, what writes the files that its examples read into the working directory.
SET_UPS = {
    "archives.md": "tests.integrations.dicom.files:write_uncompressed_series",
    "dicom.md": "tests.integrations.dicom.files:write_example_series",
}
DECODES = re.compile(r"htj2k|dicom")
# The first is Numba's own launch.
NOT_EMULATED = re.compile(r'\w\[.*\]\(|dlopen|import cupy|device="cuda"')


def marked(name):
    marks = [pytest.mark.gpu] if NOT_EMULATED.search(EXAMPLES[name]) else []
    if DECODES.search(EXAMPLES[name]):
        marks.append(pytest.mark.xdist_group("htj2k"))
    return pytest.param(name, marks=marks)


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without_dask_cuda():
    """A module whose cluster has one worker, in this process, and so on this device."""
    cluster = functools.partial(
        pytest.importorskip("distributed").LocalCluster,
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    return types.SimpleNamespace(LocalCUDACluster=cluster)


@pytest.mark.parametrize("name", list(map(marked, EXAMPLES)))
def test_example(name, request, monkeypatch):
    assert "assert " in EXAMPLES[name]
    if "dask_cuda" in EXAMPLES[name] and not (
        request.config.getoption("--gpu") and importlib.util.find_spec("dask_cuda")
    ):
        monkeypatch.setitem(sys.modules, "dask_cuda", without_dask_cuda())
    for module in OPTIONAL.findall(EXAMPLES[name]):
        pytest.importorskip(module)
        if module == "torch" and not request.config.getoption("--gpu"):
            monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # Ours is emulated.
    if set_up := SET_UPS.get(name.rpartition("-")[0]):
        pkgutil.resolve_name(set_up)()
    if "cuda.stream()" in EXAMPLES[name] and not request.config.getoption("--gpu"):
        monkeypatch.setattr("numba.cuda.stream", request.getfixturevalue("new_stream"))
    exec(EXAMPLES[name], {})


@pytest.mark.parametrize("name", ["README.md-0", "tutorial.md-0"])
def test_it_also_runs_on_the_reference(name, tmp_path):
    script = tmp_path / "script.py"  # The reference reads a kernel's source.
    script.write_text(EXAMPLES[name].replace("import numbagpu as", "import numbagpu.reference as"))
    assert isinstance(runpy.run_path(script)["x"], np.ndarray)


@pytest.mark.xdist_group("htj2k")
def test_the_decode_commands():
    Path("scans").mkdir()
    for name in ("scans/a.j2c", "scans/b.jp2", "frame.jph"):
        Path(name).write_bytes(encode(picture((16, 16))))
    for line in re.findall(r"^numbagpu (decode .*)", COMMANDS, re.MULTILINE):
        words = shlex.split(line, comments=True)
        assert cli.main([each for word in words for each in glob.glob(word) or [word]]) == 0
    written = {path.as_posix() for path in Path().glob("p*/*")}
    assert written == {"pictures/a.png", "pictures/b.png", "previews/frame.tiff"}


@pytest.mark.xdist_group("htj2k")
def test_the_encode_and_transcode_commands():
    pkgutil.resolve_name(SET_UPS["archives.md"])()
    Path("pictures").mkdir()
    for name in ("pictures/a.npy", "scan.npy"):
        np.save(name, picture((16, 16)))
    Path("slide.jp2").write_bytes(imagecodecs.jpeg2k_encode(picture((16, 16))))
    for line in re.findall(r"^numbagpu ((?:en|trans)code .*)", PAGES[ARCHIVES], re.MULTILINE):
        assert cli.main([*shlex.split(line, comments=True), "--device", "cpu"]) == 0
    assert all(map(os.path.isfile, ("ct-ht/0.dcm", "ht/slide.jph", "ht/a.jph", "small/scan.j2c")))


def test_the_other_commands_name_what_exists():
    """Each takes minutes, and has tests of its own."""
    warmups = re.findall(r"^numbagpu (warmup.*)", COMMANDS, re.MULTILINE)
    parsed = [cli.build_parser().parse_args(shlex.split(line, comments=True)) for line in warmups]
    assert set() < {name for each in parsed for name in each.families} <= {*cli.workloads.FAMILIES}
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set() < set(re.findall(r"(?m)(?:^|`)make (\w+)(?=`| +[#&A]|$)", MANUAL)) <= set(targets)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r'pip install "[^"[]*\[(.*?)\]', MANUAL)).split(",")
    assert set(extras) <= project["optional-dependencies"].keys()
    assert re.findall(r"numbagpu-(\S+)-py3", MANUAL) == [numbagpu.__version__]


def test_every_name_exists():
    names = set(re.findall(r"(?<![\w/.])(?:ng|numbagpu)\.([\w.]*\w)", MANUAL))
    assert "fft.spectral_filter" in names
    for name in names:
        pkgutil.resolve_name(f"numbagpu.{name}")


def test_the_api_reference_has_every_public_name():
    """A module's directive finds its functions and classes, but not Numba's intrinsics."""
    text = "".join(page.read_text() for page in ROOT.glob("docs/api/*.rst"))
    whole_modules, named = set(), set()
    for kind, name in re.findall(r"^\.\. auto(\w+):: ([\w.]+)", text, re.MULTILINE):
        if kind == "module":
            module = name
            whole_modules.add(module)
        else:
            named.add(name if "." in name else f"{module}.{name}")
    for name, thing in PUBLIC.items():
        assert name in named or (
            not hasattr(thing, "_defn") and name.rpartition(".")[0] in whole_modules
        )


def test_every_path_exists():
    """In the pages for contributors, a path starts at the checkout or at the package."""
    text = PAGES[ROOT / "CONTRIBUTING.md"] + PAGES[ROOT / "docs" / "architecture.md"]
    paths = set(re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text.partition("### Test data")[0]))
    assert "runtime/threads.py" in paths
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "numbagpu" / p).exists())] == []


def prose(page):
    return re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)


def links(page):
    """Each one's file and heading, but for those to the web."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    for path, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        yield (page.parent / path).resolve() if path else page, heading


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert page.name == "README.md" or page in dict(links(ROOT / "README.md"))
    for target, heading in links(page):
        assert target.is_file()
        if heading:
            titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert heading in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
