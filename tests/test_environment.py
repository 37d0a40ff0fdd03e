"""The environments that ``make`` sets up, and the versions that pyproject.toml admits."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tools import environment

PROJECT = tomllib.loads((environment.ROOT / "pyproject.toml").read_text())["project"]


class Driver:
    """The functions of libcuda, as ctypes presents them."""

    def __init__(self, version, cards):
        self._version, self._cards = version, cards

    def cuInit(self, flags):
        return 0 if self._cards else 100

    def cuDriverGetVersion(self, result):
        result._obj.value = self._version

    def cuDeviceGetCount(self, result):
        result._obj.value = len(self._cards)

    def cuDeviceGetAttribute(self, result, attribute, ordinal):
        names = pytest.importorskip("cuda.bindings.driver").CUdevice_attribute
        part = names(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_")
        result._obj.value = self._cards[ordinal][("MAJOR", "MINOR").index(part)]


@pytest.mark.parametrize(
    ("version", "cards", "extra", "has_device"),
    [
        (13000, [(9, 0)], "cu13", True),
        (13000, [(7, 5)], "cu13", True),
        (13000, [(7, 0)], "cu12", True),
        (13000, [(8, 6), (6, 1)], "cu12", True),
        (12080, [(9, 0)], "cu12", True),
        (13000, [], "cu13", False),
        (11080, [(8, 0)], None, False),
    ],
)
def test_the_wheels_suit_the_driver_and_every_card(monkeypatch, version, cards, extra, has_device):
    monkeypatch.setattr(environment, "load_driver", lambda: Driver(version, cards))
    assert environment.cuda_generation() == extra
    assert environment.has_device() == has_device


def test_without_a_driver_the_demo_gets_no_wheels(monkeypatch):
    monkeypatch.setattr(environment, "load_driver", lambda: None)
    assert environment.extras_for("demo", environment.cuda_generation()) == {"demo"}
    assert not environment.has_device()


def test_every_package_that_users_get_is_pinned_to_a_version_that_they_may_have():
    pins = dict(pin.split("==") for pin in environment.lowest_pins())
    extras = PROJECT["optional-dependencies"]
    for_users = {
        name for name in extras if not name.startswith(("test", "bench", "cc", "cu13", "docs"))
    }
    lines = PROJECT["dependencies"] + [line for name in for_users for line in extras[name]]
    for requirement in map(Requirement, lines):
        if requirement.name != "numbagpu":
            assert pins[requirement.name] in requirement.specifier
