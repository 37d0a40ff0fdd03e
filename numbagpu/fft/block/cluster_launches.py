"""Turns the filter of whole rows that are too long for one block into a launch on clusters."""

from __future__ import annotations

import numpy as np

from numbagpu.core.layout import DType, View
from numbagpu.fft.block.cluster_kernel import over_clusters
from numbagpu.fft.block.complex_fft import Team
from numbagpu.fft.block.launches import blocks_ahead, resident_blocks, row_loops, team_for
from numbagpu.fft.block.recipes import Work
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import PORTABLE_CLUSTER, Kernel, Launch

_LENGTHS = (32768, 65536, 131072)
# Two such blocks fit a multiprocessor, so one can compute while the other waits.
_TEAM_ITEMS = 8192


def team_in_cluster(n: int, dtype: DType, device: Device) -> Team | None:
    """The team of each block, if a cluster can filter rows of this length and dtype."""
    if not device.has_clusters or dtype != np.complex64 or n not in _LENGTHS:
        return None
    return team_for(max(_TEAM_ITEMS, n // PORTABLE_CLUSTER), False, dtype, device)


def launch_for(team: Team, source: View, response: View, target: View, device: Device) -> Launch:
    """The views have one shape, and the response has the bins of each team together."""
    n, work = target.shape[-1], Work("filter", team, True, response.dtype.kind == "f")
    teams, shared_bytes = n // team.n, team.shared_items * target.dtype.itemsize
    loops, response_loops = row_loops(source, response, target)
    resident = resident_blocks(work, team.threads, shared_bytes, device)
    form = (work, teams, len(loops), blocks_ahead(work, resident, device))
    kernel = Kernel(over_clusters, form, team.threads, shared_bytes, resident, cluster=teams)
    views, scalar = (source, response, target), np.array(1 / n, team.dtype).tobytes()
    return Launch(kernel, target.size // team.n, views, (loops, response_loops), scalar)
