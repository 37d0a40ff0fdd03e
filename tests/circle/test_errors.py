"""What the circle functions refuse. The GPU and the reference must do so in the same words."""

import re

import numpy as np
import pytest

import numbagpu as ng
from numbagpu import reference
from tests.circle.columns import LONG, ORDERS, SMALL, WORD_DTYPES, residues
from tests.circle.definitions import P
from tests.helpers import Layout, Mirror, assert_identical, assert_same_bytes, mirror

POINT = (1, 2, 3, 4)

# Each function that reads columns, with arguments that suit 8 words, and its result's length.
ARGUMENTS = {
    "evaluate": (1,),
    "interpolate": (),
    "lde": (1,),
    "eval_at_point": (POINT, POINT),
    "to_storage_order": (),
    "from_storage_order": (),
}
RESULT_LENGTHS = dict.fromkeys(ARGUMENTS, 8) | {"evaluate": 16, "lde": 16, "eval_at_point": 4}
TRANSFORMS = ["evaluate", "interpolate", "lde"]

each_function = pytest.mark.parametrize("name", ARGUMENTS)


def words(*shape, dtype="uint32", **options):
    return mirror(Layout(shape, dtype, **options))


def repeated_word(length):
    """A column of any length that takes no memory."""
    return words(length, steps=(0,))


def assert_refused(error, pattern, name, *arguments, **options):
    """Both sides raise one message, and write to none of the operands."""
    operands = [x for x in (*arguments, *options.values()) if isinstance(x, Mirror)]
    before, messages = [x.host_buffer.copy() for x in operands], []
    for module, side in ((reference.circle, "host"), (ng.circle, "device")):
        given = [getattr(x, side) if isinstance(x, Mirror) else x for x in arguments]
        named = {k: getattr(x, side) if isinstance(x, Mirror) else x for k, x in options.items()}
        with pytest.raises(error, match=pattern) as caught:
            getattr(module, name)(*given, **named)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    for x, buffer in zip(operands, before, strict=True):
        assert_same_bytes(x.host_buffer, buffer)
        x.assert_untouched()


@pytest.mark.parametrize("name", [*ARGUMENTS, "fft_layer"])
class TestColumns:
    def refuses(self, error, pattern, name, x):
        arguments = (0, words(4)) if name == "fft_layer" else ARGUMENTS[name]
        assert_refused(error, pattern, name, x, *arguments)

    @pytest.mark.parametrize(("n", "padded"), [(0, 2), (3, 4), (6, 8), (1000, 1024)])
    def test_length_is_not_a_power_of_two(self, name, n, padded):
        self.refuses(ValueError, rf"\b{n}\b.*power of two.*pad.* {padded}$", name, words(2, n))

    @pytest.mark.parametrize("dtype", ["uint64", "int64", "uint16", "float32", "bool"])
    def test_wrong_dtype(self, name, dtype):
        self.refuses(TypeError, f"{dtype}.*uint32 or int32", name, words(2, 8, dtype=dtype))

    def test_no_axes(self, name):
        self.refuses(ValueError, "no axes", name, words())


@each_function
def test_columns_beyond_the_largest_domain(name):
    assert_refused(ValueError, r"2147483648.*2\^30", name, repeated_word(2**31), *ARGUMENTS[name])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("evaluate", ()), *((k, v) for k, v in ARGUMENTS.items() if not k.startswith("eval"))],
)
def test_one_word_fills_no_domain(name, arguments):
    assert_refused(ValueError, "length 1.*2 points", name, words(3, 1), *arguments)


@each_function
def test_host_array(name):
    with pytest.raises(TypeError, match="to_device"):
        getattr(ng.circle, name)(np.zeros(8, np.uint32), *ARGUMENTS[name])


@each_function
def test_device_array_given_to_the_reference(name):
    with pytest.raises(TypeError, match="to_host"):
        getattr(reference.circle, name)(words(8).device, *ARGUMENTS[name])


