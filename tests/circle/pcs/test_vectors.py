"""Every case that stwo computed, byte for byte, on the device and in the reference."""

import json

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.circle import pcs
from numbagpu.circle.pcs import fri as device_fri
from numbagpu.circle.pcs import grinding, quotients
from numbagpu.core.pcs import fri, qm31, shapes
from numbagpu.core.pcs.channel import is_valid_nonce, nonce_of, work_seed
from numbagpu.core.pcs.quotients import fractions_of, quotient_at
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from tests.circle.pcs.vectors import (
    CASES,
    cases,
    column_of,
    config_of,
    elements_of,
    log_size,
    points_of,
    prove,
    sha256,
    verify,
)

on_both = pytest.mark.parametrize("library", [ng, ng.reference], ids=["device", "reference"])


def is_quick(case):
    return log_size(case) <= 11 and case.get("config", case).get("pow_bits", 0) <= 16


def skip_if_slow(library, case):
    if library is ng.reference and not is_quick(case):
        pytest.skip("the reference would take minutes")


def as_lists(value):
    return json.loads(json.dumps(value))


@cases("channel")
def test_channel(case):
    channel = pcs.Channel()
    for step in case["steps"]:
        call, given = step["call"], step.get("arg")
        convert = {"mix_root": bytes.fromhex, "mix_config": lambda x: config_of(**x)}.get(call)
        arguments = [] if given is None else [convert(given) if convert else given]
        result = getattr(channel, call)(*(given[::-1] if call == "draw_queries" else arguments))
        assert (as_lists(result) if "result" in step else channel.digest.hex()) == step.get(
            "result", step.get("digest")
        )


@cases("grind", is_quick)
def test_grinding(case):
    seed, bits = work_seed(bytes.fromhex(case["digest"]), case["pow_bits"]), case["pow_bits"]
    assert nonce_of(grinding.grind(seed, bits, choose_stream(None, None))) == case["nonce"]
    assert is_valid_nonce(seed, case["smallest_nonce"], bits)


@on_both
@cases("merkle", is_quick)
def test_trees(case, library):
    skip_if_slow(library, case)
    columns = [*map(column_of, case["columns"])]
    if case["packed"]:
        columns = [*np.stack(columns, 1).reshape(-1, 16).T]
    if case["packed"] and not case["height"]:  # Only FRI has a tree of one leaf.
        columns = [np.tile(x, 2) for x in columns]
        _, (leaf,) = library.circle.pcs.MerkleTree([*map(library.to_device, columns)]).open([0])
        assert leaf.hex() == case["root"]
        return
    tree = library.circle.pcs.MerkleTree([*map(library.to_device, columns)], case["height"])
    values, witness = tree.open(case["positions"])
    assert tree.root.hex() == case["root"]
    assert sha256(values) == case["values_sha256"]
    assert sha256(b"".join(witness)) == case["witness_sha256"]
    if case["positions"]:
        sizes, opening = [len(x).bit_length() - 1 for x in columns], (values, witness)
        pcs.verify_opening(tree.root, sizes, case["positions"], *opening, height=case["height"])


def plan_folds(builder, form):
    height, log_size, count = form
    elements, betas = builder.inputs
    for k in range(count):
        shape = (1 << log_size - k - 1, 4)
        target = (builder.result if k == count - 1 else builder.temporary)(shape, elements.dtype)
        device_fri.add_fold(
            builder, elements, betas.narrow(0, k, k + 1), target, height, log_size - k
        )
        elements = target


@cases("fold", is_quick)
def test_folds(case):
    log_n, count, is_line = case["log_n"], case["folds"], case["domain"] == "line"
    host, betas = elements_of(case).astype(np.int64), [tuple(case["beta"])]
    for k in range(count):
        twiddles = ng.reference.circle.twiddles(log_n + is_line, is_line + k, inverse=True)
        host = fri.fold(host, twiddles, betas[-1])
        betas.append(qm31.multiply(betas[-1], betas[-1]))
    operands = [
        ng.to_device(np.array(x, np.uint32, order="C")) for x in (elements_of(case).T, betas)
    ]
    device = run(plan_folds, (log_n + is_line, log_n, count), operands, None, None)
    assert sha256(host) == sha256(ng.to_host(device).T) == case["sha256"]


