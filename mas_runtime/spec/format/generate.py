"""Writes `schemas/` and the reference page. After changing a model, run: python -m mas_runtime.spec.format.generate"""

from __future__ import annotations

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from mas_runtime.core.bundled import BUNDLED
from mas_runtime.core.messages import Json
from mas_runtime.spec.format import (
    agent,
    file_tools,
    flavour,
    infra,
    lab,
    overlay,
    patterns,
    sql,
    team,
    tool,
    workspace,
)
from mas_runtime.spec.format.base import published_name
from mas_runtime.spec.format.reference import reference_page

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_MODELS: dict[str, type[BaseModel]] = {
    "agent": agent.AgentBlock,
    "mas": team.Team,
    "tool": tool.ToolBlock,
    "files-params": file_tools.FileToolsBlock,
    "shell-params": file_tools.ShellToolBlock,
    "overlay-envelope": overlay.OverlayBlock,
    "sql-params": sql.SqlParams,
    "flavour": flavour.FlavourBlock,
    "deployment": flavour.Deployment,
    "llm": infra.ModelEndpoint,
    "infra-bundle": infra.InfraBundle,
    "tool-servers": infra.ToolServerRegistry,
    "application": infra.Application,
    "config": workspace.Config,
    "test": lab.AgentTest,
    "dataset": lab.Dataset,
    "experiment": lab.ExperimentFile,
}
_OPERATION = {
    "type": "object",
    "required": ["$op"],
    "properties": {
        "$op": {
            "description": "Changes the value in place of merging into it.",
            "type": "object",
            "additionalProperties": False,
            "properties": {
                "add": {"description": "Entries to append.", "type": "array"},
                "remove": {"description": "Entries or keys to take out.", "type": "array"},
                "replace": {"description": "The new value, whole."},
                "merge": {"description": "Keys to merge in.", "type": "object"},
                "clear": {"description": "Start from nothing.", "type": "boolean"},
            },
        }
    },
}
_OR_A_CHANGE = ({"type": "null"}, {"$ref": "#/$defs/Operation"})


class _Generator(GenerateJsonSchema):
    """Leaves `null` out of the schemas, since an empty key means the same as an absent one."""

    def nullable_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Json:
        absent = schema.get("default") is None
        return self.generate_inner(schema["schema"]) if absent else super().default_schema(schema)

    def normalize_name(self, name: str) -> str:
        return published_name(super().normalize_name(name))

    def model_schema(self, schema: Any) -> Json:
        generated = super().model_schema(schema)
        return generated | {"title": published_name(generated["title"])}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value


def _schema(model: type[BaseModel]) -> Json:
    return dict(_unwrapped(model.model_json_schema(schema_generator=_Generator)))


def _unwrapped(value: Any) -> Any:
    """Joins the lines of each description. They are wrapped for the source, and an editor wraps them itself."""
    if isinstance(value, dict):
        return {
            key: " ".join(each.split()) if key == "description" and isinstance(each, str) else _unwrapped(each)
            for key, each in value.items()
        }
    return [_unwrapped(each) for each in value] if isinstance(value, list) else value


def _patchable(block: Json) -> Json:
    """A definition as an overlay may write it: nothing is required, and any value may be `null` or an `$op`."""
    fields = {}
    for name, field in block.get("properties", {}).items():
        notes = {key: field[key] for key in ("description", "deprecated") if key in field}
        shape = {key: value for key, value in field.items() if key not in notes}
        if isinstance(inner := shape.get("additionalProperties"), dict):
            shape["additionalProperties"] = {"anyOf": [inner, *_OR_A_CHANGE]}
        fields[name] = notes | {"anyOf": [shape, *_OR_A_CHANGE]}
    return {key: value for key, value in block.items() if key != "required"} | {"properties": fields}


def _overlay_for_editors(envelope: Json, team_schema: Json) -> Json:
    blocks = {name: _patchable(block) for name, block in team_schema["$defs"].items()}
    members = {"type": "array", "items": {"$ref": "#/$defs/Member"}}
    by_member = {"type": "object", "additionalProperties": {"type": "object"}}
    fields = blocks["TeamSpec"]["properties"] | blocks["AgentSpec"]["properties"]
    fields["agents"] = {"description": "Patches by member id, or more members.", "anyOf": [by_member, members]}
    fields["agents_add"] = {"description": "Members to add.", **members}
    fields["agents_remove"] = {"description": "The ids of members to take out.", "type": "array"}
    patch = blocks["AgentSpec"] | {"title": "Patch", "properties": fields}
    spec = envelope["$defs"]["OverlaySpec"]
    # A patch for a flavour or for infra has other fields, and only `mas-ctl validate` knows which.
    elsewhere = {"required": ["kind"], "properties": {"kind": {"enum": ["Flavour", "Infra"]}}}
    either_form = spec | {
        "properties": fields | {key: spec["properties"][key] for key in ("target", "patch", "overrides")},
        "if": {"required": ["target"], "properties": {"target": elsewhere}},
        "else": {"properties": {"patch": {"$ref": "#/$defs/Patch"}}},
    }
    own = {"OverlaySpec": either_form, "Patch": patch, "Operation": _OPERATION}
    return envelope | {"$defs": blocks | envelope["$defs"] | own}


def _patterns() -> Json:
    definitions: Json = {}
    for name, pattern in patterns.PATTERNS.items():
        schema = _schema(pattern.params)
        definitions |= schema.pop("$defs", {})
        definitions[name] = schema | {"x-aliases": pattern.aliases, "x-prompts": pattern.prompts}
    return {"title": "Patterns", "description": "The parameters of each built-in pattern.", "$defs": definitions}


def generated_files() -> dict[str, str]:
    """The text of every generated file, by its path in the repository."""
    schemas = {name: _schema(model) for name, model in _MODELS.items()}
    schemas["overlay"] = _overlay_for_editors(schemas["overlay-envelope"], schemas["mas"])
    schemas["patterns"] = _patterns()
    return {"docs/manifest-reference.md": reference_page(schemas)} | {
        f"schemas/{name}.schema.json": json.dumps({"$schema": _DIALECT, **schema}, indent=2) + "\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for file_name, text in generated_files().items():
        (BUNDLED / file_name).write_text(text, encoding="utf-8")
