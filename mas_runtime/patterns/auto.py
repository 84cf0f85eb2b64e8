"""Choose a pattern for each message: by rules where they can tell, or else by asking a model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from mas_runtime.core.messages import Json
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.nested import NESTED
from mas_runtime.patterns.parsing import mentions, parse_choice
from mas_runtime.patterns.prompting import ask_and_parse, with_prompt

_CHOICES = ("react", "reflexion", "rewoo", "orchestrator", "tree_search")
_SIMPLE = ("react", "single_pass")
_RULES = (
    (r"\A\W*(?:hi|hello|hey|thanks|thank you|good (?:morning|evening)|bye|yes|no|ok|okay)(?: \w+)?\W*\Z", _SIMPLE),
    (r"\A(?:what is|what's|calculate|compute)?[-+*/×÷^%()=?.,\d ]{1,200}\Z", _SIMPLE),
    (r"\A(?:please )?(?:compare|contrast)\b", ("orchestrator",)),
    (r"\A(?:please )?(?:verify|fact[- ]?check|double[- ]check|is it true)\b", ("verify", "reflexion")),
    (
        r"\A(?:who|what|when|where|which|how (?:many|much))(?:'s)?(?: (?!and |or |might |could )[^ ,;?]+){1,9}\??\Z",
        _SIMPLE,
    ),
)


async def auto(
    ctx: Context, task: str, choices: Sequence[str] = _CHOICES, rules: Sequence[Json] = (), built_in_rules: bool = True
) -> str:
    choice = next((rule["pattern"] for rule in rules if mentions(task, rule["keywords"])), None)
    choice = choice or (_by_built_in_rule(task, choices) if built_in_rules else None)
    by = "rule"
    if not choice:
        question = with_prompt(ctx, "auto-choose", task, choices=_describe_choices(ctx, choices))
        choice = await ask_and_parse(
            ctx, "choice", question, partial(parse_choice, options=choices), phase="choose", fallback=""
        )
        choice, by = (choice, "model") if choice else (choices[0], "default")
    ctx.note("choose", choice=choice, by=by)
    return await NESTED[choice](ctx, task)


def _by_built_in_rule(task: str, choices: Sequence[str]) -> str | None:
    text = " ".join(task.casefold().split())
    fitting = (name for pattern, names in _RULES if re.search(pattern, text) for name in names)
    return next((name for name in fitting if name in choices), choices[0] if len(choices) == 1 else None)


def _describe_choices(ctx: Context, choices: Sequence[str]) -> str:
    lines = {line.partition(":")[0].strip(): line for line in ctx.prompt("auto-choices").splitlines()}
    return "\n".join(lines.get(name, name) for name in choices)
