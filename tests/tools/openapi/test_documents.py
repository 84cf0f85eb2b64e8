"""From a document and its settings to tools, in `validate`, `require` and `diff` too."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.openapi.plain_yaml import plain_yaml
from mas_runtime.compiler.yaml_loader import parse_yaml
from tests.compiler.helpers import compiled, function, infra, planned, refused, warnings
from tests.review.checkout import changes, commit, edit, widenings
from tests.support.in_process import ask
from tests.support.project import offered, texts
from tests.support.provider import call, say
from tests.tools.openapi.parts import TEXT, document, operation, parameter, paths, schemas, with_api

URL = "https://ops.example/v2"  # Never called.
ALL = ["get_service", "delete_service", "scale_service", "export_services"]


@pytest.fixture(autouse=True)
def api(inside):
    document(inside)
    with_api(inside, URL)


def names():
    return [each.name for each in planned().tools]


def reference(name, kind="schemas"):
    return {"$ref": f"#/components/{kind}/{name}"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "write", [json.dumps, lambda whole: yaml.safe_dump(whole, sort_keys=False)], ids=["json", "yaml"]
)
def test_json_and_yaml_give_the_same_tools(inside, write, encoding):
    expected = planned().tools
    text = write({"openapi": "3.1.0", "paths": paths()}).replace("\n", "\r\n")
    (inside.root / "api.txt").write_bytes(text.encode(encoding))
    with_api(inside, URL)
    edit(inside, "infra.yaml", "openapi.json", "api.txt")
    assert planned().tools == expected and len(expected) == 4


def test_yaml_keeps_dates_and_words_as_text(inside):
    enum = "{name: since, in: query, schema: {type: string, enum: [2024-01-31, NO, on]}}"
    inside.write(
        "openapi.json", f"openapi: 3.0\npaths:\n  /a:\n    get: {{parameters: [{enum}], responses: {{200: {{}}}}}}"
    )
    assert planned().tools[0].parameters["properties"]["since"]["enum"] == ["2024-01-31", "NO", "on"]


@pytest.mark.parametrize(
    "text",
    [
        "a: [007, 1e3, 0x1F, ~, '', '12', true, NO, 2024-01-31, {b: [], c: {}}]\n200: |\n  1\ntrue:\n1.50: >-\n  x\n",
        "\ufeff---\n# A comment\na:\n- b: 1\n  'c': \"\\u00e9\"\n...\n",
    ],
)
def test_the_fast_yaml_reader_agrees_with_the_usual_one(text):
    assert json.dumps(plain_yaml(text)) == json.dumps(parse_yaml(text, "a.yaml", Findings()).plain())


@pytest.mark.parametrize(
    "more, message",
    [
        ("paths: {}", "openapi.json:4:1: error: the key 'paths' is repeated"),
        ("info: !include a.yaml", "the tag !include is not supported"),
        ("info: {{title}}", "a key must be text"),
        ("info: [a", "openapi.json:4:7: error: invalid YAML"),
        ("info: \x07", "the control character"),
        ("info: " + "[" * 101 + "]" * 101, "limit of 100 levels"),
        ("---\na: b", "a second YAML document"),
    ],
)
def test_a_mistake_in_yaml_is_named(inside, more, message):
    inside.write("openapi.json", f"openapi: 3.0.0\npaths:\n  /a: {{get: {{}}}}\n{more}")
    assert message in refused()


def test_yaml_aliases_are_expanded(inside):
    inside.write("openapi.json", "openapi: 3.0.0\npaths:\n  /a: &a {get: {}}\n  /b: *a\n  /c: {<<: {put: {}}}")
    assert [tool.name for tool in planned().tools] == ["get_a", "get_b", "put_c"]


def test_a_bound_that_is_written_as_text_holds_or_warns(inside):
    size = {"type": "integer", "minimum": "0", "exclusiveMinimum": "true", "maximum": " 20"}
    fields = {"size": size, "name": {"maxLength": 3.0}, "maximum": {"type": "string", "maximum": "2030-01-01"}}
    document(inside, {"/a": {"post": operation("make", body={"type": "object", "properties": fields})}})
    assert "agent.yaml:10:11: warning: in 'make', the maximum '2030-01-01' is not a number" in warnings()
    for body, cause in [({"size": 21}, "20"), ({"size": 0}, "minimum of 0"), ({"name": "four"}, "too long")]:
        ask(inside, call("make", {"body": body}), say("ok"))
        assert cause in texts(inside.last, "tool")[-1]


def test_schemas_come_out_as_providers_accept_them(inside):
    folder = {
        "type": "object",
        "x-internal": True,
        "required": ["id", "name"],
        "properties": {
            "id": reference("Id"),
            "name": {"type": "string", "nullable": True, "example": "a", "pattern": r"^\p{L}+$"},
            "example": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
            "children": {"type": "array", "items": reference("a~1Folder")},
        },
    }
    components = {
        "schemas": {"a/Folder": folder, "Id": {"type": "string", "readOnly": True}, "Unused": {"$ref": "other.json"}},
        "parameters": {"Dry": parameter("dry", description="Only check.")},
        "requestBodies": {"New": {"content": {"application/xml": {}, "application/vnd.api+json": {"schema": reference("a~1Folder")}}}},
    }  # fmt: skip
    make = operation("make", reference("Dry", "parameters"), requestBody=reference("New", "requestBodies"))
    document(inside, {"/folders": {"post": make}}, components=components)
    ask(
        inside,
        call("make", {"body": {"name": "a", "children": [{"name": None, "children": [{"name": 5}, {}]}]}}),
        say("ok"),
    )
    schema = schemas(inside.last)["make"]
    Draft202012Validator.check_schema(schema)
    assert schema["properties"]["dry"] == TEXT | {"description": "Only check."}
    assert schema["$defs"]["a_1Folder"] == {
        "type": "object",
        "required": ["name"],
        "properties": {
            "name": {"type": ["string", "null"]},
            "example": {"type": "integer", "exclusiveMinimum": 0},
            "children": {"type": "array", "items": {"$ref": "#/$defs/a_1Folder"}},
        },
    }  # fmt: skip
    assert list(schema["properties"]["body"]["properties"]) == ["name", "example", "children"]
    assert "body.children.0.children.1: 'name' is a required property" in texts(inside.last, "tool")[0]


def test_every_operation_gets_a_legal_name_of_its_own(inside):
    written = ["repos/get", "repos.get", "same", "same", None, "x" * 70, "x" * 71, "检索", "note"]
    document(inside, {f"/a{at}/{{id}}": {"get": operation(name)} for at, name in enumerate(written)})
    function(inside, "note")
    with_api(inside, URL, "tools: ['openapi:ops', note]\ngovernance: {hitl_on_tool: ['openapi:ops/repos/*']}")
    assert ask(inside, call("repos_get", {"id": "1"}), session="s").status == "suspended"
    given = offered(inside.last)  # The provider has checked that they are legal and distinct.
    assert (
        given[:6] == ["note", "repos_get", "ops_repos_get", "same", "same_2", "get_a4_id"] and given[-1] == "ops_note"
    )
    assert len(given) == 10


def test_choosing_operations(inside):
    with_api(inside, URL, "tools: ['openapi:ops/*_service']")
    assert names() == ALL[:3]
    with_api(inside, URL, "tools: ['openapi:ops']", tools=["get_*", "export_services"])
    assert names() == ["get_service", "export_services"]
    with_api(inside, URL, "tools: [get_service]", tools=["get_service"])
    assert names() == ["get_service"]


@pytest.mark.parametrize("key", ["tools", "tool_registry"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_more_specific_entry_wins(inside, key, order):
    entries = [
        {"name": "openapi:ops", "effect": "read", "timeout_seconds": 5},
        {"name": "openapi:ops/scale_*", "effect": "write"},
    ]
    with_api(inside, URL, f"{key}: {json.dumps(entries[::order])}")
    options = {each.name: (each.options.effect, each.options.timeout) for each in planned().tools}
    assert options == dict.fromkeys(ALL, ("read", 5)) | {"scale_service": ("write", 5)}


def test_the_url_may_come_from_the_document_but_no_variable_may(inside):
    with_api(inside, None)
    document(inside, servers=[{"url": "https://{zone}.example/v1", "variables": {"zone": {"default": "eu"}}}])
    assert planned().tools[0].api.url == "https://eu.example/v1"
    for url in ("/v1", "https://a.example/${HOME}", "env:OPENAI_API_KEY"):
        document(inside, servers=[{"url": url}])
        assert re.match(r"infra.yaml:4:.*has no url", refused())


@pytest.mark.parametrize("entry, server, place, message", [
    ("openapi:opz", {}, "agent.yaml:10", "unknown tool server 'opz'. Did you mean 'ops'?"),
    ("openapi:ops/get_servise", {}, "agent.yaml:10", "Did you mean 'get_service'?"),
    ("openapi:ops/list_*", {}, "agent.yaml:10", "has no operation 'list_*'"),
    ("openapi:ops/scale_service", {"tools": ["get_service"]}, "agent.yaml:10", "declares no operation"),
    ("mcp:ops", {}, "agent.yaml:10", "Write openapi:ops."),
    ("openapi:ops", {"tools": ["get_servise", "scale_service"]}, "infra.yaml:4", "Did you mean 'get_service'?"),
    ("openapi:ops", {"url": "ops.example"}, "infra.yaml:4", "must start with https://"),
    ("mcp:ops", {"protocol": "mcp"}, "infra.yaml:4", "Add `protocol: openapi`"),
    ("openapi:ops", {"spec": None}, "infra.yaml:4", "has no spec"),
    ("openapi:ops", {"spec": "openapi.jsno"}, "infra.yaml:4", "Did you mean 'openapi.json'?"),
    ("openapi:ops", {"spec": f"{URL}/openapi.json"}, "infra.yaml:4", "Download the document"),
])  # fmt: skip
def test_a_bad_setting_fails_at_its_line(inside, entry, server, place, message):
    with_api(inside, URL, f"tools: ['{entry}']")
    server = {"id": "ops", "protocol": "openapi", "spec": "openapi.json", "url": URL} | server
    infra(inside, "ToolServerRegistry", json.dumps({"tool_servers": [server]}))
    (problem,) = refused().splitlines()
    assert problem.startswith(place) and message in problem


@pytest.mark.parametrize("text, message", [
    ('{"swagger": "2.0", "paths": {"/a": {}}}', "1:1: error: this is Swagger 2.0"),
    ("<html>Sign in</html>", "not an OpenAPI 3.0 or 3.1 document"),
    ("", "not an OpenAPI 3.0 or 3.1 document"),
    ('{"openapi": "3.1.0", "webhooks": {}}', "has no paths"),
    ('{"openapi": "3.1.0",\n"paths": {"/a": {"$ref": "a.json"}}}', "outside the document"),
    ('{"openapi": "3.1.0",\n"paths": {"/a": [}}', "2:18: error: invalid"),
])  # fmt: skip
def test_a_document_that_cannot_be_used(inside, text, message):
    inside.write("openapi.json", text)
    assert refused().startswith("openapi.json:") and message in refused()


@pytest.mark.parametrize("odd, cause", [
    (operation("odd", body=TEXT, media="multipart/form-data"), "only JSON and forms"),
    (operation("odd", body={"$ref": "https://ops.example/a.json"}), "outside the document"),
    (operation("odd", body=reference("Gone")), "which the document lacks"),
    (operation("odd", body=reference("Loop")), "refers only to itself"),
    (operation("odd", {"name": "a", "in": "body"}), "a parameter needs"),
    (operation("odd", parameter("a", style="matrix")), "style matrix"),
    (operation("odd", parameter("Host: b", "header")), "cannot be the name of a header"),
])  # fmt: skip
def test_an_operation_that_cannot_be_a_tool_is_left_out_unless_it_is_named(inside, odd, cause):
    document(inside, paths() | {"/odd": {"post": odd}}, components={"schemas": {"Loop": reference("Loop")}})
    assert names() == ALL and cause in warnings()
    with_api(inside, URL, "tools: ['openapi:ops/odd']")
    assert cause in refused()


def test_settings_without_effect_and_too_many_operations_warn(inside):
    document(inside, {f"/a{at}": {"get": {}} for at in range(129)})
    with_api(inside, URL, command="serve")
    assert "command has no effect on an OpenAPI server" in warnings() and "129 operations in the prompt" in warnings()


def test_require_knows_each_operations_effect(inside):
    inside.write("config.yaml", "require: {approval_for: ['effect:write'], forbid_tools: ['delete_*']}")
    assert "may not have the tool 'delete_service'" in refused() and "could call 'scale_service'" in refused()
    with_api(
        inside, URL, "tools: ['openapi:ops/get_*', 'openapi:ops/scale_*']\ngovernance: {hitl_on_tool: [scale_service]}"
    )
    assert not compiled().warnings


@pytest.mark.parametrize("file, old, new, reasons", [
    ("agent.yaml", "ops/*_service", "ops", {"a new tool"}),
    ("agent.yaml", "ops/*_service", "ops/get_*", set()),
    ("openapi.json", "export_services", "wipe_service", {"a new tool"}),
    ("openapi.json", "/scale", "/destroy", {"another operation"}),
    ("openapi.json", '"post"', '"get"', {"another operation"}),
    ("openapi.json", '"zone"', '"force"', {"other arguments for a tool"}),
    ("openapi.json", '"query"', '"header"', {"arguments are sent in another way"}),
    ("openapi.json", "/services/export", "/export", {"arguments can spell a route that was refused"}),
    ("openapi.json", '"get_service",', '"get_service", "summary": "Reads one.",', set()),
    ("openapi.json", "ops.example", "else.example", {"another endpoint or key variable"}),
    ("infra.yaml", "null", '"https://else.example"', {"another endpoint or key variable"}),
    ("infra.yaml", "A_TOKEN", "B_TOKEN", {"another endpoint or key variable"}),
])  # fmt: skip
def test_diff(inside, file, old, new, reasons):
    document(inside, servers=[{"url": URL}])
    with_api(inside, None, "tools: ['openapi:ops/*_service']", headers={"Authorization": "${A_TOKEN}"})
    commit(inside)
    edit(inside, file, old, new)
    assert widenings(overlays=()) == reasons and changes(overlays=())


def test_diff_reads_the_base_of_a_large_document_that_is_named_by_its_absolute_path(inside):
    document(inside, info={"description": "x" * 11_000_000})
    edit(inside, "infra.yaml", "./openapi.json", str(inside.root / "openapi.json"))
    commit(inside)
    document(inside, json.loads(json.dumps(paths()).replace("/scale", "/destroy")))
    assert widenings(overlays=()) == {"another operation"}
