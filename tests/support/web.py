"""Web servers and proxies on loopback, and a way to have a scripted model call a tool."""

import contextlib
import json
import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from mas_runtime import Agent
from tests.support.project import texts
from tests.support.provider import calls, say, tool_call


def use(p, entry, *arguments, **options):
    """Binds `entry`, has the model call it once for each of `arguments`, and gives what the model got back."""
    p.agent(f"tools: [{json.dumps(entry)}]")
    return ask(p, *[(entry if isinstance(entry, str) else entry["name"], each) for each in arguments], **options)


def ask(p, *names_and_arguments, **options):
    p.llm.script += [calls(*[tool_call(*each) for each in names_and_arguments]), say("ok")]
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("hi", **options)
    return texts(p.last, "tool")


def value_of(result):
    return json.loads(result.partition("\n\nSources:")[0])


def page(body, kind="text/html", status=200, **headers):
    fields = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, {"content-type": kind, **fields}, body if isinstance(body, bytes) else body.encode()


def data(value, status=200, **headers):
    return page(json.dumps(value), "application/json", status, **headers)


def redirect(location, status=302):
    return page("", status=status, location=location)


HANG = object()


class Site(ThreadingHTTPServer):
    """`routes` maps a path to a reply, a list of replies in turn, or HANG. It also tunnels to loopback, as a proxy."""

    daemon_threads = True

    def __init__(self, routes=None, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.requests, self.connections, self.closing = routes or {}, [], 0, threading.Event()
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def note(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.requests.append(
            SimpleNamespace(method=self.command, target=self.path, query=query, headers=self.headers, body=body)
        )

    def do_GET(self):
        self.note()
        reply = self.server.routes.get(urlsplit(self.path).path, page("nothing here", status=404))
        if isinstance(reply, list):
            reply = reply.pop(0)
        if reply is HANG:
            self.server.closing.wait()
            return
        status, headers, body = reply
        self.send_response(status)
        for name, value in {"content-length": str(len(body)), **headers}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def do_DELETE(self):
        self.do_GET()

    def do_CONNECT(self):
        self.note()
        host, _, port = self.path.rpartition(":")
        if host not in ("127.0.0.1", "localhost"):
            self.send_error(403)
            return
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while chunk := (ready := select.select([far, self.connection], [], [])[0][0]).recv(65536):
                (self.connection if ready is far else far).sendall(chunk)


def pdf(*pages, password=None):
    """A PDF with one line of text on each page; None gives a page with none."""
    import io

    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def dictionary(**fields):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})

    writer = PdfWriter()
    font = dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        sheet, stream = writer.add_blank_page(300, 300), StreamObject()
        if text:
            stream.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET".encode())
            sheet[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
            sheet.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(out := io.BytesIO())
    return out.getvalue()
