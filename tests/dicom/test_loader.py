"""The manual's DataLoader example, without PyTorch. ``test_docs.py`` runs it with the real one."""

import sys

import numpy as np
import pytest

from tests.dicom import stand_in_torch
from tests.dicom.files import volume, write_example_series
from tests.htj2k.end_to_end import assert_pixels
from tests.test_docs import EXAMPLES

pytestmark = pytest.mark.xdist_group("htj2k")


@pytest.mark.parametrize("has_gpu", [False, True])
def test_workers_read_and_the_parent_decodes(has_gpu, tmp_path, monkeypatch, new_stream):
    (example,) = (code for code in EXAMPLES.values() if "collate_fn=dicom.read_frames" in code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "torch", stand_in_torch.module(has_gpu, new_stream))
    write_example_series()
    scope = {}
    exec(example, scope)
    assert [batch.is_cuda for batch in scope["batches"]] == [has_gpu] * 3
    pixels = stand_in_torch.cat(scope["batches"]).cpu().numpy()
    assert_pixels(pixels, (volume(6) - 1024).astype(np.float32))
