"""Puts a question to the user, and gives the model the answer."""

from collections.abc import Sequence

from mas_runtime import ToolContext, tool
from mas_runtime.core.tools import Ask, NeedsAnswer, user_input


@tool(effect="read")
async def ask_user(question: str, context: ToolContext, options: Sequence[str] = ()) -> str | NeedsAnswer:
    """Ask the user for something that you need and cannot find out yourself, and wait for the answer.

    Args:
        question: One question, with all that the user needs to know to answer it.
        options: Answers to choose from. The user may still write another.
    """
    if not question.strip():
        raise ValueError("the question is empty")
    if given := user_input(context):
        reply = given["replies"][-1]
        if "declined" in reply:
            return "The user declined to answer" + (f": {reply['declined']}" if reply["declined"] else ".")
        return f"The user answered: {reply['value']}"
    ask: Ask = {"by": "ask_user", "text": question}
    if offered := list(dict.fromkeys(filter(None, map(str.strip, options)))):
        ask["options"] = offered
    return NeedsAnswer(ask)
