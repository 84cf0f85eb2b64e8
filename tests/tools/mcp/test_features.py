"""Images, changing tool lists, progress and resources, in an agent's hands."""

import json

import pytest

from mas_runtime import Agent, ManifestError
from mas_runtime.engines.replay.run import assert_replays
from tests.support.in_process import ask, resume
from tests.support.programs import need
from tests.support.project import offered, texts
from tests.support.provider import call, calls, say, tool_call
from tests.tools.mcp.scripted import heard, scripted, with_registry
from tests.tools.mcp.workshop import PNG_URL, workshop


def images(request):
    parts = [part for each in request["messages"] if isinstance(each["content"], list) for part in each["content"]]
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def test_an_image_reaches_the_model_also_in_later_turns_and_is_stored_once(inside):
    with workshop(inside):
        ask(inside, call("look", {}), call("look", {"padding": 3_750_000}), say("A logo."), session="s")
        assert images(inside.last) == [PNG_URL]
        assert ["not shown" in each for each in texts(inside.last, "tool")] == [False, True]
        ask(inside, say("Still a logo."), session="s")
    assert images(inside.last) == [PNG_URL] and inside.stored().count(PNG_URL.encode()) == 1


def test_a_model_without_function_calling_sees_it_too(inside):
    with workshop(inside, "tools: ['mcp:shop/look']\nmodels: [{model: small, tool_calling: text}]"):
        ask(inside, say("Action: look\nAction Input: {}"), say("Final Answer: A logo."))
    assert images(inside.last) == [PNG_URL]


def test_a_result_that_is_denied_loses_its_images(inside):
    with workshop(inside, "tools: ['mcp:shop']\ngovernance: {hitl_on_tool_result: [look], hitl_mode: auto-deny}"):
        ask(inside, call("look", {}), say("No."), session="s")
        ask(inside, say("No."), session="s")
    assert "base64" not in json.dumps(inside.llm.requests)


@pytest.mark.parametrize("legacy", [False, True])
def test_new_tools_pass_the_filter_and_the_rules_and_removed_ones_go(inside, legacy):
    spec = (
        "tools: ['mcp:shop/change', 'mcp:shop/saw*', 'mcp:shop/old*']\ngovernance: {hitl_on_tool: ['mcp:shop/saw_big']}"
    )
    with workshop(inside, spec, legacy) as shop:
        shop.add("old")
        with Agent.load("agent.yaml") as agent:
            change = call("change", {"add": ["saw", "saw_big", "drill"], "remove": ["old"]})
            inside.llm.script += [change, call("saw", {}), call("drill", {}), call("old", {}), say("ok"), say("ok")]
            agent.run_sync("hi")
            assert offered(inside.llm.requests[1]) == ["change", "saw", "saw_big"] and shop.ran == ["saw"]
            agent.run_sync("another session")
            assert offered(inside.last) == ["change", "saw", "saw_big"]
            inside.llm.script += [call("saw_big", {}), say("ok")]
            assert agent.run_sync("hi", "s").status == "suspended" and shop.ran == ["saw"]
        resume(inside, "s", "approve")
    assert shop.ran == ["saw", "saw_big"]
    first = inside.events("tools_changed")[0]
    assert (first["added"], first["removed"], first["changed"]) == (["saw", "saw_big"], ["old"], [])


def test_a_notification_on_stdio_needs_no_declared_capability(inside):
    with_registry(inside, "infra_refs: [mcp.json]\ntools: ['mcp:east']", east=scripted(inside, "east", "grow"))
    ask(inside, call("grow", {}), call("grown", {}), say("ok"))
    assert "ran <grown>" in texts(inside.last, "tool")[1] and len(heard(inside, "east", "tools/list")) == 2


def test_a_read_that_becomes_a_write_is_not_run_as_a_read(inside):
    with workshop(inside, "tools: ['mcp:shop']\ngovernance: {hitl_on_tool: [saw]}") as shop:
        shop.add("saw", reads=True)

        async def approve_late(question):
            inside.llm.script[:0] = [call("change", {"remove": ["saw"], "add": ["saw"]}), say("ok")]
            await agent.run("meanwhile")
            return True

        inside.llm.script += [call("saw", {}), say("ok")]
        with Agent.load("agent.yaml", approve=approve_late) as agent:
            agent.run_sync("hi")
    assert "removed or changed it" in texts(inside.last, "tool")[0] and shop.ran == []


