import json

from tests.support import postgres
from tests.support.in_process import ask
from tests.support.project import REPOSITORY
from tests.support.provider import say
from tests.usage.parts import capped, totals


def test_replicas_share_one_budget_which_migrating_and_forgetting_keep(p, database_url):
    p.agent(capped(3))
    p.llm.policy = lambda request: say("ok", delay=0.3)
    p.chat(query="marzipan", args=("--user", "ana"))
    p.env["MAS_DATABASE_URL"] = database_url
    for _ in range(2):
        p.run("sessions", "migrate")
    own, children = p.env["XDG_STATE_HOME"], []
    for replica in range(4):
        p.env["XDG_STATE_HOME"] = str(p.home / f"replica-{replica}")
        children.append(p.start("chat", "agent.yaml", "-q", "marzipan", "--user", "ana"))
    assert sorted(child.wait(90) for child in children) == [0, 0, 4, 4]
    p.chat(query="liquorice", args=("--user", "bob"))

    p.env["XDG_STATE_HOME"] = own
    assert "sessions: 5" in p.run("forget", "--user", "ana").stdout
    tables = postgres.execute(database_url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
    stored = p.stored() + repr([postgres.execute(database_url, f"TABLE {name}") for (name,) in tables]).encode()
    assert b"marzipan" not in stored and b"liquorice" in stored
    rows = json.loads(p.run("usage", "--json").stdout)
    assert {row["user"]: row["total_tokens"] for row in rows} == {"(forgotten)": 330, "bob": 110}
    p.chat(args=("--user", "ana"), code=4)


def test_forgetting_names_a_session_that_another_user_has_gone_on_in(inside, database_url):
    inside.agent()
    inside.write(".env", f"MAS_DATABASE_URL={database_url}")
    inside.llm.script.append(say("ok"))
    inside.run("chat", "-i", "--session", "desk", "--user", "ana", stdin="marzipan\n/reset\n")
    ask(inside, say("ok"), session="desk", user="bob")
    assert "another user has gone on in 'desk'" in inside.run("forget", "--user", "ana", code=3).stderr
    assert b"marzipan" not in inside.stored() and not list(inside.home.rglob("sessions"))


def test_the_ledgers_tables_of_version_1_open_and_a_newer_version_is_refused(inside, database_url):
    inside.agent()
    inside.write(".env", f"MAS_DATABASE_URL={database_url}")
    postgres.execute(database_url, (REPOSITORY / "tests/samples/usage-tables-1.sql").read_text("utf-8"))
    assert totals(inside, figure="total_tokens") == {"ana": 1100, None: 55}
    postgres.execute(database_url, "UPDATE mas_schemas SET version = 99")
    assert "version 99 of the usage tables" in inside.run("usage", code=1).stderr
