"""A real Postgres server on a loopback port that the system picked."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.programs import need
from tests.support.project import free_port

_numbers = itertools.count(1)


@contextlib.contextmanager
def postgres_server():
    """Yields the URL of a new server's database `postgres`, as the superuser `mas`. No role needs a password."""
    initdb, pg_ctl = need("initdb"), need("pg_ctl")
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"cwd": folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(folder, "nobody")
            quiet["user"] = "nobody"
        subprocess.run([initdb, "-D", "data", "-U", "mas", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"], check=True, **quiet)  # fmt: skip
        # Postgres cannot be given port 0, so another process may take the port first.
        for _ in range(5):
            port = free_port()
            options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
            if (
                subprocess.run([pg_ctl, "-D", "data", "-w", "-l", "log", "-o", options, "start"], **quiet).returncode
                == 0
            ):
                try:
                    yield f"postgresql://mas@127.0.0.1:{port}/postgres"
                    return
                finally:
                    subprocess.run([pg_ctl, "-D", "data", "-m", "immediate", "stop"], **quiet)
        raise RuntimeError(f"Postgres did not start: {Path(folder, 'log').read_text()}")


def new_database(server_url):
    """The URL of an empty database on that server, so that tests can share one server."""
    name = f"test_{next(_numbers)}"
    execute(server_url, f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


def execute(url, statements):
    """Runs and commits the statements. Gives the rows of the first, if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statements)
        return cursor.fetchall() if cursor.description else None
