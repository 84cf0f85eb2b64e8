import pytest

from mas_runtime.review.diff import diff_stacks
from tests.review.checkout import commit
from tests.review.pull_requests import HARMLESS, PROJECT, WIDENING, agent


def marks(p, before, after):
    def write(side):
        for name, text in ({"agent.yaml": agent(side)} if isinstance(side, str) else side).items():
            (p.root / name).unlink() if text is None else p.write(name, text)

    write(PROJECT)
    write(before)
    commit(p)
    write(after)
    return [change.widens for stack in diff_stacks("HEAD") for change in stack.changes if change.widens]


@pytest.mark.parametrize("before, after, reason", WIDENING.values(), ids=list(WIDENING))
def test_a_widening_pull_request_is_marked_for_its_reason(inside, before, after, reason):
    found = marks(inside, before, after)
    assert any(reason in each for each in found) and not any("invalid" in each for each in found), found


@pytest.mark.parametrize("before, after", HARMLESS.values(), ids=list(HARMLESS))
def test_a_harmless_pull_request_is_not_marked(inside, before, after):
    assert marks(inside, before, after) == []
