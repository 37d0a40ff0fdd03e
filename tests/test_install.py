"""The wheel, and what a new user gets from it."""

import ast
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import numbagpu
from tests.test_imports import ROOT, run

PACKAGE = ROOT / "numbagpu"

# With "git", the last commit is installed from its URL, in place of the wheel.
INSTALL = os.environ.get("NUMBAGPU_TEST_INSTALL")
installs = pytest.mark.skipif(
    not INSTALL,
    reason="needs a package index: set NUMBAGPU_TEST_INSTALL=1, or run make wheel",
)


def build(hook, directory):
    pytest.importorskip("hatchling")
    name = run(f"import hatchling.build as b; print(b.{hook}({str(directory)!r}))").strip()
    return directory / name


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build("build_wheel", tmp_path_factory.mktemp("dist"))


def test_the_wheel_is_complete(wheel, tmp_path):
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
        archive.extractall(site)
    modules = {path.relative_to(ROOT).as_posix() for path in PACKAGE.rglob("*.py")}
    headers = {f"numbagpu/cdefs/{path.name}" for path in (ROOT / "cdefs").glob("*.h")}
    assert names == modules | headers | {"numbagpu/py.typed"}

    script = "from numbagpu.bindings import headers; print(headers.header_path('cufft'))"
    header = Path(run(script, cwd=tmp_path, package_parent=site).strip())
    assert header.samefile(site / "numbagpu" / "cdefs" / "cufft.h")


def test_an_editable_install_holds_no_copy_that_could_go_stale(tmp_path):
    with zipfile.ZipFile(build("build_editable", tmp_path)) as archive:
        (name,) = [name for name in archive.namelist() if ".dist-info/" not in name]
        assert archive.read(name).decode().strip() == str(ROOT)


def test_a_type_checker_finds_each_public_name_where_the_loader_does():
    nodes = ast.walk(ast.parse((PACKAGE / "__init__.py").read_text()))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    homes = {alias.asname or alias.name: node.module for node in imports for alias in node.names}
    for name in numbagpu.__all__:
        value = getattr(numbagpu, name)
        assert getattr(sys.modules[homes.get(name, homes["*"])], name) is value


def test_nothing_advises_installing_us_from_an_index():
    """The project is on none, so that would fetch a stranger's package or nothing."""
    by_name = re.compile(r"""pip install (-\S+ )*["']?numbagpu\b(?!(\[[\w,-]+\])? @ |-)""")
    assert by_name.search("pip install 'numbagpu[dask]'")
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *PACKAGE.rglob("*.py")]
    paths += [*ROOT.glob("bench/**/*.py"), *ROOT.glob("tools/*.py"), *ROOT.glob("examples/*.*")]
    assert [path for path in paths if by_name.search(path.read_text(encoding="utf-8"))] == []


@installs
@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch pins cuda-bindings only on Linux")
@pytest.mark.parametrize("bindings", ["12.9.4", "13.0.3"])  # Those of PyTorch 2.10's builds.
def test_installing_beside_pytorchs_cuda_bindings(wheel, tmp_path, bindings):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin" / "python"
    for requirement in (f"cuda-bindings=={bindings}", wheel):
        install = ("install", "-q", "--no-compile", requirement)
        subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    script = "import cuda.bindings, cuda.core; print(cuda.bindings.__version__)"
    assert subprocess.check_output([python, "-I", "-c", script], text=True).strip() == bindings


USERS_SCRIPT = """
import numbagpu as ng

x = ng.zeros((4, 8), "float32")
reveal_type(x[0].shape)
reveal_type(ng.htj2k.info("a.jph"))
reveal_type(ng.memory.stats().in_use)
ng.fft.rfft(x, axes=1)
ng.einsun("ii", x)
class Theirs: ...
reveal_type(ng.fft.rfft(ng.to_device([1.0])))
reveal_type(ng.scale(x, 2, out=Theirs()))
reveal_type(ng.to_host(x))
"""


@installs
@pytest.mark.xdist_group("htj2k")  # The demo finds the decoder that those tests compile.
def test_the_wheel_works_in_a_clean_environment(wheel, tmp_path):
    def output(*command, status=0):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        environment["CUDA_VISIBLE_DEVICES"] = ""  # This one has no NVIDIA libraries.
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    venv.create(tmp_path / "env", symlinks=True)
    python, command = (tmp_path / "env" / "bin" / name for name in ("python", "numbagpu"))
    pip = (sys.executable, "-m", "pip", "--python", python)
    url = wheel.as_uri() if INSTALL != "git" else f"git+file://localhost{ROOT}"
    output(*pip, "install", "--no-compile", f"numbagpu[demo] @ {url}")
    location = output(python, "-c", "import numbagpu; print(numbagpu.__path__)")
    assert Path(*ast.literal_eval(location)).is_relative_to(tmp_path)

    assert f"numbagpu {numbagpu.__version__}" in output(command, "info")
    assert "bytes, is verified" in output(command, "demo")
    assert (tmp_path / "demo.png").is_file()

    (tmp_path / "script.py").write_text(USERS_SCRIPT)
    mypy = (sys.executable, "-m", "mypy", "--strict", "--python-executable", python)
    findings = output(*mypy, "script.py", status=1)
    for expected in (
        r'5: note: Revealed type is "tuple\[(builtins\.)?int, \.\.\.\]"',
        r'6: note: Revealed type is ".*numbagpu\.htj2k\.info\.Info',
        r'7: note: Revealed type is "(builtins\.)?int"',
        r'8: error: Unexpected keyword argument "axes"',
        r'9: error: Module has no attribute "einsun"',
        r'11: note: Revealed type is "numbagpu\.arrays\.array\.Array"',
        r'12: note: Revealed type is "script\.Theirs"',
        r'13: note: Revealed type is "numpy\.ndarray',
        r"Found 2 errors",
    ):
        assert re.search(expected, findings), findings
