"""Other people's streams, against the values on which several other decoders agree."""

import hashlib

import numpy as np
import pytest

from numbagpu import htj2k
from tests.htj2k.end_to_end import (
    DATA,
    MANIFEST,
    assert_pixels,
    fetch,
    needs_data,
    sample_count,
)

pytestmark = needs_data

MOST_EMULATED_SAMPLES = 160_000
SMALL = [entry for entry in MANIFEST if sample_count(entry) <= MOST_EMULATED_SAMPLES]


def cases(entries):
    for entry in entries:
        yield pytest.param(entry, "cpu", id=f"{entry['file']}-cpu")
        marks = pytest.mark.gpu if sample_count(entry) > MOST_EMULATED_SAMPLES else ()
        yield pytest.param(entry, "gpu", id=f"{entry['file']}-gpu", marks=marks)


@pytest.mark.parametrize(("entry", "device"), list(cases(MANIFEST)))
def test_components_hold_the_agreed_values(entry, device):
    planes = [fetch(x) for x in htj2k.decode_components(DATA / entry["file"], device=device)]
    for plane, declared in zip(planes, entry["components"], strict=True):
        assert plane.shape == (declared["height"], declared["width"])
        assert plane.dtype.kind == ("i" if declared["signed"] else "u")
        assert plane.itemsize == next(n for n in (1, 2, 4) if 8 * n >= declared["bits"])
    if entry["expect"] == "exact":
        joined = b"".join(plane.astype("<i4").tobytes() for plane in planes)
        assert hashlib.sha256(joined).hexdigest() == entry["sha256"]
        return
    for plane, probe in zip(planes, entry["probe"], strict=True):
        rows, columns, values = np.array(probe["samples"]).T
        assert np.abs(plane[rows, columns] - values).max() <= probe["tolerance"]
        assert plane.mean() == pytest.approx(probe["mean"], abs=probe["mean_tolerance"])


@pytest.mark.parametrize(("entry", "device"), list(cases(MANIFEST)))
def test_regions_are_crops_at_each_size(entry, device):
    stream = (DATA / entry["file"]).read_bytes()
    info = htj2k.info(stream)
    for reduce in range(min(info.levels, 1) + 1):
        whole = fetch(htj2k.decode(stream, reduce=reduce, device=device))
        if not reduce:
            assert (whole.shape, whole.dtype) == (info.shape, info.dtype)
        height, width = whole.shape[:2]
        y0, x0, y1, x1 = region = (height // 3, width // 5, height // 2 + 1, width * 2 // 3 + 1)
        crop = htj2k.decode(stream, reduce=reduce, region=region, device=device)
        assert_pixels(crop, whole[y0:y1, x0:x1])


@pytest.mark.parametrize(
    ("entries", "device"),
    [(SMALL, "cpu"), (SMALL, "gpu"), pytest.param(MANIFEST, "gpu", marks=pytest.mark.gpu)],
)
def test_one_batch_of_them_equals_single_calls(entries, device):
    paths = [DATA / entry["file"] for entry in entries]
    for path, image in zip(paths, htj2k.decode_batch(paths, device=device), strict=True):
        assert_pixels(image, fetch(htj2k.decode(path, device=device)))
