"""What stwo 2.2.0 gives for the commitment scheme, and the recipes for its inputs."""

import hashlib
import json

import numpy as np
import pytest

import bench
from numbagpu.circle import pcs
from tests.circle.vectors import input_of
from tests.helpers import on_gpu

DATA = bench.DATA / "circle_pcs"
CASES = json.loads((DATA / "vectors.json").read_text())["cases"] if DATA.is_dir() else []


def cases(op, is_quick=lambda case: True):
    """Those that are not quick enough for the host are left to the GPU."""
    found = [case for case in CASES if case["op"] == op]
    marked = [case if is_quick(case) else on_gpu(case) for case in found]
    return pytest.mark.parametrize("case", marked, ids=range(len(found)))


def column_of(recipe):
    if recipe["input"] == "count":
        return recipe["seed"] + np.arange(2 ** recipe["log_n"], dtype=np.uint32)
    return input_of(recipe)


def elements_of(case):
    """As four rows."""
    return input_of(case | {"log_n": case["log_n"] + 2}).reshape(4, -1)


def sha256(data):
    return hashlib.sha256(
        data if type(data) is bytes else np.array(data, "<u4").tobytes()
    ).hexdigest()


def config_of(fri_config, pow_bits=0, lifting_log_size=None):
    names = "log_blowup_factor", "log_last_layer_degree_bound", "n_queries", "fold_step"
    blowup, last, queries, step = (fri_config[name] for name in names)
    return pcs.Config(blowup, queries, pow_bits, last, step, lifting_log_size)


def log_size(case):
    columns = case.get("columns") or [x for tree in case.get("trees", ()) for x in tree]
    lifting = case.get("config", {}).get("lifting_log_size") or case.get("height", 0)
    return max([case.get("log_n", 0), lifting, *(x["log_n"] for x in columns)])


def points_of(trees, z, config):
    log_n = max(x["log_n"] for x in trees[-1])
    log_n = config.lifting_log_size - config.log_blowup if config.lifting_log_size else log_n
    return [[[pcs.shift(z, k, log_n) for k in x["offsets"]] for x in tree] for tree in trees]


def started(kind, config):
    channel = pcs.Channel()
    channel.mix_config(config)
    return kind(config, channel)


def verify(config, trees, roots, proof):
    verifier = started(pcs.Verifier, config)
    for root, tree in zip(roots, trees, strict=False):
        verifier.commit(root, [x["log_n"] for x in tree])
    verifier.verify(points_of(trees, verifier.channel.draw_point(), config), proof)
    return verifier.channel


def prove(ng, config, trees):
    prover = started(ng.circle.pcs.Prover, config)
    for tree in trees:
        prover.commit([ng.to_device(column_of(x)) for x in tree])
    return prover.prove(points_of(trees, prover.channel.draw_point(), config)), prover.channel
