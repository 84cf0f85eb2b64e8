import os

import pytest

# Otherwise importing the SDK gives a DeprecationWarning.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")


@pytest.fixture
def anyio_backend():
    return "asyncio"
