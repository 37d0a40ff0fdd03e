"""The README's chart and figures."""

import dataclasses
import shutil
from xml.etree import ElementTree

import pytest

from bench import RESULTS
from bench.harness import results
from bench.harness.rows import OURS, Row, speed_at_least
from bench.report import chart, document, headlines

ADVICE = "run python -m bench --docs"


def described(picture):
    return ElementTree.parse(picture).find(".//{*}description").text


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RESULTS, tmp_path / "results")


def save(name, rows, folder):
    results.save(dataclasses.replace(results.load("fft", folder), name=name, rows=rows), folder)


def test_the_readme_and_its_chart_are_current():
    text = document.README.read_text(encoding="utf-8")
    assert document.with_headlines(text, RESULTS) == text, ADVICE
    assert described(document.CHART) == chart.description(headlines.bars(RESULTS)), ADVICE
    assert f"(docs/{document.CHART.name})" in text


def test_new_results_redraw_both_and_the_same_results_change_nothing(folder, tmp_path):
    pytest.importorskip("matplotlib")
    rows = [
        Row("20 steps as a graph", {OURS: 2, "Numba": 154, "PyTorch": 1, "switched off": 0.1}),
        Row("ng.launch, on Numba's arrays", {OURS: 1, "Numba": 3}),
    ]
    save("graphs", rows, folder)
    readme, picture = tmp_path / "README.md", tmp_path / "chart.svg"
    shutil.copy(document.README, readme)
    document.update_readme(folder, readme, picture)
    assert "77 times Numba's launches" in readme.read_text(encoding="utf-8")
    assert "20 steps as a graph: 0.50x PyTorch" in described(picture)
    first = readme.read_bytes(), picture.read_bytes()
    document.update_readme(folder, readme, picture)
    assert (readme.read_bytes(), picture.read_bytes()) == first


def test_dicom_has_bars_once_it_has_results(folder):
    def found():
        return [(bar.peer, bar.speed) for bar in headlines.bars(folder) if "DICOM" in bar.work]

    (folder / "dicom.json").unlink(missing_ok=True)
    assert found() == []
    series = Row("a series", {OURS: 1, "pydicom": 8}, [speed_at_least(5, "pydicom")])
    save("dicom", [Row("a series, in 16 processes", {OURS: 1, "pydicom": 2}), series], folder)
    assert found() == [("pydicom", 8), ("pydicom", 2)]


def test_a_renamed_row_is_not_dropped_in_silence(folder):
    save("transfers", [Row("another", {OURS: 1})], folder)
    with pytest.raises(ValueError, match="transfers has no row 'pageable upload'"):
        headlines.bars(folder)
