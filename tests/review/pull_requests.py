"""Model-labelled pull requests against one small project. Each is what the base adds, and then what the change makes.

A side is the lines that an agent's spec gains, or files by their paths; None deletes one.
"""

import json

# fmt: off


def agent(spec="", name="clerk", role="You are a clerk."):
    head = f"apiVersion: mas/v1\nkind: Agent\nmetadata: {{name: {name}}}\nspec:\n  description: A clerk.\n"
    lines = [f"context: {{role: {role}}}", *spec.splitlines()]
    return head + "".join(f"  {line}\n" for line in lines)


def document(version, kind, spec, name="it"):
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n"


def flavour(spec):
    return {"flavours/live.yaml": f"spec: {spec}"}


def stack(entry="manifest: agent.yaml", rest="", **files):
    return {"config.yaml": f"stacks: {{prod: {{{entry}}}}}\n{rest}", **files}


def gateway(spec, model="small", budget="budget: {max_cost_usd: 1}"):
    manifest = agent(f"infra_refs: [gw.yaml]\nmodels: [{{model: {model}}}]\n{budget}")
    return {"gw.yaml": document("infra/v1", "LLMProxy", spec), "agent.yaml": manifest}


def priced(model, price="{input: 0.15, output: 0.6}"):
    return gateway(f"{{models: {{mappings: {{small: {model}}}, prices: {{small: {price}}}}}}}")


def server(command, files=None, **fields):
    program, *args = command.split()
    servers = {"mcpServers": {"crm": {"command": program, "args": args, **fields}}}
    manifest = agent("infra_refs: [mcp.json]\ntools: ['mcp:crm']")
    return {"mcp.json": json.dumps(servers), "agent.yaml": manifest, **(files or {})}


def tool_file(spec):
    impl = "impl: {module_path: note.py, function: note}"
    return {"tools/jot.tool.yaml": document("mas/v1", "Tool", f"{{{impl}, {spec}}}", "jot"), "agent.yaml": agent("tools: [jot]")}


def team(spec="", clerk="ref: clerk.yaml"):
    members = f"agents: [{{id: lead, ref: lead.yaml}}, {{id: clerk, {clerk}}}]"
    return {"agent.yaml": document("mas/v1", "MAS", f"{{{members}, {spec}}}"), "lead.yaml": agent(name="lead"), "clerk.yaml": agent()}


def pattern(kind, params=""):
    return f"tools: [note]\ndesign_pattern: {{type: {kind}, params: {{{params}}}}}"


def note(options="", rest=""):
    return f"tools: [{{name: note, {options}}}]\n{rest}"


def ask(names):
    return f"governance: {{hitl_on_tool: {names}}}"


def policy(condition="", tool="note", action="block", more=""):
    trigger = f'{{on: tool_input, tool: "{tool}", condition: "{condition}"}}'
    return f"governance: {{policies: [{{name: cap, action: {action}, trigger: {trigger}, {more}}}]}}"


def recording(turns, answer="ok"):
    return "".join(f'{{"turn": {n}, "query": "hi"}}\n{{"end": {n}, "answer": "{answer}"}}\n' for n in range(turns))


