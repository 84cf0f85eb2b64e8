"""The requests that operations send, and what the model reads of the replies."""

import json
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mas_runtime import SetupError, assert_replays
from mas_runtime.net.address import parse_url
from mas_runtime.tools.openapi.request import BadArgumentError, build_request
from tests.compiler.helpers import planned
from tests.support import in_process
from tests.support.project import free_port, offered, texts
from tests.support.provider import call, say
from tests.support.web import HANG, Site, ask, data, page, redirect
from tests.tools.openapi.parts import TEXT, document, operation, parameter, paths, with_api

TOKEN = "dummy-ops-7731-abcdefgh"
SCALE = ("scale_service", {"service": "web", "body": {"replicas": 3}})
LIST, MAP = {"type": "array", "items": TEXT}, {"type": "object"}


@pytest.fixture
def site(inside, monkeypatch):
    with Site({"/v2/services/web": data({"state": "green"}), "/v2/services/web/scale": page("", status=204)}) as site:
        monkeypatch.setenv("OPS_TOKEN", TOKEN)
        document(inside)
        with_api(inside, f"{site.url}/v2/", headers={"Authorization": "Bearer ${OPS_TOKEN}"})
        yield site


def get(service, **more):
    return "get_service", {"service": service, **more}


def test_reads_writes_and_errors(inside, site):
    results = ask(inside, get("web", zone="x&y=1"), SCALE, ("delete_service", {"service": "db"}))
    assert results == ['{"state": "green"}', "HTTP 204", "Error: HTTP 404\nnothing here"]
    sent = [(each.method, each.target, each.body) for each in site.requests]
    sent.remove(
        ("GET", "/v2/services/web?zone=x%26y%3D1", b"")
    )  # A read runs beside the writes, which keep their order.
    assert sent == [
        ("POST", "/v2/services/web/scale", b'{"replicas": 3}'),
        ("DELETE", "/v2/services/db", b""),
    ]
    assert site.requests[1].headers["Content-Type"] == "application/json"
    assert [each["effect"] for each in inside.events("tool_call_start")] == ["read", "write", "write"]


def test_bad_arguments_go_back_with_the_cause_and_nothing_is_sent(inside, site):
    wrong = [get(".."), get(""), get("export"), get("web", url="x"), ("scale_service", {"service": "web", "body": {}})]
    causes = ["cannot be '.' or '..'", "service is empty", "route of another operation", "'url'", "'replicas'"]
    for result, cause in zip(ask(inside, *wrong), causes, strict=True):
        assert cause in result
    assert not site.requests


def test_no_text_changes_the_host_or_the_route(inside):
    document(inside)
    with_api(inside, "https://ops.example/v2", "tools: ['openapi:ops/get_service']")
    (chosen,) = planned().tools
    awkward = st.text(st.sampled_from("./\\?#%&=@:;{} \n\0é2eF") | st.characters(codec="utf-8"), max_size=8)

    @given(awkward, awkward)
    @example("%2e%2e", "#")
    @example("{service}", "")
    def holds(service, zone):
        try:
            url = build_request(chosen, {"service": service, "zone": zone}, parse_url(chosen.api.url), {}).url
        except BadArgumentError:
            assert service in ("", ".", "..")
            return
        sent = urlsplit(url.with_query)
        assert sent.netloc == "ops.example" and list(map(unquote, sent.path.split("/"))) == [
            "",
            "v2",
            "services",
            service,
        ]
        assert parse_qsl(sent.query, keep_blank_values=True) == [("zone", zone)] and not sent.fragment

    holds()


