import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mas_runtime import ManifestError
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.compiler.yaml_writer import to_yaml
from tests.compiler.helpers import compiled, merged, patch, planned, refused, warnings

AWKWARD = ["", "no", "on", "true", "null", "~", "2e-1", "1_000", "007", "0o7", "0x1F", "09:30", "2026-01-02", "1.", "<<", "=", ".inf",
           "“quoted”", "\u00a0x", "a: b", "#x", "a \nb\n", "\ta\n", " a\nb", "a\n\n\n", "\n", "a\n\tb", "a\n ", "x\u2028y", "x\x85y\n", "---\n...\n", "\ufeffa\nb"]  # fmt: skip
TEXT = st.sampled_from(AWKWARD) | st.text(max_size=12) | st.text(" \t\n#:-a😀'\"", max_size=12)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3), max_leaves=4
)
PIECES = ["a", "b: ", ": ", "- ", "\n", "\n  ", "\t", "[", "]", "{", "}", ", ", "&x ", "*x", "<<: ", "? ", "|", ">-", "'", '"', "\\", "\\U", "\\ud83d",
          "!!str ", "!x ", "!", "%YAML 1.2", "%TAG", "---", "...", "#", "1e999", "9" * 120, "\u00a0", "\ufeff", "\x85", "//", "/*", "<<<<<<< "]  # fmt: skip


def read(text, name="a.yaml"):
    findings = Findings()
    value = parse_yaml(text, name, findings).plain()
    assert not findings.problems
    return value


@settings(max_examples=60)
@given(st.dictionaries(TEXT, VALUES, max_size=2))
def test_what_we_write_reads_back_the_same_here_and_elsewhere(value):
    text = to_yaml(value)
    assert repr(read(text)) == repr(value) == repr(yaml.safe_load(text))


@pytest.mark.parametrize("text", AWKWARD)
def test_awkward_text_reads_back(text):
    assert read(to_yaml({text: [text], "last": text})) == {text: [text], "last": text}


def test_prompts_are_written_as_blocks_even_with_tabs_and_trailing_spaces():
    assert to_yaml({"role": "One. \n\tTwo 😀\n"}) == "role: |\n  One. \n  \tTwo 😀\n"


@settings(max_examples=60)
@given(st.dictionaries(TEXT, VALUES, max_size=2), st.sampled_from([None, 2, "\t"]))
def test_json_is_read_as_json(value, indent):
    assert read(json.dumps(value, indent=indent)) == value


def test_an_editors_json_may_have_comments_and_trailing_commas():
    text = '// mine\n{\n\t"url": "http://h//x", // why\n\t/* off\n\t"b": 1 */\n\t"c": [1, 2,],\n}'
    assert read(text, "mcp.json") == {"url": "http://h//x", "c": [1, 2]}


@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join),
    st.sampled_from(["a.yaml", "a.json"]),
)
def test_any_text_gives_a_value_or_a_problem_with_a_line(text, name):
    findings = Findings()
    try:
        parse_yaml(text, name, findings).plain()
    except ManifestError as error:
        findings.extend(error.problems)
    assert all(problem.place.file == name and problem.place.line >= 1 for problem in findings.problems)


def test_scalars_where_text_is_expected_are_as_typed(inside):
    typed = {
        "a": "NO",
        "b": "1.10",
        "c": "09:30",
        "d": "true",
        "e": "2026-01-02",
        "f": "007",
        "g": "1e3",
        "on": "0x1F",
        "1.0": "off",
    }
    inside.agent()
    overlay = patch(inside, "context:\n" + "\n".join(f"  {key}: {text}" for key, text in typed.items()))
    assert planned(overlay).instructions == {"role": "You are clerk."} | typed


def test_numbers_are_read_as_people_write_them(inside):
    inside.agent(
        "models: [{temperature: 2e-1, max_tokens: 1e3, params: {top_p: .5, user: no}}]\nbudget: {max_tokens: 200_000}"
    )
    assert planned().models["main"].params == {"temperature": 0.2, "max_tokens": 1000, "top_p": 0.5, "user": "no"}
    assert planned().budget.max_tokens == 200_000


