"""Stacks of files as Dask arrays, and a real cluster of two processes."""

import contextlib
import io
import multiprocessing
import os
import re

import numpy as np
import pytest

import numbagpu as ng
from numbagpu import htj2k
from tests.htj2k import test_open
from tests.htj2k.end_to_end import assert_pixels, encode, on_both, picture, with_bad_block

distributed = pytest.importorskip("distributed")
ngd = pytest.importorskip("numbagpu.integrations.dask")

IMAGES = np.stack([picture((24, 32), seed=seed) for seed in range(7)])
THREADS = {"scheduler": "threads"}


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{number}.j2c" for number in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        path.write_bytes(encode(image))
    return paths


@on_both
def test_a_stack_is_chunked_by_files(paths, device):
    stack = ngd.decode_stack(paths, chunks=3, device=device)
    assert (stack.chunks, stack.dtype) == (((3, 3, 1), (24,), (32,)), np.uint8)
    pixels = stack.compute(**THREADS)
    assert type(pixels) is (np.ndarray if device == "cpu" else ng.Array)
    assert_pixels(pixels, IMAGES)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ({0: 3}, (3, 3, 1)),
        ({-3: (5, 2), 1: -1, 2: 32}, (5, 2)),
        ({}, (7,)),
        ((3, -1, None), (3, 3, 1)),
        ([3, 24, "auto"], (3, 3, 1)),
        (((5, 2), (24,), (32,)), (5, 2)),
        (("2 KiB", -1, -1), (2, 2, 2, 1)),
        ((4, 2, 1), (4, 2, 1)),
        (np.array([5, 2]), (5, 2)),
        (-1, (7,)),
    ],
)
def test_chunks_take_dasks_forms(paths, chunks, expected):
    stack = ngd.decode_stack(paths, chunks=chunks, device="cpu")
    assert stack.chunks == (expected, (24,), (32,))
    assert_pixels(stack.compute(**THREADS), IMAGES)


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        *((each, "at least one file") for each in (0, -2, {0: 0}, (0, -1, -1), (8, -1), ())),
        *((each, "its 7 files.*pass a number") for each in (2.5, "much", (2, 2), np.nan, {0: {}})),
        ({1: 12}, "decoded whole.*rechunk"),
        ((2, 12, 16), "decoded whole.*rechunk"),
        ({3: 1}, "axis 3, but the stack has 3"),
        ({"files": 1}, "axis 'files'"),
    ],
)
def test_bad_chunks_are_explained(paths, chunks, message):
    with pytest.raises(ValueError, match=message):
        ngd.decode_stack(paths, chunks=chunks, device="cpu")


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "CHW", "dtype": "float32"},
        {"reduce": 1},
        {"regions": [(k, 1, k + 5, 9) for k in range(3)]},
        {"regions": [None, (0, 0, 21, 30), None]},
    ],
)
def test_options_pass_through(options):
    sources = [bytearray(encode(picture((21, 30, 3), "uint16", seed))) for seed in range(3)]
    stack = ngd.decode_stack(iter(sources), chunks=2, device="cpu", **options)
    expected = htj2k.decode_stack(sources, device="cpu", **options)
    assert (stack.shape, stack.dtype) == (expected.shape, expected.dtype)
    assert_pixels(stack.compute(**THREADS), expected)


def test_a_path_may_start_at_home(paths, monkeypatch):
    monkeypatch.setenv("HOME", str(paths[0].parent))
    stack = ngd.decode_stack([f"~/{path.name}" for path in paths], device="cpu")
    assert_pixels(stack.compute(**THREADS), IMAGES)


def test_patches_of_a_large_file_do_not_read_it_whole(tmp_path):
    path = test_open.write(tmp_path / "slide.j2c", "sot")
    regions = [(300 * k, 70, 300 * k + 20, 90) for k in range(4)]

    def read():
        with htj2k.open(path) as image:
            stack = ngd.decode_stack([path, image] * 2, regions=regions, chunks=2, device="cpu")
        assert_pixels(stack.compute(scheduler="sync"), np.stack([*map(test_open.tiled, regions)]))

    assert test_open.peak_bytes(read) < path.stat().st_size / 4


def test_only_the_chunks_that_are_needed_are_read(paths):
    stack = ngd.decode_stack(paths, chunks="2 KiB", device="cpu")
    paths[5].unlink()
    assert_pixels(stack[:4].compute(**THREADS), IMAGES[:4])
    with pytest.raises(FileNotFoundError, match="5.j2c") as caught:
        stack.compute(**THREADS)
    assert caught.value.__notes__ == ["while reading image 5"]


@pytest.mark.parametrize("number", [1, 3, 4, 6])
@pytest.mark.parametrize("odd", [picture((24, 31)), picture((24, 32), "uint16")])
def test_a_file_that_differs_is_named(paths, number, odd):
    paths[number].write_bytes(encode(odd))
    message = f"image {number} ({paths[number]}), {odd.dtype} of shape {odd.shape}, with image 0 ("
    with pytest.raises(ValueError, match=re.escape(message)):
        ngd.decode_stack(paths, chunks=3, device="cpu").compute(**THREADS)


