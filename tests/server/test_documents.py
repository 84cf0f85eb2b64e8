"""The cards and the OpenAPI document."""

import json
import re
import subprocess
import urllib.request

from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3.types import AgentCard as EarlierCard

from tests.server.served import Served, echo

CARD, RECORD = "/.well-known/agent-card.json", "/.well-known/oasf.json"


def test_the_cards_are_valid_and_tell_no_more_than_they_must(p):
    p.with_note()
    p.env["MAS_API_KEY"] = "door-key-12345678"
    server = Served(p, "--public-url", "https://agents.example/clerk/")
    card, record = server.http(CARD), server.http(RECORD)
    assert server.http("/.well-known/agent.json").json == card.json
    current, earlier = parse_agent_card(json.loads(card.text)), EarlierCard.model_validate(card.json)
    assert [(each.url, each.protocol_version) for each in current.supported_interfaces] == [
        ("https://agents.example/clerk/a2a", version) for version in ("1.0", "0.3")
    ]
    assert current.security_schemes["bearer"].http_auth_security_scheme.scheme == "Bearer"
    assert list(current.security_requirements[0].schemes) == ["bearer"]
    assert (earlier.name, earlier.url) == ("clerk", "https://agents.example/clerk/a2a")
    assert earlier.security == [{"bearer": []}] and earlier.security_schemes["bearer"].root.scheme == "Bearer"
    required = ("name", "version", "schema_version", "description", "authors", "created_at", "skills")
    assert all(record.json[key] for key in required)
    assert "You are" not in card.text + record.text and "notebook" not in card.text + record.text


def test_a_chat_serves_the_cards(p):
    p.agent()
    child = p.start("chat", "agent.yaml", "-i", "--serve-oasf", stdin=subprocess.PIPE)
    urls = re.findall(r"http://\S+", child.stderr.readline())
    assert len(urls) == 2
    for url in urls:
        with urllib.request.urlopen(url) as reply:
            assert json.load(reply)["name"] == "clerk"
    child.communicate("", timeout=30)
    assert child.returncode == 0


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(shared):
    p, server = shared
    p.llm.policy = echo
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance,content_type_conformance"
    options = ["--checks", checks, "--max-examples", "10", "--seed", "1", "--phases", "examples,fuzzing"]
    p.run("run", f"{server.url}/openapi.json", *options, program="schemathesis", timeout=300)
    assert p.llm.requests and not server.logged("bug")
