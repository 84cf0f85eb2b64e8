from tests.server.issuer import Issuer
from tests.server.served import ASKS_FIRST, Served
from tests.support.provider import call, say
from tests.support.temporal import start_worker


def test_the_approver_is_recorded_on_temporal(p, temporal_address):
    p.with_note(ASKS_FIRST)
    start_worker(p, temporal_address)
    issuer = Issuer()
    server, mia = Served(p, *issuer.flags(p), "--flavour", "distributed"), issuer.manager("mia")
    p.llm.script += [call("note", {"text": "a"}), say("ok")]
    assert server.ask("go", issuer.user("ana"), session="main").status == 202
    [waiting] = server.http("/v1/approvals", headers=mia).json["approvals"]
    assert server.http(f"/v1/approvals/{waiting['approval_id']}", {"decision": "approve"}, mia).json["answer"] == "ok"
    assert p.lines() == ["a"] and p.events("governance_decision")[-1]["approver"] == "mia"
