"""The wavelet, the store and the viewer's stage against T.800's formulas, on tables made here."""

import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.htj2k.codestream.boxes import SYCC, Channel, Mapping
from numbagpu.htj2k.codestream.headers import Headers
from numbagpu.htj2k.codestream.state import COMPONENT, IMAGE
from numbagpu.htj2k.tables import STORE, SYNTHESIS, Tables
from numbagpu.htj2k.transform import store_kernel, wavelet_kernel
from numbagpu.htj2k.transform.device_work import DeviceReconstruction
from numbagpu.htj2k.transform.outputs import DTYPES, describe
from numbagpu.runtime.dispatch.call import queueing

both = pytest.mark.parametrize("device", ["cpu", "gpu"])
seeds = st.integers(0, 2**32 - 1)
POISON = 0x7FC0DEAD  # A NaN, and a huge integer.
UNTOUCHED = 0xA5


def make_headers(*images):
    """An image is a dict of IMAGE's fields, ``components`` (depth, signed, dx, dy), ``mapping``."""
    rows, components = np.zeros(len(images), IMAGE), []
    for i, image in enumerate(images):
        fields = {"levels": 5, "first_component": len(components)} | image
        fields |= {"component_count": len(image["components"]), "has_mapping": "mapping" in image}
        for name in fields.keys() & set(IMAGE.names):
            rows[name][i] = fields[name]
        components += [(i, *component) for component in image["components"]]
    headers = Headers(rows, np.array(components, COMPONENT), {})
    headers._mappings.update({i: x["mapping"] for i, x in enumerate(images) if "mapping" in x})
    return headers


class Arena:
    """Planes between stretches of poison."""

    def __init__(self):
        self.words = np.full(4, POISON, np.int32)

    def add(self, samples, indent=0):
        """Returns the first sample's word, and the pitch."""
        height, width = samples.shape
        plane = np.full((height + 1, indent + width + 4 & -4), POISON, np.int32)
        plane[:height, indent : indent + width] = samples.view(np.int32)
        start, self.words = len(self.words), np.concatenate([self.words, plane.ravel()])
        return start + indent, plane.shape[1]

    def plane(self, start, pitch, height):
        return self.words[start : start + height * pitch].reshape(height, pitch)


def backwards(function, count):
    for task in reversed(range(count)):
        function(task)


backwards.threads = 3


