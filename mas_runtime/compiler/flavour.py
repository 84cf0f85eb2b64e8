"""Finds and reads the flavour, which says how an agent runs: its engine, telemetry and allowed tools."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.overlays import Overlay, find_file, patch_document
from mas_runtime.spec.plan import Telemetry


@dataclass(frozen=True, slots=True)
class Flavour:
    """A flavour file with its overlays applied."""

    name: str
    path: Path | None
    engine: Literal["local", "temporal"]
    mock: bool
    allowed: Node
    """The globs under `tools.allowed`. A null Node if every tool is allowed."""
    remote_tools: bool
    remote_agents: bool
    telemetry: Telemetry


def read_flavour(compilation: Compilation, chosen: Node, overlays: list[Overlay]) -> Flavour:
    path = find_file(compilation, "flavours", chosen)
    document = (path and compilation.files.checked(path, "flavour", compilation.findings)) or Node({}, chosen.place)
    name = path.stem if path else chosen.text
    names = (name, document["metadata"]["name"].text)
    spec = patch_document(document, "Flavour", names, "flavour", overlays, compilation.findings)["spec"]
    return Flavour(
        name,
        path,
        # As in MAS-Lab, flavours named `distributed` and `mock` mean Temporal and cached replies by default. A user's
        # own flavours/mock.yaml must not call a real model by accident.
        spec.get("engine", "temporal" if name == "distributed" else "local"),
        spec.get("mock", name == "mock"),
        spec["tools"]["allowed"],
        spec["tools"].get("remote_tools_enabled", False),
        "remote" in (spec["agent_comm"].get("mode"), spec["protocol"].get("mode")),
        read_telemetry(spec, compilation.findings),
    )


def read_telemetry(spec: Node, findings: Findings) -> Telemetry:
    backend, path = spec["telemetry"].get("backend", "file"), spec["telemetry"]["path"]
    if spec["observability"].is_list and spec["observability"].plain() not in ([], ["native"]):
        findings.warn(spec["observability"], "a list of sinks has no effect", "Set telemetry.backend and its path.")
    if (protocol := spec["agent_comm"]["protocol"]).text not in ("", "local", "a2a"):
        findings.warn(protocol, f"the protocol '{protocol.text}' has no effect", "Remote members speak A2A.")
    if path and backend == "none":
        findings.warn(path, "telemetry.path has no effect", "The backend is none.")
    events_file = None
    if backend == "file" or (backend == "otlp" and path):
        events_file = path.text if path.text.endswith(".jsonl") else posixpath.join(path.text or "logs", "events.jsonl")
    content = spec["observability"].get("trace_content", True)
    identity = spec["observability"].get("trace_identity", None)
    if content and identity is False:
        remedy = "Events with content always name the user. Set trace_content: false too."
        findings.warn(spec["observability"]["trace_identity"], "trace_identity: false has no effect", remedy)
    journal, keep_days = spec["observability"].get("journal", content), spec["sessions"]["keep_days"].plain()
    return Telemetry(
        events_file,
        content,
        journal,
        otlp=backend == "otlp",
        trace_identity=bool(identity and not content),
        keep_days=keep_days and float(keep_days),
    )
