import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.project import Project

# Or else importing the A2A SDK raises a DeprecationWarning of its own.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def unload(folder):
    """Loading a tool puts its folders on sys.path. Those of hundreds of tests would slow every later import."""
    if any(each.startswith(folder) for each in sys.path):
        sys.path[:] = [each for each in sys.path if not each.startswith(folder)]
        for name, module in sys.modules.copy().items():
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(folder):
                del sys.modules[name]


@pytest.fixture
def p(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
    unload(str(tmp_path))


@pytest.fixture
def inside(p, monkeypatch):
    """The project, with this process in its folder and its environment: for the Python API."""
    monkeypatch.chdir(p.root)
    for name in os.environ.keys() - p.env.keys():
        monkeypatch.delenv(name)
    for name, value in p.env.items():
        monkeypatch.setenv(name, value)
    return p
