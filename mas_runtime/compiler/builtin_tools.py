"""The entries that the runtime itself implements, and that take their settings under `params`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.file_tools import bind_files, bind_shell
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.sql import bind_sql
from mas_runtime.compiler.validation import check
from mas_runtime.spec.file_tools import FileTools, ShellTool
from mas_runtime.spec.sql_tools import SqlTools

BuiltinSource = FileTools | ShellTool | SqlTools


class Builtin(NamedTuple):
    description: str
    bind: Callable[[AgentContext, Node], BuiltinSource | None]
    """Takes the `params`, once they have passed the schema NAME-params."""


BUILTINS = {
    "files": Builtin("List, read, search and edit the files in a folder.", bind_files),
    "shell": Builtin("Run commands in a sandbox.", bind_shell),
    "sql": Builtin("Query a SQLite or Postgres database.", bind_sql),
}


def bind_builtin(context: AgentContext, name: Node, entry: Node) -> BuiltinSource | None:
    own = Findings()
    params = check(entry["params"] or Node({}, name.place), f"{name.text}-params", own, name=f"{name.text}.params")
    context.findings.extend(own.problems)
    for key, value in params.items():
        context.record_origin(value, f"tool/{name.text}", key)
    return None if own.failed else BUILTINS[name.text].bind(context, params)
