import openai
import pytest
from pydantic import BaseModel

from tests.server.served import API_KEY, ASKS_FIRST, Served
from tests.support.project import offered, texts
from tests.support.provider import call, calls, error, say, tool_call

HELLO = {"model": "clerk", "messages": [{"role": "user", "content": "hello"}]}
MINE = {"type": "function", "function": {"name": "mine"}}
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
        [system] = texts(p.last, "system")
        assert "You are clerk." in system and system.endswith("[caller] Be brief.")
        assert IMAGE in p.last["messages"][3]["content"]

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
            {"tool_choice": "required", "tools": [MINE]},
            {"tool_choice": MINE, "tools": [MINE]},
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


@pytest.fixture
def chat(shared):
    with openai.OpenAI(base_url=shared[1].url + "/v1", api_key="none") as client:
        yield client.chat.completions


def test_tools_that_are_merely_offered_are_ignored(shared, chat):
    p, _ = shared
    p.llm.script.append(say("Welcome."))
    raw = chat.with_raw_response.create(**HELLO, tools=[MINE], tool_choice="auto")
    assert raw.parse().choices[0].message.content == "Welcome." and offered(p.last) == ["note"]
    assert set(raw.headers["x-mas-ignored"].split(", ")) == {"tools", "tool_choice"}


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_an_answer_that_was_cut_says_so_and_is_not_cached(p, connect, finish):
    p.agent()
    p.llm.policy = lambda _: say("First, unplug the", finish=finish)
    with connect("--cache-ttl", "60") as client:
        assert client.chat.completions.create(**HELLO).choices[0].finish_reason == finish
        assert list(client.chat.completions.create(**HELLO, stream=True))[-1].choices[0].finish_reason == finish


def test_the_finish_reason_is_that_of_the_answer_and_not_of_a_later_call(p, connect):
    p.write(
        "patterns/checked.py",
        """
        async def checked(context, task):
            answer = await context.llm([{"role": "user", "content": task}])
            await context.llm([{"role": "user", "content": "Any remarks?"}])
            return answer.text
        """,
    )
    p.agent("design_pattern: {ref: 'patterns/checked.py:checked'}")
    with connect() as client:
        for first, second in (("length", "stop"), ("stop", "length")):
            p.llm.script += [say("The answer", finish=first), say("A remark", finish=second)]
            choice = client.chat.completions.create(**HELLO).choices[0]
            assert (choice.message.content, choice.finish_reason) == ("The answer", first)


def test_a_request_that_is_too_long_for_the_model_gets_400(shared, chat):
    p, server = shared
    p.llm.policy = lambda _: error(400, "This model's maximum context length is 8 tokens.", "context_length_exceeded")
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError) as refusal:
            chat.create(**HELLO, stream=stream)
        assert refusal.value.code == "context_length_exceeded"
    assert server.ask().status == 400 and server.stream()[-1]["error"]["code"] == "context_length_exceeded"


class Line(BaseModel):
    item: str
    count: int


class Order(BaseModel):
    lines: list[Line]


ORDER = Order(lines=[Line(item="jug", count=2)])


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


def test_response_format_is_the_output_schema_of_that_turn(shared, chat):
    p, _ = shared
    p.llm.script += [say('{"lines": [{"item": "jug"}]}'), say(f"Here it is: {ORDER.model_dump_json()}")]
    assert chat.parse(**HELLO, response_format=Order).choices[0].message.parsed == ORDER
    assert '"count"' in texts(p.last, "system")[0] and "'count' is a required" in texts(p.last, "user")[-1]

    p.llm.script += [calls(tool_call("note", {"text": "a"}), content="musing " * 50), say(ORDER.model_dump_json())]
    with chat.stream(**HELLO, response_format=Order) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == ORDER

    p.llm.script += [say("[1]"), say('Gladly: {"a": 1}'), say("plain")]
    assert chat.create(**HELLO, response_format={"type": "json_object"}).choices[0].message.content == '{"a": 1}'
    assert chat.create(**HELLO, response_format={"type": "text"}).choices[0].message.content == "plain"

    deep = {}
    for _ in range(90):
        deep = {"items": deep}
    for fields, cause in (
        (with_schema({"type": "word"}), "not valid at"),
        (with_schema({"$ref": "#/$defs/Gone"}), "not in it"),
        (with_schema({"description": "x" * 30_000}), "30000 characters"),
        (with_schema(deep), "64 levels"),
        ({"response_format": {"type": "json_schema"}}, "needs the field"),
    ):
        with pytest.raises(openai.UnprocessableEntityError, match=cause):
            chat.create(**HELLO | fields)