@pytest.mark.parametrize("name", ["evaluate", "lde"])
class TestBlowUp:
    def test_negative(self, name):
        assert_refused(ValueError, "-1.*negative", name, words(8), -1)

    @pytest.mark.parametrize(("log_n", "log_blowup"), [(3, 28), (30, 1), (3, 10**20)])
    def test_result_beyond_the_largest_domain(self, name, log_n, log_blowup):
        pattern = rf"2\^{log_n + log_blowup}\b.*2\^30.*at most {30 - log_n}$"
        assert_refused(ValueError, pattern, name, repeated_word(2**log_n), log_blowup)

    @pytest.mark.parametrize("log_blowup", [1.0, "1", None, [1]])
    def test_not_an_integer(self, name, log_blowup):
        x = words(8)
        getattr(ng.circle, name)(x.device, np.int64(1))  # A cached plan must not let 1.0 through.
        assert_refused(TypeError, "log_blowup must be an integer", name, x, log_blowup)


@pytest.mark.parametrize("order", ["coset", "C", None, ["storage"]], ids=str)
def test_unknown_order(order):
    pattern = re.escape(repr(order)) + ".*'storage' or 'natural'"
    for name in TRANSFORMS:
        assert_refused(ValueError, pattern, name, words(8), *ARGUMENTS[name], order=order)
    assert_refused(ValueError, pattern, "domain", 3, order=order)


@each_function
class TestOut:
    def test_wrong_shape(self, name):
        n = RESULT_LENGTHS[name]
        for shape in [(2, 2 * n), (n,), (3, n), (1, 2, n)]:
            pattern = re.escape(f"out has shape {shape}") + ".*" + re.escape(str((2, n)))
            x, out = words(2, 8), words(*shape)
            assert_refused(ValueError, pattern, name, x, *ARGUMENTS[name], out=out)

    @pytest.mark.parametrize("dtype", ["uint64", "float32"])
    def test_wrong_dtype(self, name, dtype):
        x, out = words(2, 8), words(2, RESULT_LENGTHS[name], dtype=dtype)
        assert_refused(TypeError, f"out has dtype {dtype}", name, x, *ARGUMENTS[name], out=out)

    @pytest.mark.parametrize(("steps", "pattern"), [(None, "read-only"), ((0, 1), "overlap")])
    def test_cannot_be_written(self, name, steps, pattern):
        x, out = words(2, 8), words(2, RESULT_LENGTHS[name], steps=steps)
        with pytest.raises(ValueError, match=pattern):
            getattr(ng.circle, name)(x.device, *ARGUMENTS[name], out=out.described(not steps))
        out.assert_untouched()


class TestCoefficientsOut:
    def refuses(self, error, pattern, kept, out=None):
        out = out or words(2, 16)
        assert_refused(error, pattern, "lde", words(2, 8), 1, out=out, coefficients_out=kept)

    def test_wrong_shape(self):
        self.refuses(ValueError, r"coefficients_out has shape \(2, 16\).*\(2, 8\)", words(2, 16))

    def test_wrong_dtype(self):
        self.refuses(TypeError, "coefficients_out has dtype int64", words(2, 8, dtype="int64"))

    @pytest.mark.parametrize("part", [slice(8), slice(8, None), slice(None, None, -2)], ids=str)
    def test_within_out(self, part):
        out = words(2, 16)
        self.refuses(ValueError, "overlaps out", out.apply(lambda whole: whole[:, part]), out)

    def test_the_same_as_out(self):
        x = words(2, 8)
        assert_refused(ValueError, "overlaps out", "lde", x, 0, out=x, coefficients_out=x)

    @pytest.mark.parametrize(("steps", "pattern"), [(None, "read-only"), ((0, 1), "overlap")])
    def test_cannot_be_written(self, steps, pattern):
        x, out, kept = words(2, 8), words(2, 16), words(2, 8, steps=steps)
        with pytest.raises(ValueError, match=pattern):
            ng.circle.lde(x.device, 1, out=out.device, coefficients_out=kept.described(not steps))
        out.assert_untouched()
        kept.assert_untouched()


