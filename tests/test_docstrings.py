"""Every public function and class has a numpydoc docstring, whose example runs."""

import dataclasses
import doctest
import importlib
import inspect
import re

import numpy as np
import pytest

import numbagpu as ng

MODULES = (
    *("numbagpu", "numbagpu.cache", "numbagpu.circle", "numbagpu.circle.field"),
    *("numbagpu.clusters", "numbagpu.fft", "numbagpu.htj2k", "numbagpu.memory"),
    *("numbagpu.integrations.dask", "numbagpu.integrations.dask.circle"),
    *("numbagpu.integrations.dask.fft", "numbagpu.integrations.dicom"),
)
NEEDS_A_DEVICE = ("numbagpu.clusters.",)  # The emulator has no clusters.


def public():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            if callable(thing):
                yield f"{module.__name__}.{name}", thing


def cases():
    for name, thing in public():
        marks = [pytest.mark.gpu] if name.startswith(NEEDS_A_DEVICE) else []
        if re.search("htj2k|dicom", name + (thing.__doc__ or "")):
            marks.append(pytest.mark.xdist_group("htj2k"))
        yield pytest.param(name, thing, id=name, marks=marks)


def sections(text):
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(text) + "\n", flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def names_in(section):
    heads = re.findall(r"^(\S.*?)(?: :.*)?$", section, re.MULTILINE)
    return {name.lstrip("\\*") for head in heads for name in head.split(", ")}


@pytest.mark.parametrize(("name", "thing"), list(public()), ids=[name for name, _ in public()])
def test_it_describes_parameters_and_result_and_has_an_example(name, thing):
    found = sections(thing.__doc__ or "")
    assert ">>> " in found.get("Examples", "")
    if inspect.isclass(thing):
        if dataclasses.is_dataclass(thing):
            described = names_in(found.get("Attributes", "") + found.get("Parameters", ""))
            assert {f.name for f in dataclasses.fields(thing) if f.name[0] != "_"} <= described
        return
    function = getattr(thing, "py_func", thing)
    if inspect.isfunction(function):
        signature = inspect.signature(function)
        assert names_in(found.get("Parameters", "")) == set(signature.parameters)
        if signature.return_annotation not in ("None", None):
            assert "Returns" in found or "Yields" in found


@pytest.mark.parametrize(("name", "thing"), list(cases()))
def test_its_examples_run(name, thing, tmp_path, monkeypatch, _back_end):
    """They may use ``np`` and ``ng``, and write files to the current folder."""
    monkeypatch.chdir(tmp_path)
    members = vars(thing).values() if inspect.isclass(thing) else ()
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    for each in (thing, *members):
        if isinstance(text := getattr(each, "__doc__", None), str) and (
            each is thing or inspect.isfunction(each) or isinstance(each, property)
        ):
            test = doctest.DocTestParser().get_doctest(text, {"np": np, "ng": ng}, name, None, 0)
            runner.run(test, out=report.append)
    assert runner.tries
    assert not runner.failures, "".join(report)