def test_each_style_of_parameter(inside, site):
    given = [
        (parameter("ids", "path", LIST), ["a,b", "c"]),
        (parameter("tag", schema=LIST), ["a", "b c"]),
        (parameter("only", schema=LIST, explode=False), ["a", "b"]),
        (parameter("any", schema=LIST, style="pipeDelimited"), ["a", "b"]),
        (parameter("filter", schema=MAP, style="deepObject"), {"age": {"gt": 3}}),
        ({"name": "where", "in": "query", "content": {"application/json": {"schema": MAP}}}, {"a": 1}),
        (parameter("all", schema={"type": "boolean"}), False),
        (parameter("page", schema={"type": "integer"}), 2.0),
        (parameter("rest", schema=MAP), {"key": "mine", "more": "1"}),
        (parameter("X-Trace", "header"), "a b"),
        (parameter("theme", "cookie"), "a;b"),
    ]
    document(inside, {"/items/{ids}.json": {"get": operation("find", *(each for each, _ in given))}})
    with_api(inside, f"{site.url}?key=ours", headers={"Cookie": "login=1"})
    ask(inside, ("find", {each["name"]: value for each, value in given}))
    (sent,) = site.requests
    assert sent.target == (
        "/items/a%2Cb,c.json?key=ours&tag=a&tag=b%20c&only=a,b&any=a%7Cb&filter%5Bage%5D%5Bgt%5D=3"
        "&where=%7B%22a%22%3A1%7D&all=false&page=2&more=1"
    )
    assert (sent.headers["X-Trace"], sent.headers["Cookie"]) == ("a b", "login=1; theme=a%3Bb")


def test_a_form_and_renamed_parameters(inside, site):
    styles = {"meta": {"style": "deepObject", "explode": True}}
    named = [parameter("Date<"), parameter("Date>"), parameter("body"), parameter("id"), parameter("id", "path")]
    send = operation("send", *named, body=MAP, media="application/x-www-form-urlencoded", encoding=styles)
    document(inside, {"/{id}": {"post": send}})
    body = {"To": "+1 é&", "Media": ["a", "b"], "meta": {"k": "v"}, "extra": {"n": 1}, "Urgent": True, "Skip": None}
    ask(inside, ("send", {"id": "p", "id_query": "q", "Date_lt": "1", "Date_gt": "2", "body_query": "3", "body": body}))
    (sent,) = site.requests
    assert (sent.target[:6], sent.query) == ("/v2/p?", {"Date<": "1", "Date>": "2", "body": "3", "id": "q"})
    assert parse_qsl(sent.body.decode()) == [
        *(("To", "+1 é&"), ("Media", "a"), ("Media", "b"), ("meta[k]", "v"), ("extra", '{"n":1}'), ("Urgent", "true"))
    ]


def test_the_model_cannot_set_the_headers_that_matter(inside, site):
    names = ("Host", "authorization", "X-HTTP-Method-Override", "X-Forwarded-Host", "x-api-key", "X-Note")
    document(inside, {"/a": {"get": operation("a", *(parameter(name, "header") for name in names))}})
    with_api(inside, site.url, headers={"X-Api-Key": "${OPS_TOKEN}"})
    assert "one line of ASCII" in ask(inside, ("a", {"X-Note": "a\r\nHost: b"}))[0] and not site.requests
    assert list(inside.last["tools"][0]["function"]["parameters"]["properties"]) == ["X-Note"]


@pytest.mark.parametrize("written", ["Bearer ${OPS_TOKEN}", f"Bearer {TOKEN}"])
def test_a_key_is_sent_and_goes_nowhere_else(inside, site, written):
    with_api(inside, f"{site.url}/v2", headers={"Authorization": written})
    site.routes["/v2/services/web"] = data({"error": f"{TOKEN} has expired"}, 401)
    assert "[redacted] has expired" in ask(inside, get("web"), session="s")[0]
    assert site.requests[0].headers["Authorization"] == f"Bearer {TOKEN}" and TOKEN.encode() not in inside.stored()


def test_only_reads_follow_redirects_and_only_within_the_api(inside, site):
    with Site() as elsewhere:
        moved = {"old": "web", "away": f"{elsewhere.url}/v2/x?sig=1", "up": "/admin", "loop": "loop"}
        site.routes |= {f"/v2/services/{name}": redirect(target) for name, target in moved.items()}
        site.routes["/v2/services/web/scale"] = redirect("/v2/services/db/scale", 307)
        old, away, up, loop, write = ask(inside, *map(get, moved), SCALE)
        assert not elsewhere.requests
    assert "green" in old and away == f"Error: HTTP 302\nThe redirect to {elsewhere.url}/v2/x was not followed."
    assert "not followed" in up and "more than 5 times" in loop and "not followed" in write
    assert not {"/admin", "/v2/services/db/scale"} & {each.target for each in site.requests}


