"""What a first decode compiles: each function once, and nothing that it does not need."""

import collections
import pickle

import pytest

import numbagpu as ng
from numbagpu.cli import sample_streams
from numbagpu.htj2k.pipeline.compiling import jobs_for
from numbagpu.jit import host
from numbagpu.jit.cache import helpers, jobs
from numbagpu.runtime.devices import current_device
from tests.test_imports import run

# Any other must have one signature. A cast where it is called ends a new duplicate.
FOR_SEVERAL_TYPES = {"_copy": 3, "pair_count": 2}
FOR_SEVERAL_TYPES |= dict.fromkeys(("bits_at", "joined", "_if_significant"), 2)
FOR_SEVERAL_TYPES |= dict.fromkeys(("bytes_down_from", "_context_from_above", "covering"), 2)
FOR_SEVERAL_TYPES |= dict.fromkeys(("to_colours", "to_integer"), 2)


@pytest.fixture(scope="module")
def programs():
    ng.htj2k.decode(sample_streams.LOSSLESS, device="cpu")
    return {job.name: pickle.loads(jobs.fetch(job)) for job in jobs_for(None).needed}


def test_a_function_has_one_instance(programs):
    for program in programs.values():
        counts = collections.Counter(name.rpartition(".")[2] for name in program.callees)
        assert {k: n for k, n in counts.items() if n > FOR_SEVERAL_TYPES.get(k, 1)} == {}


@pytest.mark.parametrize(
    ("name", "owners"),
    [
        ("markers._read_coding", ["read_segments"]),
        ("packets.read_packet", ["read_packets"]),
        ("quads.decode_pair", ["_decode_quads"]),
        ("refinement.decode_refinements", []),
        ("magnitudes.refined_samples", []),
        ("tile_parts._join_packed", []),
        ("contributions._add_link", []),
        ("mq.decide", []),
    ],
)
def test_large_functions_are_in_one_piece_and_rare_ones_in_none(name, owners, programs):
    found = [k for k, each in programs.items() if any(c.endswith(name) for c in each.callees)]
    assert found == owners


@pytest.mark.unsanitized
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_list_of_jobs_is_what_a_decode_uses(device, request):
    """A job with a wrong signature would be compiled for nothing, and then again."""
    is_emulated = device == "gpu" and not request.config.getoption("--gpu")
    if device == "gpu":
        request.getfixturevalue("_back_end")
    script = f"""
import sys
if {is_emulated}:
    from tests.emulator import install
    install()
import numbagpu as ng
from numbagpu.cli import sample_streams
from numbagpu.htj2k.pipeline.compiling import jobs_for
from numbagpu.jit.cache import jobs

used, fetch = {{}}, jobs.fetch
jobs.fetch = lambda job: used.update({{job.key(): job}}) or fetch(job)
ng.htj2k.decode(sample_streams.LOSSLESS, device={device!r})
target = None
if {device == "gpu"}:
    from numbagpu.runtime.devices import current_device
    target = current_device()
else:
    assert "numba.cuda" not in sys.modules
needed, likely, _ = jobs_for(target)
listed = {{job.key(): job for job in (*needed, likely[0])}}
print([(used | listed)[key][:2] for key in used.keys() ^ listed.keys()])
"""
    assert run(script) == "[]\n"


@pytest.mark.unsanitized
def test_a_helper_makes_the_same_kernel_without_a_device(monkeypatch):
    job = jobs_for(current_device()).likely[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with helpers.Helpers([job.key, job.build], 1) as team:
        (_, key), (_, code) = team.results()
    assert key == job.key()
    assert b"synthesise" in code.partition(b"\0")[0]


@host.compiled_on_demand
def halve(number: int) -> int:
    if number & 1:
        raise ValueError("it is odd")
    return number >> 1


@host.host_function
def halve_if_large(number: int) -> int:
    return halve(number) if number > 9 else number


def test_a_function_on_demand_is_linked_once_it_is_met():
    assert halve_if_large(3) == 3
    with pytest.raises(host.NotLinked) as missing:
        halve_if_large(10)
    missing.value.link()
    assert halve_if_large(10) == 5
    with pytest.raises(ValueError, match="it is odd"):
        halve_if_large(11)
