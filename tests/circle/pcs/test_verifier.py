"""Damaged proofs, and text that is no proof."""

import copy
import dataclasses
import functools
import json
import operator
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.circle import P, pcs
from tests.circle.pcs.vectors import prove, verify


def columns(*recipes):
    return [{"log_n": n, "input": "random", "seed": 99 * n, "offsets": k} for n, k in recipes]


TREES = [columns((3, [0]), (2, [])), [], columns((6, [0]), (4, [-1, 0]), (6, [0, 1, 2]))]
# With so much work, a change that only moves the transcript cannot pass by luck.
CONFIGS = [pcs.Config(1, 6, 10, 1, 1), pcs.Config(2, 5, 10, 0, 4)]


@functools.cache
def honest(config):
    return prove(ng.reference, config, TREES)[0]


def check(config, proof):
    verify(
        config,
        TREES,
        [*proof.commitments, *honest(config).commitments[len(proof.commitments) :]],
        proof,
    )


def paths(data, path=()):
    """Of every object, list and number."""
    keys = data if type(data) is dict else range(len(data)) if type(data) is list else ()
    return [path, *(each for key in keys for each in paths(data[key], (*path, key)))]


def field_of(path):
    return tuple(key for key in path if type(key) is str), len(path)


@functools.cache
def fields(config):
    found = {}
    for path in paths(json.loads(honest(config).to_json()))[1:]:
        found.setdefault(field_of(path), []).append(path)
    return found


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**64) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=5,
)


def variants(old):
    if type(old) is int:
        return st.sampled_from(
            [old + 1, old ^ 1, old - 1, old + P, old + 256, float(old), str(old)]
        )
    if type(old) is list:
        return st.sampled_from([old[1:], old[:-1], old[::-1], old + old[-1:], [*old, [0] * 32]])
    return st.sampled_from([{}, old | {"extra": 0}]) if old else st.just(7)


@pytest.mark.parametrize("config", CONFIGS, ids=["plain", "packed"])
@settings(max_examples=4)
@given(st.data())
def test_a_change_to_each_field_in_turn_is_refused(config, data):
    text = honest(config).to_json()
    check(config, pcs.Proof.from_json(text))
    for choices in fields(config).values():
        damaged, (*path, last) = json.loads(text), data.draw(st.sampled_from(choices))
        parent = functools.reduce(operator.getitem, path, damaged)
        parent[last] = data.draw(variants(parent[last]) | JSON)
        if (changed := json.dumps(damaged, separators=(",", ":"))) != text:
            with pytest.raises(pcs.VerificationError):
                check(config, pcs.Proof.from_json(changed))


@settings(max_examples=200)
@given(st.data(), st.binary(max_size=4) | st.text('[]{}",:0-e.\\ ', max_size=4).map(str.encode))
def test_spliced_text_is_refused_or_means_the_same(data, junk):
    text = honest(CONFIGS[0]).to_json().encode()
    start = data.draw(st.integers(0, len(text)))
    try:
        proof = pcs.Proof.from_json(
            text[:start] + junk + text[start + data.draw(st.integers(0, 9)) :]
        )
        check(CONFIGS[0], proof)
    except pcs.VerificationError:
        return
    assert proof == honest(CONFIGS[0])


