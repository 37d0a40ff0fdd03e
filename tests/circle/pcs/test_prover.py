"""The device's prover and trees against the reference, on any layout, and what both refuse."""

import copy
import hashlib
import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda, types

import numbagpu as ng
from numbagpu.circle import P, blake2s, pcs
from numbagpu.circle.pcs import fri, gathering, grinding, hashing, quotients, trees
from numbagpu.jit import compiler
from tests.circle.pcs.test_vectors import on_both

QUICK = pcs.Config(n_queries=4, pow_bits=3)
Z = pcs.Channel().draw_point()


def words(shape, seed=0):
    """Any 32 bits, with the words round P among them."""
    rng = np.random.default_rng(seed)
    special = rng.choice(np.uint32([0, P - 1, P, P + 1, 2 * P, 2**32 - 1]), shape)
    return np.where(rng.random(shape) < 0.3, special, rng.integers(2**32, size=shape, dtype="u4"))


LAYOUTS = [
    lambda x: x[..., : x.shape[-1] // 2],
    lambda x: x[..., 1 : 1 + x.shape[-1] // 2],
    lambda x: x[..., ::-2],
    lambda x: x.view("int32")[::-1][..., x.shape[-1] // 2 :],
]


@st.composite
def arrays(draw, log_sizes):
    """Each is a host array of twice the length, and the view to take of it."""
    batches = st.sampled_from([(), (0,), (1,), (3,), (16,), (19,)])
    shapes = draw(st.lists(st.tuples(batches, st.sampled_from(log_sizes)), max_size=4))
    return [
        (words((*batch, 2 << n), draw(st.integers(0, 99))), draw(st.sampled_from(LAYOUTS)))
        for batch, n in shapes
    ]


def placed(library, columns):
    return [view(library.to_device(host)) for host, view in columns]


@given(arrays([1, 2, 5, 9]), st.integers(0, 2), st.data())
def test_trees_are_the_references(columns, extra, data):
    reference = ng.reference.circle.pcs.MerkleTree
    least = reference(placed(ng.reference, columns)).height
    height = least + extra if least else None
    ours, theirs = (
        pcs.MerkleTree(placed(ng, columns), height),
        reference(placed(ng.reference, columns), height),
    )
    positions = data.draw(st.lists(st.integers(0, (1 << ours.height) - 1), max_size=5))
    (values, witness), expected = ours.open(positions), theirs.open(positions)
    assert (ours.root, values.tolist(), witness) == (theirs.root, expected[0].tolist(), expected[1])


@settings(max_examples=15)
@given(st.data(), st.integers(0, 2), st.integers(1, 3), st.booleans())
def test_proofs_are_the_references(data, last, step, are_coefficients):
    config = pcs.Config(1, 5, 3, last, step, lifting_log_size=7)
    given = [[*data.draw(arrays([1, 2, 5])), (words((8,)), LAYOUTS[0])] for _ in range(2)]
    provers = [x.circle.pcs.Prover(config, pcs.Channel()) for x in (ng, ng.reference)]
    verifier, points = pcs.Verifier(config, pcs.Channel()), []
    choices = st.lists(st.sampled_from([pcs.shift(Z, k, 6) for k in (0, -1, 16)]), max_size=3)
    for tree in given:
        for prover, library in zip(provers, (ng, ng.reference), strict=True):
            root = prover.commit(placed(library, tree), are_coefficients)
        for ours, theirs in zip(*(prover.extensions[-1] for prover in provers), strict=True):
            np.testing.assert_array_equal(ng.to_host(ours), theirs, strict=True)
        columns = [x for array in placed(ng.reference, tree) for x in np.atleast_2d(array)]
        verifier.commit(root, [len(x).bit_length() - 1 for x in columns])
        points.append([data.draw(choices) for _ in columns])
    ours, theirs = (prover.prove(points) for prover in provers)
    assert ours == theirs
    verifier.verify(points, ours)
    assert len({side.channel.digest for side in (*provers, verifier)}) == 1


def test_the_largest_products_do_not_overflow():
    source, weights = (ng.full(shape, P - 1, dtype="uint32") for shape in ((48, 2), (48, 4)))
    target, stream = ng.zeros((4, 2), "uint32"), source._stream
    addresses = source._address, weights._address, 48, target._address
    with quotients.queueing(stream, (source, weights), (target,)):
        quotients._launch(quotients.combinations, stream, 1, *addresses, 1, 1)
    assert (ng.to_host(target) == 48).all()


@on_both
def test_the_columns_may_be_reused_after_a_commitment(library):
    proofs = []
    for are_coefficients in False, True:
        for is_spoilt in False, True:
            prover = library.circle.pcs.Prover(QUICK, pcs.Channel())
            prover.commit(x := library.to_device(words((3, 32))), are_coefficients)
            x[...] = 0 if is_spoilt else x
            proofs.append(prover.prove([[[Z]] * 3]))
    assert prover.extensions[0].shape == (3, 64)
    assert proofs[0] == proofs[1] != proofs[2] == proofs[3]


def test_each_call_may_have_its_own_stream(new_stream):
    first, second, third = (new_stream(blocking=False) for _ in range(3))
    host, proofs = words((3, 32)), []
    for library in ng.reference, ng, ng:
        prover, x = library.circle.pcs.Prover(QUICK, pcs.Channel()), library.zeros((3, 32), "u4")
        library.copy(library.to_device(host), out=x, stream=first)
        prover.commit(x, stream=second)
        proofs.append(prover.prove([[[Z]] * 3], stream=third))
    assert proofs[0] == proofs[1] == proofs[2]


@on_both
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_what_holds_addresses_is_not_duplicated(library, duplicate):
    prover, x = library.circle.pcs.Prover(QUICK, pcs.Channel()), library.zeros((3, 32), "u4")
    prover.commit(x)
    for each in prover, library.circle.pcs.MerkleTree(x):
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            duplicate(each)


@pytest.mark.usefixtures("prompt_release")
def test_a_tree_keeps_the_extensions_that_the_caller_drops():
    proofs = []
    for library in ng.reference, ng:
        prover = library.circle.pcs.Prover(QUICK, pcs.Channel())
        prover.commit([library.to_device(words((3, 32)))])
        prover.extensions[0].clear()
        _in_their_place = [library.zeros((3, 64), "u4") for _ in range(8)]
        proofs.append(prover.prove([[[Z]] * 3]))
    assert proofs[0] == proofs[1]


def test_the_openings_are_gathered_on_the_proofs_stream(new_stream, monkeypatch):
    prover, used = pcs.Prover(QUICK, pcs.Channel()), []
    first, second = new_stream(), new_stream()
    prover.commit(ng.to_device(words((1, 32))), stream=first)
    monkeypatch.setattr(trees, "fetch", lambda *x: used.append(x[1]) or gathering.fetch(*x))
    prover.prove([[[Z]]], stream=second)
    assert [stream.handle for stream in used] == [ng.raw_stream(second)]


@pytest.mark.usefixtures("prompt_release")
def test_a_prover_that_is_dropped_frees_its_memory():
    def prove():
        prover = pcs.Prover(QUICK, pcs.Channel())
        prover.commit(ng.to_device(words((3, 32))))
        return prover.prove([[[Z]] * 3])

    expected, before = prove(), ng.memory.stats().in_use
    assert prove() == expected and ng.memory.stats().in_use == before


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_other_libraries_arrays(name):
    library, host = pytest.importorskip(name), words((5, 32)).view("int32")
    theirs = library.asarray(host, **({"device": "cuda"} if name == "torch" else {}))
    provers = [x.circle.pcs.Prover(QUICK, pcs.Channel()) for x in (ng, ng.reference)]
    for prover, x in zip(provers, (theirs, host), strict=True):
        prover.commit([x, x[0, :4]])
        prover.commit(x, True)
    assert len({x.prove([[[Z]] * 6, [[Z]] * 5]).to_json() for x in provers}) == 1
    assert pcs.MerkleTree(theirs).root == ng.reference.circle.pcs.MerkleTree(host).root


@on_both
@pytest.mark.parametrize(
    ("shape", "dtype", "config", "error", "message"),
    [
        ((2, 12), "u4", {}, ValueError, "not a power of two; pad the last axis to 16"),
        ((2, 1), "u4", {}, ValueError, "pad the last axis to 2"),
        ((2, 2, 4), "u4", {}, ValueError, "reshape it"),
        ((2, 4), "i8", {}, TypeError, "uint32 or int32"),
        ((2, 16), "u4", {"lifting_log_size": 4}, ValueError, "a column needs 5"),
        ((0, 16), "u4", {"lifting_log_size": 5}, ValueError, "no columns"),
        ((1, 4), "u4", {"lifting_log_size": 4, "fold_step": 4}, ValueError, "too few for FRI"),
        ((1, 1 << 15), "u4", {"log_blowup": 16}, ValueError, "lower log_blowup"),
    ],
)
def test_bad_columns_mix_nothing(library, shape, dtype, config, error, message):
    prover = library.circle.pcs.Prover(pcs.Config(**config), pcs.Channel())
    with pytest.raises(error, match=message):
        prover.commit(library.zeros(shape, dtype))
    assert (prover.channel.digest, prover.extensions) == (bytes(32), [])


@pytest.mark.emulated
def test_columns_of_a_second_device_mix_nothing(emulator):
    prover = pcs.Prover(QUICK, pcs.Channel())
    prover.commit(ng.to_device(words((1, 32))))
    with emulator.device(1):
        x, before = ng.to_device(words((1, 32))), prover.channel.digest
    with pytest.raises(ValueError, match="different devices"):
        prover.commit(x)
    assert prover.channel.digest == before


def test_a_stream_is_not_taken_for_the_flag(new_stream):
    with pytest.raises(TypeError, match="stream="):
        pcs.Prover(QUICK, pcs.Channel()).commit(ng.zeros(4, "u4"), new_stream())


def test_columns_in_the_wrong_memory():
    with pytest.raises(TypeError, match="to_device"):
        pcs.Prover(QUICK, pcs.Channel()).commit(words((2, 4)))
    with pytest.raises(TypeError, match="to_host"):
        ng.reference.circle.pcs.MerkleTree([ng.zeros(4, "u4")])


@on_both
@pytest.mark.parametrize(
    ("lengths", "points", "error", "message"),
    [
        ([], [], ValueError, "must have a column"),
        ([32, 0], [[[]], []], ValueError, "must have a column"),
        ([2], [[[Z]]], ValueError, "too few for FRI"),
        ([32], [[[Z]]] * 2, ValueError, "points has length 2; pass a list of 1 lists"),
        ([32], [[[Z], [Z]]], ValueError, r"points\[0\] has length 2"),
        ([32], [[Z]], ValueError, r"points\[0\]\[0\]\[0\] has length 4"),
        ([32], [[None]], TypeError, "must be a list of points"),
        ([32], [[[(Z[0], Z[0])]]], ValueError, "not on the circle"),
        ([32], [[[((1, 0, 0, 0), (0, 0, 0, 0))]]], ValueError, "lies in CM31"),
        ([32], [[[((1.0, 0, 0, 0), Z[1])]]], TypeError, "must be an integer"),
        ([32], [[[((-1, 0, 0, 0), Z[1])]]], ValueError, "pass a number from 0"),
        ([32, 4], [[[Z]], [[Z]]], ValueError, "longer than those of the last tree"),
    ],
)
def test_bad_points_mix_nothing(library, lengths, points, error, message):
    prover = library.circle.pcs.Prover(pcs.Config(log_last_layer=1), pcs.Channel())
    for n in lengths:
        prover.commit([library.zeros(n, "u4")] if n else [])
    before = vars(prover.channel).copy()
    with pytest.raises(error, match=message):
        prover.prove(points)
    assert vars(prover.channel) == before


def test_only_the_first_tree_may_have_another_height():
    verifier = pcs.Verifier(QUICK, pcs.Channel())
    for log_sizes in [9], [4], []:
        verifier.commit(bytes(32), log_sizes)
    with pytest.raises(ValueError, match="only the first may differ"):
        verifier.commit(bytes(32), [5])


def test_an_interrupted_proof_can_be_made_again(monkeypatch):
    provers = [pcs.Prover(QUICK, pcs.Channel()) for _ in range(2)]
    for prover in provers:
        prover.commit(ng.to_device(words((1, 32))))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(grinding, "grind", lambda *_: 1 / 0)
        provers[0].prove([[[Z]]])
    assert provers[0].prove([[[Z]]]) == provers[1].prove([[[Z]]])


def test_a_capture_refuses_them():
    prover, x = pcs.Prover(QUICK, pcs.Channel()), ng.to_device(words((1, 32)))
    with ng.Graph(), pytest.raises(ng.CaptureError):
        prover.commit(x)
    assert prover.channel.digest == bytes(32)


@pytest.mark.parametrize(
    "option",
    [
        *({"log_blowup": n} for n in (0, 17)),
        *({"n_queries": n} for n in (0, 65537)),
        *({"pow_bits": n} for n in (-1, 33)),
        {"log_last_layer": 11},
        {"fold_step": 0},
        {"lifting_log_size": 31},
    ],
    ids=str,
)
def test_configs_out_of_range(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is .*; pass a number from"):
        pcs.Config(**option)


def test_the_default_config_is_the_secure_one():
    assert pcs.Config() == pcs.Config(np.int64(1), 70, 26, 0, 1, None)


@pytest.mark.parametrize(
    ("call", "argument", "error"),
    [
        ("mix_words", [1, 2**32], ValueError),
        ("mix_words", 1, TypeError),
        ("mix_u64", -1, ValueError),
        ("mix_elements", [(1, 2, 3, 4), (1, 2, 3)], ValueError),
        ("mix_elements", [(1, 2, 3, P + 1)], ValueError),
        ("mix_root", bytes(31), ValueError),
        ("mix_root", 32, TypeError),
        ("mix_config", None, TypeError),
    ],
)
def test_the_channel_mixes_nothing_of_a_bad_argument(call, argument, error):
    channel = pcs.Channel()
    with pytest.raises(error):
        getattr(channel, call)(argument)
    assert channel.digest == bytes(32)


def test_pickles_name_only_public_paths():
    prover = ng.reference.circle.pcs.Prover(QUICK, pcs.Channel())
    prover.commit(words((1, 32)))
    proof = prover.prove([[[Z]]])
    data = pickle.dumps((proof, prover.channel, pcs.VerificationError("x"), pcs.shift))
    assert b"numbagpu.core" not in data and pickle.loads(data)[0] == proof


@cuda.jit
def hash_message(blocks, length, out):
    state = cuda.local.array(8, types.uint32)
    blake2s.initialize(state)
    for k in range(len(blocks)):
        blake2s.compress(state, blocks[k], min(64 * k + 64, length), k == len(blocks) - 1)
    for k in range(8):
        out[k] = state[k]


@given(
    st.sampled_from([0, 1, 63, 64, 65, 128, 200]).flatmap(
        lambda n: st.binary(min_size=n, max_size=n)
    )
)
def test_the_compression_in_a_users_kernel(message):
    filled = message.ljust(max(64, len(message) + -len(message) % 64), b"\0")
    blocks, out = ng.to_device(np.frombuffer(filled, "u4").reshape(-1, 16)), ng.empty(8, "u4")
    ng.launch(hash_message, 1, 1, blocks, len(message), out)
    assert ng.to_host(out).tobytes() == hashlib.blake2s(message).digest()


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("make", "form", "bounds"),
    [
        (hashing.leaves, (False,), (128, 8)),
        (hashing.subtrees, (), 256),
        (quotients.combinations, (), 128),
        (quotients.divisions, (), 128),
        (fri.challenges, (), 1),
        (fri.folds, (), 256),
        (grinding.search, (), 256),
        (gathering.gather, (), 256),
    ],
)
def test_kernels_stay_in_registers(make, form, bounds):
    from tests.jit.test_machine_code import stack_bytes

    function = make(*form)
    parameters = (types.int64,) * len(inspect.signature(function).parameters)
    for cc in (8, 0), (9, 0):
        ptx = compiler.compile_ptx(function, parameters, cc, bounds)
        assert stack_bytes(compiler.assemble(ptx, cc)) == 0 and ".f64" not in ptx
