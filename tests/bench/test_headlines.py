"""The README's chart and figures."""

import dataclasses
import shutil
from xml.etree import ElementTree

import pytest

from bench import RESULTS
from bench.harness import results
from bench.harness.rows import OURS, Row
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
    rows = [Row("stft, 1024 by hops of 256", {OURS: 2, "CuPy": 154})]
    rows.append(Row("welch, 1024 by hops of 256", {OURS: 2, "CuPy": 9, "PyTorch": 1, "copy": 0.1}))
    save("signal", rows, folder)
    readme, picture = tmp_path / "README.md", tmp_path / "chart.svg"
    shutil.copy(document.README, readme)
    document.update_readme(folder, readme, picture)
    assert "`stft` is 77x CuPy" in readme.read_text(encoding="utf-8")
    assert "Welch's spectrum: 0.50x PyTorch" in described(picture)
    first = readme.read_bytes(), picture.read_bytes()
    document.update_readme(folder, readme, picture)
    assert (readme.read_bytes(), picture.read_bytes()) == first


def test_the_chart_is_short_and_shows_wins_ties_and_losses():
    speeds = [bar.speed for bar in headlines.bars(RESULTS)]
    assert len(speeds) <= 12
    assert min(speeds) < 0.95 and max(speeds) > 1.05
    assert any(0.95 < speed < 1.05 for speed in speeds)


def test_a_group_without_results_has_no_bar(folder):
    (folder / "dicom.json").unlink()
    assert len(headlines.bars(folder)) == len(headlines.bars(RESULTS)) - 1


def test_a_renamed_row_is_not_dropped_in_silence(folder):
    save("signal", [Row("another", {OURS: 1})], folder)
    with pytest.raises(ValueError, match="signal has no row 'welch, "):
        headlines.bars(folder)
