"""There is no container engine in CI. These run what the files say, outside containers."""

import json
import re
import subprocess
import sys
import tomllib
import urllib.request

import redis
import yaml

from tests.support.postgres import execute, postgres_server
from tests.support.project import REPOSITORY, wait_for
from tests.support.provider import say
from tests.support.redis import redis_server
from tests.support.temporal import start_worker, temporal_server

SERVICES = yaml.safe_load((REPOSITORY / "deploy/compose.yaml").read_text("utf-8"))["services"]
API_KEY = "compose-test-key"
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def command(service, **settings):
    """A service's command for this machine. Compose takes its syntax for variables from the shell."""
    here = {"/etc/mas/flavour.yaml": str(REPOSITORY / "deploy/flavour.yaml"), "0.0.0.0": "127.0.0.1", "8000": "0"}
    script = f"printf '%s\\n' {SERVICES[service]['command']}"
    words = subprocess.check_output(["/bin/sh", "-c", script], env=settings, text=True).splitlines()
    return [here.get(word, word) for word in words]


def test_without_a_stack_the_manifest_is_served():
    flavour = ["--flavour", str(REPOSITORY / "deploy/flavour.yaml")]
    assert command("worker", MAS_MANIFEST="my team/mas.yaml") == ["worker", "my team/mas.yaml", *flavour]
    assert command("server")[:4] == ["serve", ".", *flavour]


def test_the_server_and_the_worker_answer_together(p, collector):
    p.llm.script.append(say("Paris"))
    p.write("flavours/compose.yaml", (REPOSITORY / "deploy/flavour.yaml").read_text("utf-8"))
    p.write("config.yaml", "stacks: {prod: {manifest: agent.yaml, flavour: compose}}")
    p.run("lock")
    with redis_server() as redis_url, temporal_server() as temporal, postgres_server() as database:
        assert SERVICES["worker"]["environment"].items() <= SERVICES["server"]["environment"].items()
        p.env["MAS_DATABASE_URL"] = database
        _, manifest, *arguments = command("worker", MAS_STACK="prod")
        start_worker(p, temporal, *arguments, manifest=manifest)
        given = {
            "MAS_API_KEY": API_KEY,
            "MAS_DATABASE_URL": database,
            "MAS_REDIS_URL": redis_url,
            "TEMPORAL_ADDRESS": temporal,
            "OTEL_SDK_DISABLED": "false",
        }
        p.env |= {name: given[name] for name in SERVICES["server"]["environment"]}
        server = p.start(*command("server", MAS_STACK="prod"))
        url = server.stdout.readline().split()[-1]

        def fetch(path, body=None):
            headers = {
                "authorization": f"Bearer {API_KEY}",
                "content-type": "application/json",
                "traceparent": f"00-{TRACE}-{CALLER}-01",
            }
            with urllib.request.urlopen(urllib.request.Request(url + path, body, headers), timeout=90) as reply:
                return reply.read().decode()

        assert json.loads(fetch("/v1/ask", b'{"query": "Which capital?", "session": "s"}'))["answer"] == "Paris"
        assert execute(database, "SELECT name, status FROM mas_sessions") == [("s", "ok")]
        assert 'route="/v1/ask"' in fetch("/metrics")
        with redis.Redis.from_url(redis_url) as store:
            assert store.keys("mas:rate:*")
        probe = SERVICES["server"]["healthcheck"]["test"][-1].replace("127.0.0.1:8000", url.removeprefix("http://"))
        subprocess.run([sys.executable, "-c", probe], check=True, timeout=30)
        server.terminate()
        wait_for(lambda: server.poll() is not None)
    assert server.returncode == 0 and collector.outline() == ["invoke_agent qa-agent", "  chat gpt-4o-mini"]
    [agent] = collector.named("invoke_agent qa-agent")
    assert (agent.trace, agent.parent) == (TRACE, CALLER)


def test_the_image_gets_all_that_the_package_is_built_from():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))
    needed = {
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"],
        *project["project"]["license-files"],
    }
    let_in = set(re.findall(r"^!(.+)", (REPOSITORY / ".dockerignore").read_text("utf-8"), re.MULTILINE))
    assert let_in == needed | {project["project"]["readme"], "pyproject.toml", "constraints.txt"}
    extras = re.search(r"ARG EXTRAS=(.+)", (REPOSITORY / "Dockerfile").read_text("utf-8"))[1].split(",")
    assert set(extras) <= project["project"]["optional-dependencies"].keys()
