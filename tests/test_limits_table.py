"""docs/limits.md and the benchmark that tries its rows name the same cases."""

import re

from tests.support.project import REPOSITORY


def test_every_limit_has_a_case_and_every_case_a_limit():
    lines = (REPOSITORY / "docs/limits.md").read_text(encoding="utf-8").splitlines()
    rows = [line.strip("| ").split("|") for line in lines if line.startswith("| ") and not line.startswith("| **")][1:]
    named = {row[0]: re.findall(r"`(\w+)`", row[4]) if len(row) == 5 else [] for row in rows}
    sources = "".join(path.read_text(encoding="utf-8") for path in REPOSITORY.glob("tests/benchmarks/limits/*.py"))
    cases = re.findall(r"^@case.*\ndef (\w+)", sources, re.M)
    assert [limit for limit, names in named.items() if not names] == []
    assert cases and sorted(cases) == sorted({name for names in named.values() for name in names})
