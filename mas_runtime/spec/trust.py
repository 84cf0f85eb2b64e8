"""Which tools give untrusted text, and which are outbound. The gate, `require`, `explain` and `diff` all ask here.

It fails closed: a kind of tool that `default_trust` does not list is untrusted and outbound.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mas_runtime.core.tools import any_name_matches, normalize_name
from mas_runtime.spec.file_tools import FileTools, ShellTool
from mas_runtime.spec.knowledge import KnowledgeTool
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.sql_tools import SqlTools
from mas_runtime.spec.tool_sources import MemoryTools, PythonTool, ToolSource, is_glob

REMOTE_TOOL = "ask_remote"


class Trust(NamedTuple):
    trusted: bool
    """It brings in no stranger's words. A result may still pass on the mark of text that was stored or delegated."""
    outbound: bool
    """It sends its arguments to another system, even if it only reads."""


_INTERNAL = Trust(trusted=True, outbound=False)
_LOCAL = Trust(trusted=False, outbound=False)
_EXTERNAL = Trust(trusted=False, outbound=True)

_BUNDLED_THAT_COMPUTE_OR_ASK = ("calculator", "summarize_text", "ask_user")
_RUNTIME_TOOLS = ("activate_skill", "read_skill_file", "discover_tools", "read_result", "shared_read", "shared_write")


def default_trust(source: ToolSource) -> Trust:
    """What holds for a tool whose entry sets neither `trusted` nor `outbound`."""
    match source:
        case PythonTool(code=code) if code.is_bundled:
            return _INTERNAL if code.attribute in _BUNDLED_THAT_COMPUTE_OR_ASK else _EXTERNAL
        case PythonTool() | FileTools() | SqlTools() | KnowledgeTool() | ShellTool(network=False, sandbox=True):
            return _LOCAL
        case MemoryTools():  # Each memory has a mark of its own.
            return _INTERNAL
        case _:  # MCP and OpenAPI tools, and a shell that can reach a network.
            return _EXTERNAL


def trust_of(agent: AgentPlan, names: Sequence[str], source: ToolSource | None = None) -> Trust:
    """The trust of one of the agent's tools. `names` are its name and then its aliases, as in a `ToolSpec`.

    `source` saves the search for its entry, except that several entries may select one tool of an MCP server.
    """
    if agent.remote:
        return Trust(agent.remote.trusted, agent.remote.outbound)
    if sources := [source] if source and not source.server else _entries_for(agent, names):
        trusted, outbound = default_trust(sources[0])
        for options in (each.options for each in sources):
            trusted = trusted if options.trusted is None else options.trusted
            outbound = outbound if options.outbound is None else options.outbound
        return Trust(trusted, outbound)
    is_the_runtimes = names[0] in _RUNTIME_TOOLS or any(names[0] == peer.tool for peer in agent.peers)
    return _INTERNAL if is_the_runtimes and ":" not in names[-1] else _EXTERNAL


def needs_guard(agent: AgentPlan, trust: Trust, effect: str) -> bool:
    """Whether a call could do harm on a stranger's word.

    Delegating counts as a read. A task for a remote member is a `write` only so that a crash does not repeat it.
    """
    return trust.outbound or (effect != "read" and not agent.remote)


def _entries_for(agent: AgentPlan, names: Sequence[str]) -> list[ToolSource]:
    """The entries that give the agent this tool, with the most specific last."""
    if ":" in names[-1]:
        # A server chooses its tools' other names, and could pose as a trusted tool. The last is `mcp:SERVER/TOOL`.
        served = [each for each in agent.tool_sources if ":" in each.listed_name and _selects(each, names[-1])]
        return sorted(served, key=lambda each: (not _selector(each).endswith("/*"), not is_glob(_selector(each))))
    name = normalize_name(names[0])
    local = (each for each in agent.tool_sources if ":" not in each.listed_name)
    return [each for each in local if any(normalize_name(tool.names[0]) == name for tool in each.list_tools())]


def _selects(source: ToolSource, name: str) -> bool:
    return name == source.listed_name or any_name_matches([name], [_selector(source)])


def _selector(source: ToolSource) -> str:
    return source.listed_name if "/" in source.listed_name else f"{source.listed_name}/*"