@given(JSON.map(json.dumps) | st.text() | st.binary())
def test_other_text_is_refused(text):
    with pytest.raises(pcs.VerificationError):
        pcs.Proof.from_json(text)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: " " * (1 + (16 << 20)), "pass max_bytes"),
        (lambda _: "[" * 10**6, "nested"),
        (lambda _: '["]",' * 10**5, "none of a proof's keys"),
        (lambda text: text.replace("[[[", "[[" + "[]," * 2**21 + "[", 1), "raise max_bytes"),
        (lambda _: "1" * 10**6, "digits"),
        (lambda text: text.replace('{"pow_bits"', '{"pow_bits":0,"pow_bits"'), "twice"),
        (lambda text: text.replace('"fold_step":1', '"fold_step":true'), "integer"),
    ],
)
def test_hostile_text(make, message):
    with pytest.raises(pcs.VerificationError, match=message):
        pcs.Proof.from_json(make(honest(CONFIGS[0]).to_json()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_proof_as_editors_save_it(encoding):
    proof = honest(CONFIGS[0])
    text = json.dumps(json.loads(proof.to_json()), indent="\t", sort_keys=True).replace(
        "\n", "\r\n"
    )
    assert (
        pcs.Proof.from_json(text.encode(encoding)) == pcs.Proof.from_json("\ufeff" + text) == proof
    )


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(pcs.Proof)])
@pytest.mark.parametrize("value", [None, [], [[]], "x", -1, [b""]], ids=repr)
def test_a_proof_changed_in_memory_is_refused(name, value):
    proof = honest(CONFIGS[0])
    with pytest.raises(pcs.VerificationError):
        verify(CONFIGS[0], TREES, proof.commitments, dataclasses.replace(proof, **{name: value}))


def test_the_parameters_come_from_the_caller():
    weak = dataclasses.replace(CONFIGS[0], n_queries=1)
    for proof in honest(weak), dataclasses.replace(honest(weak), config=CONFIGS[0]):
        with pytest.raises(pcs.VerificationError):
            check(CONFIGS[0], proof)


def test_a_refusal_leaves_the_verifier_as_it_was():
    prover = ng.reference.circle.pcs.Prover(CONFIGS[0], pcs.Channel())
    verifier = pcs.Verifier(CONFIGS[0], pcs.Channel())
    verifier.commit(prover.commit(np.arange(8, dtype="u4")), [3])
    damaged = copy.deepcopy(proof := prover.prove([[[]]]))
    damaged.queried_values[0][0][0] ^= 1
    with pytest.raises(pcs.VerificationError, match="tree 0"):
        verifier.verify([[[]]], damaged)
    verifier.verify([[[]]], proof)
    assert verifier.channel.digest == prover.channel.digest


def test_openings_of_a_tree_alone():
    tree = ng.reference.circle.pcs.MerkleTree([np.arange(8, dtype="u4"), np.uint32([5, 6])])
    values, witness = tree.open(positions := [6, 1, 6])
    pcs.verify_opening(tree.root, [3, 1], positions, values, witness)
    for opening in (
        (values + np.uint32([0, 0, 1]), witness),
        (values + P, witness),
        (values[:1], witness),
        (values, witness[::-1]),
        (values, [*witness, witness[0]]),
        (None, witness),
    ):
        with pytest.raises(pcs.VerificationError):
            pcs.verify_opening(tree.root, [3, 1], positions, *opening)
    with pytest.raises(ValueError, match="from 0 to 7"):
        tree.open([8])


@given(*[st.tuples(*[st.integers(0, P - 1)] * 4)] * 2)
def test_the_elements_form_a_field(a, b):
    assert pcs.subtract(pcs.add(a, b), np.uint32(b)) == a
    if any(b):
        assert pcs.multiply(pcs.multiply(a, b), pcs.inverse(b)) == a
    else:
        with pytest.raises(ZeroDivisionError):
            pcs.inverse(b)


WITHOUT_A_GPU = """
import pickle
import numbagpu.reference as ng

pcs = ng.circle.pcs
pickle.loads(pickle.dumps(pcs.VerificationError()))
config = pcs.Config(pow_bits=4)
prover, verifier = ng.circle.pcs.Prover(config, pcs.Channel()), pcs.Verifier(config, pcs.Channel())
verifier.commit(prover.commit(ng.arange(8, dtype="uint32")), [3])
points = [[[pcs.Channel().draw_point()]]]
verifier.verify(points, prover.prove(points))
"""


def test_neither_the_verifier_nor_the_reference_needs_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    subprocess.run([sys.executable, "-c", WITHOUT_A_GPU], check=True)
