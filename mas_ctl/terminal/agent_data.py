"""What the `memory` and `knowledge` commands share: choosing a team's member, and working on its data."""

import asyncio
import os
from collections.abc import Callable, Coroutine

from mas_ctl.terminal.output import err, reserve_stdout, stdout, warn
from mas_runtime import MasError
from mas_runtime.compiler.variables import Variables, variables_for
from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import suggest
from mas_runtime.spec.plan import Plan


def agent_with(feature: str, plan: Plan, keys: list[str], wanted: str | None) -> str:
    """The key of the agent that `--agent` selects among `keys`, the agents that have `feature`, such as "a memory"."""
    if wanted is not None:
        matches = [key for key in keys if wanted == key] or [
            key for key in keys if wanted in (key.rpartition("/")[2], plan.agents[key].name)
        ]
        if len(matches) != 1:
            raise SetupError(f"'{wanted}' does not name one agent that has {feature}. {suggest(wanted, keys)}")
        return matches[0]
    if len(keys) > 1 and plan.entry not in keys:
        raise SetupError(f"several agents have {feature}. Choose with --agent: {', '.join(keys)}.")
    return keys[0] if len(keys) == 1 else plan.entry


def run_redacted(plan: Plan, work: Callable[[Variables, Callable[[str], None]], Coroutine[None, None, None]]) -> None:
    """Runs `work` with the Plan's variables and a function to warn with. Warnings and errors have secrets redacted."""
    variables = variables_for(plan)
    for warning in variables.warnings:
        err(str(warning), style="warning")
    reserve_stdout()
    try:
        asyncio.run(work(variables, lambda text: warn(variables.secrets.redact(text))))
    except MasError as error:
        # Secrets from .env files are known only here.
        error.args = tuple(variables.secrets.redact(error.args))
        raise
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout().fileno())
