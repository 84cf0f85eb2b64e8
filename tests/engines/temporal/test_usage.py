from tests.support.provider import call, say
from tests.support.temporal import start_worker
from tests.usage.parts import capped, totals

AS_ANA = ("--flavour", "distributed", "--user", "ana")


def test_the_worker_holds_a_user_to_the_budget_and_each_call_counts_once(t, temporal_address):
    t.with_note(capped(2))
    start_worker(t, temporal_address)
    t.chat(call("note", {"text": "a"}), say("ok"), args=AS_ANA)
    assert totals(t) == {"ana": 2}

    t.env["XDG_STATE_HOME"] = str(t.home / "another-machine")
    assert "budget.per_user" in t.chat(args=AS_ANA, code=4).stderr
    t.chat(say("ok"), args=(*AS_ANA[:-1], "bob"))
    assert totals(t) == {"ana": 2, "bob": 1} and "bob" in t.run("usage").stdout