def test_bad_arguments_are_refused_at_once(paths):
    for sources, options, kind, message in [
        (paths[0], {}, TypeError, "list of sources"),
        (np.frombuffer(paths[0].read_bytes(), "u1"), {}, TypeError, "list of sources"),
        ([], {}, ValueError, "at least one image"),
        ([io.BytesIO()], {}, TypeError, "path or a bytes-like object, not BytesIO"),
        ([b"junk"], {}, htj2k.DecodeError, "image 0: "),
        ([paths[0].with_name("absent")], {}, FileNotFoundError, "absent"),
        (paths, {"reduce": 30}, ValueError, "0.j2c.*reduce=30"),
        (paths, {"regions": [None]}, ValueError, "7 sources"),
        (paths, {"device": "tpu"}, ValueError, "device must be"),
        (paths, {"chunks": (7, 0)}, ValueError, "at least one file"),
    ]:
        with pytest.raises(kind, match=message):
            ngd.decode_stack(sources, **options)


@pytest.mark.emulated
def test_building_a_stack_leaves_the_device_alone(paths, emulator):
    before = emulator.calls.copy()
    assert ngd.fft.rfft2(ngd.decode_stack(paths)).shape == (7, 24, 17)
    assert emulator.calls == before


def decode_in_child(path):
    with pytest.raises(ng.NoDeviceError, match="forked.*device='cpu'"):
        htj2k.decode(path)
    return htj2k.decode(path, device="cpu")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_the_gpus_use_decodes_on_the_host(paths):
    for device in "gpu", "cpu":
        assert_pixels(htj2k.decode(paths[0], device=device), IMAGES[0])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_pixels(np.stack(pool.map_async(decode_in_child, paths).get(120)), IMAGES)


# On a cluster


@pytest.fixture(scope="module")
def client(pytestconfig):
    htj2k.decode_stack([encode(IMAGES[0])] * 2, device="cpu")  # So the workers need not compile.
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=0,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        if not pytestconfig.getoption("--gpu"):
            client.run(install_emulator)
        yield client


def install_emulator():
    from tests.emulator import install

    install()


def test_workers_decode_and_transform_on_the_host(client, paths):
    with contextlib.chdir(paths[0].parent):  # Which the workers are not in.
        stack = ngd.decode_stack([path.name for path in paths], chunks=2, device="cpu")
    assert_pixels(client.compute(stack).result(), IMAGES)
    spectra = ngd.fft.rfft(stack.rechunk((-1, 12, 16)), axis=0, device="cpu")
    np.testing.assert_allclose(client.compute(spectra).result(), np.fft.rfft(IMAGES, axis=0))


def test_a_workers_error_arrives_with_its_type_and_file(client, paths):
    paths[5].write_bytes(with_bad_block(encode(IMAGES[5])))
    with pytest.raises(htj2k.DecodeError, match=r"^image 5 \(.*5\.j2c\)"):
        client.compute(ngd.decode_stack(paths, chunks=2, device="cpu")).result()


def plan_and_count(length):
    before = ng.cache.stats().misses
    ng.fft.fft(ng.to_device(np.ones(length, "complex64")))
    return os.getpid(), ng.cache.stats().misses - before


def test_each_process_builds_its_own_plans(client):
    plan_and_count(77)
    first, again = (dict(client.run(plan_and_count, 77).values()) for _ in range(2))
    assert len({os.getpid(), *first}) == 3
    assert (list(first.values()), list(again.values())) == ([1, 1], [0, 0])


@pytest.mark.parametrize("method", ["tasks", "p2p"])
@pytest.mark.parametrize("repeats", [1, 16])  # Dask sends small and large pieces in two ways.
def test_device_chunks_cross_between_workers(client, method, repeats):
    host = np.tile(IMAGES.astype("complex64"), (1, repeats, 1))
    here, there = client.scheduler_info()["workers"]
    x = client.persist(ngd.to_device(host, (4, -1, -1)), workers=[here])
    columns = client.persist(x.rechunk((-1, -1, 24), method=method), workers=[there])
    assert_pixels(client.compute(ngd.to_host(columns)).result(), host)
    gathered = client.compute(columns[1:, ::2]).result()
    assert type(gathered) is ng.Array
    assert_pixels(gathered, host[1:, ::2])
    sent = client.scatter(gathered[:, 3], workers=[there])
    assert client.submit(type, sent).result() is ng.Array
    assert client.nbytes([sent.key], summary=False) == {sent.key: gathered[:, 3].nbytes}


@pytest.mark.gpu
def test_workers_decode_and_transform_on_the_device(client, paths):
    assert_pixels(htj2k.decode_stack(paths), IMAGES)  # So the workers need not compile.
    stack = client.persist(ngd.decode_stack(paths, chunks=2, dtype="float32"))
    spectra = ngd.fft.fft(ngd.fft.rfft2(stack).rechunk((-1, 12, 17)), axis=0)
    expected = np.fft.rfftn(IMAGES)
    for result in client.gather(client.compute([ngd.to_host(spectra), spectra])):
        values = result if isinstance(result, np.ndarray) else ng.to_host(result)
        np.testing.assert_allclose(values, expected, atol=1e-5 * np.abs(expected).max())
