"""The demo's execution trace."""

import numpy as np
import pytest
from PIL import Image

import numbagpu as ng
from numbagpu.cli import main
from numbagpu.cli.demo import trace
from numbagpu.cli.errors import CommandError


def assert_verdicts(report):
    assert "bytes, is verified" in report
    assert "is refused: the opening of tree 0 does not lead to its root" in report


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
    assert "Committed to them with numbagpu.reference" in report
    assert_verdicts(report)


def test_a_wrong_extension_fails_the_demo(monkeypatch):
    transforms = ng.reference.circle.transforms
    correct = transforms.evaluate
    monkeypatch.setattr(transforms, "evaluate", lambda *given: np.roll(correct(*given), 1))
    with pytest.raises(CommandError, match="the proof is wrong"):
        trace.run(on_gpu=False)
