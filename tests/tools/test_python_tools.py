import json

import pytest

from mas_runtime import SetupError, tool
from tests.support.in_process import ask
from tests.support.project import texts
from tests.support.provider import call, calls, say, tool_call


def with_tool(p, source, entry="t", spec=""):
    p.write("tools/t.py", source)
    p.agent(f"tools: [{entry}]\n{spec}")


def result_of(p, arguments, **options):
    ask(p, call("t", arguments), say("ok"), **options)
    return texts(p.last, "tool")[0]


def offer(p):
    return p.last["tools"][0]["function"]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n        n: How many.",
        "Args:\n        n (int): How\n            many.",
        ":param n: How many.",
        "Parameters\n    ----------\n    n : int\n        How many.",
    ],
)
def test_hints_and_docstring_give_the_schema(inside, section):
    with_tool(
        inside,
        f'from typing import Literal\ndef t(n: int, tags: list[str] | None = None, *, mode: Literal["a", "b"] = "a"):\n    """Count.\n\n    {section}\n    """\n    return list(range(n))\n',
    )
    assert result_of(inside, {"n": 2.0}) == "[0, 1]"
    schema = offer(inside)["parameters"]
    assert offer(inside)["description"] == "Count." and schema["required"] == ["n"]
    assert schema["properties"]["n"] == {"type": "integer", "description": "How many."}
    assert schema["properties"]["mode"] == {"type": "string", "enum": ["a", "b"], "default": "a"}


def test_rich_hints_arrive_as_the_types_they_name(inside):
    with_tool(
        inside,
        """
        from __future__ import annotations
        import dataclasses, datetime, enum
        from typing import Annotated
        from pydantic import Field

        class Size(enum.Enum):
            BIG = "big"

        @dataclasses.dataclass
        class Parcel:
            grams: int

        async def t(parcel: Parcel, schema: Size, day: datetime.date, n: Annotated[int, Field(gt=0)] = 1) -> Undefined:
            return {"parcel": parcel, "size": schema.name, "year": day.year, "n": n}
    """,
    )
    good = {"parcel": {"grams": 5}, "schema": "big", "day": "2026-01-02"}
    assert json.loads(result_of(inside, good)) == {"parcel": {"grams": 5}, "size": "BIG", "year": 2026, "n": 1}
    assert "Invalid arguments" in result_of(inside, good | {"n": 0})


