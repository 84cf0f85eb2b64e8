from mas_runtime.compiler.any_file import validate_paths
from mas_runtime.compiler.findings import Verdict
from mas_runtime.core.problems import Problem
from mas_runtime.review.reports import STACK, as_github, as_json, as_junit, as_sarif

__all__ = ["STACK", "Problem", "Verdict", "as_github", "as_json", "as_junit", "as_sarif", "validate_paths"]
