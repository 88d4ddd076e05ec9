import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest


class Site(ThreadingHTTPServer):
    """A web server on loopback. It answers with what was `put`, and keeps the `requests`."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Responder)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.requests = {}, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.grant = f"net:127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def put(self, path, body="", status=200, **headers):
        """`body` is text, bytes, or chunks of bytes."""
        self.pages[path] = (status, {"content_type": "text/html", **headers}, body)
        return self.url + path


class Responder(BaseHTTPRequestHandler):
    def respond(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        query = dict(parse_qsl(url.query))
        self.server.requests.append(SimpleNamespace(method=self.command, query=query, headers=self.headers, body=sent))
        status, headers, body = self.server.pages.get(url.path, (404, {}, "nothing here"))
        body = body.encode() if isinstance(body, str) else body
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def start_site():
    started = []

    def start(**options):
        started.append(Site(**options))
        return started[-1]

    yield start
    for site in started:
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(start_site):
    return start_site()


@pytest.fixture(autouse=True)
def only_loopback_is_looked_up(monkeypatch):
    """The web tools look up every host before they connect, so a slip in a test cannot reach the network."""
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host in ("127.0.0.1", b"127.0.0.1", "localhost", b"localhost")
        return look_up("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
