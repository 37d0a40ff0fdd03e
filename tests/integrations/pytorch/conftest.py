import pytest


@pytest.fixture
def device(request):
    """Where a test makes its tensors. Without a GPU, the emulator takes those on the host."""
    if request.config.getoption("--gpu"):
        yield "cuda"
        return
    from tests.emulator.pytorch import host_tensors

    with host_tensors(request.getfixturevalue("emulator")):
        yield "cpu"
