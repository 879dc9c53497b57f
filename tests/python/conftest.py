import contextlib
import signal

import pytest

from worldfork._frames import replay_only

# A shell starts a background job with Ctrl-C ignored, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["frames", "replay"])
def forks(request):
    """Runs a test under each way of forking a Python model."""
    with replay_only() if request.param == "replay" else contextlib.nullcontext():
        yield request.param
