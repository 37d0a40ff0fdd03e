"""A process's life around forks, which ``test_devices.py`` runs and reads the report of."""

import contextlib
import copy
import gc
import os
import pickle
import signal
import sys
import threading
import warnings

import numpy as np
from numba import cuda

import numbagpu as ng
from numbagpu.runtime import devices
from numbagpu.runtime.dispatch import plan_cache, stream_choice
from numbagpu.runtime.memory.device_memory import pool_of


@cuda.jit
def nothing(x):
    pass


def outcome(call):
    try:
        return call()
    except ng.NoDeviceError as error:
        return "refused" if "forked" in str(error) and "spawn" in str(error) else error


def fork():
    """0 in the child, which dies rather than hang; in the parent, the child's id."""
    sys.stdout.flush()
    with warnings.catch_warnings():  # About the other threads.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        signal.alarm(120)
    return child


def report_from_child(label, call):
    if not fork():
        print(f"{label}: {outcome(call)}", flush=True)
        os._exit(0)
    os.wait()


@contextlib.contextmanager
def held_by_another_thread(*locks):
    """As at a fork while that thread is in a call. The child finds them locked for ever."""
    taken, done = threading.Event(), threading.Event()

    def hold():
        with contextlib.ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            taken.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    taken.wait()
    yield
    done.set()
    thread.join()


def inheritance(back_end):
    """Calls that use all kinds of objects of the parent's, and those objects' ``close``."""
    stream, host = back_end.new_stream(), np.ones(8, "complex64")
    x, on_stream = ng.to_device(host), ng.to_device(host, stream=stream)
    on_stream.record_stream(int(stream))
    words, pinned = ng.to_device(np.ones(8, "uint32")), ng.pinned_empty(8, "complex64")
    plan, pickled = ng.fft.Plan(x.shape, x.dtype), pickle.dumps(x)
    y, graphed = plan.execute(x), ng.graphed(ng.fft.fft)
    with ng.Graph() as graph:
        plan.execute(x, out=y)
    graph.launch()
    ng.synchronize()
    routes = {
        "empty": lambda: ng.empty(1, "int8"),
        "empty on a stream": lambda: ng.empty(1, "int8", stream=stream),
        "zeros on a handle": lambda: ng.zeros(1, "int8", stream=int(stream)),
        "pinned_empty": lambda: ng.pinned_empty(1),
        "to_device": lambda: ng.to_device(host),
        "to_device with out": lambda: ng.to_device(pinned, out=x),
        "to_host": lambda: ng.to_host(x),
        "to_host with out": lambda: ng.to_host(on_stream, out=pinned),
        "item": lambda: x[0].item(),
        "a call already planned": lambda: ng.fft.fft(x),
        "a call on a stream": lambda: ng.copy(on_stream),
        "fill": lambda: ng.fill(x, 0),
        "einsum": lambda: ng.einsum("i,i", x, x),
        "circle": lambda: ng.circle.interpolate(words),
        "Plan": lambda: ng.fft.Plan(8, "complex64"),
        "Plan.execute": lambda: plan.execute(x, out=y),
        "Contraction": lambda: ng.Contraction("i,i", x, x),
        "synchronize": ng.synchronize,
        "synchronize a stream": lambda: ng.synchronize(stream),
        "launch": lambda: ng.launch(nothing, 1, 1, x),
        "launch without arrays": lambda: ng.launch(nothing, 1, 1, 0),
        "Graph": ng.Graph,
        "Graph.launch": graph.launch,
        "Graph.launch on a stream": lambda: graph.launch(stream),
        "Graph.update": lambda: graph.update().__enter__(),
        "graphed": lambda: graphed(x),
        "decode": lambda: ng.htj2k.decode(b""),
        "submit": lambda: ng.htj2k.submit([b""], device="cuda:0"),
        "array interface": lambda: x.__cuda_array_interface__,
        "DLPack": x.__dlpack__,
        "device_pointer": lambda: ng.device_pointer(x),
        "raw_stream": ng.raw_stream,
        "record_stream": lambda: x.record_stream(stream),
        "pickle": lambda: pickle.dumps(x),
        "unpickle": lambda: pickle.loads(pickled),
        "deepcopy": lambda: copy.deepcopy(x),
        "device_info": ng.device_info,
        "memory.stats": ng.memory.stats,
        "memory.pinned_stats": ng.memory.pinned_stats,
        "memory.trim": ng.memory.trim,
        "memory.set_limit": lambda: ng.memory.set_limit(None),
        "memory.set_workspace_limit": lambda: ng.memory.set_workspace_limit(0),
        "cache.stats": ng.cache.stats,
        "cache.clear": ng.cache.clear,
        "cache.resize": lambda: ng.cache.resize(1),
    }
    return x, routes, [plan.close, graph.close]


def main(back_end):
    report_from_child("a child forked before the first use", lambda: ng.to_device(4).item())
    assert ng.is_available()
    report_from_child("a child forked after is_available", lambda: ng.empty(1))

    x, routes, closers = inheritance(back_end)
    device, calls = devices.current_device(), getattr(back_end, "calls", ())
    locks = (
        devices._lock,
        stream_choice._lock,
        plan_cache.cache._lock,
        device.order_lock,
        pool_of(device)._lock,
    )
    with held_by_another_thread(*locks):
        if not fork():
            calls_before = copy.copy(calls)
            missed = [name for name, call in routes.items() if outcome(call) != "refused"]
            print("routes that were not refused:", missed)
            thread = threading.Thread(
                target=lambda: print("on another thread:", outcome(routes["to_host"]))
            )
            thread.start()
            thread.join()
            report_from_child("in a grandchild", routes["to_host"])
            assert not ng.is_available()
            assert repr(x[::2]) == "Array(shape=(4,), dtype=complex64, device=0)"
            while closers:
                closers.pop()()
            del x, routes
            gc.collect()
            assert calls == calls_before, "the child called the driver"
            sys.exit()  # The long way, through every finalizer.
    print("the child's exit status:", os.wait()[1])
    routes["Graph.launch"]()
    print("the parent afterwards:", round(ng.fft.fft(x)[0].item().real))
