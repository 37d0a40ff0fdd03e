import pytest

import numbagpu as ng


@pytest.fixture
def no_device(monkeypatch):
    def refuse():
        raise ng.NoDeviceError.because("the test hid it")

    monkeypatch.setattr(ng, "device_info", refuse)
