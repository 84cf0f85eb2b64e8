"""Background turns on two replicas, Postgres and Temporal, through three failures.

python -m tests.benchmarks.replicas [TURNS] [--at-once N]
"""

import argparse
import http.client
import itertools
import os
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.server.served import Served
from tests.support.postgres import execute, postgres_server
from tests.support.programs import need
from tests.support.project import Project, texts, wait_for
from tests.support.provider import call, say
from tests.support.temporal import QUIET, start_worker, temporal_server

GIVE_UP_S = 600


def model(request):
    query = texts(request, "user")[-1]
    return say(f"done {query}") if texts(request, "tool") else call("note", {"text": query})


class Cluster:
    def __init__(self, p, temporal):
        self.p, self.temporal, self.counts, self._order = p, temporal, Counter(), itertools.count()
        self.workers = [start_worker(p, temporal) for _ in range(2)]
        self.replicas = [self.start_replica() for _ in range(2)]
        self.all_replicas = list(self.replicas)

    def start_replica(self):
        self.p.env["XDG_STATE_HOME"] = tempfile.mkdtemp(dir=self.p.home)  # Replicas share no disk.
        return Served(self.p, "--flavour", "distributed")

    def replace_replica(self):
        self.p.kill(self.replicas[0].child)
        self.replicas[0] = self.start_replica()
        self.all_replicas.append(self.replicas[0])

    def replace_worker(self):
        self.p.kill(self.workers[0])
        self.workers[0] = start_worker(self.p, self.temporal)

    def restart_database(self):
        """As after a crash: the server stops without a checkpoint, and recovers from its log."""
        [(folder,)] = execute(self.p.env["MAS_DATABASE_URL"], "SHOW data_directory")
        restart = [need("pg_ctl"), "-D", "data", "-w", "-l", "log", "-m", "immediate", "restart"]
        subprocess.run(restart, cwd=Path(folder).parent, user=os.stat(folder).st_uid, check=True, **QUIET)

    def send(self, path, body=None, key=None):
        """As a client behind a load balancer: each attempt goes to the next replica."""
        for _ in range(GIVE_UP_S):
            try:
                reply = self.replicas[next(self._order) % 2].http(path, body, {"Idempotency-Key": key} if key else {})
                if reply.status < 400 or (reply.status < 500 and reply.error["code"] != "session_busy"):
                    assert reply.status < 400, reply.text
                    return reply.json
            except (OSError, http.client.HTTPException):
                pass
            self.counts["requests retried"] += 1
            time.sleep(1)
        raise TimeoutError(path)

    def turn(self, query):
        """Returns None if the turn gave its answer, and otherwise its session."""
        name = self.send("/v1/ask", {"query": query, "background": True}, query)["session"]
        deadline, session = time.monotonic() + GIVE_UP_S, {"status": "running"}
        while session["status"] in ("running", "suspended") and time.monotonic() < deadline:
            if session["status"] == "suspended":  # A person looks whether the write took effect.
                self.counts["writes put to a person"] += 1
                decision = "skip" if query in self.p.lines() else "retry"
                answer = {"approval_id": session["approval_id"], "decision": decision, "background": True}
                self.send(f"/v1/sessions/{name}/approval", answer, session["approval_id"])
            time.sleep(2)
            session = self.send(f"/v1/sessions/{name}")
        return None if session["answer"] == f"done {query}" else session


def run(p, temporal, turns, at_once):
    p.with_note()
    p.llm.policy = model
    cluster, began = Cluster(p, temporal), time.monotonic()
    with ThreadPoolExecutor(at_once) as clients:
        running = [clients.submit(cluster.turn, f"t{number}") for number in range(turns)]
        for quarter, failure in enumerate(
            (cluster.replace_replica, cluster.replace_worker, cluster.restart_database), 1
        ):
            wait_for(lambda: len(p.lines()) >= turns * quarter / 4, 3600)  # noqa: B023
            print(f"{failure.__name__} at {time.monotonic() - began:.0f} s, {len(p.lines())} writes", flush=True)
            failure()
        lost = [session for each in running if (session := each.result())]
    written, bugs = Counter(p.lines()), [line for each in cluster.all_replicas for line in each.logged("bug")]
    repeated = sum(count > 1 for count in written.values())
    taken_up = sum(line["protocol"] == "background" for each in cluster.all_replicas for line in each.logged("turn"))
    print(
        f"{turns} turns, {at_once} at once, in {time.monotonic() - began:.0f} s; load average {os.getloadavg()[1]:.1f}"
    )
    print(f"lost {len(lost)} {lost[:1]}; writes {len(written)}, repeated {repeated}; turns taken up {taken_up}")
    print(f"model calls repeated {len(p.llm.requests) - 2 * turns}; {dict(cluster.counts)}")
    assert not lost and not repeated and len(written) == turns and not bugs, bugs[:1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("turns", nargs="?", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=50)
    options = parser.parse_args()
    with postgres_server() as url, temporal_server() as temporal, tempfile.TemporaryDirectory() as folder:
        p = Project(Path(folder))
        p.env["MAS_DATABASE_URL"] = url
        try:
            run(p, temporal, options.turns, options.at_once)
        finally:
            p.close()


if __name__ == "__main__":
    main()
