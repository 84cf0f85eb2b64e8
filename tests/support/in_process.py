"""Short cuts through the Python API, for tests with too many cases to start a process for each."""

from mas_runtime import Agent


def ask(p, *replies, query="hi", manifest="agent.yaml", session=None, user=None, **options):
    """Runs one turn in which the model gives these replies. `options` go to `Agent.load`."""
    p.llm.script += replies
    with Agent.load(manifest, **options) as agent:
        result = agent.run_sync(query, session, user)
    assert not p.llm.objections
    return result


def resume(p, session, decision=None, reason="", manifest="agent.yaml", **options):
    with Agent.load(manifest, **options) as agent:
        return agent.resume_sync(session, decision, reason)
