from tests.support.project import texts
from tests.support.provider import call, say


def test_a_variable_may_refer_to_the_process_an_earlier_line_or_a_default(p):
    p.write("tools/show.py", "import os\ndef show():\n    return os.environ['GREETING']\n")
    p.agent("tools: [show]")
    p.env["WHO"] = "Ana"
    p.write(".env", "WHO=nobody\nWORD=Moin\nGREETING=${WORD} ${WHO}${MARK:-!} $WORD\n")
    p.chat(call("show", {}), say("ok"))
    assert texts(p.last, "tool") == ["Moin Ana! $WORD"]
