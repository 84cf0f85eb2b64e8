"""An agent whose write and whose answer can be held up, for tests of turns that are under way."""

from tests.support.project import texts, wait_for
from tests.support.provider import call, say

SLOW_NOTE = '''
    import os, time

    def note(text: str) -> str:
        """Write a line in the notebook, and return once there is no file of that name."""
        with open("notes.txt", "a") as notebook:
            notebook.write(text + "\\n")
        while os.path.exists(text):
            time.sleep(0.02)
        return "noted"
'''
STORY = "Once upon a time there was a clerk."


def clerk(request):
    """Notes what the user says, and then answers. The query `slow` waits for the answer, and `story` for its end."""
    query = texts(request, "user")[-1]
    if query == "story":
        return say(STORY, pace=0.4)
    if request["messages"][-1]["role"] != "tool":
        return call("note", {"text": query})
    return say(f"filed {query}", delay=60 if query.startswith("slow") else 0)


def prepare(p, spec=""):
    p.with_note(spec)
    p.write("tools/note.py", SLOW_NOTE)
    p.llm.policy = clerk


def model_has(p, query):
    wait_for(lambda: any(texts(each, "user")[-1] == query and texts(each, "tool") for each in p.llm.requests))
