"""The images of tool results, in every wire format, and for models that cannot see."""

import json

import pytest

from mas_runtime.core.errors import RequestRefusedError
from tests.llm.loopback import HELLO, USES_LITELLM
from tests.llm.test_contract import WIRES, Link
from tests.llm.wire_formats import CHAT, MESSAGES, refusal

pytestmark = USES_LITELLM
NOTE = "[image, image/png, 3 bytes, not shown]"


def history(*counts):
    """One reply with a call for each count, whose result has that many images."""
    calls = [
        {"id": f"call_{at}", "type": "function", "function": {"name": "note", "arguments": "{}"}}
        for at in range(len(counts))
    ]
    results = [
        {"role": "tool", "tool_call_id": f"call_{at}", "content": "Seen: " + NOTE * count}
        | {"images": [{"url": f"data:image/png;base64,Q{at}{number:02}", "note": NOTE} for number in range(count)]}
        for at, count in enumerate(counts)
    ]
    return [*HELLO, {"role": "assistant", "content": None, "tool_calls": calls}, *results]


@WIRES
@pytest.mark.parametrize("client", ["auto", "litellm"])
def test_images_are_sent_where_the_format_takes_them(wire, client):
    with Link(wire, client, False) as link:
        link.will_answer("ok")
        link.ask(history(1, 1))
    body = link.sent.body
    if wire is CHAT:
        assert [message["role"] for message in body["messages"][2:]] == ["tool", "tool", "user"]
        found = [part["image_url"]["url"] for part in body["messages"][-1]["content"] if part["type"] == "image_url"]
    elif wire is MESSAGES:
        found = [result["content"][1]["source"]["data"] for result in body["messages"][-1]["content"]]
    else:
        found = [item["output"][1]["image_url"] for item in body["input"] if item.get("type") == "function_call_output"]
    assert [each[-4:] for each in found] == ["Q000", "Q100"]
    assert "not shown" not in json.dumps(body) and '"images"' not in json.dumps(body)


@pytest.mark.parametrize(
    ("status", "words", "requests"),
    [
        (400, "Invalid content type. image_url is only supported by certain models.", 3),
        (400, "this model does not support image input", 3),
        (400, "unknown variant `image_url`, expected `text`", 3),
        (404, "No endpoints found that support image input", 3),
        (400, "Could not process image", 4),  # The next image may be a good one.
    ],
)
def test_a_model_that_refuses_them_gets_a_note(status, words, requests):
    with Link(CHAT, "auto", False) as link:
        for again in (True, requests == 4):
            link.server.script += [refusal(words, status)] * again
            link.will_answer("ok")
            assert link.ask(history(1))["message"]["content"] == "ok"
            assert CHAT.read(link.sent.body)[-1] == ("result", ("call_0", f"Seen: {NOTE}"))
    assert len(link.server.requests) == requests


def test_a_refusal_of_something_else_stands():
    with Link(CHAT, "auto", False) as link, pytest.raises(RequestRefusedError, match="bad seed"):
        link.server.script += [refusal("bad seed")] * 2
        link.ask(history(1))
    assert link.seen.warnings == []


def test_only_the_latest_twenty_are_sent():
    with Link(CHAT, "auto", False) as link:
        link.will_answer("ok")
        link.ask(history(3, 10, 9))
    items = CHAT.read(link.sent.body)
    sent = [value[-4:] for kind, value in items if kind == "attachment"]
    assert (len(sent), sent[0], sent[-1]) == (20, "Q002", "Q208")
    assert ("result", ("call_0", f"Seen: {NOTE}{NOTE}[image, attached]")) in items