class TestPoints:
    def refuses(self, error, pattern, x, y):
        assert_refused(error, pattern, "eval_at_point", words(8), x, y)

    @pytest.mark.parametrize("word", [-1, P + 1, 2**32, 2**63, 2**70])
    def test_word_out_of_range(self, word):
        self.refuses(ValueError, f"x has the word {word}", (0, 0, word, 0), POINT)
        self.refuses(ValueError, f"y has the word {word}", [POINT] * 2, [POINT, (word, 0, 0, 0)])

    @pytest.mark.parametrize("x", [5, (), (1, 2, 3), [[POINT]], np.ones((4, 2), int)], ids=np.shape)
    def test_wrong_shape(self, x):
        self.refuses(ValueError, "x has shape.*four words", x, x)

    @pytest.mark.parametrize(("x", "y"), [(POINT, [POINT]), ([POINT] * 2, [POINT] * 3)])
    def test_unequal_counts(self, x, y):
        self.refuses(ValueError, "one y for each x", x, y)

    def test_not_integers(self):
        self.refuses(TypeError, "word of y must be an integer", POINT, np.ones(4))

    def test_on_the_device(self):
        self.refuses(TypeError, "to_host", words(4).device, POINT)


class TestBuildingBlocks:
    @pytest.mark.parametrize("log_n", [-1, 0, 31, 1024])
    def test_no_such_domain(self, log_n):
        assert_refused(ValueError, f"log_n is {log_n}.*1 to 30", "domain", log_n)
        assert_refused(ValueError, f"log_n is {log_n}.*1 to 30", "twiddles", log_n, 0)

    @pytest.mark.parametrize("layer", [-1, 3])
    def test_no_such_layer(self, layer):
        assert_refused(ValueError, f"no layer {layer}.*0 to 2", "twiddles", 3, layer)
        assert_refused(
            ValueError, f"no layer {layer}.*0 to 2", "fft_layer", words(8), layer, words(1)
        )

    def test_not_integers(self):
        assert_refused(TypeError, "log_n must be an integer", "domain", 3.0)
        assert_refused(TypeError, "log_n must be an integer", "twiddles", 3.0, 1)
        assert_refused(TypeError, "layer must be an integer", "twiddles", 3, 1.0)
        assert_refused(TypeError, "layer must be an integer", "fft_layer", words(8), 1.0, words(2))

    @pytest.mark.parametrize("shape", [(), (1,), (4,), (1, 2)], ids=str)
    def test_wrong_shape_of_twiddles(self, shape):
        pattern = r"needs \(2,\).*twiddles\(3, 1\)"
        assert_refused(ValueError, pattern, "fft_layer", words(8), 1, words(*shape))

    def test_wrong_dtype_of_twiddles(self):
        factors = words(2, dtype="int64")
        assert_refused(TypeError, "twiddles has dtype int64", "fft_layer", words(8), 1, factors)

    def test_twiddles_on_the_host(self):
        with pytest.raises(TypeError, match="to_device"):
            ng.circle.fft_layer(words(8).device, 1, reference.circle.twiddles(3, 1))

    def test_read_only_values(self):
        x = words(8)
        with pytest.raises(ValueError, match="read-only"):
            ng.circle.fft_layer(x.described(readonly=True), 1, words(2).device)
        x.assert_untouched()


def with_words(layout, placed):
    """Residues, but for the given words at the given indices."""
    host = residues()(layout.shape)
    for index, word in placed.items():
        host[index] = word
    return mirror(layout, host.view(layout.dtype))


def naming(word, index):
    return rf"\b{word}\b.*{re.escape(str(index))}"


