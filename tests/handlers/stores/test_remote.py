import logging
import socket
import time
from email.utils import formatdate

import httpx2
import pytest

from flowcore.core import EffectError
from flowcore.handlers import Feed, StoreError
from flowcore.handlers.stores import remote


def failure_of(url, **options):
    with pytest.raises(EffectError) as caught:
        remote.fetch_json("The service", "GET", f"{url}/?token=private", **options)
    assert "private" not in caught.value.message
    return caught.value


@pytest.mark.parametrize(
    ("status", "kind", "transient"),
    [(400, "bad_request", False), (403, "auth", False), (429, "rate_limit", True), (503, "server", True)],
)
def test_a_status_is_classified_and_its_message_kept_without_the_secret(site, status, kind, transient):
    site.script.append((status, {"retry-after": "7"}, {"error": {"message": "No, hunter2."}}))
    error = failure_of(site.url, secret="hunter2")
    assert (error.kind, error.transient, error.retry_after) == (kind, transient, 7)
    assert (error.message, len(site.requests)) == (f"The service answered {status}: No, [key].", 1)


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"[" * 100_000], ids=len)
@pytest.mark.usefixtures("collector_off")
def test_a_reply_that_is_not_a_json_object_is_an_error(site, body):
    site.script.append((200, {}, body))
    assert failure_of(site.url).kind == "bad_reply"


def test_a_reply_past_the_limit_is_refused(site, monkeypatch):
    monkeypatch.setattr(remote, "MAX_REPLY_BYTES", 1000)
    site.script.append((200, {}, b" " * 1001))
    assert failure_of(site.url).kind == "too_large"


def test_a_server_that_is_silent_or_down_is_a_transient_failure(monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 0.05)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        down = failure_of(url)
        server.listen()
        silent = failure_of(url)
    assert [(error.kind, error.transient) for error in (down, silent)] == [("connection", True), ("timeout", True)]


def test_a_servers_words_are_one_short_plain_line_without_the_urls_token(site):
    site.script.append((500, {}, {"error": {"message": "\x1b[2JBad token private.\n" * 500}}))
    message = failure_of(site.url).message
    assert (message.isprintable(), len(message) < 500, "Bad token" in message) == (True, True, True)


def test_retry_after_may_be_a_date(site):
    site.script.append((429, {"retry-after": formatdate(time.time() + 3600, usegmt=True)}, {}))
    assert 3000 < failure_of(site.url).retry_after <= 3600


def test_no_log_holds_the_url_and_other_requests_are_still_logged(site, caplog):
    caplog.set_level(logging.DEBUG)
    site.script += [(301, {"location": "/moved?token=private"}, b""), (200, {}, b""), (200, {}, b"")]
    remote.fetch("The feed", "GET", site.url.replace("//", "//ann:private@") + "/private", follow_redirects=True)
    httpx2.get(f"{site.url}/public")
    assert ("private" in caplog.text, "/public" in caplog.text) == (False, True)


@pytest.mark.parametrize("url", ["http://ann:private/x@127.0.0.1/", "http://[private", "http://", None])
def test_a_malformed_address_is_refused_without_being_shown(url):
    with pytest.raises(StoreError, match="must be a URL") as caught:
        Feed(url)
    assert "private" not in str(caught.value)
