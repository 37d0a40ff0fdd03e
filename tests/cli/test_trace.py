"""The demo's execution trace."""

import numpy as np
import pytest
from PIL import Image

import numbagpu as ng
from numbagpu.cli import main
from numbagpu.cli.demo import trace
from numbagpu.cli.errors import CommandError


def assert_verdicts(report):
    assert "has low degree: it needs 256 of 1024 coefficients" in report
    assert "changed it does not: it needs 1024" in report


def test_each_row_follows_from_the_last():
    a, b = trace.fibonacci(100).astype(np.int64)
    assert a[:7].tolist() == [1, 1, 2, 3, 5, 8, 13]
    assert np.array_equal([a[1:], b[1:]], [b[:-1], (a + b)[:-1] % (2**31 - 1)])


def test_on_the_device(capsys):
    trace.run(on_gpu=True)
    report = capsys.readouterr().out
    assert "on the GPU" in report
    assert_verdicts(report)


def test_the_demo_without_a_gpu_uses_the_reference(tmp_path, monkeypatch, capsys):
    def refuse():
        raise ng.NoDeviceError.because("the test hid it")

    monkeypatch.setattr(ng, "device_info", refuse)
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (4, 4), "teal").save("in.png")
    assert main(["demo", "in.png"]) == 0
    report = capsys.readouterr().out
    assert "circle FFT, with numbagpu.reference" in report
    assert_verdicts(report)


@pytest.mark.parametrize(
    "damage", [np.zeros_like, lambda words: np.roll(words, 1)], ids=["low degree", "high degree"]
)
def test_a_wrong_extension_fails_the_demo(damage, monkeypatch):
    correct = ng.reference.circle.lde
    monkeypatch.setattr(ng.reference.circle, "lde", lambda *given: damage(correct(*given)))
    with pytest.raises(CommandError, match="not the polynomial through the trace"):
        trace.run(on_gpu=False)
