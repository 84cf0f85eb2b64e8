import openai
import pytest

from tests.server.served import API_KEY, ASKS_FIRST, Served
from tests.support.project import texts
from tests.support.provider import call, calls, error, say, tool_call

HELLO = {"model": "clerk", "messages": [{"role": "user", "content": "hello"}]}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture
def connect(p):
    p.env["MAS_API_KEY"] = API_KEY
    return lambda *flags: openai.OpenAI(base_url=Served(p, *flags).url + "/v1", api_key=API_KEY)


def test_whole_and_streamed(p, connect):
    p.with_note()
    with connect("--allow-model", "large") as client:
        chat = client.chat.completions
        assert [model.id for model in client.models.list()] == ["clerk", "gpt-4o-mini", "large"]
        assert client.models.retrieve("large").id == "large"
        with pytest.raises(openai.NotFoundError, match="not on offer"):
            client.models.retrieve("other/large")
        p.llm.script += [call("note", {"text": "a"}), say("first")]
        whole = chat.create(**HELLO)
        assert (whole.choices[0].message.content, whole.usage.total_tokens) == ("first", 220)

        long = "word " * 100
        p.llm.script += [calls(tool_call("note", {"text": "b"}), content="Let me note that."), say(long)]
        messages = [{"role": "developer", "content": "Be brief."}, *HELLO["messages"], whole.choices[0].message]
        messages.append({"role": "user", "content": [{"type": "text", "text": "and this?"}, IMAGE]})
        chunks = list(
            chat.create(model="large", messages=messages, stream=True, stream_options={"include_usage": True})
        )
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == long and len(chunks) > 10
        assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.prompt_tokens) == ("stop", 200)
        assert p.last["model"] == "large" and texts(p.last, "user") == ["hello", "and this?"]
        assert "You are clerk." in texts(p.last, "system")[0] and texts(p.last, "system")[1] == "Be brief."
        assert IMAGE in p.last["messages"][4]["content"]

        p.llm.script.append(say("as it is"))
        raw = chat.with_raw_response.create(**HELLO | {"model": "o9-pro", "max_tokens": 9})
        assert raw.headers["x-mas-ignored"] == "model, max_tokens"
        assert p.last["model"] == "gpt-4o-mini" and "max_tokens" not in p.last


def test_refusals_failures_and_approvals(p, connect):
    p.with_note(ASKS_FIRST)
    with connect() as client:
        chat = client.chat.completions
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").chat.completions.create(**HELLO)
        for fields in (
            {"tools": [{"type": "function", "function": {"name": "mine"}}]},
            {"n": 2},
            {"messages": [{"role": "assistant", "content": "a"}]},
            {"messages": [{"role": "user", "content": [IMAGE | {"image_url": {"url": "file:///photo.png"}}]}]},
            {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}]},
        ):
            with pytest.raises(openai.UnprocessableEntityError, match=next(iter(fields))):
                chat.create(**HELLO | fields)

        p.llm.script += [error(400, "out of order")] * 2
        with pytest.raises(openai.InternalServerError, match="out of order"):
            chat.create(**HELLO)
        with pytest.raises(openai.APIError, match="out of order"):
            list(chat.create(**HELLO, stream=True))
        assert len(p.llm.requests) == 2

        p.llm.script += [call("note", {"text": "sensitive"}), say("ok")]
        waiting = chat.create(**HELLO)
        assert "note" in waiting.choices[0].message.content and "sensitive" not in waiting.to_json()
        assert p.run("resume", waiting.mas["session"], "--approve").stdout == "ok\n"
