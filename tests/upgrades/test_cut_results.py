"""The first release kept only the start of a long result, and described images. What it stored still passes."""

import base64

from mas_runtime.engines.replay.run import assert_replays
from tests.support.in_process import ask
from tests.support.project import texts
from tests.support.provider import call, say
from tests.tools.mcp.scripted import scripted, with_servers
from tests.tools.mcp.workshop import PNG
from tests.tools.test_long_results import REPORT
from tests.upgrades.releases import RELEASES, install, unpack, using


def test_a_recording_and_a_cache_with_cut_results_and_an_image(inside, tmp_path_factory):
    unpack(RELEASES[0], folder := tmp_path_factory.mktemp("release"))
    inside.write("tools/report.py", REPORT)
    with_servers(inside, "infra_refs: [mcp.json]\ntools: [report, 'mcp:east']", east=scripted(inside, "east", "give"))
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
    # `give` is a write, so a mocked run calls it again, and must word its result as that release did.
    given = call("give", {"result": {"content": [image, {"type": "text", "text": "word " * 4000}]}})
    with using(install(folder), inside):
        inside.chat(call("report", {}), given, say("done"), args=("--record", "r.jsonl", "--cache-write"))
    assert all("these are the first" in each for each in texts(inside.last, "tool"))
    assert_replays("r.jsonl")
    assert ask(inside, flavour="mock").answer == "done" and inside.lines("runs.txt") == ["ran"]
