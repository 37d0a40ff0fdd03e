"""The HTJ2K benchmark, shrunk, with a double in nvImageCodec's place."""

import types

import numpy as np
import pytest

import numbagpu as ng
from bench.cases import encoding, part1
from bench.cases import htj2k as group
from bench.cases.support import htj2k_streams, nvimagecodec
from bench.harness import checks, wall_time
from numbagpu import htj2k


@pytest.fixture(autouse=True)
def small(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (24, 300, 3), np.uint8)
    monkeypatch.setattr(htj2k_streams, "_mosaic", lambda: noise)
    monkeypatch.setattr(htj2k_streams, "_slice", lambda: noise[:, :20, 0].astype(np.int16))
    for name in ("SLICES", "FRAMES", "ALONE", "ROUNDS"):
        monkeypatch.setattr(group, name, 1)
    for name in ("SLICES", "TILES", "FRAMES", "ALONE"):
        monkeypatch.setattr(part1, name, 1)


def peer(monkeypatch, convert):
    def decode(sources, _):
        return [convert(np.atleast_3d(htj2k.decode(source, device="cpu"))) for source in sources]

    monkeypatch.setattr(nvimagecodec, "_decoder", lambda _: decode)


def as_image(pixels):
    return types.SimpleNamespace(cpu=lambda: pixels)


def test_every_row_has_a_target(monkeypatch):
    peer(monkeypatch, as_image)
    monkeypatch.setattr(wall_time, "medians", lambda contenders, _: dict.fromkeys(contenders, 1))
    rows = list(group.rows())
    assert [len(row.targets) for row in rows] == [1] * 13
    assert rows[-1].values[group.OURS] > rows[-1].values[group.BASELINE] > 0
    assert [len(row.targets) for row in part1.rows()] == [1] * 12


@pytest.mark.parametrize(
    ("convert", "reason"), [(lambda _: None, "refused 1 of 1"), (lambda p: as_image(~p), "differ")]
)
def test_our_time_is_kept_if_the_peer_fails(monkeypatch, convert, reason):
    peer(monkeypatch, convert)
    row = next(group.rows())
    assert list(row.values) == [group.OURS]
    assert reason in row.note
    assert not row.targets


@pytest.mark.parametrize("flipped", [0, 64])
def test_the_encoding_rows_check_both_contenders(monkeypatch, flipped):
    def encoder(_, step, __):
        return lambda images: htj2k.encode_batch(
            [x ^ flipped for x in images], step=step, device="cpu"
        )

    peer(monkeypatch, np.asarray)
    monkeypatch.setattr(nvimagecodec, "_wrap", lambda images: [*map(ng.to_host, images)])
    monkeypatch.setattr(nvimagecodec, "_encoder", encoder)
    monkeypatch.setattr(wall_time, "medians", lambda contenders, _: dict.fromkeys(contenders, 1))
    for name in ("SLICES", "TILES", "FRAMES"):
        monkeypatch.setattr(encoding, name, 1)
    assert [len(row.targets) for row in encoding.rows()] == [0 if flipped else 1] * 7


def test_streams_are_distinct():
    assert len({stream.encoded for stream in htj2k_streams.slices(64)}) == 64


@pytest.mark.parametrize(("lossy", "error"), [(False, 1), (True, 2)])
def test_one_wrong_sample_is_found(lossy, error):
    streams = htj2k_streams.frames(2, lossy=lossy)
    images = [stream.pixels().copy() for stream in streams]
    htj2k_streams.require_pixels("frames", images, streams)
    images[1][3, 4, 2] ^= error
    with pytest.raises(checks.WrongResultError, match="image 1: 1 of"):
        htj2k_streams.require_pixels("frames", images, streams)
