"""Qdrant's REST routes in front of its client's local mode. Like Qdrant Cloud, it refuses a filter that has no index."""

import contextlib
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer

from pydantic_core import to_jsonable_python
from qdrant_client import QdrantClient, models

DONE = {"operation_id": 0, "status": "completed"}


class Qdrant(HTTPServer):
    """`faults` maps a route, such as `PUT index`, to the status of its next answer."""

    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.local, self.indexed, self.faults, self.requests = QdrantClient(":memory:"), defaultdict(set), {}, []

    def answer(self, route, name, body):
        local, where = self.local, body.get("filter") and models.Filter(**body["filter"])
        match route:
            case "GET exists":
                return {"exists": local.collection_exists(name)}
            case "PUT ":
                return local.create_collection(name, models.CreateCollection(**body).vectors)
            case "DELETE ":
                self.indexed.pop(name, None)
                return local.delete_collection(name)
            case "PUT index":
                self.indexed[name].add(body["field_name"])
                return DONE
            case "PUT points":
                return local.upsert(name, models.PointsList(**body).points)
            case "POST points":
                return local.retrieve(name, body["ids"], body["with_payload"])
            case "POST points/count":
                return local.count(name, where)
            case "POST points/payload":
                return local.set_payload(name, body["payload"], where or body["points"])
            case "POST points/delete":
                return local.delete(name, body["points"])
            case "POST points/query":
                return local.query_points(name, body["query"]["nearest"], query_filter=where, limit=body["limit"])
            case "POST points/scroll":
                options = {"offset": body.get("offset"), "with_payload": body["with_payload"]}
                points, offset = local.scroll(name, where, body["limit"], **options)
                return {"points": points, "next_page_offset": offset}
        raise NotImplementedError(route)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        name, _, rest = self.path.partition("?")[0].partition("/collections/")[2].partition("/")
        route = f"{self.command} {rest}"
        self.server.requests.append((self.path, self.headers))
        filtered = set(re.findall(r'"key": "(\w+)"', json.dumps(body.get("filter"))))
        status = 400 if filtered - self.server.indexed[name] else self.server.faults.pop(route, 200)
        # A conflict means that somebody else has done the same.
        result = self.server.answer(route, name, body) if status in (200, 409) else None
        said = {"result": result, "status": "ok"} if status == 200 else {"status": {"error": f"refused with {status}"}}
        self.send_response(status)
        self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(json.dumps(to_jsonable_python(said)).encode())

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def qdrant_server(tls=None):
    with Qdrant(tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
