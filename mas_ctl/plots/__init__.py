"""Plots of one session's events: a trajectory (who said what to whom) and a timeline (what took how long)."""

from collections.abc import Iterable
from typing import Any

from mas_ctl.plots.page import page
from mas_ctl.plots.trace_builder import build_trace

__all__ = ["trajectory_page"]


def trajectory_page(events: Iterable[dict[str, Any]]) -> str:
    """One self-contained HTML page, with both views."""
    return page(build_trace(events), "trajectory")