class TestCheck:
    @pytest.mark.parametrize("name", [*TRANSFORMS, "eval_at_point"])
    @pytest.mark.parametrize("dtype", WORD_DTYPES)
    @pytest.mark.parametrize("word", [P + 1, 2 * P, 2 * P + 1])
    def test_names_the_word_and_its_index(self, name, dtype, word):
        x = with_words(Layout((2, 3, 8), dtype), {(0, 0, 1): P, (1, 2, 5): word})
        out, pattern = words(2, 3, RESULT_LENGTHS[name]), naming(word, (1, 2, 5))
        assert_refused(ValueError, pattern, name, x, *ARGUMENTS[name], out=out, check=True)

    @pytest.mark.parametrize("order", ORDERS)
    @pytest.mark.parametrize(
        "options", [{}, {"order": (1, 0)}, {"steps": (-1, -2)}, {"offset": 4}], ids=str
    )
    def test_the_first_is_in_c_order_whatever_the_layout(self, options, order):
        placed = {(1, 9000): P + 5, (1, 9001): P + 9, (1, -1): P + 1, (2, 0): P + 2}
        x = with_words(Layout((3, 2**LONG), "uint32", **options), placed)
        pattern = naming(P + 5, (1, 9000))
        assert_refused(ValueError, pattern, "interpolate", x, out=x, order=order, check=True)

    @pytest.mark.parametrize("index", [0, 2**LONG - 1])
    def test_the_ends_of_a_column(self, index):
        x = with_words(Layout((2**LONG,), "uint32"), {index: P + 1})
        assert_refused(ValueError, naming(P + 1, (index,)), "evaluate", x, check=True)

    def test_a_broadcast_word(self):
        x = mirror(Layout((3, 8), "uint32", steps=(1, 0)), np.uint32([[1], [P + 1], [P + 2]]))
        assert_refused(ValueError, naming(P + 1, (1, 0)), "evaluate", x, check=True)

    def test_the_coefficients_stay_unwritten(self):
        x, kept = with_words(Layout((2, 8), "uint32"), {(1, 7): P + 1}), words(2, 8)
        assert_refused(ValueError, "above P", "lde", x, 1, coefficients_out=kept, check=True)

    @pytest.mark.parametrize("name", [*TRANSFORMS, "eval_at_point"])
    def test_arguments_are_refused_before_any_launch(self, name, monkeypatch):
        x, odd = (with_words(Layout((2, n), "uint32"), {(0, 0): P + 1}) for n in (8, 6))
        given, out = ARGUMENTS[name], words(2, RESULT_LENGTHS[name])

        def refuses(error, pattern, *arguments, **options):
            for check in True, False:
                assert_refused(error, pattern, name, *arguments, check=check, **options)

        monkeypatch.setattr("numbagpu.circle.operands.check_words", None)
        monkeypatch.setattr("numbagpu.circle.sampling.launch", None)
        refuses(ValueError, "power of two", odd, *given)
        refuses(ValueError, "no axes", words(), *given)
        refuses(TypeError, "uint32 or int32", words(8, dtype="int64"), *given)
        refuses(ValueError, "out has shape", x, *given, out=odd)
        refuses(TypeError, "out has dtype", x, *given, out=words(2, 8, dtype="int64"))
        if name in ("evaluate", "lde"):
            refuses(ValueError, "negative", x, -1)
            refuses(ValueError, "at most 27", x, 28)
        if name == "lde":
            refuses(ValueError, "coefficients_out has shape", x, 1, coefficients_out=odd)
            refuses(ValueError, "overlaps out", x, 0, out=x, coefficients_out=x)
        with pytest.raises(ValueError, match="read-only"):
            getattr(ng.circle, name)(x.device, *given, out=out.described(True), check=True)

    def test_a_refusal_leaves_no_trace_in_the_next_call(self):
        layout = Layout((2, 2**SMALL), "uint32")
        x = with_words(layout, {(0, 3): P + 1})
        assert_refused(ValueError, "above P", "evaluate", x, check=True)
        good = with_words(layout, {})
        result = ng.to_host(ng.circle.evaluate(good.device, check=True))
        assert_identical(result, reference.circle.evaluate(good.host))
