"""How `mas-ctl check` grows with the number of stacks: python tests/benchmarks/check_stacks.py [COUNT...]

Each stack has its own manifest and its own overlay, found by name, and shares an overlay, two tools, a skill, a
flavour and a `require` block with the others. The second table gives each stack a recorded case, and the third gives
one stack that many cases. A case has two model calls and a stubbed, approved write, and is recorded here by
`mas-ctl test --record` against a scripted endpoint. Figures are the CPU seconds of the whole process, the best of three.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.project import texts
from tests.support.provider import Provider, call, say

AGENT = """\
apiVersion: mas/v1
kind: Agent
metadata: {{name: agent-{n}}}
spec:
  description: Serves region {n}.
  context:
    role: You answer for region {n}.
  models: [{{model: gpt-4o-mini, temperature: 0.2}}]
  tools: [calculator]
  skills: [answer-formatting]
  budget: {{max_cost_usd: 1}}
"""
REFUNDS = """\
spec:
  tools: [refund]
  governance:
    hitl_on_tool: [refund]
    policies:
      - {name: small, action: block, trigger: {on: tool_input, tool: refund, condition: "arguments.eur > 50"}}
"""
TEST = "apiVersion: mas/v1\nkind: Test\nmetadata: {{name: s{n}}}\nspec:\n  stack: s{n}\n  cases:\n"
CASE = """\
    - name: refund {n}
      say: Refund order {n}.
      stubs: {{refund: Refunded.}}
      approve: true
      expect:
        calls: [{{tool: refund, args: {{eur: 5}}}}]
        contains: refunded
"""
RULES = "require: {approval_for: [refund], forbid_tools: ['shell*'], max_cost_usd: 2}\nstacks:\n"


def lay_out(root, count, cases_each):
    files = {"overlays/refunds.yaml": REFUNDS, "tools/refund.py": "def refund(eur: float): ...\n"}
    stacks = []
    for n in range(count):
        files[f"agents/agent-{n}.yaml"] = AGENT.format(n=n)
        files[f"overlays/region-{n}.yaml"] = (
            f"spec:\n  context: {{region: Region {n}.}}\n  budget: {{max_llm_calls: 9}}\n"
        )
        entry = f"manifest: agents/agent-{n}.yaml, overlays: [refunds, region-{n}], flavour: prod"
        if cases_each:
            files[f"tests/s{n}.test.yaml"] = TEST.format(n=n) + "".join(CASE.format(n=at) for at in range(cases_each))
            entry += f", tests: [tests/s{n}.test.yaml]"
        stacks.append(f"  s{n}: {{{entry}}}\n")
    for name, text in (files | {"config.yaml": RULES + "".join(stacks)}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def environment(root):
    return os.environ | {"XDG_CONFIG_HOME": str(root / "no-settings"), "XDG_STATE_HOME": str(root / "state")}


def record(root):
    llm = Provider()
    llm.policy = lambda request: say("Refunded.") if texts(request, "tool") else call("refund", {"eur": 5})
    env = environment(root) | {"OPENAI_BASE_URL": llm.url, "OPENAI_API_KEY": "not-a-real-key"}
    subprocess.run(["mas-ctl", "test", "--record"], cwd=root, env=env, check=True, capture_output=True)
    llm.close()


def cpu_seconds(root, count):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(["mas-ctl", "check"], cwd=root, env=environment(root), check=True, capture_output=True)
    assert done.stdout.count(b"OK  ") == count
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def table(sizes):
    """Each size is a number of stacks, and of cases in each."""
    print("stacks  cases  CPU s  times the first  ms each further one")
    first = None
    for stacks, cases_each in sizes:
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder), stacks, cases_each)
            if cases_each:
                record(Path(folder))
            seconds = min(cpu_seconds(Path(folder), stacks) for _ in range(3))
        first, further = first or seconds, max(stacks, cases_each) - max(sizes[0])
        each = f"{(seconds - first) / further * 1000:19.1f}" if further else ""
        print(f"{stacks:6}  {stacks * cases_each:5}  {seconds:5.2f}  {seconds / first:15.1f}  {each}", flush=True)


if __name__ == "__main__":
    counts = [int(each) for each in sys.argv[1:]] or [1, 200, 2000]
    table([(count, 0) for count in counts])
    table([(count, 1) for count in counts])
    table([(1, count) for count in counts])
