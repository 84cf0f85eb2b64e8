import json

from tests.knowledge.parts import shop
from tests.support.project import texts
from tests.support.provider import call, say
from tests.support.temporal import start_worker


def test_a_worker_indexes_and_searches_the_documents(t, temporal_address):
    shop(t)
    start_worker(t, temporal_address)
    replies = call("search_knowledge", {"query": "guaranteed"}), say("Two years [1].")
    done = t.chat(*replies, args=("--flavour", "distributed", "--json"))
    assert texts(t.last, "tool")[0].startswith("[1] docs/kettle.md: Kettle > Warranty\n")
    assert json.loads(done.stdout)["citations"][0]["heading"] == "Kettle > Warranty"
