import gzip
import itertools
import json
import socket
import ssl
import time

import anyio
import pytest
import trustme

from flowcore import aperform
from flowcore.effects import std
from flowcore.handlers import toolbox
from flowcore.handlers.http import clients
from tests.handlers.tools.calling import failure_of, result_of

WRITE = "tools:std:http_write"
PAGE = """<!doctype html><html><head><title> Nuts &amp; bolts </title><style>p {color: red}</style></head>
<body><nav>Home</nav><h1>Sizes</h1><p>M<b>6</b> is &lt; M8,
   mostly.<br>Ask.<script>track()</script><!-- note --> Or measure.<p hidden>Unseen</p>
<table><tr><td>M6<td>10 mm</table><pre>if a:
    b</pre><footer>Imprint</footer></body></html>"""


def test_a_page_comes_as_readable_text_with_no_html_escaping(site):
    url = site.put("/", PAGE)
    assert result_of(std.fetch_page(url), allow=site.grant) == {
        "url": url,
        "status_code": 200,
        "title": "Nuts & bolts",
        "text": "Sizes\nM6 is < M8, mostly.\nAsk. Or measure.\nM6 | 10 mm\nif a:\n    b",
        "truncated": False,
    }


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        ("<p>café €".encode(), "text/html", "café €"),
        ("<p>café €".encode("cp1252"), "text/html; charset=ISO-8859-1", "café €"),
        ("<p>café €".encode("utf-16"), "TEXT/HTML", "café €"),
        ("<meta charset=shift_jis><p>日本".encode("shift_jis"), "text/html", "日本"),
        ("<p>café".encode(), "text/html; charset=zlib", "café"),
        (b"<div>Menu</div><main>Story</main>", "text/html", "Story"),
        (b"<div>" * 900 + b"deep" + b"</div>" * 900 + b"after", "text/html", "deep\nafter"),
        (b"<html><body>in</body></html><p>after", "text/html", "in\nafter"),
        (b"a <b> c", "text/plain", "a <b> c"),
        (b"", "text/html", ""),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_pages_are_read_as_they_are_really_served(site, body, content_type, text):
    assert result_of(std.fetch_page(site.put("/", body, content_type=content_type)), allow=site.grant)["text"] == text


def test_a_long_page_is_cut_and_a_picture_is_refused(site):
    page = result_of(std.fetch_page(site.put("/", PAGE), max_chars=5), allow=site.grant)
    assert (page["text"], page["truncated"]) == ("Sizes", True)
    picture = site.put("/picture", b"\x89PNG\0", content_type="image/png")
    assert "image/png" in failure_of(std.fetch_page(picture), allow=site.grant).message


def test_a_page_that_is_nested_too_deep_is_refused_and_does_not_look_empty(site):
    assert "1000 deep" in failure_of(std.fetch_page(site.put("/", "<div>" * 100_000)), allow=site.grant).message


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_request_carries_its_headers_and_params(site, backend):
    url = site.put("/", "<a&b>", 418, x_answer="42", set_cookie="session=dummy")
    call = std.http_request(f"{url}?a=1", headers={"X-Ask": "why"}, params={"q": "x&y=z", "n": 2})
    got = anyio.run(aperform, call, toolbox(allow=site.grant), backend=backend)
    assert (got["status_code"], got["text"], got["truncated"], got["headers"]["x-answer"]) == (
        418,
        "<a&b>",
        False,
        "42",
    )
    assert "set-cookie" not in got["headers"]
    assert (site.requests[0].query, site.requests[0].headers["x-ask"]) == ({"a": "1", "q": "x&y=z", "n": "2"}, "why")


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
def test_only_get_and_head_are_safe_and_need_no_grant(site, method):
    call = std.http_request(site.put("/"), method)
    assert call.is_safe() == (method in ("GET", "HEAD"))
    if not call.is_safe():
        assert WRITE in failure_of(call, allow=site.grant).message
    result_of(call, allow=site.grant if call.is_safe() else {site.grant, WRITE})
    assert [request.method for request in site.requests] == [method]


def test_a_body_is_text_or_json(site):
    url, allow = site.put("/"), {site.grant, WRITE}
    result_of(std.http_request(url, "POST", body="é"), allow=allow)
    result_of(std.http_request(url, "POST", json_body={"a": [1]}), allow=allow)
    text, data = site.requests
    assert (text.body, json.loads(data.body)) == ("é".encode(), {"a": [1]})
    assert data.headers["content-type"] == "application/json"


@pytest.mark.parametrize(
    "options",
    [
        {"body": "a", "json_body": 1},
        {"headers": {"X-A": "dummy\r\nX-B: 1"}},
        {"headers": {"X-A": "dummy€"}},
        {"headers": {"X-HTTP-Method-Override": "DELETE"}},
    ],
)
def test_a_malformed_request_is_not_sent(site, options):
    error = failure_of(std.http_request(site.put("/"), **options), allow=site.grant)
    assert (error.kind, "dummy" in error.message, site.requests) == ("invalid_arguments", False, [])


