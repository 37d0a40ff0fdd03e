"""Which fragments make which frame, whatever the Basic Offset Table says."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.encaps import itemize_fragment

from numbagpu import htj2k
from numbagpu.integrations import dicom
from tests.htj2k.end_to_end import assert_pixels, encode
from tests.htj2k.streams import container
from tests.integrations.dicom.files import as_bytes, image, volume

pytestmark = pytest.mark.xdist_group("htj2k")

VOLUME = volume(4, shape=(8, 8))


def even(data):
    return data + bytes(len(data) % 2)


CODED = [even(encode(each)) for each in VOLUME]


def file_of(fragments, listed, count):
    """Its table points at the fragments numbered in ``listed``."""
    offsets = np.cumsum([0, *(len(each) + 8 for each in fragments)])[list(listed)]
    dataset = image(VOLUME[0], NumberOfFrames=count)
    items = [offsets.astype("<u4").tobytes(), *fragments]
    dataset.PixelData = b"".join(map(itemize_fragment, items))
    return as_bytes(dataset)


def codestreams_of(*arguments):
    return [frame.codestream for frame in dicom.read_frames(file_of(*arguments))]


def split(data, *cuts):
    return [data[a:b] for a, b in itertools.pairwise([0, *cuts, len(data)])]


def test_a_table_that_is_too_short_or_too_long_is_ignored():
    assert_pixels(dicom.read_series(file_of(CODED, [0], 4), device="cpu").pixels, VOLUME)
    one = file_of(split(CODED[0], 40, 80), range(3), None)
    assert_pixels(dicom.read_series(one, device="cpu").pixels, VOLUME[:1])


@given(st.data(), st.integers(1, 4))
def test_any_fragments_under_any_table(data, count):
    coded, fragments = [], []
    for each in CODED[:count]:
        coded.append(even(container(each)) if data.draw(st.booleans()) else each)
        cuts = data.draw(st.lists(st.integers(0, len(coded[-1]) // 2), max_size=3))
        fragments += split(coded[-1], *sorted(2 * cut for cut in cuts))
    listed = sorted(data.draw(st.sets(st.integers(0, len(fragments) - 1))))
    stated = data.draw(st.sampled_from([count, None]))
    assert codestreams_of(fragments, listed, stated) == coded
    wanted = data.draw(st.lists(st.integers(0, count - 1), max_size=3))
    chosen = dicom.read_frames(file_of(fragments, listed, stated), frames=wanted)
    assert [frame.codestream for frame in chosen] == [coded[k] for k in wanted]


@pytest.mark.parametrize("listed", [[], [0], [0, 1]])
def test_a_containers_codestream_is_not_a_second_frame(listed):
    boxed = even(container(CODED[0]))
    assert codestreams_of(split(boxed, boxed.index(b"jp2c") + 4), listed, None) == [boxed]


@pytest.mark.parametrize(
    ("listed", "count", "stated"),
    [([0], 1, "is 1"), ([0, 1], 2, "is 2"), ([0, 2], 2, "is 2")],
)
def test_a_table_that_agrees_with_a_wrong_count_hides_no_frame(listed, count, stated):
    with pytest.raises(dicom.DicomError, match=f"NumberOfFrames {stated}.*holds 4"):
        codestreams_of(CODED, listed, count)


def test_a_frame_whose_start_is_damaged_is_named_and_not_lost():
    damaged = b"\0\1" + CODED[1][2:]
    halves = [*split(CODED[0], 40), *split(damaged, 40)]
    for fragments, listed in (([CODED[0], damaged], []), (halves, [0, 2])):
        with pytest.raises(htj2k.DecodeError, match="frame 2"):
            dicom.read_series(file_of(fragments, listed, 2), device="cpu")
    with pytest.raises(dicom.DicomError, match="NumberOfFrames is 1.*holds 2"):
        codestreams_of(halves, [0, 2], 1)


@pytest.mark.parametrize("lost", [1, 5, 8])
@pytest.mark.parametrize(("frames", "count"), [(1, None), (4, 4), (4, None)])
def test_a_file_may_end_after_its_last_whole_fragment(frames, count, lost):
    data = file_of(CODED[:frames], range(frames), count)[:-lost]
    assert_pixels(dicom.read_series(data, device="cpu").pixels, VOLUME[:frames])


@pytest.mark.parametrize("count", [2, None])
def test_a_file_that_ends_between_fragments_has_lost_no_frame_in_silence(count):
    fragments = [*split(CODED[0], 40), *split(CODED[1], 40)]
    whole = file_of(fragments, [0, 2], count)
    for kept in range(4):
        lost = 8 + sum(8 + len(each) for each in fragments[kept:])
        with pytest.raises(dicom.DicomError, match="truncated"):
            dicom.read_frames(whole[:-lost])