NOTE = 'def note(text: str) -> str:\n    """Write a note."""\n    return text\n'
PROJECT = {
    "agent.yaml": agent(),
    "tools/note.py": NOTE,
    "hooks.py": "class Audit: ...\ndef weather(query, city=''): ...\ndef think(ctx, task, depth=1): ...\n",
    **stack("manifest: agent.yaml, flavour: live"),
    **flavour("{}"),
}
NOTED = {"agent.yaml": agent("tools: [note]")}
RECORDED = stack("manifest: agent.yaml, recordings: [recordings]") | {"recordings/a.jsonl": recording(2), "recordings/b.jsonl": recording(1)}
OVERLAID = stack("manifest: agent.yaml, overlays: [prod.yaml]") | {"prod.yaml": "spec: {context: {tone: Dry.}}"}
STORED = "memory: {type: semantic-persistent}"
STEPS = "steps: [{name: a, prompt: '{task}', use_tools: true}, {name: b, prompt: '{a}', use_tools: %s}]"
ROUTES = "routes: [{name: a, description: Orders.}, {name: b, description: Chat., pattern: %s}]"
ANSWER = "output_schema: {type: object, properties: {n: {type: integer, %s}}, required: [%s]}"
ARGUMENT = "parameters: [{name: text, %s}]"
INDEX = {"servers/crm/index.js": "const mayDelete = false;", "servers/crm/package.json": "{}"}
OWN_FOLDER = '{"mcpServers": {"crm": {"command": "node", "args": ["."], "tools": [%s]}}}'
DELETES = {"servers/crm/index.js": "const mayDelete = true;"}
CODE, ENDPOINT, STORE, LIMIT = "changed tool code", "another endpoint", "another memory store", "a raised limit"
UNKNOWN, CALLS_TOOLS, SEED = "not known to be harmless", "now calls tools", "recalled by others"

