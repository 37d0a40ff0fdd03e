"""Creating device arrays, and moving data between host and device."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests.helpers import (
    DTYPES,
    ONE_OF_EACH_SIZE,
    Described,
    Layout,
    address,
    assert_identical,
    assert_same_bytes,
    assert_same_error,
    assert_same_form,
    assert_same_strides,
    bits,
    mirror,
    random_array,
)
from tests.strategies import inputs, layouts, outputs, seeds, shapes

UNSUPPORTED = ["U3", "S4", object, "datetime64[s]", "timedelta64[s]", "V8", "i4,f4"]


class TestCreation:
    @given(shapes(), st.sampled_from(DTYPES), st.sampled_from("CF"))
    def test_empty(self, shape, dtype, order):
        x, expected = ng.empty(shape, dtype, order), np.empty(shape, dtype, order)
        assert isinstance(x, ng.Array)
        assert_same_form(x, expected)
        assert_same_strides(x, expected)

    @given(shapes(), st.sampled_from(DTYPES), st.sampled_from("CF"))
    def test_zeros_clears_reused_memory(self, shape, dtype, order):
        ng.to_device(bits()(shape, dtype))
        x, expected = ng.zeros(shape, dtype, order), np.zeros(shape, dtype, order)
        assert_same_strides(x, expected)
        assert_identical(ng.to_host(x), expected)

    @pytest.mark.parametrize("shape", [5, np.int64(5), [2, 3], np.array([2, 3]), ()], ids=repr)
    @pytest.mark.parametrize("dtype", [float, complex, bool, int, np.uint8, "f4"], ids=repr)
    def test_spellings_of_shape_and_dtype(self, shape, dtype):
        x = ng.empty(shape, dtype)
        assert_same_form(x, np.empty(shape, dtype))
        assert all(type(n) is int for n in x.shape + x.strides)

    @pytest.mark.parametrize("name", ["empty", "zeros"])
    @pytest.mark.parametrize(
        "arguments",
        [
            (-1, "f4"),
            ((2, -3), "f4"),
            ((-2, -3), "f4"),
            (2.0, "f4"),
            ((2, "3"), "f4"),
            (3, "no such type"),
            (3, "f4", "X"),
        ],
        ids=repr,
    )
    def test_bad_arguments(self, name, arguments):
        assert_same_error(
            lambda: getattr(np, name)(*arguments), lambda: getattr(ng, name)(*arguments)
        )

    def test_a_size_beyond_64_bits_does_not_wrap(self):
        with pytest.raises((ValueError, MemoryError)):
            ng.empty((2**32, 2**32), "uint8")

    @pytest.mark.parametrize("dtype", UNSUPPORTED, ids=repr)
    def test_unsupported_dtypes(self, dtype):
        with pytest.raises(TypeError):
            ng.empty(3, dtype)
        with pytest.raises(TypeError):
            ng.to_device(np.zeros(3, dtype))


class TestAsarray:
    @given(inputs(DTYPES))
    def test_is_a_view_of_the_same_memory(self, layout):
        x = mirror(layout)
        for source in (x.device, x.described()):
            view = ng.asarray(source)
            assert isinstance(view, ng.Array)
            assert_same_form(view, x.host)
            assert_same_strides(view, x.host)
            assert address(view) == address(source)

    def test_no_strides_means_c_order(self):
        host = random_array((24,), "int16")
        view = ng.asarray(Described(ng.to_device(host), 0, (2, 3, 4), None, "int16"))
        assert_identical(ng.to_host(view), host.reshape(2, 3, 4))

    @pytest.mark.parametrize("host", [np.ones(3), [1.0, 2.0], 1.0, np.float32(1)], ids=repr)
    def test_uploads_unless_copies_are_forbidden(self, host):
        assert_identical(ng.to_host(ng.asarray(host)), host)
        with pytest.raises(ValueError, match="upload"):
            ng.asarray(host, copy=False)

    @pytest.mark.parametrize("dtype", [">f4", "S4", "V4"])
    def test_unsupported_dtypes(self, dtype):
        with pytest.raises(TypeError):
            ng.asarray(Described(ng.zeros(4, "float32"), 0, (4,), None, dtype))


class TestUpload:
    @pytest.mark.parametrize("dtype", DTYPES)
    @pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (7, 11)], ids=str)
    def test_round_trip_keeps_every_bit(self, shape, dtype):
        host = bits()(shape, dtype)
        x = ng.to_device(host)
        assert isinstance(x, ng.Array)
        assert_same_form(x, host)
        result = ng.to_host(x)
        assert type(result) is np.ndarray
        assert result.flags.writeable
        assert_identical(result, host)

    @given(inputs(ONE_OF_EACH_SIZE), seeds)
    def test_any_host_layout(self, layout, seed):
        x = mirror(layout, bits(seed))
        before = x.host_buffer.copy()
        assert_identical(ng.to_host(ng.to_device(x.host)), x.host)
        assert_same_bytes(x.host_buffer, before)

    @pytest.mark.parametrize("nbytes", [2**16 - 1, 2**20 + 1, 2**24 + 3])
    def test_the_host_array_may_change_at_once(self, nbytes, new_stream):
        host = bits()((nbytes,), "uint8")
        expected = host.copy()
        x = ng.to_device(host, stream=new_stream())
        host[:] = 0
        assert_identical(ng.to_host(x), expected)

    @pytest.mark.parametrize("dtype", ["int16", "uint64", "float16", "float32", "complex128"])
    def test_foreign_byte_order(self, dtype):
        native = random_array((5, 6), dtype)
        swapped = native.astype(native.dtype.newbyteorder())
        assert_identical(ng.to_host(ng.to_device(swapped)), native)
        assert_identical(ng.to_host(ng.to_device(swapped.T[::2])), native.T[::2])

    def test_read_only_source_gives_a_writable_array(self):
        host = np.frombuffer(bytes(range(16)), "uint8")
        x = ng.to_device(host)
        x[:4] = 0
        assert ng.to_host(x).tolist() == [0, 0, 0, 0, *range(4, 16)]

    def test_memory_map(self, tmp_path):
        host = random_array((33, 17), "float32")
        np.save(tmp_path / "data.npy", host)
        mapped = np.load(tmp_path / "data.npy", mmap_mode="r")
        assert_identical(ng.to_host(ng.to_device(mapped)), host)
        assert_identical(ng.to_host(ng.to_device(mapped[3:, ::-2])), host[3:, ::-2])

    def test_field_of_a_packed_record(self):
        records = np.zeros(9, "u1,f8")
        records["f1"] = np.arange(9)
        assert_identical(ng.to_host(ng.to_device(records["f1"])), np.arange(9.0))

    @pytest.mark.parametrize(
        "host",
        [[1, 2, 3], [[1.5, 2], [3, 4]], (True, False), [1j], [], 3, 2.5, np.float16(2), range(4)],
        ids=repr,
    )
    def test_array_likes(self, host):
        assert_identical(ng.to_host(ng.to_device(host)), np.asarray(host))

    def test_ragged_list(self):
        with pytest.raises(ValueError):
            ng.to_device([[1, 2], [3]])

    @given(outputs(["float32", "uint8"]), st.data())
    def test_copy_to_device_from_the_host(self, layout, data):
        x = mirror(layout)
        source = mirror(data.draw(layouts(layout.shape, layout.dtype, broadcast=True)), bits(1))
        x.device.copy_to_device(source.host)
        assert_identical(x.written(), source.host)

    def test_copy_to_device_from_the_device(self):
        x = mirror(Layout((5, 6), "float32", steps=(2, -1)))
        source = mirror(Layout((5, 6), "float32", order=(1, 0)), bits(1))
        x.device.copy_to_device(source.device)
        assert_identical(x.written(), source.host)

    def test_copy_to_device_of_another_shape(self):
        x = mirror(Layout((5, 6), "float32"))
        with pytest.raises(ValueError):
            x.device.copy_to_device(np.zeros((5, 7), "float32"))
        x.assert_untouched()


class TestDownload:
    @given(inputs(ONE_OF_EACH_SIZE), seeds)
    def test_any_device_layout(self, layout, seed):
        x = mirror(layout, bits(seed))
        assert_identical(ng.to_host(x.device), x.host)
        assert_identical(ng.to_host(x.described(readonly=True)), x.host)
        assert_identical(x.device.copy_to_host(), x.host)
        x.assert_untouched()

    @given(inputs(["float32", "uint8"]), st.data())
    def test_into_any_host_layout(self, layout, data):
        x = mirror(layout, bits(1))
        out_layout = data.draw(layouts(layout.shape, layout.dtype))
        out, expected = mirror(out_layout), mirror(out_layout)
        expected.host[...] = x.host
        assert ng.to_host(x.device, out=out.host) is out.host
        assert_same_bytes(out.host_buffer, expected.host_buffer)

    def test_copy_to_host_into_a_given_array(self):
        x, out = mirror(Layout((5, 6), "float32", steps=(-1, 2))), np.empty((5, 6), "float32")
        assert x.device.copy_to_host(out) is out
        assert_identical(out, x.host)

    def test_into_a_memory_map(self, tmp_path):
        host = random_array((33, 17), "float32")
        out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", host.dtype, host.shape)
        ng.to_host(ng.to_device(host), out=out)
        out.flush()
        assert_identical(np.load(tmp_path / "out.npy"), host)

    def test_results_are_independent(self):
        x = ng.to_device(np.arange(5))
        first, second = ng.to_host(x), ng.to_host(x)
        first[:] = 0
        assert second.tolist() == ng.to_host(x).tolist() == [0, 1, 2, 3, 4]

    @pytest.mark.parametrize(
        ("shape", "dtype", "error"),
        [
            ((3, 2), "float32", ValueError),
            ((6,), "float32", ValueError),
            ((2, 2), "float32", ValueError),
            ((2, 3), "int32", TypeError),
        ],
    )
    def test_mismatched_out(self, shape, dtype, error):
        out = np.ones(shape, dtype)
        with pytest.raises(error):
            ng.to_host(ng.zeros((2, 3), "float32"), out=out)
        assert (out == 1).all()

    @pytest.mark.parametrize("dtype", ["float16", "float64", ">f4"])
    def test_out_of_another_dtype_of_the_same_kind(self, dtype):
        host, out = random_array((2, 3), "float32"), np.empty((2, 3), dtype)
        assert_identical(ng.to_host(ng.to_device(host), out=out), host.astype(dtype))

    def test_read_only_out(self):
        out = np.ones(3, "float32")
        out.flags.writeable = False
        with pytest.raises(ValueError):
            ng.to_host(ng.zeros(3, "float32"), out=out)
        assert (out == 1).all()

    def test_operands_on_the_wrong_side(self):
        x = ng.zeros(3, "float32")
        with pytest.raises(TypeError):
            ng.to_host(np.zeros(3))
        with pytest.raises(TypeError):
            ng.to_host(x, out=ng.empty(3, "float32"))