@cases("quotient", is_quick)
def test_quotients(case):
    height, blowup = case["height"], case["log_blowup"]
    config = pcs.Config(blowup, lifting_log_size=height)
    prover = pcs.Prover(config, pcs.Channel())
    prover.commit([ng.to_device(column_of(x)) for x in case["columns"]])
    points = points_of([case["columns"]], case["point"], config)
    sampling = shapes.sampling_of(config, [prover._trees[0]._shape], points)
    samples = prover._sample(sampling, None)
    assert sha256(samples) == case["samples_sha256"]

    fractions = fractions_of(sampling, samples, tuple(case["alpha"]))
    device = quotients.quotient(fractions, prover._stacks(), height, blowup, prover._stream(None))
    assert sha256(ng.to_host(device).T) == case["sha256"]
    words, _ = prover._trees[0].open([0, 1])
    x, y = ng.to_host(ng.circle.domain(height))[:, :2].astype(np.int64)
    assert quotient_at(fractions, words.__getitem__, x, y).T.tolist() == case["head"]


@on_both
@cases("fri", is_quick)
def test_fri(case, library):
    skip_if_slow(library, case)
    config, channel = config_of(case["config"]), pcs.Channel()
    height = case["log_n"] + config.log_blowup
    first, layers = (
        ng.reference.circle.lde(elements_of(case), config.log_blowup),
        fri.layers_of(config, height),
    )
    count, prover = 1 << config.log_last_layer, library.circle.pcs.Prover(config, channel)
    prover._trees.append(library.circle.pcs.MerkleTree([]))
    if library is ng:
        rows, stream = ng.to_device(first.T.copy()), choose_stream(None, None)
        digest = ng.to_device(np.frombuffer(channel.digest, "uint32"))
        committed = device_fri.Layers(rows, layers, digest, count, stream)
    else:
        committed = library.circle.pcs._Layers(first.astype(np.int64), layers, pcs.Channel(), count)
    assert [root.hex() for root in committed.roots] == case["fri_roots"]
    for root in committed.roots:
        channel.mix_root(root)
    last = fri.last_coefficients(committed.last.T, config.log_last_layer + config.log_blowup)
    channel.mix_elements(last)
    queries = np.unique(channel.draw_queries(config.n_queries, height))
    proof = pcs.Proof(
        config, [], [], [], [], 0, prover._open(queries, layers, committed, None)[2], last
    )
    text = proof.to_json().partition('"fri_proof":')[2][:-1]
    assert sha256(text.encode()) == case["text_sha256"]


@on_both
@cases("proof", is_quick)
def test_proofs(case, library):
    skip_if_slow(library, case)
    config = config_of(**case["config"])
    proof, channel = prove(library, config, case["trees"])
    assert [root.hex() for root in proof.commitments] == case["roots"]
    assert [layer.commitment.hex() for layer in proof.fri_layers] == case["fri_roots"]
    assert sha256(proof.to_json().encode()) == case["text_sha256"]
    assert pcs.Proof.from_json(proof.to_json()) == proof
    checked = verify(config, case["trees"], proof.commitments, proof)
    assert channel.digest.hex() == checked.digest.hex() == case["digest"]


def edited(proof, edits):
    data = as_lists(proof)
    for edit in edits:
        *path, last = edit["at"]
        parent = data
        for key in path:
            parent = parent[key]
        if edit["do"] == "set":
            parent[last] = edit["value"]
        elif edit["do"] == "append":
            parent[last].append(edit["value"])
        else:
            del parent[last]
    return json.dumps(data)


@cases("verify")
def test_verdicts(case):
    (base,) = (x for x in CASES if x["op"] == "proof" and x["name"] == case["base"])

    def check():
        proof = pcs.Proof.from_json(edited(base["proof"], case["edits"]))
        roots = proof.commitments + [*map(bytes.fromhex, base["roots"])][len(proof.commitments) :]
        verify(config_of(**base["config"]), base["trees"], roots, proof)

    if case["accept"]:
        check()
    else:
        with pytest.raises(pcs.VerificationError):
            check()
