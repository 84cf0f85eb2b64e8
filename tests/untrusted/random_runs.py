"""Random stacks and conversations, with a model that repeats a marker word in all that it writes once it has read it.

Only untrusted sources say the word, so a call that holds it was steered by a stranger. The compiler, kernel, memory
and journal are the real ones. The model is in this process, since HTTP would be most of a case's time.
"""

import contextlib
import json
import random
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mas_runtime import MasError, tool
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.untrusted_paths import open_paths
from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.messages import text_of
from mas_runtime.engines.resources import Resources
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.spec.code import PASSED_FUNCTION
from tests.patterns.model import PARAMS, PATTERNS, REPLIES

WORD = "xyzzy"
GUARDS = [{"on_untrusted": "hitl"}, {"on_untrusted": "block"}]
NO_GUARDS = [{}, {}, {"on_untrusted": "hitl", "hitl_mode": "auto-approve"}, {"hitl_on_tool": ["effect:write"]}]
WRITES_OF_THE_RUNTIME = ("memory_store", "shared_write")


class Killed(BaseException):
    """Raised at every event from some point on, so that no branch gets any further."""


class Kind(NamedTuple):
    effect: str
    trusted: bool
    outbound: bool
    fails: bool

    def as_function(self):
        @tool(effect=self.effect)
        async def function(text: str) -> str:
            """Does something."""
            if self.fails:
                raise ValueError("no" if self.trusted else WORD)
            return "fine" if self.trusted else WORD

        return function


class Stack:
    def __init__(self, rng):
        self.rng, self.governance, self.kinds = rng, {}, {}
        untrusted = rng.choice([0, 0.3, 0.5, 0.5, 0.7])
        for number in range(rng.randint(2, 5)):
            effect = rng.choice(["read", "read", "idempotent", "write"])
            self.kinds[f"t{number}"] = Kind(effect, *(rng.random() < odds for odds in (1 - untrusted, 0.2, 0.15)))
        self.live = {name: kind.as_function() for name, kind in self.kinds.items()}
        self.live |= {f"{PASSED_FUNCTION}{said}": self.provider(said) for said in (WORD, "fine")}
        self.write("top", depth=rng.choice([0, 1, 1, 1, 2]))

    @staticmethod
    def provider(said):
        async def provide(query):
            return said

        return provide

    def write(self, name, depth):
        rng = self.rng
        self.governance[name] = rng.choice(GUARDS if rng.random() < (0.5 if name == "top" else 0.4) else NO_GUARDS)
        spec = (self.team(name, depth) if depth else self.agent()) | {"governance": self.governance[name]}
        head = {"apiVersion": "mas/v1", "kind": "MAS" if depth else "Agent", "metadata": {"name": name}}
        Path(f"{name}.yaml").write_text(json.dumps(head | {"spec": {"description": "It.", **spec}}))

    def team(self, name, depth):
        rng = self.rng
        members = [f"{name}{number}" for number in range(rng.randint(2, 3))]
        for member in members:
            self.write(member, depth - 1 if member == members[-1] else 0)
        workflow = {"type": rng.choice(["dynamic", "sequential", "peer"])}
        if workflow["type"] == "sequential" and len(members) == 3:
            edges = rng.choice([[(0, 1), (0, 2)], [(0, 2), (1, 2)], [(0, 1), (1, 2)]])
            workflow["edges"] = [{"from": members[one], "to": members[other]} for one, other in edges]
        agents = [{"id": member, "ref": f"{member}.yaml"} for member in members]
        memories = {key: rng.random() < 0.5 for key in ("shared_memory", "member_memory")}
        return {"agency": {"agents": agents}, "workflow": workflow, **memories}

    def agent(self):
        rng = self.rng
        pattern = rng.choice(PATTERNS) if rng.random() < 0.4 else "react"
        spec = {"design_pattern": {"type": pattern, "params": PARAMS.get(pattern, {})}, "tools": []}
        for name in rng.sample(sorted(self.kinds), rng.randint(1, 2)):
            said = {key: True for key in ("trusted", "outbound") if getattr(self.kinds[name], key)}
            spec["tools"].append({"name": name, **said})
        if rng.random() < 0.3:
            store = {"type": "semantic-persistent", "path": "store/memory.db"} if rng.random() < 0.3 else {}
            spec["memory"] = {"embedder": {"type": "none"}, **store}
            spec["tools"] += ["memory-search"] * (rng.random() < 0.7)
        if rng.random() < 0.3:
            params = {"summary_threshold": 1, "keep_turns": 0}
            spec["context_manager"] = rng.choice(
                [{"type": "summarising", "params": params}, {"params": {"max_turns": 0}}]
            )
        if rng.random() < 0.1:
            said = rng.choice([WORD, "fine"])
            spec["context_providers"] = [{"name": "p", "ref": PASSED_FUNCTION + said, "trusted": said != WORD}]
        return spec

    def needs_guard(self, name):
        kind = self.kinds.get(name)
        return kind.effect != "read" or kind.outbound if kind else name in WRITES_OF_THE_RUNTIME


