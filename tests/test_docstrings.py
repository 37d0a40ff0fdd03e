"""Every public function and class has a numpydoc docstring, whose example runs."""

import ast
import dataclasses
import doctest
import functools
import importlib
import importlib.util
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import numbagpu as ng
from numbagpu import profiling
from numbagpu.reference.namespace import NAMES

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path(ng.__file__).parent
# The other public modules are in the ``__all__`` of these. With each is the package that it needs.
ENTRY_POINTS = {
    "numbagpu": "numpy",
    "numbagpu.circle.field": "numpy",
    "numbagpu.integrations.dask": "dask",
    "numbagpu.integrations.dicom": "pydicom",
}
# These take the arguments of a twin, and so refer to its docstring.
MIRROR = re.compile(r"numbagpu\.(?:reference|integrations\.dask(?=\.fft\.|\.circle\.))(\..*)")
# Numba's own launch, which the emulator lacks.
NEEDS_A_DEVICE = re.compile(r">>> \w+\[.*\]\(")
OPTIONAL = re.compile(r">>> (?:import|from) (cupy|imagecodecs|jax|scipy|torch)\b")


def exported(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from exported(thing)
        elif callable(thing) and thing not in np.sctypeDict.values():
            yield f"{module.__name__}.{name}", thing


@functools.cache
def definitions():
    """By name, the modules whose source defines a function or class of that name."""
    found = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                found.setdefault(node.name, []).append(module.removesuffix(".__init__"))
            elif path.name == "ufuncs.py" and isinstance(getattr(node, "value", None), ast.Call):
                found.setdefault(node.targets[0].id, []).append(module)  # A row of its table.
    return found


def home_of(name, thing):
    """The module that defines it. Its ``__module__`` may be the public one, for pickle's sake."""
    name = name.rpartition(".")[2]
    modules = filter(None, map(sys.modules.get, definitions().get(name, ())))
    return next((module for module in modules if getattr(module, name) is thing), None)


EXPORTED = {
    name: thing
    for module, needed in ENTRY_POINTS.items()
    if importlib.util.find_spec(needed)
    for name, thing in exported(importlib.import_module(module))
}


def public():
    """Each under its first name. That includes the classes that users only receive."""
    found = {}
    for name, thing in EXPORTED.items():
        found.setdefault(id(thing), (name, thing))
    for home in filter(None, [home_of(*each) for each in found.values()]):
        for name in getattr(home, "__all__", ()):
            if inspect.isclass(thing := getattr(home, name)):
                found.setdefault(id(thing), (f"{thing.__module__}.{name}", thing))
    return dict(found.values())


PUBLIC = public()


def members(thing):
    """A class's public methods and properties, with those of its bases of ours."""
    if not inspect.isclass(thing):
        return {}
    kinds = property | functools.cached_property
    return {
        name: getattr(thing, name)
        for base in thing.__mro__
        if base is thing or base.__module__.startswith("numbagpu.core.")
        for name, member in vars(base).items()
        if name[0] != "_" and (isinstance(member, kinds) or inspect.isroutine(member))
        if name not in getattr(thing, "_fields", ())
    }


def sections(thing):
    text = inspect.cleandoc(thing.__doc__ or "") + "\n"
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def names_in(section):
    heads = re.findall(r"^(\S.*?)(?: :.*)?$", section, re.MULTILINE)
    return {name.lstrip("\\*") for head in heads for name in head.split(", ")}


def signature_of(thing):
    """Numba passes an intrinsic a context, which its caller does not."""
    if definition := getattr(thing, "_defn", None):
        return inspect.signature(functools.partial(definition, None))
    return inspect.signature(getattr(thing, "py_func", thing))


def fields_of(kind):
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind) if field.name[0] != "_"}
    return set(getattr(kind, "_fields", ()))


def twin_of(name):
    try:
        twin = (match := MIRROR.match(name)) and f"numbagpu{match[1]}"
        return twin and pkgutil.resolve_name(twin) and twin
    except AttributeError:
        return None


@pytest.mark.parametrize("name", PUBLIC)
def test_it_describes_parameters_and_result_and_has_an_example(name):
    thing = PUBLIC[name]
    found = sections(thing)
    assert ">>> " in found.get("Examples", "")
    assert "\n" not in inspect.cleandoc(thing.__doc__).partition("\n\n")[0], "a one-line summary"
    described = names_in(found.get("Parameters", ""))
    if twin := twin_of(name):
        assert twin in names_in(found.get("See Also", ""))
    elif not inspect.isclass(thing):
        signature = signature_of(thing)
        assert described == set(signature.parameters)
        if signature.return_annotation != "None" and not hasattr(thing, "_defn"):
            assert "Returns" in found or "Yields" in found
    elif fields := fields_of(thing):
        assert fields <= described | names_in(found.get("Attributes", ""))
    elif described:
        assert described == set(signature_of(thing).parameters)


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if members(thing)])
def test_its_methods_and_properties_are_described(name):
    for title, member in members(PUBLIC[name]).items():
        assert member.__doc__, title
        if described := names_in(sections(member).get("Parameters", "")):
            assert described == set(signature_of(member).parameters) - {"self"}, title


