"""The `files` and `shell` tools."""

from tests.benchmarks.limits.caps import case, lasting
from tests.benchmarks.limits.parts import FOR_EVER, sparse, told

UNCUT = "max_tool_output_words: 1000000"


@case
def files_size(p):
    sparse(p, "huge.txt")
    p.agent("tools: [files]")
    told(p, "read_file", {"path": "huge.txt"}, "limit of 10 MB")
    told(p, "search_files", {"pattern": "a"}, "Not searched: huge.txt")


@case
def files_results(p):
    for number in range(2001):
        p.write(f"repo/{number}.txt", "a" * 999 + "needle" + "a" * 999)
    p.agent(f"tools: [{{name: files, timeout_seconds: 5, params: {{root: repo}}}}]\n{UNCUT}")
    told(p, "list_files", {}, "the first 2,000")
    lines = told(p, "search_files", {"pattern": "needle"}, "the first 2,000").splitlines()
    assert len(lines) == 2001 and "needle" in lines[0] and len(lines[0]) < 320


@case(waits=120)
def shell_time(p):
    p.agent("tools: [shell]")
    with lasting(120):
        told(p, "shell", {"command": f"sleep {FOR_EVER}"}, "timed out")


@case
def shell_sizes(p):
    p.agent(f"tools: [shell]\n{UNCUT}")
    told(p, "shell", {"command": "#" * 100_001}, "limit of 100,000 bytes")
    result = told(p, "shell", {"command": "echo first; yes | head -c 1200000000; echo last"}, "are left out")
    assert "first" in result and result.endswith("last\n") and len(result) < 1_001_000


@case
def shell_mounts(p):
    for number in range(300):
        p.write(f"repo/{number}/config.yaml", "")
    p.agent("tools: [{name: shell, params: {root: repo, write: true}}]")
    told(p, "shell", {"command": "true"}, "over 500 protected paths")
