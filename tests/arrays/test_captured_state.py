import numpy as np
import pytest

import numbagpu as ng
from numbagpu.arrays.captured_state import State


@pytest.mark.parametrize("make", [list, tuple, dict.fromkeys, np.array])
@pytest.mark.parametrize(("size", "is_complete"), [(0, True), (256, True), (257, False)])
def test_it_says_whether_it_passed_over_something(make, size, is_complete):
    table = make(range(size))
    assert State([lambda: table]).is_complete is is_complete


def test_it_passes_over_pinned_memory():
    table = ng.pinned_empty(4, np.float32)
    assert not State([lambda: table]).is_complete
