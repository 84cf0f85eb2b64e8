"""pyproject.toml, constraints.txt and the imports agree."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.project import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
EXTRAS = [
    each for name, extra in PROJECT["optional-dependencies"].items() if name not in ("all", "dev") for each in extra
]
NEEDED = [Requirement(each) for each in PROJECT["dependencies"] + EXTRAS]


def test_the_tested_versions_are_within_bounds_on_both_sides():
    pinned = dict(re.findall(r"^(\S+)==(\S+)", (REPOSITORY / "constraints.txt").read_text(), re.M))
    for each in NEEDED:
        version = pinned[each.name]
        numbered_by_date = int(version.partition(".")[0]) > 2000
        assert version in each.specifier, each
        assert {bound.operator for bound in each.specifier} == ({">="} if numbered_by_date else {">=", "<"}), each


def test_every_library_that_is_imported_has_bounds_of_its_own():
    files = [path for name in ("mas_runtime", "mas_ctl", "library") for path in (REPOSITORY / name).rglob("*.py")]
    statement = re.compile(r"^ *(?:import (\w+)[\w.]*$|from (\w+)[\w.]* import )", re.M)
    modules = {"".join(found) for path in files for found in statement.findall(path.read_text(encoding="utf-8"))}
    modules -= {*sys.stdlib_module_names, "mas_runtime", "mas_ctl"}
    declared, providers = {each.name for each in NEEDED}, packages_distributions()
    assert "pydantic" in modules
    assert [name for name in modules if declared.isdisjoint(map(canonicalize_name, providers[name]))] == []
