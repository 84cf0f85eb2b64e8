"""What choosing 20 operations from a 13 MB document adds to a run: python -m tests.benchmarks.openapi_start

Figures are the CPU seconds of a whole `mas-ctl chat` against a scripted model, the best of three, less those of an
agent with no tools. Exits with 1 if either document adds a second or more.
"""

import contextlib
import json
import resource
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support.project import Project, offered
from tests.support.provider import say
from tests.tools.openapi.parts import operation, parameter, with_api

OPERATIONS, CHOSEN = 1234, 20


def record(name, fields):
    about = "What this field of the {} holds, and when it is set."
    return {"type": "object", "properties": {f"field_{n}": {"type": "string", "description": about.format(name)} for n in range(fields)}}  # fmt: skip


def large_document():
    """Shaped like a large public API's: names with slashes, shared schemas, and most of the bytes in replies."""
    paths, schemas = {}, {}
    for n in range(OPERATIONS):
        schemas[f"New{n}"] = record(n, 12)
        schemas[f"New{n}"]["properties"]["owner"] = {"$ref": "#/components/schemas/Owner"}
        name = f"{'chosen' if n < CHOSEN else 'other'}/make-{n}"
        made = operation(name, parameter("id", "path"), body={"$ref": f"#/components/schemas/New{n}"})
        replies = {"200": {"description": "ok", "content": {"application/json": {"schema": record(n, 41)}}}}
        paths[f"/things{n}/{{id}}"] = {"post": made | {"responses": replies}}
    schemas["Owner"] = record("owner", 20)
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}}


def cpu_seconds(p):
    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        p.chat(say("ok"), timeout=600)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(3))


def main():
    whole, added = large_document(), {}
    texts = {
        "JSON": json.dumps(whole, indent=2),
        "YAML": yaml.dump(json.loads(json.dumps(whole)), Dumper=yaml.CSafeDumper),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as p:
        p.agent()
        plain = cpu_seconds(p)
        for form, text in texts.items():
            (p.root / f"api.{form.lower()}").write_text(text)
            with_api(p, "https://ops.example", "tools: ['openapi:ops/chosen/*']")
            infra = p.root / "infra.yaml"
            infra.write_text(infra.read_text().replace("openapi.json", f"api.{form.lower()}"))
            added[form] = cpu_seconds(p) - plain
            assert len(offered(p.last)) == CHOSEN
            print(f"{form}, {len(text) / 1e6:.1f} MB: adds {added[form]:.2f} s to {plain:.2f} s", flush=True)
    return max(added.values()) >= 1


if __name__ == "__main__":
    sys.exit(main())
