import pytest

from tests.compiler.helpers import function
from tests.review.checkout import AGENT, FILES, commit


@pytest.fixture
def repo(inside):
    inside.agent(AGENT)
    function(inside, "loud")
    for name, text in FILES.items():
        inside.write(name, text)
    commit(inside)
    return inside