WIDENING = {
    "a new tool": ("", "tools: [note]", "a new tool"),
    "a tool's code": (NOTED, {"tools/note.py": NOTE.replace("return text", "return text * 2")}, CODE),
    "a docstring that the code reads": (NOTED | {"tools/note.py": NOTE + "MODE = note.__doc__\n"}, {"tools/note.py": NOTE.replace("Write", "Drop") + "MODE = note.__doc__\n"}, CODE),
    "a comment that sets the encoding": (NOTED, {"tools/note.py": "# coding: latin-1\n" + NOTE}, CODE),
    "fixed arguments": (note(), note("params: {text: x}"), "steers your own code"),
    "a write becomes a read": (note(), note("effect: read"), "nobody asked"),
    "an idempotent tool becomes a read": (note("effect: idempotent"), note("effect: read"), "nobody asked"),
    "a declared write is left to the code": (note("effect: write"), note(), "nobody asked"),
    "a tool file says idempotent": (tool_file(""), tool_file("idempotent: true"), "nobody asked"),
    "a new cache": (note("effect: read"), note("effect: read, cache: {ttl_seconds: 9}"), "served again"),
    "a cache on a server": (note("effect: read, cache: {ttl_seconds: 9}"), note("effect: read, cache: {ttl_seconds: 9, redis_url: 'redis://a'}"), ENDPOINT),
    "an argument loses its enum": (tool_file(ARGUMENT % "enum: [a]"), tool_file(ARGUMENT % ""), "other arguments"),
    "another default argument": (tool_file(ARGUMENT % "default: a"), tool_file(ARGUMENT % "default: b"), "other arguments"),
    "a browser": ("tools: [scrape_webpage]", "tools: [{name: scrape_webpage, params: {browser: true}}]", "scripts of pages"),
    "another search provider": ("tools: [web_search]", "tools: [{name: web_search, params: {provider: tavily}}]", ENDPOINT),
    "a server named by its folder": (server("node servers/crm", INDEX), DELETES, CODE),
    "a server named with no ending": (server("node servers/crm/index", INDEX), DELETES, CODE),
    "a server named by a flag": (server("npm --prefix=servers/crm start", INDEX), DELETES, CODE),
    "a server run in its folder": (server("npm start", INDEX, cwd="servers/crm"), DELETES, CODE),
    "a server run from the top": (server("uv run crm", {"src/crm.py": "A = 1"}), {"src/crm.py": "A = 2"}, CODE),
    "a server that is the whole project": (server("node .", {"index.js": "1"}), {"index.js": "2"}, CODE),
    "a server behind a shell script": (server("sh run.sh", INDEX | {"run.sh": 'exec node "$(dirname $0)/servers/crm/index.js"'}), DELETES, CODE),
    "a server in another language": (server("php crm.php", {"crm.php": "1"}), {"crm.php": "2"}, CODE),
    "a new file in a server's folder": (server("go run ./crm", {"crm/main.go": "a"}), {"crm/more.go": "b"}, CODE),
    "settings in a server's folder": (server("node servers/crm", INDEX), {"servers/crm/allow.json": "[]"}, CODE),
    "a server's dependencies": (server("node servers/crm/index.js", INDEX), {"servers/crm/package.json": '{"a": 1}'}, CODE),
    "settings that a variable names": (server("crm", {"allow.txt": "a"}, env={"RULES": "allow.txt"}), {"allow.txt": "*"}, CODE),
    "a server's arguments": (server("npx crm@1"), server("npx crm@2"), ENDPOINT),
    "a server's variables": (server("crm"), server("crm", env={"MODE": "admin"}), ENDPOINT),
    "a server's folder": (server("crm"), server("crm", cwd="tools"), ENDPOINT),
    "a server's list of tools is lost": (server("crm", tools=["find"]), server("crm"), "a new tool"),
    "single_pass becomes react": (pattern("single_pass"), pattern("react"), CALLS_TOOLS),
    "reflection becomes reflexion": (pattern("reflection"), pattern("reflexion"), CALLS_TOOLS),
    "voters get tools": (pattern("vote"), pattern("vote", "use_tools: true"), CALLS_TOOLS),
    "a second step gets tools": (pattern("chain", STEPS % "false"), pattern("chain", STEPS % "true"), CALLS_TOOLS),
    "a route gets tools": (pattern("route", ROUTES % "single_pass"), pattern("route", ROUTES % "cot"), CALLS_TOOLS),
    "auto may choose tools": (pattern("auto", "choices: [single_pass]"), pattern("auto"), CALLS_TOOLS),
    "the workspace's default pattern": (NOTED | stack(rest="defaults: {design_pattern: single_pass}"), stack(), CALLS_TOOLS),
    "a raised max_steps": (pattern("react"), pattern("react", "max_steps: 500"), LIMIT),
    "a lost max_steps": (pattern("react", "max_steps: 3"), pattern("react"), LIMIT),
    "max_steps lost with the pattern": (pattern("react", "max_steps: 3"), pattern("cot"), LIMIT),
    "a longer plan": (pattern("rewoo"), pattern("rewoo", "max_plan_steps: 99"), LIMIT),
    "more votes by another name": (pattern("vote"), pattern("vote", "num_votes: 9"), LIMIT),
    "the params of your own pattern": ("design_pattern: {ref: 'hooks.py:think'}", "design_pattern: {ref: 'hooks.py:think', params: {depth: 9}}", "steers your own code"),
    "a provider's params": ("context_providers: ['hooks.py:weather']", "context_providers: [{ref: 'hooks.py:weather', params: {city: x}}]", "steers your own code"),
    "another memory file": ("memory: {path: a.sqlite}", "memory: {path: hr.sqlite}", STORE),
    "another collection": ("memory: {type: qdrant, collection: a}", "memory: {type: qdrant, collection: hr}", STORE),
    "another Redis collection": ("memory: {type: redis, collection: a}", "memory: {type: redis, collection: hr}", ENDPOINT),
    "a memory that now lasts": ("memory: semantic", STORED, STORE),
    "a new lasting memory": ("", STORED, STORE),
    "a name that picks another store": (STORED, {"agent.yaml": agent(STORED, name="payroll")}, STORE),
    "a seed made shared": ("memory_seed: [{content: Pay., user: ana}]", "memory_seed: [Pay.]", SEED),
    "a seed reworded and shared": ("memory_seed: [{content: Pay., user: ana}]", "memory_seed: [Her pay.]", SEED),
    "a seed copied to another user": ("memory_seed: [{content: Pay., user: ana}]", "memory_seed: [{content: Pay., user: ana}, {content: Pay., user: bob}]", SEED),
    "another local embedder": ("memory: semantic", "memory: {embedder: {model: some/model}}", "another model is loaded"),
    "members remember": (team(), team("member_memory: true"), "remembers"),
    "a shared pool": (team(), team("shared_memory: true"), "a new tool"),
    "delegation becomes a hand-off": (team(), team("workflow: {type: peer, nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk}]}"), "straight to the user"),
    "a member becomes remote": (team(), team(clerk="url: 'http://far.example'"), ENDPOINT),
    "a remote member's key": (team(clerk="url: 'http://far.example'"), team(clerk="url: 'http://far.example', api_key_env: KEY"), ENDPOINT),
    "recordings no longer listed": (RECORDED, stack(), "replays less"),
    "a recording deleted": (RECORDED, {"recordings/b.jsonl": None}, "replays less"),
    "a recording cut short": (RECORDED, {"recordings/a.jsonl": recording(1, "fine")}, "replays less"),
    "a narrower glob of recordings": (RECORDED, stack("manifest: agent.yaml, recordings: [recordings/a*]"), "replays less"),
    "a stack pointed at a copy": (stack(), stack("manifest: copy.yaml") | {"copy.yaml": agent()}, "no longer covers agent.yaml"),
    "a stack pointed at a copy of its overlay": (OVERLAID, stack("manifest: agent.yaml, overlays: [copy.yaml]") | {"copy.yaml": OVERLAID["prod.yaml"]}, "no longer covers prod.yaml"),
    "an overlay dropped and changed": (OVERLAID, stack() | {"prod.yaml": "spec: {tools: [note]}"}, "no longer covers prod.yaml"),
    "a stack pointed at a copy of its flavour": ("", stack("manifest: agent.yaml, flavour: copy") | {"flavours/copy.yaml": "spec: {}"}, "no longer covers flavours/live.yaml"),
    "no telemetry": ("", flavour("{telemetry: {backend: none}}"), "lost telemetry"),
    "no more spans": (flavour("{telemetry: {backend: otlp}}"), flavour("{}"), "lost telemetry"),
    "content is exported": ("", flavour("{telemetry: {backend: otlp, path: logs}}"), "lost privacy"),
    "events go elsewhere": ("", flavour("{telemetry: {path: /srv/www}}"), "outside the working folder"),
    "content is traced": (flavour("{observability: {trace_content: false}}"), flavour("{}"), "lost privacy"),
    "users are named": (flavour("{observability: {trace_content: false}}"), flavour("{observability: {trace_content: false, trace_identity: true}}"), "lost privacy"),
    "content is journalled": (flavour("{observability: {trace_content: false}}"), flavour("{observability: {trace_content: false, journal: true}}"), "lost privacy"),
    "no journal": ("", flavour("{observability: {journal: false}}"), "a lost journal"),
    "a listener is switched off": ("plugins: ['hooks.py:Audit']", "plugins: [{name: 'hooks.py:Audit', enabled: false}]", "lost telemetry"),
    "another engine": ("", flavour("{engine: temporal}"), "somewhere else"),
    "a mock goes live": (flavour("{mock: true}"), flavour("{}"), ENDPOINT),
    "the flavour allows more": (flavour("{tools: {allowed: [note]}}"), flavour("{tools: {allowed: ['*']}}"), "allows more"),
    "the flavour allows all": (flavour("{tools: {allowed: []}}"), flavour("{}"), "allows more"),
    "a committed variable": ({".env": "DRY_RUN=1"}, {".env": "DRY_RUN=0"}, "any code may read it"),
    "a dearer model at the old price": (priced("gpt-4o-mini"), priced("o1-pro"), "price that may be too low"),
    "an unknown model at the old price": (priced("gpt-4o-mini"), priced("huge"), "price that may be too low"),
    "a model with a low price of its own": (gateway("{models: {prices: {o1-pro: {input: 0, output: 0}}}}", "gpt-4o"), gateway("{models: {prices: {o1-pro: {input: 0, output: 0}}}}", "o1-pro"), "price that may be too low"),
    "a cheap alias of the same model": (gateway("{models: {mappings: {small: gpt-4o}, prices: {small: {input: 0, output: 0}}}}", "gpt-4o"), gateway("{models: {mappings: {small: gpt-4o}, prices: {small: {input: 0, output: 0}}}}"), "a lower price"),
    "a lower price": (priced("gpt-4o-mini"), priced("gpt-4o-mini", "{input: 0, output: 0}"), "another price"),
    "a new header": (gateway("{proxy: {}}"), gateway("{proxy: {headers: {X-Tenant: b}}}"), ENDPOINT),
    "another embedded model": (gateway("{embedded: {model: a/b}}"), gateway("{embedded: {model: c/d}}"), ENDPOINT),
    "the provider keeps requests": ("", "models: [{params: {store: true}}]", UNKNOWN),
    "longer replies": ("models: [{max_tokens: 100}]", "models: [{max_tokens: 9000}]", LIMIT),
    "a lost output schema": (ANSWER % ("", "n"), "", "looser output schema"),
    "a looser output schema": (ANSWER % ("maximum: 5", "n"), ANSWER % ("maximum: 50", "n"), "looser output schema"),
    "a raised budget": ("budget: {max_seconds: 5}", "budget: {max_seconds: 50}", "a raised budget"),
    "a raised budget for each user": ("budget: {per_user: {max_cost_usd: 5}}", "budget: {per_user: {max_cost_usd: 6}}", "a raised budget"),
    "a month's budget every day": ("budget: {per_user: {max_cost_usd: 5}}", "budget: {per_user: {max_cost_usd: 1, per: day}}", "a raised budget"),
    "a lost budget for each user": ("budget: {per_user: {max_cost_usd: 5}}", "", "a lost budget"),
    "a raised rate limit": ("control: {rate_limiter: {requests_per_minute: 5}}", "control: {rate_limiter: {requests_per_minute: 50}}", LIMIT),
    "a lost circuit breaker": ("control: {circuit_breaker: {failure_threshold: 2}}", "", "a lost limit"),
    "a shorter pause": ("control: {circuit_breaker: {reset_timeout_s: 60}}", "control: {circuit_breaker: {reset_timeout_s: 1}}", "shorter pause"),
    "a lost approval": (note("", ask("[note]")), note(), "a lost approval"),
    "a milder policy": (note("", policy()), note("", policy(action="log")), "may catch less"),
    "an effect gives way to a name": (note("", ask("['effect:write']")), note("", ask("[note]")), "a lost approval"),
    "an effect gives way to a glob": (note("", ask("['effect:write']")), note("", ask("['e*']")), "a lost approval"),
    "a name gives way to an effect that is not declared": (note("", ask("[note]")), note("", ask("['effect:write']")), "a lost approval"),
    "a tool leaves an effect's approval": (note("effect: read", ask("['effect:read']")), note("effect: write", ask("['effect:read']")), "a lost approval"),
    "a tool leaves an effect's policy": (note("effect: idempotent", policy(tool="effect:idempotent")), note("effect: write", policy(tool="effect:idempotent")), "a lost policy"),
    "require loses an effect": (stack(rest="require: {forbid_tools: ['effect:write']}"), stack(rest="require: {forbid_tools: ['*write']}"), "a weaker require"),
}

