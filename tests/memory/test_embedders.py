import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from mas_runtime import MasError
from tests.support.project import KEY

pytestmark = pytest.mark.anyio
SEEDS = [{"content": "Owns a beagle named Pico."}, {"content": "Invoices go out every Friday."}]


@pytest.fixture
def endpoint(inside, monkeypatch):
    """Embeds by topic. Like some hosted models, it finds any two texts fairly close."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            body = json.dumps(
                {"data": [{"index": at, "embedding": embed(text)} for at, text in enumerate(request["input"])]}
            )
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    def embed(text):
        topic = topics.setdefault("pet" if "beagle" in text or "pet" in text else text, len(topics))
        return [2.0] + [float(at == topic) for at in range(31)]

    topics = {}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield server
        server.shutdown()


async def test_the_default_model_recalls_what_is_relevant_and_nothing_else(opened):
    async with opened(SEEDS, embedder={"type": "local"}) as memory:
        assert await memory.recall("Which pet do I have?", None) == ["Owns a beagle named Pico."]
        assert await memory.recall("When do we bill customers?", None) == ["Invoices go out every Friday."]
        assert await memory.recall("How do volcanoes form?", None) == []
        assert await memory.recall("volcano " * 100_000, None) == []


async def test_min_score_and_top_k_move_the_bar(opened):
    for settings, count in (({"min_score": 0.9}, 0), ({"min_score": 0.1}, 2), ({"min_score": 0.1, "top_k": 1}, 1)):
        async with opened(SEEDS, **settings) as memory:
            assert len(await memory.recall("pet invoices", None)) == count


async def test_the_same_model_from_a_folder_is_the_same_embedder(opened, inside):
    async with opened(SEEDS, embedder={"type": "local"}) as memory:
        await memory.search("pet")
    opened.warnings.clear()
    (inside.root / "model").mkdir()
    async with opened(embedder={"model": "model"}) as memory:
        assert await memory.recall("Which pet do I have?", None) == []
    for name in ("onnx/model.onnx", "tokenizer.json"):
        os.symlink(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), inside.root / "model" / Path(name).name)
    async with opened(embedder={"model": "model"}) as memory:
        assert await memory.recall("Which pet do I have?", None) == ["Owns a beagle named Pico."]
    (warning,) = opened.warnings
    assert "holds no embedding model" in warning


@pytest.mark.parametrize("offline", [True, False])
async def test_a_model_that_cannot_be_had_means_keywords_and_says_so_once(opened, inside, monkeypatch, offline):
    monkeypatch.setenv("HF_HUB_CACHE", str(inside.home / "empty"))
    monkeypatch.setenv("HF_ENDPOINT", inside.llm.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", str(int(offline)))
    async with opened(SEEDS, embedder={"type": "local"}) as memory:
        await memory.save("Plays chess.")
        assert await memory.recall("Who plays chess?", None) == ["Plays chess."]
        assert await memory.recall("Which pet do I have?", None) == []
    (warning,) = [each for each in opened.warnings if "keyword only" in each]
    assert ("HF_HUB_OFFLINE" if offline else "HTTP 404") in warning and bool(inside.llm.fetched) != offline


def test_a_missing_extra_means_keywords_and_says_how_to_get_it(p):
    p.write("absent/onnxruntime.py", "raise ModuleNotFoundError(name='onnxruntime')")
    p.env["PYTHONPATH"] = str(p.root / "absent")
    p.agent(f"memory_seed: {json.dumps(SEEDS)}")
    done = p.run("memory", "search", "agent.yaml", "beagles")
    assert "Pico" in done.stdout and done.stderr.count("keyword only") == 1 and '".[memory]"' in done.stderr


async def test_a_providers_model_is_judged_against_its_own_baseline(opened, endpoint):
    async with opened(SEEDS, embedder={"type": "provider", "model": "embed-1"}) as memory:
        assert await memory.recall(f"my pet, and {KEY}", None) == ["Owns a beagle named Pico."]
        assert await memory.recall("volcanoes", None) == []
    assert {request["model"] for request in endpoint.requests} == {"embed-1"} and KEY not in str(endpoint.requests)


async def test_nothing_is_lost_while_the_provider_refuses(opened, endpoint):
    provider, endpoint.status = {"type": "provider", "model": "embed-1"}, 401
    async with opened(embedder=provider) as memory:
        await memory.save("Owns a beagle.")
        assert await memory.recall("beagle", None) == ["Owns a beagle."]
    assert len(opened.warnings) == len(endpoint.requests) == 1 and "401" in opened.warnings[0]
    endpoint.status = 200
    async with opened(embedder=provider) as memory:
        assert await memory.recall("pet", None) == ["Owns a beagle."]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("None", "unusable"),
        ("[]", "0 vectors for 1 texts"),
        ("[0.5]", "unusable"),
        ("[[float('nan')]]", "NaN"),
        ("[[]]", "empty"),
    ],
)
async def test_a_faulty_function_is_named(opened, inside, body, cause):
    inside.write("mine.py", f"def embed(texts):\n    return {body}\n")
    async with opened(embedder={"ref": "mine.py:embed"}) as memory:
        with pytest.raises(MasError, match=f"mine.py:embed.*{cause}"):
            await memory.save("Plays chess.")
        assert await memory.count() == 0


@pytest.mark.parametrize(
    ("fault", "said"),
    [("ModuleNotFoundError(name='onnxruntime')", '".[memory]"'), ("ImportError('no libgomp')", "no libgomp")],
)
def test_a_model_that_could_not_run_is_not_downloaded(p, fault, said):
    p.write("absent/onnxruntime.py", f"raise {fault}")
    p.env |= {"PYTHONPATH": str(p.root / "absent"), "HF_HUB_CACHE": str(p.home / "hub"), "HF_ENDPOINT": p.llm.url}
    p.agent(f"memory_seed: {json.dumps(SEEDS)}")
    done = p.run("memory", "search", "agent.yaml", "beagles")
    assert "Pico" in done.stdout and said in done.stderr and "download" not in done.stderr and not p.llm.fetched