def test_a_schema_replaces_the_manifests_and_is_part_of_the_cache_key(p, connect):
    p.agent("output_schema: {type: object, required: [own]}")
    p.llm.script += [say('{"a": 1}'), say('{"own": 1}'), say(ORDER.model_dump_json())]
    with connect("--cache-ttl", "60") as client:
        chat = client.chat.completions
        assert chat.create(**HELLO, response_format={"type": "json_object"}).choices[0].message.content == '{"own": 1}'
        for cached in (False, True):
            reply = chat.parse(**HELLO, response_format=Order)
            assert (reply.choices[0].message.parsed, reply.mas["cached"]) == (ORDER, cached)


def test_a_schema_still_holds_after_an_approval(p, connect):
    p.with_note(ASKS_FIRST)
    p.llm.script += [
        call("note", {"text": "a"}),
        call("note", {"text": "b"}),
        say("Noted."),
        say(ORDER.model_dump_json()),
    ]
    with connect() as client:
        waiting = client.chat.completions.parse(**HELLO, response_format=Order)
        with client.chat.completions.stream(**HELLO, response_format=Order) as stream:
            for reply in (waiting, stream.get_final_completion()):
                assert reply.choices[0].message.parsed is None and "Waiting" in reply.choices[0].message.refusal
        path = f"/sessions/{waiting.mas['session']}"
        decision = {"approval_id": client.get(path, cast_to=object)["approval_id"], "decision": "approve"}
        assert client.post(f"{path}/approval", body=decision, cast_to=object)["output"] == ORDER.model_dump()


def team_client(p, workflow):
    for name in ("first", "last"):
        p.agent(name=name, path=f"{name}.yaml")
    agents = "[{id: first, ref: first.yaml}, {id: last, ref: last.yaml}]"
    spec = f"{{agency: {{agents: {agents}}}, workflow: {workflow}}}"
    p.write("mas.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: desk}}\nspec: {spec}\n")
    return openai.OpenAI(base_url=Served(p, manifest="mas.yaml").url + "/v1", api_key="none")


@pytest.mark.parametrize(
    ("workflow", "first_reply", "told"),
    [
        ("{entry: first}", call("delegate_to_last", {"task": "Count."}), [True, False, True]),
        ("{type: peer, entry: first}", call("handoff_to_last", {"task": "Count."}), [True, True]),
        ("{type: sequential, nodes: [{id: first}, {id: last}]}", say("Two jugs."), [False, True]),
    ],
)
def test_in_a_team_the_schema_goes_to_the_members_that_may_answer(p, workflow, first_reply, told):
    p.llm.script += [first_reply, *[say(ORDER.model_dump_json())] * (len(told) - 1)]
    with team_client(p, workflow) as client:
        assert client.chat.completions.parse(**HELLO, response_format=Order).choices[0].message.parsed == ORDER
    assert ['"count"' in texts(request, "system")[0] for request in p.llm.requests] == told


def test_a_team_that_joins_several_answers_refuses_a_schema(p):
    nodes = "[{id: first}, {id: last}, {id: again, agent: last}]"
    workflow = f"{{nodes: {nodes}, edges: [{{from: first, to: [last, again]}}]}}"
    with (
        team_client(p, workflow) as client,
        pytest.raises(openai.UnprocessableEntityError, match="several last steps"),
    ):
        client.chat.completions.parse(**HELLO, response_format=Order)
