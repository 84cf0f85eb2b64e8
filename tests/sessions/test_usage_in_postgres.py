import json

from tests.support import postgres
from tests.support.provider import say
from tests.usage.parts import capped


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
    assert {row["user"]: row["total_tokens"] for row in rows} == {"ana": 330, "bob": 110}
