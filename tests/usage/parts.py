from mas_runtime.sessions.ledger import Ledger
from mas_runtime.sessions.store import open_store

CALL_USD = 0.00035  # The scripted model reports 100 and 10 tokens, and gpt-4o costs 2.50 and 10 for a million.
PRICED = "models: [{model: gpt-4o}]"


def capped(calls, per="month"):
    """A spec whose budget is used up by that many calls."""
    return f"{PRICED}\nbudget: {{per_user: {{max_cost_usd: {(calls - 0.5) * CALL_USD:.6f}, per: {per}}}}}"


def totals(p, by="user", figure="llm_calls", **options):
    return {row[by]: row[figure] for row in Ledger(open_store(p.root)).totals(by, **options)}


def usage_log(p):
    return open_store(p.root).folder / "usage.log"


def team(p, lead="", member=""):
    """`mas.yaml`, in which `lead` can delegate to `clerk`."""
    p.agent(lead, "lead", "lead.yaml")
    p.agent(member)
    agents = "[{id: lead, ref: lead.yaml}, {id: clerk, ref: agent.yaml}]"
    spec = f"{{agency: {{agents: {agents}}}, workflow: {{entry: lead, nodes: [{{id: lead, delegates_to: [clerk]}}]}}}}"
    p.write("mas.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: office}}\nspec: {spec}\n")