def test_anchors_and_merge_keys(inside):
    inside.agent("x-base: &base {model: big, temperature: 1}\nmodels: [{temperature: 0, <<: *base}]")
    assert merged()["models"] == [{"model": "big", "temperature": 0}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_the_way_files_were_saved_does_not_change_the_plan(inside, encoding, line_end):
    inside.agent("skills: [tides]")
    inside.write("a.yaml", "spec:\n  context:\n    tone: |\n      Grüße\n      你好\n    more: {ref: more.md}\n")
    inside.write("more.md", "One\nTwo\n")
    inside.write("skills/tides/SKILL.md", "---\nname: tides\ndescription: Use for: tides\n---\nNoon.\n")
    clean = compiled("a.yaml").plan.digest
    for name in ("agent.yaml", "a.yaml", "more.md", "skills/tides/SKILL.md"):
        path = inside.root / name
        path.write_bytes(path.read_text(encoding="utf-8").replace("\n", line_end).encode(encoding))
    assert compiled("a.yaml").plan.digest == clean


@pytest.mark.parametrize("content, expected", [
    (b"spec:\n  tools: []\n  tools: []\n", ["a.yaml:3:3: error", "repeated", "line 2"]),
    (b"spec:\n\tcontext: {}\n", ["a.yaml:2:", "tab"]),
    ("spec:\n\u00a0\u00a0context: {}\n".encode(), ["a.yaml:2:", "spaces"]),
    ("kind:\u00a0Overlay\nspec: {}\n".encode(), ["a.yaml:1:6", "no-break space"]),
    ("spec:\n  context:\n    a:\u00a0b\n".encode(), ["a.yaml:2:", "no-break space"]),
    (b"```yaml\nspec: {}\n```\n", ["a.yaml:1:1", "Markdown"]),
    (b"spec:\n  tools: [a\n  skills: []\n", ["a.yaml:2:10", "Close the bracket"]),
    (b"spec:\n  context:\n    a: Note: this\n", ["a.yaml:3:", "Quote"]),
    (b"spec:\n  context:\n    a: {{name}}\n", ["a.yaml:3:", "no templating"]),
    (b"spec:\n  context: {a: caf\xe9}\n", ["a.yaml:2:19", "UTF-8"]),
    ("spec: {}".encode("utf-16-le"), ["a.yaml:1:", "UTF-16"]),
    (b"spec:\n<<<<<<< HEAD\n  a: b\n=======\n", ["a.yaml:2:1", "merge conflict"]),
    (b"spec: {}\n---\nspec: {}\n", ["a.yaml:3:1", "second YAML document"]),
    (b"spec: !!python/object/apply:os.system [ls]\n", ["a.yaml:1:", "not supported"]),
    (b"spec:\n  governance: {hitl_on_tool: yes}\n", ["a.yaml:2:", "Only `true` and `false`"]),
    (b"spec: &a {x-a: *a}\n", ["a.yaml:1:", "no anchor"]),
    pytest.param(b"#" * 10_000_001, ["a.yaml:1:", "10 MB"], id="size"),
    pytest.param(b"spec: " + b"[" * 5000, ["a.yaml:1:", "100 levels"], id="depth"),
    pytest.param(b"x-0: &0 [a]\n" + b"".join(b"x-%d: &%d [*%d]\n" % (n + 1, n + 1, n) for n in range(200)), ["100 levels"], id="depth by aliases"),
    pytest.param(b"x-0: &0 [a]\n" + b"".join(b"x-%d: &%d [*%d, *%d]\n" % (n + 1, n + 1, n, n) for n in range(60)), ["million"], id="aliases"),
])  # fmt: skip
def test_a_file_that_cannot_be_read_says_where_and_why(inside, content, expected):
    inside.agent()
    (inside.root / "a.yaml").write_bytes(content)
    said = refused("a.yaml")
    assert all(part in said for part in expected), said


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "spec:\n", "{}", "kind: Overlay\nspec: {patch: }"])
def test_an_empty_overlay_changes_nothing(inside, content):
    inside.with_note()
    inside.write("a.yaml", content)
    assert compiled("a.yaml").plan.digest == compiled().plan.digest
    assert not warnings("a.yaml")