def run(device, headers, outputs, arena, syntheses=(), stores=(), memory=None, views=()):
    """Updates the arena, and ``memory``, of which ``views`` are the (H, W, C) outputs.

    Returns the number of launches.
    """
    memory = np.zeros(16, np.uint8) if memory is None else memory
    rows = np.array(list(syntheses), SYNTHESIS), np.array(list(stores), STORE)
    tables = Tables(None, *rows, None, 0, len(arena.words), {})
    offsets = np.array([view.ctypes.data - memory.ctypes.data for view in views], np.int64)
    strides = np.array([view.strides for view in views], np.int64).reshape(-1, 3)

    def plan(base):
        count = len(headers.images)
        return DeviceReconstruction(headers, outputs, tables, 0, count, base + offsets, strides)

    if device == "cpu":
        work = plan(memory.ctypes.data)
        scratch = np.full(work.scratch_bytes // 4, POISON, np.int32)
        work.run_on_host(arena.words.ctypes.data, scratch.ctypes.data, backwards)
        return 0
    words, target = ng.to_device(arena.words), ng.to_device(memory)
    work = plan(target._address)
    scratch = ng.to_device(np.full(work.scratch_bytes // 4, POISON, np.int32))
    uploads = [ng.to_device(table.view(np.uint8)) for table in work.list_tables()]
    with queueing(words._stream, uploads, [words, target, scratch]):
        *addresses, arena_at, scratch_at = (x._address for x in [*uploads, words, scratch])
        launches = work.queue(words._stream, addresses, arena_at, scratch_at)
    arena.words[:], memory[:] = ng.to_host(words), ng.to_host(target)
    return launches


# The wavelet


def filter_rows(a, start, reversible):
    if a.shape[1] == 1:
        return a if start % 2 == 0 else a >> 1 if reversible else a / 2
    a, even = a.copy(), (start + np.arange(a.shape[1])) % 2 == 0

    def neighbours():
        padded = np.pad(a, [(0, 0), (1, 1)], "reflect")
        return padded[:, :-2] + padded[:, 2:]

    if reversible:
        a -= even * ((neighbours() + 2) // 4)
        return a + ~even * (neighbours() // 2)
    a *= np.where(even, 1.230174104914001, 1 / 1.230174104914001)
    weights = 0.443506852043971, 0.882911075530934, -0.052980118572961, -1.586134342059924
    for weight, changed in zip(weights, [even, ~even] * 2, strict=True):
        a -= changed * weight * neighbours()
    return a


def synthesise(interleaved, left, top, reversible):
    wide = interleaved.astype(np.int64 if reversible else np.float64)
    return filter_rows(filter_rows(wide, left, reversible).T, top, reversible).T


def coefficients(random, shape, reversible, peak=2000):
    if reversible:
        return random.integers(-peak, peak, shape, np.int32)
    return random.uniform(-peak, peak, shape).astype(np.float32)


def add_synthesis(arena, interleaved, across, down, level=0):
    """An axis is the resolution's start, and the window's start and stop counted from there."""
    reversible = interleaved.dtype == np.int32
    reach, bands, pitches = 2 if reversible else 4, [], []
    (left, x0, x1), (top, y0, y1), (height, width) = across, down, interleaved.shape
    xs = np.arange(max(x0 - reach, 0), min(x1 + reach, width))
    ys = np.arange(max(y0 - reach, 0), min(y1 + reach, height))
    for oy, ox in itertools.product((0, 1), repeat=2):
        x, y = xs[(left + xs) % 2 == ox], ys[(top + ys) % 2 == oy]
        start, pitch = arena.add(interleaved[np.ix_(y, x)], indent=ox + 2 * oy)
        exists = len(x) and len(y)
        bands.append(start - (top + y[0]) // 2 * pitch - (left + x[0]) // 2 if exists else 1 << 40)
        pitches.append(pitch)
    target, pitch = arena.add(np.zeros((y1 - y0, x1 - x0), np.int32))
    window, whole = (
        (left + x0, top + y0, left + x1, top + y1),
        (left, top, left + width, top + height),
    )
    return (*window, *whole, target, bands, pitches, pitch, 0, level, reversible)


def run_syntheses(device, arena, rows):
    """Returns each row's window, having checked that nothing else but padding has changed."""
    headers, before = make_headers(), arena.words.copy()
    launches = run(device, headers, describe(headers), arena, rows)
    assert device == "cpu" or launches == len({row[-2:] for row in rows})
    results, changed = [], before != arena.words
    for row in np.array(rows, SYNTHESIS):
        height, width, start = row["y1"] - row["y0"], row["x1"] - row["x0"], row["target"]
        window = arena.plane(start, row["pitch"], height)[:, :width]
        results.append(window.view(np.int32 if row["reversible"] else np.float32))
        changed[start : start + height * row["pitch"]].reshape(height, -1)[:, : width + 3 & -4] = 0
    assert not changed.any()
    return results


def assert_synthesised(result, interleaved, across, down):
    reversible = interleaved.dtype == np.int32
    whole = synthesise(interleaved, across[0], down[0], reversible)
    expected = whole[down[1] : down[2], across[1] : across[2]]
    np.testing.assert_allclose(result, expected, rtol=0, atol=0 if reversible else 0.01)


@st.composite
def axes(draw, longest):
    length = draw(st.integers(1, 9) | st.integers(1, longest))
    start = draw(st.integers(0, 3) | st.just(2**32 - 1 - length))
    low = draw(st.just(0) | st.integers(0, length - 1))
    return length, (start, low, draw(st.just(length) | st.integers(low + 1, length)))


def check_syntheses(device, cases, seed=0):
    random, arena, rows, inputs = np.random.default_rng(seed), Arena(), [], []
    for (width, across), (height, down), reversible, level in cases:
        inputs.append((coefficients(random, (height, width), reversible), across, down))
        rows.append(add_synthesis(arena, *inputs[-1], level))
    for result, arguments in zip(run_syntheses(device, arena, rows), inputs, strict=True):
        assert_synthesised(result, *arguments)


@both
@given(
    st.lists(st.tuples(axes(260), axes(40), st.booleans(), st.integers(0, 2)), max_size=5), seeds
)
@example([((400, (1, 0, 400)), (390, (1, 0, 390)), kind, 31) for kind in (False, True)], 0)
def test_syntheses(device, cases, seed):
    check_syntheses(device, cases, seed)


@both
def test_every_short_line_at_both_parities(device):
    short = [(n, (start, 0, n)) for n in range(1, 7) for start in (0, 1)]
    check_syntheses(device, itertools.product(short, short, (False, True), [0]))


@pytest.mark.parametrize("height", [8, 64])
def test_tall_tiles_on_the_device(height, monkeypatch):
    monkeypatch.setattr(
        wavelet_kernel, "TILING", wavelet_kernel.TILING._replace(least_height=height)
    )
    across, down = (130, (0, 3, 129)), (140, (1, 2, 139))
    check_syntheses("gpu", [(across, down, kind, 0) for kind in (False, True)])


@both
def test_sums_beyond_32_bits_do_not_overflow(device):
    arena, interleaved = Arena(), np.zeros((5, 9), np.int32)
    interleaved[::2, ::2] = np.random.default_rng(0).integers(2**31 - 99, 2**31, (3, 5))
    whole = (0, 0, 9), (0, 0, 5)
    (result,) = run_syntheses(device, arena, [add_synthesis(arena, interleaved, *whole)])
    assert_synthesised(result, interleaved, *whole)


@both
def test_a_window_of_reals_is_exactly_a_crop_of_the_whole(device):
    arena, interleaved = Arena(), coefficients(np.random.default_rng(0), (20, 150), False)
    rows = [add_synthesis(arena, interleaved, (0, k, 150), (0, k, 20)) for k in range(8)]
    results = run_syntheses(device, arena, rows)
    for k, result in enumerate(results):
        np.testing.assert_array_equal(result, results[0][k:, k:])


def test_each_level_reads_what_the_one_before_wrote():
    random = np.random.default_rng(0)
    for device in ("cpu", "gpu"):
        arena, (coarse, fine) = Arena(), (coefficients(random, (n, n), True) for n in (8, 16))
        first = add_synthesis(arena, coarse, (0, 0, 8), (0, 0, 8), level=1)
        second = add_synthesis(arena, fine, (0, 0, 16), (0, 0, 16))
        second[9][0], second[10][0] = first[8], first[11]
        fine[::2, ::2] = synthesise(coarse, 0, 0, True)
        result, _ = run_syntheses(device, arena, [second, first])
        assert_synthesised(result, fine, (0, 0, 16), (0, 0, 16))


# The store


def allocate(outputs, layout):
    """Memory, and in it a view for each output."""
    room = [8 * 2 * (h + 1) * (w + 3) * c + 32 & -16 for h, w, c in outputs.shapes]
    memory, views = np.full(sum(room), UNTOUCHED, np.uint8), []
    for piece, shape, code in zip(
        np.split(memory, np.cumsum(room)[:-1]), outputs.shapes, outputs.dtypes, strict=True
    ):
        (h, w, c), items = shape, piece.view(DTYPES[code])
        if layout == "HWC":
            views.append(items[: h * w * c].reshape(h, w, c))
        elif layout == "CHW":
            views.append(items[: h * w * c].reshape(c, h, w).transpose(1, 2, 0))
        elif layout == "padded":
            views.append(items[: h * (w + 3) * c].reshape(h, w + 3, c)[:, 1 : w + 1])
        else:
            views.append(items[: 2 * h * w * c].reshape(h, 2 * w, c)[::-1, ::2, ::-1])
    return memory, views


def assert_outputs(memory, views, expected, tolerance=0):
    for view, values in zip(views, expected, strict=True):
        if tolerance:
            assert np.abs(view - values).max(initial=0) <= tolerance
            assert (view != values).sum() <= 1 + view.size // 50
        else:
            with np.errstate(over="ignore"):
                np.testing.assert_array_equal(view, values.astype(view.dtype), strict=True)
        view[...] = np.full(8, UNTOUCHED, np.uint8).view(view.dtype)[0]
    assert (memory == UNTOUCHED).all()


def add_stores(arena, planes, window, image, component, indent=0):
    """The window's samples of one component, or three, as up to four tiles."""
    x0, y0, x1, y1 = window
    xs, ys = {x0, min(x0 + 133, x1), x1}, {y0, min(y0 + 6, y1), y1}
    spans = (itertools.pairwise(sorted(cuts)) for cuts in (xs, ys))
    for (left, right), (top, bottom) in itertools.product(*spans):
        cut = np.s_[top - y0 : bottom - y0, left - x0 : right - x0]
        placed = [arena.add(plane[cut], indent) for plane in planes] + [(0, 0)] * (3 - len(planes))
        rest = image, component, len(planes), planes[0].dtype == np.int32
        yield (left, top, right, bottom, *zip(*placed, strict=True), *rest)


def to_rgb(y, cb, cr):
    return y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb


def finish(values, depth, signed):
    half = 1 << depth - 1
    return np.clip(np.rint(values), -half, half - 1).astype(np.int64) + (0 if signed else half)


def check_stores(device, images, dtype, layout, raw, seed=0):
    """An image is its width, height, formats, colour transform, wavelet and sources' indent."""
    random, arena, stores, expected = np.random.default_rng(seed), Arena(), [], []
    described = [
        {"x0": 3, "y0": 2, "x1": 3 + w, "y1": 2 + h, "components": [(*f, 1, 1) for f in formats]}
        for w, h, formats, *_ in images
    ]
    headers = make_headers(*described)
    outputs = describe(headers, dtype=dtype, raw=raw)
    for i, (width, height, formats, transformed, reversible, indent) in enumerate(images):
        peak = 1 << min(formats[0][0], 29)
        planes = coefficients(random, (len(formats), height, width), reversible, peak)
        joined = 3 if transformed and reversible and len(formats) >= 3 else 1
        first = headers.images["first_component"][i]
        for c, count in [(0, joined), *[(c, 1) for c in range(joined, len(formats))]]:
            window = outputs.windows[first + c]
            stores += add_stores(arena, planes[c : c + count], window, i, first + c, indent)
        values = planes.astype(np.float64)
        if joined == 3:
            green = values[0] - (values[1] + values[2]) // 4
            values[:3] = values[2] + green, green, values[1] + green
        channels = [finish(v, *f)[..., None] for v, f in zip(values, formats, strict=True)]
        expected += channels if raw else [np.concatenate(channels, axis=2)]
    memory, views = allocate(outputs, layout)
    launches = run(device, headers, outputs, arena, (), stores, memory, views)
    assert device == "cpu" or launches == 1
    if dtype is None:
        assert all(np.array_equal(v, e) for v, e in zip(views, expected, strict=True))
    assert_outputs(memory, views, expected)


formats = st.tuples(st.sampled_from([1, 8, 8, 12, 16, 17, 31, 32]), st.booleans())
alike = st.builds(lambda each, count: [each] * count, formats, st.sampled_from([1, 3, 4]))
stored_images = st.tuples(
    st.integers(1, 9) | st.integers(120, 300),
    st.integers(1, 13),
    alike | st.lists(formats, min_size=1, max_size=4),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, 0, 1, 2]),
)
LAYOUTS = ["HWC", "CHW", "padded", "reversed"]


@both
@given(
    images=st.lists(stored_images, min_size=1, max_size=3),
    dtype=st.none() | st.sampled_from(DTYPES),
    layout=st.sampled_from(LAYOUTS),
    raw=st.booleans(),
    seed=seeds,
)
def test_stores(device, images, dtype, layout, raw, seed):
    check_stores(device, images, dtype, layout, raw, seed)


@both
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_in_every_layout(device, dtype, layout):
    images = [
        (width, 11, [(17, signed)] * count, True, True, 0)
        for width, signed in [(16, False), (139, True)]
        for count in (1, 3)
    ]
    check_stores(device, images, dtype, layout, raw=False)


@both
def test_tall_rectangles(device, monkeypatch):
    monkeypatch.setattr(store_kernel, "TILING", store_kernel.TILING._replace(wanted=1))
    images = [(140, 301, [(8, False)] * count, True, True, 0) for count in (1, 3)]
    check_stores(device, images, None, "HWC", raw=False)


@both
@pytest.mark.parametrize("depths", [(8, 8, 8), (8, 9, 10)])
def test_the_irreversible_colour_transform(device, depths):
    headers = make_headers({"x1": 150, "y1": 9, "components": [(d, 0, 1, 1) for d in depths]})
    outputs, arena = describe(headers), Arena()
    planes = coefficients(np.random.default_rng(0), (3, 9, 150), False, 150)
    stores = list(add_stores(arena, planes, outputs.windows[0], 0, 0))
    memory, views = allocate(outputs, "HWC")
    run(device, headers, outputs, arena, (), stores, memory, views)
    colours = zip(to_rgb(*planes.astype(np.float64)), depths, strict=True)
    assert_outputs(memory, views, [np.dstack([finish(*c, False) for c in colours])], tolerance=1)


@both
def test_reals_round_to_even_and_saturate(device):
    plane = np.array([[0.5, 1.5, -2.5, 0.49999997, 1e30, -1e30, np.inf, np.nan]], np.float32)
    headers = make_headers({"x1": 8, "y1": 1, "components": [(8, 1, 1, 1)]})
    outputs, arena = describe(headers), Arena()
    stores = list(add_stores(arena, [plane], outputs.windows[0], 0, 0))
    memory, views = allocate(outputs, "HWC")
    run(device, headers, outputs, arena, (), stores, memory, views)
    assert views[0].ravel().tolist() == [0, 2, -2, 0, 127, -128, 127, -128]


# The viewer's stage


def extent(image, dx, dy, reduce):
    return [-(-image[name] // (d << reduce)) for name, d in
            [("x0", dx), ("y0", dy), ("x1", dx), ("y1", dy)]]  # fmt: skip


def whole_picture(image, planes, reduce):
    finest_x, finest_y = np.min(image["components"], axis=0)[2:]
    left, top, right, bottom = extent(image, finest_x, finest_y, reduce)
    shown = []
    for plane, (depth, signed, dx, dy) in zip(planes, image["components"], strict=True):
        x0, y0, _, _ = extent(image, dx, dy, reduce)
        samples = finish(plane if plane.size else np.zeros((1, 1)), depth, signed)
        lines = samples.take(np.arange(top, bottom) * finest_y // dy - y0, axis=0, mode="clip")
        shown.append(lines.take(np.arange(left, right) * finest_x // dx - x0, axis=1, mode="clip"))
    plain = [Channel(c, -1, *each[:2]) for c, each in enumerate(image["components"])]
    palette, channels = image.get("mapping", (None, plain))
    shown = [
        shown[c] if column < 0 else palette[:, column].take(shown[c], mode="clip")
        for c, column, _, _ in channels
    ]
    if image.get("colorspace") == SYCC and len(shown) >= 3:
        centred = [
            shown[k] - (not channels[k].signed) * 2.0 ** (channels[k].depth - 1) for k in range(3)
        ]
        shown[:3] = [finish(v, *channels[k][2:]) for k, v in enumerate(to_rgb(*centred))]
    return np.dstack(shown)


def check_pictures(device, images, reduce=0, dtype=None, layout="HWC", seed=0):
    """Decodes each image whole, and a random region of it."""
    random, arena = np.random.default_rng(seed), Arena()
    batch, regions, expected = [], [], []
    for image in images:
        planes = []
        for depth, _, dx, dy in image["components"]:
            x0, y0, x1, y1 = extent(image, dx, dy, reduce)
            planes.append(coefficients(random, (y1 - y0, x1 - x0), True, 2 + (1 << depth - 1)))
        picture = whole_picture(image, planes, reduce)
        batch.append((image, planes)), regions.append([-1] * 4), expected.append(picture)
        if picture.size:
            (y0, y1), (x0, x1) = (sorted(random.choice(n + 1, 2, False)) for n in picture.shape[:2])
            batch.append((image, planes)), regions.append([y0, x0, y1, x1])
            expected.append(picture[y0:y1, x0:x1])
    headers, stores = make_headers(*[image for image, _ in batch]), []
    outputs = describe(headers, reduce=reduce, regions=np.array(regions), dtype=dtype)
    for i, (image, planes) in enumerate(batch):
        for c, plane in enumerate(planes):
            row = headers.images["first_component"][i] + c
            corner = extent(image, *image["components"][c][2:], reduce)[:2]
            x0, y0, x1, y1 = outputs.windows[row] - corner * 2
            stores += add_stores(arena, [plane[y0:y1, x0:x1]], outputs.windows[row], i, row)
    memory, views = allocate(outputs, layout)
    assert run(device, headers, outputs, arena, (), stores, memory, views) <= 2
    assert [view.shape for view in views] == [picture.shape for picture in expected]
    assert_outputs(memory, views, expected, any("colorspace" in image for image in images))


@st.composite
def sampled_images(draw):
    x0, y0 = draw(st.integers(0, 9) | st.just(2**32 - 200)), draw(st.integers(0, 9))
    spacings = st.sampled_from([1, 1, 2, 2, 3, 4, 255])
    component = st.tuples(st.sampled_from([4, 8, 12]), st.booleans(), spacings, spacings)
    x1, y1 = x0 + draw(st.integers(1, 90)), y0 + draw(st.integers(1, 20))
    components = draw(st.lists(component, min_size=1, max_size=4))
    return {"x0": x0, "y0": y0, "x1": x1, "y1": y1, "components": components}


@both
@given(
    images=st.lists(sampled_images(), min_size=1, max_size=3),
    reduce=st.integers(0, 2),
    dtype=st.none() | st.sampled_from(DTYPES),
    layout=st.sampled_from(LAYOUTS),
    seed=seeds,
)
def test_replication(device, images, reduce, dtype, layout, seed):
    check_pictures(device, images, reduce, dtype, layout, seed)


FRAME = {"x0": 1, "y0": 3, "x1": 70, "y1": 24}


@both
def test_a_picture_whose_components_have_no_samples(device):
    frame = {"x0": 1, "y0": 1, "x1": 2, "y1": 2}
    check_pictures(device, [frame | {"components": [(8, 0, 1, 2), (8, 0, 2, 1)]}])


@both
def test_palettes_and_channel_order(device):
    palette = np.random.default_rng(0).integers([0, -2048], [256, 2048], (11, 2))
    columns = [Channel(0, 1, 12, True), Channel(1, -1, 8, False), Channel(0, 0, 8, False)]
    backwards = [Channel(c, -1, 8, False) for c in (2, 1, 0)]
    images = [
        {"components": [(4, 0, 1, 1), (8, 0, 2, 1)], "mapping": Mapping(palette, columns)},
        {"components": [(8, 0, 1, 1)] * 3},
        {"components": [(8, 0, 1, 1)] * 3, "mapping": Mapping(None, backwards)},
        {"components": [(5, 1, 1, 1)], "mapping": Mapping(palette[::-1], columns[2:])},
    ]
    check_pictures(device, [FRAME | image for image in images])


@both
@pytest.mark.parametrize("spacing", [1, 2])
def test_sycc(device, spacing):
    components = [(8, 0, 1, 1), *[(8, 0, spacing, spacing)] * 2, (8, 0, 1, 1)]
    images = [FRAME | {"components": components[:n], "colorspace": SYCC} for n in (3, 1, 4, 3)]
    check_pictures(device, images)