@pytest.mark.parametrize(
    "body, said",
    [
        ("raise KeyError('shelf')", "KeyError: 'shelf'"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("import asyncio; raise asyncio.CancelledError", "Error"),
        ("return None", "(no output)"),
        ("yield 1; yield 2", "[1, 2]"),
        ("return {(1, 2): b'x'}", "(1, 2)"),
        ("return 'a\\udcffb'", "a?b"),
        ("raise ExceptionGroup('g', [KeyError(1), ExceptionGroup('h', [OSError('x')])])", "KeyError: 1; OSError: x"),
        ("return input('Which? ')", "EOFError"),
        ("import sys; return [list(sys.stdin), sys.stdin.buffer.read()]", '[[], ""]'),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_whatever_a_tool_does_the_model_gets_text(inside, kind, body, said):
    with_tool(inside, f"{kind} t():\n    {body}\n")
    assert said in result_of(inside, {})


@pytest.mark.parametrize(
    "value, start, end", [("'word ' * 50", "word word word", "word word "), ("'x' * 500", "x" * 30, "x" * 20)]
)
def test_long_output_is_cut_and_says_so(inside, value, start, end):
    with_tool(inside, f"def t():\n    return {value}\n", spec="max_tool_output_words: 5")
    first, note, last = result_of(inside, {}).split("\n")
    assert (first, last) == (start, end) and note.startswith("[Output cut")


def test_a_price_is_a_multiple_of_a_cent(inside):
    with_tool(
        inside,
        "from typing import Annotated\nfrom pydantic import Field\ndef t(eur: Annotated[float, Field(multiple_of=0.01)]):\n    return eur\n",
    )
    assert result_of(inside, {"eur": 19.99}) == "19.99" and "not a multiple" in result_of(inside, {"eur": 19.995})


def test_params_and_the_context_are_not_the_models_to_set(inside):
    source = "from mas_runtime import ToolContext\ndef t(a: int, /, limit: int, context: ToolContext):\n    return [a, limit, context.user, context.env['COLOUR']]\n"
    with_tool(inside, source, "{name: t, params: {limit: 7}}")
    inside.write(".env", "COLOUR=teal")
    assert result_of(inside, {"a": 1}, user="u1") == '[1, 7, "u1", "teal"]'
    assert list(offer(inside)["parameters"]["properties"]) == ["a"]
    assert "Invalid arguments" in result_of(inside, {"a": 1, "limit": 99})


@pytest.mark.parametrize(
    "source, entry, said",
    [
        ("x = 1\nimport nowhere_to_be_found\ndef t(): ...", "t", r"t\.py:2:1.*nowhere_to_be_found"),
        ("def t(a: 'Missing'): ...", "t", r"agent\.yaml:9.*type of 'a'"),
        ("def t(a: int): ...", "{name: t, params: {b: 1}}", r"agent\.yaml:9.*no parameter 'b'"),
        ("t = 3", "t", r"agent\.yaml:9.*neither a function"),
    ],
)
def test_code_that_cannot_be_a_tool_is_refused_before_the_model_is_asked(inside, source, entry, said):
    with_tool(inside, source, entry)
    with pytest.raises(SetupError, match=said):
        ask(inside)
    assert not inside.llm.requests


def test_a_tool_can_import_its_neighbours_and_hides_no_module(inside):
    inside.write("tools/shelf_helper.py", "WORD = 'walnut'")
    inside.write("tools/csv.py", "raise ImportError('not the standard one')")
    with_tool(
        inside,
        "import csv, shelf_helper\nfrom .shelf_helper import WORD\ndef t():\n    return [WORD, shelf_helper.WORD, csv.QUOTE_ALL]\n",
    )
    assert result_of(inside, {}) == '["walnut", "walnut", 1]'


def test_prints_go_to_stderr_in_a_host_program_too(inside, capsys):
    with_tool(inside, "print('importing')\ndef t():\n    print('calling')\n")
    result_of(inside, {})
    print("ours")
    assert capsys.readouterr() == ("ours\n", "importing\ncalling\n")


def test_functions_and_langchain_tools_can_be_given_in_python(inside):
    from langchain_core.tools import Tool
    from langchain_core.tools import tool as langchain_tool

    @tool(effect="read")
    def double(n: int) -> int:
        return 2 * n

    @langchain_tool
    def triple(n: int) -> int:
        """Multiply by three."""
        return 3 * n

    inside.agent()
    shout = Tool(name="shout", func=str.upper, description="Shout.")
    made = calls(tool_call("double", {"n": 2}), tool_call("triple", {"n": 2}), tool_call("shout", {"tool_input": "a"}))
    result = ask(inside, made, say("ok"), tools=[double, triple, shout, "calculator"])
    assert texts(inside.last, "tool") == ["4", "6", "A"] and sorted(result.used_tools) == ["double", "shout", "triple"]
    assert inside.last["tools"][1]["function"]["description"] == "Multiply by three."


def test_a_langchain_tool_in_a_file(inside):
    with_tool(
        inside,
        "from langchain_core.tools import tool\n@tool\nasync def t(word: str) -> str:\n    'Reverse it.'\n    return word[::-1]\n",
    )
    assert result_of(inside, {"word": "abc"}) == "cba"


def test_a_write_that_timed_out_needs_approval_to_run_again(inside):
    with_tool(
        inside, "import asyncio\nasync def t():\n    await asyncio.sleep(60)\n", "{name: t, timeout_seconds: 0.05}"
    )
    result = ask(inside, call("t", {}), call("t", {}))
    assert "may still take effect" in texts(inside.last, "tool")[0]
    assert result.status == "suspended" and result.pending[0]["rule"] == "timeout"


def test_a_declared_integer_arrives_as_one(inside):
    inside.write("tools/code.py", "def echo(times):\n    return 'a' * times\n")
    spec = "{description: Echo., parameters: [{name: times, type: integer}], impl: {module_path: ./code.py, function: echo}}"
    inside.write("tools/echo.tool.yaml", f"apiVersion: mas/v1\nkind: Tool\nmetadata: {{name: echo}}\nspec: {spec}")
    inside.agent("tools: [echo]")
    ask(inside, call("echo", {"times": 2.0}), say("ok"))
    assert texts(inside.last, "tool") == ["aa"]


STUCK = """
    import os, time
    def t(text: str):
        while text == "stuck" and not os.path.exists(FOLDER + "/go"):
            time.sleep(0.01)
        with open(FOLDER + "/notes.txt", "a") as notes:
            print(text, file=notes)
    FOLDER = os.getcwd()
"""


def test_no_write_starts_while_one_that_timed_out_still_runs(inside):
    with_tool(inside, STUCK, "{name: t, timeout_seconds: 0.1}")
    both = calls(tool_call("t", {"text": "stuck"}), tool_call("t", {"text": "same reply"}))
    try:
        ask(inside, both, call("t", {"text": "next reply"}), say("ok"), session="stuck")
        _, same, later = texts(inside.last, "tool")
        assert "not run" in same and "timed out" in same and "still running" in later and inside.lines() == []
        inside.agent("tools: [t]")
        ask(inside, call("t", {"text": "other session"}), say("ok"))
    finally:
        inside.write("go", "")
    ask(inside, call("t", {"text": "next turn"}), say("ok"), session="stuck")
    assert inside.lines() == ["other session", "stuck", "next turn"]


PACK = """
    from pydantic import BaseModel

    class Box(BaseModel):
        sizes: list[int]
        label: str = "plain"

    def t(count: int, box: Box | None = None, note: str = "none", limit: int | None = 9, fragile: bool = False):
        return [count, box and [box.sizes, box.label], note, limit, fragile]
"""


@pytest.mark.parametrize(
    "arguments, received",
    [
        ({"count": "3", "fragile": "true", "note": "[1]"}, [3, None, "[1]", 9, True]),
        ({"count": 1, "note": None, "limit": None}, [1, None, "none", None, False]),
        ({"count": 1, "box": '{"sizes": "[1, 2]", "label": null}'}, [1, [[1, 2], "plain"], "none", 9, False]),
        ({"count": 1, "box": {"sizes": ["4"], "label": "7"}}, [1, [[4], "7"], "none", 9, False]),
    ],
)
def test_null_and_json_text_are_repaired_where_the_schema_refuses_them(inside, arguments, received):
    with_tool(inside, PACK)
    assert json.loads(result_of(inside, arguments)) == received


@pytest.mark.parametrize("count", [None, "many", "NaN", "1.5", "[" * 5000], ids=lambda each: str(each)[:5])
def test_what_cannot_be_repaired_is_reported_as_it_was_sent(inside, count):
    with_tool(inside, PACK)
    assert f"Invalid arguments: count: {repr(count)[:20]}" in result_of(inside, {"count": count})


def test_a_policy_judges_the_repaired_arguments(inside):
    policy = "{name: few, trigger: {on: tool_input, condition: 'arguments.count > 5'}, action: block}"
    with_tool(inside, PACK, spec=f"governance: {{policies: [{policy}]}}")
    assert result_of(inside, {"count": "3"}).startswith("[3,") and "few" in result_of(inside, {"count": "30"})


def test_quoted_names_and_strict_models(inside):
    source = """
        import datetime
        from typing import Optional
        from pydantic import BaseModel

        def t(stays: list["Stay"], context: Optional["ToolContext"] = None):
            return [stays[0].arrival.year, stays[0].guests, context.agent]

        class Stay(BaseModel, strict=True):
            arrival: datetime.date
            guests: tuple[int, int]
    """
    with_tool(inside, source)
    assert result_of(inside, {"stays": [{"arrival": "2031-05-04", "guests": [2, 1]}]}) == '[2031, [2, 1], "clerk"]'


@pytest.mark.parametrize("wraps", ["", "@functools.wraps(function)"])
def test_a_decorator_that_hides_the_parameters_is_a_warning(p, wraps):
    source = f"""
        import functools

        def logged(function):
            {wraps}
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper

        @logged
        def t(parcel: str): ...
    """
    with_tool(p, source)
    assert ("functools.wraps" in p.chat(say("ok")).stderr) == (not wraps)


@pytest.mark.parametrize(
    "parameters, rest",
    [
        ("Args:\n    n: How many.", "Note:\n    Never twice.\n\nRaises:\n    KeyError: If it is gone."),
        ("Args:\n    n: How many.", "Never twice."),
        ("Parameters\n----------\nn : int\n    How many.", "Notes\n-----\nNever twice."),
        (":param n: How many.\n:type n: int", ":raises KeyError: If it is gone."),
        ("", "Args:\n    n: How many.\n    colour: One of the keywords."),
    ],
)
def test_the_whole_docstring_is_sent(inside, parameters, rest):
    docstring = "\n\n".join(filter(None, ["Count.", parameters, rest]))
    with_tool(inside, f"def t(n: int, **more):\n    {docstring!r}\n")
    result_of(inside, {"n": 1})
    assert offer(inside)["description"].split() == f"Count. {rest}".split()
    assert offer(inside)["parameters"]["properties"]["n"]["description"] == "How many."


@pytest.mark.parametrize(
    "body, text",
    [
        ("return 'sold out'; yield", "sold out"),
        ("yield 1; return 'end'", '[1, "end"]'),
        ("return 'Zürich'.encode()", "Zürich"),
        (
            "return {'png': bytearray(range(256))}",
            '{"png": "(256 bytes of binary data, which cannot be shown as text)"}',
        ),
        ("return enum.Enum('Size', {'BIG': 'big'}, type=str).BIG", "big"),
        ("return [enum.Enum('Size', {'BIG': 'big'}).BIG]", '["big"]'),
        ("return [{enum.Enum('Size', {'BIG': 'big'}).BIG: {1: None}}]", '[{"big": {"1": null}}]'),
        ("return {'a': 1}.values()", "[1]"),
        ("return type('Frame', (), {'to_csv': lambda _: 'day,sold'})()", "day,sold"),
        ("db = sqlite3.connect(''); db.row_factory = sqlite3.Row; return db.execute('select 1 as n')", '[{"n": 1}]'),
    ],
)
def test_results_of_many_types_are_readable(inside, body, text):
    with_tool(inside, f"import enum, sqlite3\ndef t():\n    {body}\n")
    assert result_of(inside, {}) == text


def test_sources_without_a_url_are_told_apart_by_title(inside):
    sources = [{"title": "Page 3"}, {"title": "Page 4", "url": None}, "Page 3"]
    with_tool(inside, f"from mas_runtime import Cited\ndef t():\n    return Cited('24 months', {sources})\n")
    cited = ask(inside, call("t", {}), say("ok")).citations
    assert cited == [{"n": 1, "title": "Page 3", "url": ""}, {"n": 2, "title": "Page 4", "url": ""}]
