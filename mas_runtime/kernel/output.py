"""Reads an answer that has to fit `output_schema`."""

from __future__ import annotations

import json
import re

from mas_runtime.core.messages import Json
from mas_runtime.kernel.schemas import schema_faults, validator_for
from mas_runtime.kernel.toolset import STRICT_NUMBERS

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.S | re.I)


def fitted(answer: str, schema: Json) -> tuple[str, str]:
    """The answer as bare JSON, or else why it does not fit. Models like to put a fence or a sentence around it."""
    validator, faults = validator_for(schema), []
    spans = [answer[answer.find(start) : answer.rfind(end) + 1] for start, end in ("{}", "[]") if start in answer]
    # Only the outermost span counts: a list inside a faulty object is not the answer.
    for candidate in (answer, *_FENCED.findall(answer), *sorted(spans, key=len)[-1:]):
        try:
            value = STRICT_NUMBERS.decode(candidate.strip())
        except (ValueError, RecursionError):
            continue
        faults.append(schema_faults(validator, value))
        if not faults[-1]:
            return json.dumps(value, ensure_ascii=False), ""
    return "", faults[0] if faults else "it is not valid JSON"