@pytest.mark.parametrize("url", ["file:///notes.txt", "notes", "", "http://", "http://[", "http://127.0.0.1:99999/"])
def test_only_web_urls_are_taken(url):
    assert "not an http" in failure_of(std.fetch_page(url)).message


@pytest.mark.parametrize("call", [std.fetch_page, std.http_request])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_refused_until_the_grant_that_the_error_names_is_given(site, call, host):
    url, grant = f"http://{host}:{site.server_port}/", f"net:{host}:{site.server_port}"
    error = failure_of(call(url), allow="tools:std:*")
    assert (error.kind, grant in error.message, site.requests) == ("denied", True, [])
    assert result_of(call(url), allow=grant)["status_code"] == 404
    assert site.requests[0].headers["host"] == f"{host}:{site.server_port}"


def test_a_redirect_is_checked_like_the_first_address(site, start_site):
    other = start_site()
    url = site.put("/", status=302, location=other.put("/inner", "inside"))
    assert (failure_of(std.fetch_page(url), allow=site.grant).kind, other.requests) == ("denied", [])
    page = result_of(std.fetch_page(url), allow={site.grant, other.grant})
    assert (page["url"], page["text"]) == (f"{other.url}/inner", "inside")


def test_a_name_is_looked_up_once_so_that_it_cannot_change_after_the_check(site, monkeypatch):
    asked, look_up = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: asked.append(host) or look_up(host, *a, **k))
    result_of(std.http_request(f"http://localhost:{site.server_port}/"), allow=site.grant)
    assert sum(host in ("localhost", b"localhost") for host in asked) == 1


def test_headers_follow_a_redirect_only_within_the_site(site, start_site):
    other = start_site()
    site.put("/next", status=303, location=other.put("/"))
    call = std.http_request(site.put("/", status=307, location="/next"), "POST", {"X-Key": "dummy"}, body="a")
    result_of(call, allow={site.grant, other.grant, WRITE})
    seen = [(request.method, request.body, request.headers["x-key"]) for request in site.requests + other.requests]
    assert seen == [("POST", b"a", "dummy"), ("POST", b"a", "dummy"), ("GET", b"", None)]


@pytest.mark.parametrize(("location", "says"), [("/", "more than 10 times"), ("file:///notes.txt", "not an http")])
def test_a_redirect_that_leads_nowhere_is_an_error(site, location, says):
    assert says in failure_of(std.fetch_page(site.put("/", status=301, location=location)), allow=site.grant).message


def test_a_post_that_arrived_is_in_doubt_if_its_redirect_is_refused(site, start_site):
    call = std.http_request(site.put("/", status=303, location=start_site().url), "POST")
    assert failure_of(call, allow={site.grant, WRITE}).in_doubt


def test_an_endless_or_inflating_body_is_cut(site):
    endless = site.put("/endless", itertools.repeat(b"a" * 65536))
    packed = site.put("/packed", gzip.compress(b"a" * (20 << 20), 1), content_encoding="gzip")
    for url in (endless, packed):
        got = result_of(std.http_request(url), allow=site.grant)
        assert (got["text"], got["truncated"]) == ("a" * 262144, True)


def test_the_timeout_covers_a_body_that_drips(site):
    url = site.put("/", (time.sleep(0.02) or b"." for _ in itertools.count()))
    error = failure_of(std.http_request(url, "POST", timeout_s=0.2), allow={site.grant, WRITE})
    assert (error.kind, error.transient, error.in_doubt) == ("timeout", True, True)


def test_a_post_that_could_not_connect_is_not_in_doubt():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        error = failure_of(std.http_request(f"http://{host}/", "POST"), allow={f"net:{host}", WRITE})
    assert (error.kind, error.transient, error.in_doubt) == ("connection", True, False)


def test_a_certificate_is_checked_against_the_name_in_the_url(start_site, monkeypatch):
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("localhost").configure_cert(serving)
    authority.configure_trust(trusting)
    site = start_site(tls=serving)
    by_address = site.put("/", "hello")
    by_name = by_address.replace("127.0.0.1", "localhost")
    assert "CERTIFICATE" in failure_of(std.fetch_page(by_name), allow=site.grant).message
    monkeypatch.setattr(clients, "tls", lambda: trusting)
    assert result_of(std.fetch_page(by_name), allow=site.grant)["text"] == "hello"
    assert "CERTIFICATE" in failure_of(std.fetch_page(by_address), allow=site.grant).message


def test_a_post_that_is_redirected_for_ever_is_in_doubt(site):
    call = std.http_request(site.put("/", status=303, location="/"), "POST")
    assert failure_of(call, allow={site.grant, WRITE}).in_doubt
