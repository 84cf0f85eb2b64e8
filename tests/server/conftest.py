import pytest

from tests.server.clerk import prepare
from tests.server.served import Served
from tests.support.project import Project


@pytest.fixture(scope="session")
def _running(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("served"))
    project.with_note()
    try:
        yield project, Served(project)
    finally:
        project.close()


@pytest.fixture(scope="session")
def replicas(tmp_path_factory):
    """A project with the agent of clerk.py, and two servers that share its folder of sessions."""
    project = Project(tmp_path_factory.mktemp("replicas"))
    prepare(project)
    try:
        yield project, Served(project), Served(project)
    finally:
        project.close()


@pytest.fixture
def shared(_running):
    """A project with the tool `note`, and its server. A start costs over a second, so tests that can, share one."""
    llm = _running[0].llm
    llm.script, llm.policy, llm.requests, llm.objections = [], None, [], []
    return _running
