"""Drivers and devices that do not suit the installed packages."""

import pytest

import numbagpu as ng
from numbagpu.bindings import compatibility
from numbagpu.cli import main
from numbagpu.runtime import devices

pytestmark = pytest.mark.emulated

FIRST_CALLS = [
    ng.device_info,
    lambda: ng.zeros(4, "float32"),
    lambda: ng.to_device([1.0]),
    lambda: ng.fft.Plan((8,), "complex64"),
]


@pytest.fixture
def machine(emulator, monkeypatch):
    """Describes a machine to a process that has not used it yet. ``odd`` are the devices meant."""
    from cuda.bindings import runtime

    def describe(*, drives=13000, bindings=13000, toolkit=13000, cc=(9, 0), pools=1, odd=(0, 1)):
        ask = emulator.api.cuDeviceGetAttribute
        names = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MEMORY_POOLS_SUPPORTED")
        answers = dict(zip(names, (*cc, pools), strict=True))

        def attribute(which, ordinal):
            name = which.name.removeprefix("CU_DEVICE_ATTRIBUTE_")
            return (0, answers[name]) if ordinal in odd and name in answers else ask(which, ordinal)

        monkeypatch.setattr(emulator.api, "cuDeviceGetAttribute", attribute)
        monkeypatch.setattr(emulator.api, "cuDriverGetVersion", lambda: (0, drives))
        monkeypatch.setitem(vars(emulator.api), "CUDA_VERSION", bindings)
        monkeypatch.setattr(runtime, "getLocalRuntimeVersion", lambda: (0, toolkit))
        monkeypatch.setattr("numbagpu.core.forks._started_in", None)
        monkeypatch.setattr(devices, "_by_ordinal", {})
        monkeypatch.setattr(devices, "_by_context_id", {})

    return describe


def assert_refused(message):
    assert not ng.is_available()
    for call in FIRST_CALLS:
        with pytest.raises(ng.NoDeviceError, match=message):
            call()


@pytest.mark.parametrize(("bindings", "toolkit"), [(13050, 13050), (13000, 12090), (12090, 13000)])
def test_cuda_13_packages_under_an_older_driver(machine, bindings, toolkit):
    machine(drives=12080, bindings=bindings, toolkit=toolkit)
    assert_refused(r"for CUDA 13, but the driver is for CUDA 12\.8; .*release 580.*cu12 extra")


def test_a_driver_older_than_cuda_12(machine):
    machine(drives=11080, bindings=12090, toolkit=12090)
    assert_refused(r"older than CUDA 12\.0 \(release 525\)")


@pytest.mark.parametrize("cc", [(6, 1), (7, 0), (7, 2)])
def test_a_card_too_old_for_the_compiler(machine, cc):
    machine(cc=cc)
    assert_refused(r"Emulated GPU \(device 0\) .* {}\.{}, .* CUDA 13\.0 .*cu12 extra".format(*cc))


def test_a_card_too_new_for_the_compiler(machine):
    machine(cc=(12, 0), bindings=12090, toolkit=12060)
    assert_refused(r"12\.0, for which CUDA 12\.6 cannot compile; .*CUDA 12\.8 or newer")


def test_a_device_without_memory_pools(machine):
    machine(pools=0)
    assert_refused("no stream-ordered memory pools; .*unified memory.*CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("drives", "cc", "extra"),
    [(13000, (7, 5), "cu13"), (12080, (9, 0), "cu12"), (13000, (7, 0), "cu12")],
)
def test_without_nvidias_libraries_the_right_extra_is_named(
    machine, monkeypatch, drives, cc, extra
):
    machine(drives=drives, cc=cc)
    monkeypatch.setattr(compatibility, "HAVE_NUMBA_CUDA", False)
    assert_refused(f"libraries are not installed; install numbagpu with its {extra} extra")


@pytest.mark.parametrize(
    "description",
    [
        {"drives": 12000, "bindings": 12090, "toolkit": 12090},
        {"drives": 13000, "bindings": 13050, "toolkit": 13050, "cc": (7, 5)},
        {"bindings": 12090, "toolkit": 12090, "cc": (6, 0)},
        {"bindings": 12090, "toolkit": 12080, "cc": (10, 0)},
    ],
)
def test_what_fits_is_accepted(machine, description):
    machine(**description)
    assert ng.is_available()
    assert ng.device_info().compute_capability == description.get("cc", (9, 0))


def test_an_unsuitable_card_does_not_spoil_its_neighbour(machine, emulator):
    machine(cc=(6, 1), odd=[1])
    assert ng.is_available()
    assert ng.device_info().ordinal == 0
    with emulator.device(1), pytest.raises(ng.NoDeviceError, match=r"\(device 1\)"):
        ng.zeros(4, "float32")


def test_info_gives_the_cause_and_the_remedy(machine, capsys):
    machine(cc=(7, 0))
    assert main(["info"]) == 0
    assert "cannot compile; install numbagpu with its cu12 extra" in capsys.readouterr().out


def test_later_calls_check_nothing(monkeypatch):
    x = ng.zeros(4, "float32")
    for name in ("check_installation", "check_device"):
        monkeypatch.delattr(compatibility, name)
    assert ng.to_host(ng.copy(x)).tolist() == [0] * 4
