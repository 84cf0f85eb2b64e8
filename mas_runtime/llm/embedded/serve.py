"""The child process that runs llama.cpp's server, on a loopback port that requires a key."""

from __future__ import annotations

import http.client
import importlib
import json
import math
import os
import threading
from pathlib import Path

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.llm.embedded.child import SendReport, run_as_child

# Beyond this, memory bandwidth is the limit and more threads only wait for each other.
_MAX_THREADS = 8


def serve(settings: Json, report: SendReport) -> None:
    try:
        llama = importlib.import_module("xllamacpp")
    except ImportError as error:
        remedy = "Install the OpenMP library (libgomp1 on Debian and Ubuntu)"
        remedy = remedy if "libgomp" in str(error) else "Reinstall the 'embedded' extra"
        raise SetupError(f"llama.cpp cannot be loaded: {error}. {remedy}.") from error
    params = llama.CommonParams()
    params.model.path = settings["path"]
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.api_keys = [settings["key"]]
    params.cors_origins, params.cors_origins_explicit, params.cors_credentials = "", True, False
    params.ui = params.endpoint_slots = params.warmup = False
    params.n_ctx, params.n_parallel = settings["context_window"], 1
    params.n_batch = 128  # A cancelled request is noticed only between batches.
    params.cache_ram_mib = 1024  # For the prompts of agents that take turns. The default is 8 GB.
    params.verbosity = 1  # Errors only.
    for cpu in (params.cpuparams, params.cpuparams_batch):
        cpu.n_threads, cpu.poll = settings["threads"] or _usable_cores(), 0
    server = llama.Server(params)
    address = server.listening_address
    report({"address": address, "takes_tools": _template_takes_tools(address, settings["key"])})
    threading.Event().wait()


def _template_takes_tools(address: str, key: str) -> bool:
    connection = http.client.HTTPConnection(address.removeprefix("http://"))
    connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
    abilities = json.load(connection.getresponse()).get("chat_template_caps", {})
    connection.close()
    return bool(abilities.get("supports_tools") and abilities.get("supports_tool_calls"))


def _usable_cores() -> int:
    """The physical cores that this process may run on, within a container's quota."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(max(1, (os.cpu_count() or 2) // 2))
    cores = {_read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    allowed = math.ceil(int(quota) / int(period)) if quota.isdecimal() else len(cores)
    return min(len(cores), allowed, _MAX_THREADS)


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


if __name__ == "__main__":
    run_as_child(serve)
