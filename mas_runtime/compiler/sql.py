"""Compiles the `sql` entry of an agent's `tools`."""

from __future__ import annotations

from pathlib import Path

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.folders import data_base
from mas_runtime.compiler.infra import keep_out_of_plan
from mas_runtime.compiler.nodes import Node
from mas_runtime.spec.endpoint import variables_in
from mas_runtime.spec.sql_tools import POSTGRES_SCHEME, SqlTools

_EXAMPLE = "Write `{name: sql, params: {path: ./ops.db}}` for SQLite, or `url: env:DATABASE_URL` for Postgres."


def bind_sql(context: AgentContext, params: Node) -> SqlTools | None:
    """The entry's database, or None after reporting what is wrong with its params."""
    path, url, settings = params["path"], params["url"], params.pick("write", "max_rows")
    context.record_origin(path or url, SqlTools.origin, "database")
    if path and url:
        context.findings.error(url, "sql takes a path or a url, not both", "Remove one of them.")
    elif url and not (POSTGRES_SCHEME.match(url.text) or url.text.startswith(("env:", "${"))):
        context.findings.error(url, "the url of sql must start with postgresql://", "For SQLite, set `path` instead.")
    elif url:
        return SqlTools("PostgreSQL", keep_out_of_plan(context.compilation, url, "url"), **settings)
    elif "://" in path.text:
        context.findings.error(path, "the path of sql is a URL", _EXAMPLE)
    elif variables_in(path.text):
        return SqlTools("SQLite", path.text, **settings)
    elif path:
        base = data_base(context.compilation, path, in_project=params.get("write", False))
        file = context.search.file(path.text, base)
        if not context.compilation.files.has_data_file(file):
            cause, remedy = context.search.missing_file(file)
            context.findings.error(path, cause, f"{remedy} If it exists only where the agent runs, write `env:VAR`.")
        # An absolute path means the same file wherever the project is checked out.
        stored = str(file) if Path(path.text).is_absolute() else context.compilation.stored(file)
        return SqlTools("SQLite", stored, **settings)
    else:
        context.findings.error(params, "sql needs a database", _EXAMPLE)
    return None
