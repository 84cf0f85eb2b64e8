"""Writes plain values as YAML that reads back the same, both here and in a YAML 1.1 reader."""

from __future__ import annotations

import re
import sys

import yaml

from mas_runtime.compiler.yaml_loader import is_safe_unquoted

# These are line breaks to YAML, or act on a terminal, so they have to be written as escapes.
_NEEDS_ESCAPES = re.compile("[\x85\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FIT_FOR_A_BLOCK = re.compile("[\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010fffe]*")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def analyze_scalar(self, scalar: str) -> yaml.emitter.ScalarAnalysis:
        """Allows block style for text with tabs or trailing spaces. PyYAML does not, and real prompts have both."""
        analysis: yaml.emitter.ScalarAnalysis = super().analyze_scalar(scalar)
        if scalar[:1].strip() and _FIT_FOR_A_BLOCK.fullmatch(scalar):
            analysis.allow_block = True
        return analysis


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = '"' if _NEEDS_ESCAPES.search(text) else "|" if "\n" in text else None if is_safe_unquoted(text) else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(value: object) -> str:
    text: str = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    return text
