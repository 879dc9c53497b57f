import contextlib

import pytest

from worldfork._frames import replay_only


@pytest.fixture(params=["frames", "replay"])
def forks(request):
    """Runs a test under each way of forking a Python model."""
    with replay_only() if request.param == "replay" else contextlib.nullcontext():
        yield request.param
