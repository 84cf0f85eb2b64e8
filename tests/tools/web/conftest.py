import os

import pytest

from tests.support.web import Site


@pytest.fixture(autouse=True)
def no_outside_services(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("SEARXNG_", "SEARCH_")):
            monkeypatch.delenv(name)


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other():
    with Site() as server:
        yield server