def test_the_classes_that_users_receive_count_as_public():
    """A class's place in its module's ``__all__`` is what brings it under the tests above."""
    received = {}
    for name, thing in PUBLIC.items():
        annotations = getattr(thing, "__annotations__", {})
        results = annotations.values() if inspect.isclass(thing) else [annotations.get("return")]
        for word in re.findall(r"\b[A-Z]\w+", " ".join(map(str, results))):
            kind = getattr(home_of(name, thing), word, None)
            # Those of jit only name the types of values in kernels.
            if inspect.isclass(kind) and re.match(r"numbagpu(?!\.jit)", kind.__module__):
                received[word] = kind
    assert {"Component", "DeviceInfo", "Dispatch"} <= received.keys()
    assert [word for word, kind in received.items() if kind not in PUBLIC.values()] == []


def homes():
    """The modules that define public names, each with those."""
    found = {}
    for name, thing in PUBLIC.items():
        if home := home_of(name, thing):
            found.setdefault(home, set()).add(name.rpartition(".")[2])
    return found


HOMES = homes()
each_home = pytest.mark.parametrize("home", HOMES, ids=lambda home: home.__name__)


def test_every_public_name_is_written_out():
    """Ruff cannot see the docstring of a function that a factory makes. Only tables may."""
    made = [name for name, thing in PUBLIC.items() if not home_of(name, thing)]
    assert [name for name in made if name.removeprefix("numbagpu.reference.") not in NAMES] == []


@each_home
def test_all_lists_exactly_the_public_names_that_a_module_defines(home):
    listed = getattr(home, "__all__", ())
    assert {name for name in listed if home.__name__ in definitions().get(name, ())} == HOMES[home]


def ruff_codes(path, source):
    """What the project's rules find in this source, if it is at that path."""
    pytest.importorskip("ruff")
    options = ["--no-cache", "--output-format=concise", f"--stdin-filename={ROOT / path}"]
    command = [sys.executable, "-m", "ruff", "check", *options]
    done = subprocess.run(command, cwd=ROOT, input=source, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return re.findall(r":\d+:\d+: ([A-Z]+\d+)", done.stdout)


UNDOCUMENTED = '''"""A module."""

__all__ = ["Plan", "bare", "partial"]


class Plan:
    def execute(self): ...


def bare(): ...


def partial(x, y):
    """Leaves one out.

    Parameters
    ----------
    x : int
        The first.
    """


def helper(): ...
'''


@each_home
def test_ruff_demands_docstrings_there(home):
    path = Path(home.__file__).relative_to(PACKAGE.parent)
    assert ruff_codes(path, UNDOCUMENTED) == ["D101", "D102", "D103", "D417"], (
        f"add {path} to the public modules under [tool.ruff.lint.per-file-ignores]"
    )


def test_ruff_demands_none_of_an_internal_module():
    assert ruff_codes("numbagpu/graphs/internal.py", UNDOCUMENTED) == []


@pytest.mark.parametrize("module", ["numba.core", "numba.cuda.cudadrv", "numba.cuda.dispatcher"])
def test_ruff_keeps_numbas_private_modules_in_jit(module):
    source = f"from {module} import name\n\nprint(name)\n"
    assert ruff_codes("numbagpu/graphs/internal.py", source) == ["TID251"]
    assert ruff_codes("numbagpu/jit/internal.py", source) == []


def texts_of(thing):
    return [each.__doc__ or "" for each in dict.fromkeys((thing, *members(thing).values()))]


def marked(name):
    lines = re.findall(r"^ *(?:>>>|\.\.\.) .*", "\n".join(texts_of(PUBLIC[name])), re.MULTILINE)
    code = "\n".join(lines)
    marks = [pytest.mark.gpu] if NEEDS_A_DEVICE.search(code) else []
    if re.search("htj2k|dicom", code):  # On one worker, which compiles the decoder.
        marks.append(pytest.mark.xdist_group("htj2k"))
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", list(map(marked, PUBLIC)))
def test_its_examples_run(name, tmp_path, monkeypatch, request):
    """They may use ``np`` and ``ng``, and write files to the current folder."""
    monkeypatch.chdir(tmp_path)
    texts = texts_of(PUBLIC[name])
    for module in OPTIONAL.findall("".join(texts)):
        pytest.importorskip(module)
    if not name.startswith("numbagpu.reference."):
        new_stream = request.getfixturevalue("new_stream")  # It skips where nothing can run.
        if not request.config.getoption("--gpu"):
            monkeypatch.setattr("numba.cuda.stream", new_stream)
    if name == "numbagpu.enable_nvtx":  # So that later tests find the functions as they were.
        pytest.importorskip("nvtx")
        monkeypatch.setattr(profiling, "_nvtx", profiling._nvtx)
        monkeypatch.setattr(profiling, "setattr", monkeypatch.setattr, raising=False)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    for text in texts:
        test = doctest.DocTestParser().get_doctest(text, {"np": np, "ng": ng}, name, None, 0)
        runner.run(test, out=report.append)
    assert runner.tries
    assert not runner.failures, "".join(report)