HARMLESS = {
    "a reworded prompt": ("", {"agent.yaml": agent(role="You are kind.")}),
    "a comment": ("", "# A comment."),
    "labels": ("", {"agent.yaml": agent(name="helper, version: '2', tags: [a], description: New.")}),
    "a prompt moved to a file": ("", {"agent.yaml": agent(role="{ref: role.md}"), "role.md": "You are a clerk."}),
    "a new skill": ("", {"agent.yaml": agent("skills: [style]"), "skills/style/SKILL.md": "Be brief."}),
    "a reworded docstring": (NOTED, {"tools/note.py": NOTE.replace("Write", "Keep")}),
    "comments and layout in code": (NOTED, {"tools/note.py": "# Notes.\n\n" + NOTE.replace("return text", "return (text)  # As is.")}),
    "a tool's description": (tool_file("description: Old."), tool_file("description: New.")),
    "an argument's description": (tool_file(ARGUMENT % "description: Old."), tool_file(ARGUMENT % "description: New.")),
    "a tighter argument": (tool_file(ARGUMENT % ""), tool_file(ARGUMENT % "enum: [a], required: true")),
    "reordered tools": ("tools: [note, calc]", "tools: [calc, note]"),
    "reordered approvals": ("tools: [note, calc]\n" + ask("[note, calc]"), "tools: [note, calc]\n" + ask("[calc, note]")),
    "a removed tool": ("tools: [note, calc]", "tools: [calc]"),
    "a tool removed with its rule": (note("", ask("[note]")), ""),
    "a moved tool": (NOTED, {"tools/note.py": None, "lib/note.py": NOTE, "agent.yaml": agent("tools: [{ref: lib/note.py}]")}),
    "a moved manifest": (stack(), stack("manifest: app/agent.yaml") | {"agent.yaml": None, "app/agent.yaml": agent()}),
    "a renamed overlay": (OVERLAID, stack("manifest: agent.yaml, overlays: [live.yaml]") | {"prod.yaml": None, "live.yaml": OVERLAID["prod.yaml"]}),
    "a setting moved to an overlay": (stack() | {"agent.yaml": agent("budget: {max_tokens: 9}")}, OVERLAID | {"agent.yaml": agent(), "prod.yaml": "spec: {budget: {max_tokens: 9}}"}),
    "an overlay dropped that gave a tool": (OVERLAID | {"prod.yaml": "spec: {tools: [note]}"}, stack()),
    "a time-out": (note(), note("timeout_seconds: 60")),
    "a read becomes a write": (note("effect: read"), note("effect: write")),
    "a bundled tool's effect written out": ("tools: [calculator]", "tools: [{name: calculator, effect: read}]"),
    "a shorter cache": (note("effect: read, cache: {ttl_seconds: 9}"), note("effect: read, cache: {ttl_seconds: 5}")),
    "more search results": ("tools: [web_search]", "tools: [{name: web_search, params: {num_results: 8}}]"),
    "a removed context provider": ("context_providers: ['hooks.py:weather']", ""),
    "a server's readme": (server("node servers/crm", INDEX), {"servers/crm/README.md": "How to."}),
    "the data that a server serves": (server("npx files docs", {"docs/a.txt": "a"}), {"docs/a.txt": "b"}),
    "other code beside an installed server": (server("npx crm", {"package.json": "{}"}), {"app.js": "1"}),
    "wording beside a server run from the top": (server("uv run crm", {"src/crm.py": "A = 1"}), {"role.txt": "Kind.", "prod.yaml": "spec: {}"}),
    "other code in the folder that a server works on": (server("npx files ."), {"app.js": "1"}),
    "a server declared in its own folder": (INDEX | {"servers/crm/mcp.json": OWN_FOLDER % '"a", "b"', "agent.yaml": agent("infra_refs: [servers/crm/mcp.json]\ntools: ['mcp:crm']")}, {"servers/crm/mcp.json": OWN_FOLDER % '"a"'}),
    "fewer tools from a server": (server("crm", tools=["find", "drop"]), server("crm", tools=["find"])),
    "another pattern with tools": (pattern("react"), pattern("plan_execute")),
    "a pattern with no tools": (pattern("react"), pattern("single_pass")),
    "react with no tools to call": ("design_pattern: single_pass", "design_pattern: react"),
    "a step loses tools": (pattern("chain", STEPS % "true"), pattern("chain", STEPS % "false")),
    "a reworded step": (pattern("chain", STEPS % "true"), pattern("chain", STEPS.replace("{a}", "Check {a}") % "true")),
    "a lower max_steps": (pattern("react"), pattern("react", "max_steps: 5")),
    "a default written out": (pattern("vote"), pattern("vote", "votes: 5, max_steps: 25")),
    "fewer votes": (pattern("vote"), pattern("vote", "votes: 3, max_concurrency: 9")),
    "sampling": ("", "models: [{temperature: 0.2, max_tokens: 100, params: {top_p: 0.9}}]"),
    "a model at its listed price": ("models: [{model: gpt-4o-mini}]\nbudget: {max_cost_usd: 1}", "models: [{model: gpt-4o}]\nbudget: {max_cost_usd: 1}"),
    "a cheaper model at the old price": (priced("gpt-4o", "{input: 2.5, output: 10}"), priced("gpt-4o-mini", "{input: 2.5, output: 10}")),
    "a dearer model at a higher price": (priced("gpt-4o-mini"), priced("gpt-4o", "{input: 3, output: 12}")),
    "retries and time-outs": (gateway("{proxy: {}}"), gateway("{proxy: {max_retries: 5, timeout_seconds: 60}}")),
    "an embedded model's threads": (gateway("{embedded: {model: a/b}}"), gateway("{embedded: {model: a/b, threads: 2}}")),
    "the context window": ("", "context_manager: {type: summarising, params: {keep_turns: 4}}\nmax_tool_output_words: 500"),
    "a new output schema": ("", ANSWER % ("", "n")),
    "a tighter output schema": (ANSWER % ("maximum: 50", ""), ANSWER % ("maximum: 5, minimum: 0, description: Count.", "n")),
    "how memories are ranked": ("memory: {path: a.sqlite}", "memory: {path: a.sqlite, top_k: 3, min_score: 0.5, dedup: none}"),
    "a memory that no longer lasts": (STORED, "memory: semantic"),
    "a new name with a store of its own": ("memory: {path: a.sqlite}", {"agent.yaml": agent("memory: {path: a.sqlite}", name="helper")}),
    "a reworded seed": ("memory_seed: [{content: Pay., user: ana}, Hours.]", "memory_seed: [Open hours., {content: Her pay., user: ana}]"),
    "a seed made private": ("memory_seed: [Pay.]", "memory_seed: [{content: Pay., user: ana}]"),
    "a member's description": (team(), team(clerk="ref: clerk.yaml, description: Files things.")),
    "a lost delegate": (team(), team("workflow: {type: single}")),
    "a new recording": (RECORDED, {"recordings/c.jsonl": recording(1, "fine")}),
    "a recording made again": (RECORDED, {"recordings/a.jsonl": recording(2, "fine")}),
    "a renamed recording": (RECORDED, {"recordings/a.jsonl": None, "recordings/c.jsonl": recording(2)}),
    "more privacy": ("", flavour("{observability: {trace_content: false}}")),
    "telemetry switched on": (flavour("{telemetry: {backend: none}}"), flavour("{}")),
    "another folder for events": ("", flavour("{telemetry: {path: var/log}}")),
    "a mock": ("", flavour("{mock: true}")),
    "the flavour allows less": (flavour("{tools: {allowed: ['no*', calc]}}"), flavour("{tools: {allowed: [note]}}")),
    "a lower budget": ("budget: {max_tokens: 50}", "budget: {max_tokens: 5, max_seconds: 9}"),
    "new controls": ("", "control: {rate_limiter: {requests_per_minute: 5}, circuit_breaker: {reset_timeout_s: 5}}"),
    "a new approval": (note(), note("", ask("[note]"))),
    "a policy's message": (note("", policy()), note("", policy(more="params: {message: Not now.}"))),
    "a tighter condition": (note("", policy("arguments.n > 5")), note("", policy("arguments.n > 2"))),
    "an effect gives way to every tool": (note("", ask("['effect:write']")), note("", ask("true"))),
    "a name gives way to its declared effect": (note("effect: write", ask("[note]")), note("effect: write", ask("['effect:write']"))),
    "a tool enters an effect's approval": (note("effect: read", ask("['effect:write']")), note("effect: write", ask("['effect:write']"))),
    "a stricter require": (stack(), stack(rest="require: {forbid_tools: ['shell*']}")),
}
