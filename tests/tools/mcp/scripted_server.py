"""An MCP server on stdio that does what the JSON file given to it says. It needs only the standard library.

Beside that file it logs each start and each message, and it and its children hold a lock for as long as they live.
"""

import fcntl
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

path = Path(sys.argv[1])
script = json.loads(path.read_text())
lock = os.open(path, os.O_RDONLY)
fcntl.flock(lock, fcntl.LOCK_SH)
writing = threading.Lock()
responses = queue.Queue()


def log(entry):
    with path.with_suffix(".log").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def write(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def reply(request, **fields):
    write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}).encode() + b"\n")


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def call(request):
    name, arguments = request["params"]["name"], request["params"].get("arguments")
    if name == "die":
        os.write(2, b"out of shelves\n")
        os._exit(7)
    elif name == "raw":
        write(arguments["bytes"].replace("@ID", str(request["id"])).encode("latin-1") * arguments.get("times", 1))
    elif name == "give":
        reply(request, **arguments)
    elif name == "grow":
        script["pages"]["first"]["tools"].append({"name": "grown", "inputSchema": {"type": "object"}})
        write(b'{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n')
        reply(request, result=text("grew"))
    elif name == "big":
        os.write(2, b"chatter\n" * 500_000)
        reply(request, result=text("é" * arguments["size"]))
    elif name == "meet":
        meeting.wait(20)
        reply(request, result=text(arguments["who"]))
    elif name == "confirm":
        form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        for number in range(arguments.get("times", 1)):
            reply({"id": f"form{number}"}, method="elicitation/create", params=form)
            action = responses.get()["result"]["action"]
        reply(request, result=text(action))
    elif name == "task":
        reply(request, result={"task": {"taskId": "t1", "status": "working"}})
    elif name == "env":
        reply(request, result=text(json.dumps({"env": dict(os.environ), "cwd": os.getcwd(), "args": sys.argv[2:]})))
    elif name != "hang":
        reply(request, result=text(f"{path.stem} ran <{name}> with {json.dumps(arguments)}"))


def answer(request):
    method, params = request["method"], request.get("params") or {}
    modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if script.get("modern") else {}
    if method in script.get("ignore", ()):
        return
    if method == "initialize" and not modern:
        hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}
        reply(request, result={"protocolVersion": script.get("version", "2025-06-18"), **hello})
    elif method == "server/discover" and modern:
        reply(request, result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **modern})
    elif method == "tools/list" and (page := script["pages"].get(params.get("cursor", "first"))):
        reply(request, result=page | modern)
    elif method == "tools/call" and modern:
        ready = "requestState" in params
        later = {"resultType": "input_required", "requestState": "wait"}
        reply(request, result=text("second round") | modern if ready else later)
    elif method == "tools/call":
        threading.Thread(target=call, args=(request,), daemon=True).start()
    else:
        reply(request, error={"code": -32601, "message": "method not found"})


if script.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if script.get("child"):
    subprocess.Popen(["sleep", "120"], pass_fds=[lock])
log({"method": "start"})
while "after" in script and not path.with_name(script["after"] + ".log").exists():
    time.sleep(0.02)
if "complain" in script:
    sys.exit(script["complain"].format(**os.environ))
meeting = threading.Barrier(script.get("meeting", 1))
for line in sys.stdin:
    message = json.loads(line)
    log(message)
    if "method" in message and "id" in message:
        answer(message)
    elif "id" in message:
        responses.put(message)
log({"method": "end"})
time.sleep(120 if script.get("stubborn") else 0)