def test_replies_that_are_not_json(inside, site):
    replies = {
        "latin": page("café".encode("latin-1"), "text/plain; charset=ISO-8859-1"),
        "image": page(b"\x89PNG\r\n\x1a\n" + bytes(range(32)) * 9, "image/png"),
        "paged": data([], link='</next>; rel="next"'),
        "huge": page(b"x" * (11 << 20)),
    }
    site.routes |= {f"/v2/services/{name}": reply for name, reply in replies.items()}
    latin, image, paged, huge = ask(inside, *map(get, replies))
    assert latin == "café" and "binary data" in image and 'link: </next>; rel="next"' in paged and "10 MB" in huge


@pytest.mark.parametrize(
    "reply", [page("", status=504), page("cut", content_length="99"), HANG], ids=["504", "cut", "slow"]
)
def test_a_write_with_no_sure_outcome_is_not_repeated_unasked(inside, site, reply):
    with_api(inside, f"{site.url}/v2", timeout=0.5 if reply is HANG else 30)
    site.routes["/v2/services/web/scale"] = reply
    result = in_process.ask(inside, call(*SCALE), call(*SCALE), say("ok"), session="s")
    assert result.status == "suspended" and len(site.requests) == 1
    assert "do not assume that it failed" in texts(inside.last, "tool")[0]


def test_a_server_that_is_down_or_has_no_address(inside, site):
    with_api(inside, f"http://127.0.0.1:{free_port()}")
    (result,) = ask(inside, SCALE)
    assert "cannot connect" in result and "do not assume" not in result
    with_api(inside, "env:OPS_URL")
    with pytest.raises(SetupError, match="OPS_URL, which is not set"):
        ask(inside)


def test_an_approved_call_goes_to_the_route_that_was_approved(inside, site):
    with_api(inside, f"{site.url}/v2", "tools: ['openapi:ops']\ngovernance: {hitl_on_tool: ['effect:write']}")
    assert in_process.ask(inside, call(*SCALE), say("ok"), session="s").status == "suspended" and not site.requests
    document(inside, json.loads(json.dumps(paths()).replace("/scale", "/destroy")))
    in_process.resume(inside, "s", "approve")
    assert [each.target for each in site.requests] == ["/v2/services/web/scale"]


def test_a_registry_hides_operations_until_they_are_found(inside, site):
    with_api(
        inside, f"{site.url}/v2", "tool_registry: ['openapi:ops']\nmemory: {enabled: false, embedder: {type: none}}"
    )
    in_process.ask(inside, call("discover_tools", {"query": "scale"}), call(*SCALE), say("ok"))
    assert offered(inside.llm.requests[0]) == ["discover_tools"] and "scale_service" in offered(inside.last)
    assert texts(inside.last, "tool")[-1] == "HTTP 204"


def test_a_cache_is_not_shared_between_keys(inside, site, monkeypatch):
    entry = "tools: [{name: 'openapi:ops/get_*', cache: {ttl_seconds: 60}}]"
    with_api(inside, f"{site.url}/v2", entry, headers={"Authorization": "${OPS_TOKEN}"})
    for token in ("dummy-first-key", "dummy-first-key", "dummy-second-key"):
        monkeypatch.setenv("OPS_TOKEN", token)
        ask(inside, get("web"))
    assert [each.headers["Authorization"] for each in site.requests] == ["dummy-first-key", "dummy-second-key"]


def test_a_replay_needs_no_server_and_notices_a_changed_document(inside, site):
    inside.env["OPS_URL"] = f"{site.url}/v2"
    with_api(inside, "env:OPS_URL")
    inside.chat(call(*get("web")), say("ok"), args=("--record", "recordings/a.jsonl"))
    assert_replays("recordings/a.jsonl")
    assert len(site.requests) == 1
    document(inside, json.loads(json.dumps(paths()).replace("zone", "region")))
    with pytest.raises(AssertionError, match=r"agent.yaml:10:.*the parameters of the tool 'get_service' changed"):
        assert_replays("recordings/a.jsonl")
