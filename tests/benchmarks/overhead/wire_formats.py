"""The runtime's own cost with each API that it speaks directly: CPU time and peak memory of the whole process.

usage: python -m tests.benchmarks.overhead.wire_formats

Each run is `mas-ctl chat` against a scripted endpoint, with one tool call or with 100. Figures are medians of interleaved
rounds. Exits with 1 if Responses or Messages costs more than 1.3 times what Chat Completions does. Linux only.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.llm.loopback import Server
from tests.llm.wire_formats import CHAT, MESSAGES, RESPONSES, served

FORMATS = {"Chat Completions": CHAT, "Responses": RESPONSES, "Messages": MESSAGES}
AGENT = """{apiVersion: mas/v1, kind: Agent, metadata: {name: a}, spec: {
    description: A., tools: [note.py], design_pattern: {params: {max_steps: 200}}}}"""
ROUNDS, STEPS, MAX_RATIO = 7, 100, 1.3
# A child starts with its parent's peak memory, so a bare interpreter starts the command and measures it.
MEASURE = (
    "import os, sys; _, code, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0);"
    "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024); sys.exit(code > 0)"
)


def measure(wire, folder, steps):
    """CPU seconds and peak MiB."""
    calls = [served(wire, False, "", ((f"c{n}", {"text": "a"}),)) for n in range(steps)]
    with Server(*calls, served(wire, False, "counted")) as server:
        env = os.environ | dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_API_BASE"), server.url)
        env |= {"XDG_STATE_HOME": str(folder / "state")}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        chat = [Path(sys.executable).with_name("mas-ctl"), "chat", "agent.yaml", "--model", wire.model, "-q", "go"]
        done = subprocess.run(
            [sys.executable, "-S", "-c", MEASURE, *chat], cwd=folder, env=env, capture_output=True, text=True
        )
        if not done.stdout.startswith("counted") or len(server.requests) != steps + 1:
            sys.exit(f"wrong answer through {wire.path}: {done.stdout}{done.stderr[-500:]}")
    return tuple(map(float, done.stdout.split()[-2:]))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "agent.yaml").write_text(AGENT)
        (folder / "note.py").write_text("def note(text: str) -> str:\n    return text\n")
        rounds = [
            {name: (*measure(wire, folder, 1), measure(wire, folder, STEPS)[0]) for name, wire in FORMATS.items()}
            for _ in range(ROUNDS)
        ]
    table = {name: list(map(statistics.median, zip(*(each[name] for each in rounds), strict=True))) for name in FORMATS}
    print(f"{'':18}{'one-shot s':>12}{'peak MiB':>12}{'100 steps s':>12}{'worst ratio':>12}")
    ratios = {
        name: max(own / base for own, base in zip(row, table["Chat Completions"], strict=True))
        for name, row in table.items()
    }
    for name, row in table.items():
        print(f"{name:18}" + "".join(f"{value:12.2f}" for value in (*row, ratios[name])))
    return max(ratios.values()) > MAX_RATIO


if __name__ == "__main__":
    sys.exit(main())