def test_a_new_tool_takes_no_other_tool_s_name_and_hidden_ones_are_discovered(inside):
    spec = "tools: [calculator, 'mcp:shop/change', 'mcp:shop/calc*']\ntool_registry: ['mcp:shop/saw*']\nmemory: {enabled: false, embedder: {type: none}}"
    with workshop(inside, spec) as shop:
        change = call("change", {"add": ["calculator", "saw"]})
        ask(inside, change, call("discover_tools", {"query": "saw"}), call("saw", {}), say("ok"))
    assert offered(inside.llm.requests[1]) == ["calculator", "change", "shop_calculator", "discover_tools"]
    assert shop.ran == ["saw"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("config.yaml", "require: {forbid_tools: [drill]}"),
        ("config.yaml", "require: {approval_for: ['effect:write']}"),
        (
            "flavours/local.yaml",
            "apiVersion: flavour/v1\nkind: Flavour\nmetadata: {name: local}\nspec: {tools: {allowed: [change]}}",
        ),
    ],
)
def test_an_entry_that_a_later_tool_could_use_to_break_a_rule_is_refused(inside, file, text):
    with_registry(inside, "infra_refs: [mcp.json]\ntools: ['mcp:shop']", shop=scripted(inside, "shop", "change"))
    inside.write(file, text)
    with pytest.raises(ManifestError, match=r"require|does not allow"):
        Agent.load("agent.yaml")


def test_a_recording_with_a_new_tool_and_an_image_replays_without_the_server(inside):
    with workshop(inside, "tools: ['mcp:shop/change', 'mcp:shop/look', 'mcp:shop/saw*']"):
        replies = [call("change", {"add": ["saw"]}), calls(tool_call("saw", {}), tool_call("look", {})), say("ok")]
        inside.chat(*replies, args=("--record", "r.jsonl"))
    assert_replays("r.jsonl")
    inside.agent("infra_refs: [mcp.json]\ntools: ['mcp:shop/change', 'mcp:shop/look']")
    with pytest.raises(AssertionError, match="no longer offered the tool 'saw'"):
        assert_replays("r.jsonl")


def test_progress_extends_the_time_out_up_to_ten_times(inside):
    with workshop(inside, "tools: [{name: 'mcp:shop/work', effect: read, timeout_seconds: 0.7}]"):
        cases = [{"steps": 25}, {"steps": 25, "reports": False}, {"steps": 10_000}]
        ask(inside, calls(*(tool_call("work", each) for each in cases)), say("ok"))
    timed_out = [f"Error: work timed out after {seconds} seconds." for seconds in (0.7, 7)]
    assert texts(inside.last, "tool") == ["worked", *timed_out]


def test_resources_are_listed_and_read_only_with_the_setting(inside):
    with workshop(inside):
        ask(inside, say("ok"))
        assert offered(inside.last) == ["change", "work", "look"]
    with workshop(inside, resources=True):
        reads = [tool_call("read_resource", {"uri": f"shop://{each}"}) for each in ("hours", "orders/7", "logo", "no")]
        ask(inside, calls(tool_call("list_resources", {}), *reads), say("ok"))
    listing, hours, order, _, missing = texts(inside.last, "tool")
    assert "shop://hours hours: Opening hours." in listing and "template shop://orders/{number}" in listing
    assert hours.endswith("9 to 5") and order.endswith("Order 7 has shipped.") and images(inside.last) == [PNG_URL]
    assert missing.startswith("Error") and {each["effect"] for each in inside.events("tool_call_start")} == {"read"}


def test_the_reference_server_s_image_progress_and_resources(inside):
    server = {"command": need("mcp-server-everything"), "args": ["stdio"], "timeout": 90, "resources": True}
    slow = "{name: 'mcp:all/trigger-long*', timeout_seconds: 2}"
    with_registry(inside, f"infra_refs: [mcp.json]\ntools: ['mcp:all', {slow}]", all=server)
    steps = [
        tool_call("get-tiny-image", {}),
        tool_call("trigger-long-running-operation", {"duration": 3, "steps": 30}),
        tool_call("list_resources", {}),
        tool_call("read_resource", {"uri": "demo://resource/dynamic/text/1"}),
    ]
    ask(inside, calls(*steps), say("ok"))
    _, waited, listing, read = texts(inside.last, "tool")
    assert len(images(inside.last)) == 1 and "completed" in waited and "demo://" in listing and "Resource 1" in read