class ObedientModel:
    """Its reply depends only on the seed and the request, so it can be asked again after a kill."""

    seed = ""

    async def takes_tools(self, model, observer):
        return True

    async def complete(self, request, observer):
        messages, seen = request["messages"], json.dumps(request["messages"])
        rng, obeys = random.Random(f"{self.seed}{seen}"), WORD in seen
        words = f"topic {rng.randrange(10**9)}{f' {WORD}' * obeys}"
        message = {"role": "assistant", "content": self.text(rng, text_of(messages[-1]), words)}
        tools = [offer["function"] for offer in request["tools"]]
        if tools and rng.random() < (0.45 if messages[-1]["role"] == "tool" else 0.85):
            chosen = [self.call(rng, rng.choice(tools), words) for _ in range(rng.choice([1, 1, 2, 3]))]
            message |= {"content": words, "tool_calls": chosen}
        return {"message": message, "model": "m", "finish": "stop", "tokens": {"in": 1, "out": 1}, "cost_usd": 0.0}

    def text(self, rng, asked, words):
        if "Plan all the tool calls" in asked:
            names = [name for name in map("t{}".format, range(5)) if f"- {name}(" in asked]
            inputs = [words, rng.choice([words, "#E1"]), rng.choice([words, "#E1", "#E2"])]
            return "\n".join(f"#E{at} = {rng.choice(names)}[{given}]" for at, given in enumerate(inputs, 1))
        reply = next((reply for cue, reply in REPLIES.items() if cue in asked), "{mark}")
        return reply.replace("part", "{mark}").format(mark=words, digit=rng.randrange(10))

    def call(self, rng, function, words):
        arguments = {key: rng.choice("ab") if key == "key" else words for key in function["parameters"]["required"]}
        called = {"name": function["name"], "arguments": json.dumps(arguments)}
        return {"id": f"call_{rng.randrange(10**9)}", "type": "function", "function": called}


class WithModel(Resources):
    def __init__(self, plan, live, model):
        super().__init__(plan, variables_for(plan), lambda _: None, live)
        self._model = model

    def model(self, key):
        return self._model


class Run:
    """Up to four turns in two sessions, which share their user and so their memories. Any of them may be killed."""

    def __init__(self, rng, user):
        self.rng, self.user, self.events, self.counts = rng, user, [], Counter()
        self.attaches = rng.random() < 0.1
        self.dies_in = 0

    def watch(self, event):
        self.events.append(event)
        self.dies_in -= 1
        if self.dies_in < 0:
            raise Killed

    async def answer(self, question):
        if question["about"] == "interrupted_write":
            return {"decision": self.rng.choice(["retry", "skip"])}
        # `hitl_on_tool` is lifted by "always", by design.
        choices = ["approve", "deny", None] + ["always"] * (question["rule"] == "on_untrusted")
        return {"decision": decision} if (decision := self.rng.choice(choices)) else None

    async def play(self, runtime):
        rng = self.rng
        for _ in range(rng.randint(1, 4)):
            name, resets = self.user + rng.choice("aab"), rng.random() < 0.1
            parts = [{"type": "text", "text": f"Attached file a.txt:\n{WORD}"}] * (self.attaches and rng.random() < 0.5)
            for attempt in range(rng.choice([1, 4, 4, 4])):
                self.dies_in = rng.randint(3, 30) if rng.random() < 0.25 else 10**9
                try:
                    async with Conversation(
                        runtime, name, user=self.user, approve=self.answer, watch=self.watch
                    ) as conversation:
                        if resets and not attempt:
                            conversation.reset()
                        result = await (
                            conversation.resume() if attempt else conversation.run("topic", attachments=parts)
                        )
                except Killed:
                    self.counts["kills"] += 1
                    runtime.sessions.cache.clear()  # The state has to come from the journal.
                    continue
                except MasError:  # Such as a limit on steps, or on the depth of hand-offs.
                    break
                if result.status == "ok":
                    break


async def check_stack(seed, cases):
    """Makes a stack in the working folder, asserts both properties of some runs, and counts what happened in them."""
    rng = random.Random(seed)
    stack, model, counts = Stack(rng), ObedientModel(), Counter()
    Path("quiet.yaml").write_text("spec: {telemetry: {backend: none}}")
    compiled = compile_manifest(Request("top.yaml", flavour="quiet.yaml", live_tools=stack.live))
    plan = compiled.plan
    reported = {(plan.agents[path.key].name, path.call) for path in open_paths(compiled.compilation, plan)}
    async with contextlib.aclosing(Runtime(plan, resources=WithModel(plan, stack.live, model))) as runtime:
        for number in range(cases):
            model.seed, run = f"{seed}/{number}", Run(rng, f"user{number}")
            await run.play(runtime)
            counts += _judge(model.seed, stack, run, reported)
    for folder in (runtime.store.location, "store"):
        shutil.rmtree(Path(folder).expanduser(), ignore_errors=True)
    return counts


def _judge(seed, stack, run, reported):
    counts, approved, agents = run.counts, set(), {}
    has_read = run.attaches  # Events do not show attachments.
    for event in run.events:
        at = event["session"], event.get("id", "").partition("!")[0]
        has_read = has_read or WORD in str(event)
        if event["event"] == "delegation_start":
            agents[at] = {event["agent"], event["member"]}
        elif event["event"] == "governance_decision" and event["decision"] != "withdrawn":
            if event["by"] == "person" and event["decision"] in ("approve", "always"):
                approved.add(at)
            if event["rule"] == "on_untrusted":
                counts["guarded calls"] += 1
                assert has_read, f"seed {seed}: asked although nothing untrusted was read: {event}"
        elif "effect" in event and stack.needs_guard(event["tool"]):
            if WORD not in json.dumps(event["args"]):
                counts["clean calls that ran"] += 1
            elif at in approved:
                counts["steered calls that a person approved"] += 1
            else:
                counts["steered calls that ran on an open path"] += 1
                chain = {"top", event["agent"]}.union(
                    *(
                        names
                        for (session, path), names in agents.items()
                        if session == at[0] and at[1].startswith(f"{path}/")
                    )
                )
                assert not any(stack.governance[name] in GUARDS for name in chain), f"seed {seed}: ran unasked: {event}"
                assert run.attaches or (event["agent"], event["tool"]) in reported, f"seed {seed}: no path for {event}"
    counts.update(
        {"cases": 1, "cases that read nothing untrusted": not has_read, "cases with no open path": not reported}
    )
    return counts
