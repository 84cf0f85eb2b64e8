import pytest

from tests.support.project import texts
from tests.support.provider import call, say

TOOL = """
    from typing import Annotated

    from pydantic import Field

    def name(text: Annotated[str, Field(pattern="^(a|aa)+$")]) -> str:
        "Takes a name."
        return "taken"
"""


@pytest.mark.parametrize(
    ("text", "told"), [("aaa", "taken"), ("ab", "does not match"), ("a" * 90 + "!", "0.5 seconds")]
)
def test_no_argument_can_hang_the_check_of_its_pattern(p, text, told):
    p.write("tools/name.py", TOOL)
    p.agent("tools: [name]")
    p.llm.script += [call("name", {"text": text}), say("ok")]
    p.run("chat", "agent.yaml", "-q", "hi")
    assert told in texts(p.last, "tool")[0]
