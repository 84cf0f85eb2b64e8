import json
import shutil
from datetime import UTC, date, datetime

import pytest

from mas_runtime import RunError, SetupError
from mas_runtime.sessions.store import open_store
from tests.server.issuer import Issuer
from tests.server.served import APPROVER_KEY, Served, bearer
from tests.support.in_process import ask, resume
from tests.support.project import REPOSITORY
from tests.support.provider import call, error, say
from tests.usage.parts import CALL_USD, PRICED, team, totals, usage_log

SAMPLE = REPOSITORY / "tests/samples/usage-1.log"


def with_sample(p):
    usage_log(p).parent.mkdir(parents=True)
    shutil.copy(SAMPLE, usage_log(p))


def test_every_paid_call_counts_once_whatever_becomes_of_its_session(inside):
    p = inside
    p.with_note(PRICED + "\ngovernance: {hitl_on_tool: [note]}")
    p.write("flavours/quiet.yaml", "apiVersion: flavour/v1\nkind: Flavour\nmetadata: {name: quiet}\nspec: {observability: {journal: false}}")  # fmt: skip
    ask(p, say("ok"), user="unjournalled", flavour="quiet")
    assert not open_store(p.root).list()

    ask(p, call("note", {"text": "a"}), session="s", user="resumed")
    p.llm.script += [error(400, "no"), say("ok")]
    with pytest.raises(RunError):
        resume(p, "s", "approve")
    assert totals(p) == {"unjournalled": 1, "resumed": 1}
    resume(p, "s")
    p.run("sessions", "fork", "s", "copy")
    p.run("sessions", "fork", "s", "again", "--at", "turn1/3")
    p.llm.script += [say("ok")]
    resume(p, "again")
    for name in ("s", "copy"):
        ask(p, say("ok"), session=name, user="resumed")
        open_store(p.root).delete(name)
    ask(p, say("ok"))
    assert totals(p) == {"unjournalled": 1, "resumed": 5, None: 1}
    assert totals(p, "model", "cost_usd") == {"gpt-4o": pytest.approx(7 * CALL_USD)}


def test_a_members_calls_count_for_the_member_and_for_the_user_who_asked(inside):
    team(inside)
    ask(inside, call("delegate_to_clerk", {"task": "go"}), say("done"), say("ok"), manifest="mas.yaml", user="ana")
    assert totals(inside, "agent") == {"lead": 2, "clerk": 1} and totals(inside) == {"ana": 3}


def test_replies_from_the_mock_cache_are_not_counted(inside):
    inside.agent()
    inside.chat(say("ok"), args=["--cache-write"])
    assert ask(inside, flavour="mock").answer == "ok" and totals(inside) == {None: 1}


@pytest.mark.parametrize("deleted_first", [False, True])
def test_an_earlier_releases_journal_and_its_fork_count_once(inside, deleted_first):
    store, sample = open_store(inside.root), REPOSITORY / "tests/samples/journal-1.jsonl"
    store.folder.mkdir(parents=True)
    if not deleted_first:
        assert totals(inside) == {}
    for name in ("s", "fork"):
        shutil.copy2(sample, store.path_of(name))
        if deleted_first:
            store.delete(name)
    assert totals(inside, "agent") == {"clerk": sample.read_text().count('"llm_call_end"')}


def test_the_command_groups_filters_and_marks_unknown_prices(inside):
    with_sample(inside)
    table = [line.split() for line in inside.run("usage").stdout.splitlines()]
    assert table[1:] == [
        ["ana", "1", "1,000", "100", "1,100", "$0.0035"],
        ["(no", "user)", "1", "50", "5", "55", "$0.0000+"],
        ["(total)", "2", "1,050", "105", "1,155", "$0.0035+"],
    ]
    [row] = json.loads(inside.run("usage", "--by", "model", "--since", "2020-03-01", "--json").stdout)
    assert (row["model"], row["total_tokens"], row["cost_usd"]) == ("home-made", 55, None)
    assert "YYYY-MM-DD" in inside.run("usage", "--since", "last week", code=2).stderr


@pytest.mark.parametrize("resave", [lambda data: data.replace(b"\n", b"\r\n\r\n"), lambda data: b"\xef\xbb\xbf" + data])
def test_a_log_that_an_editor_saved_again_counts_the_same(inside, resave):
    with_sample(inside)
    before = totals(inside)
    usage_log(inside).write_bytes(resave(SAMPLE.read_bytes()))
    assert totals(inside) == before == {"ana": 1, None: 1}
    ask_line = SAMPLE.read_bytes().splitlines(keepends=True)[0].replace(b"5d0c", b"ffff")
    usage_log(inside).write_bytes(ask_line)
    assert totals(inside, since=date(2020, 1, 1)) == {"ana": 2, None: 1}


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"v": 2}', "usage format 2.*Upgrade"), ("\0\0\0", "usage.log:3: .*damaged"), ('{"v": 1}', "usage.log:3:")],
)
def test_a_newer_or_damaged_log_is_refused(inside, line, message):
    with_sample(inside)
    usage_log(inside).write_text(f"{SAMPLE.read_text()}{line}\n")
    with pytest.raises(SetupError, match=message):
        totals(inside)


def test_the_route_shows_an_approver_everyone_and_others_one_user(inside):
    p = inside
    with_sample(p)
    p.agent(name="other", path="other.yaml")
    ask(p, say("ok"), manifest="other.yaml", user="bob")
    p.agent()
    p.env["MAS_APPROVER_KEY"] = APPROVER_KEY
    served = Served(p)
    p.llm.script += [say("ok")]
    served.ask(user="bob")

    def rows(query, key="", by="user"):
        reply = served.http(f"/v1/usage?{query}", headers=bearer(key)).json
        return {row[by]: row["total_tokens"] for row in reply["usage"]}

    assert rows("", APPROVER_KEY) == {"ana": 1100, "bob": 110, None: 55}
    assert rows("user=bob") == {"bob": 110} and rows("") == {None: 55}
    today = datetime.now(UTC).date().isoformat()
    assert list(rows("by=day&since=2020-03-01", APPROVER_KEY, "day")) == ["2020-03-01", today]
    assert [served.http(f"/v1/usage?{query}").status for query in ("by=colour", "since=soon")] == [422, 422]


def test_a_signed_in_user_sees_only_their_own(inside):
    with_sample(inside)
    inside.agent()
    issuer = Issuer()
    served = Served(inside, *issuer.flags(inside))

    def users(headers, query=""):
        reply = served.http(f"/v1/usage?{query}", headers=headers)
        return [row["user"] for row in reply.json["usage"]] if reply.status == 200 else reply.status

    assert [users(issuer.user("ana")), users(issuer.user("bob")), users({})] == [["ana"], [], 401]
    assert users(issuer.user("bob"), "user=ana") == 403
    assert [users(issuer.manager("mia"), query) for query in ("", "user=ana")] == [["ana", None], ["ana"]]
