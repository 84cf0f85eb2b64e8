import contextlib
import json
import sqlite3

from tests.support.web import ask

JARS = "create table jars(id int primary key, kind text); insert into jars values (1, 'quince'), (2, null), (3, 'fig');"
THREE_ROWS = '["id", "kind"]\n[1, "quince"]\n[2, null]\n[3, "fig"]'


def sqlite(path, statements=JARS):
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(statements)
    return path


def with_sql(p, spec="", timeout=30, **params):
    p.agent(f"tools: [{json.dumps({'name': 'sql', 'params': params, 'timeout_seconds': timeout})}]\n{spec}")


def run(p, *statements):
    """What the model reads after each statement."""
    return ask(p, *[("sql", {"query": each}) for each in statements])
