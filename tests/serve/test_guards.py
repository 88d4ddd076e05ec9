import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from flowcore.serve.guards import Guard, came_over_a_network, is_loopback, same_token


def status(headers, **allowed):
    client = TestClient(Guard(PlainTextResponse("in"), **allowed), base_url="http://localhost:8000")
    return client.post("/", headers=headers).status_code


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000", "A.test:1"])
def test_this_machine_and_the_listed_hosts_are_allowed(host):
    assert status({"host": host}, hosts=["a.test"]) == 200


@pytest.mark.parametrize(
    "host", ["", "b.test", "localhost.b.test", "127.0.0.1.b.test", "localhost@b.test", "localhost:x", "0.0.0.0"]
)
def test_no_other_host_is(host):
    assert status({"host": host}, hosts=["a.test"]) == 403


def test_a_star_allows_any_host_that_is_well_formed():
    assert [status({"host": host}, hosts=["*"]) for host in ("b.test", "b test")] == [200, 403]


def test_an_address_that_means_every_interface_is_not_loopback():
    assert [is_loopback(name) for name in ("", "0.0.0.0", "::", "::1")] == [False, False, False, True]


def test_only_an_ip_address_that_is_not_loopback_is_on_a_network():
    servers = [("192.0.2.1", 80), ("::ffff:192.0.2.1", 80), ("::ffff:127.0.0.1", 80), ("/run/a.sock", None), None]
    assert [came_over_a_network({"server": server}) for server in servers] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("http://localhost:8000", 200),
        ("https://a.test", 200),
        ("http://localhost:3000", 403),
        ("http://a.test", 403),
        ("https://a.test.b.test", 403),
        ("null", 403),
        ("", 403),
    ],
)
def test_only_the_servers_own_pages_and_the_listed_origins_are_allowed(origin, expected):
    assert status({"origin": origin}, origins=["https://a.test"]) == expected


def test_only_the_token_itself_is_accepted():
    assert [same_token(given, "sésame") for given in ("sésame", "sésam", "", None)] == [True, False, False, False]
    assert not same_token("", "")
