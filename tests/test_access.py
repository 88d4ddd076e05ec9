import pytest

from flowcore.access import bearer, host_allowed, is_loopback, origin_allowed, same_token


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "127.0.0.1:8000", "127.8.0.1", "[::1]:8000", "A.test:1"])
def test_this_machine_and_the_listed_hosts_are_allowed(host):
    assert host_allowed(host, ["a.test"])


@pytest.mark.parametrize(
    "host", [None, "", "b.test", "localhost.b.test", "127.0.0.1.b.test", "localhost@b.test", "localhost:x", "0.0.0.0"]
)
def test_no_other_host_is(host):
    assert not host_allowed(host, ["a.test"])


def test_a_star_allows_any_host_that_is_well_formed():
    assert (host_allowed("b.test", ["*"]), host_allowed("b test", ["*"])) == (True, False)


def test_an_address_that_means_every_interface_is_not_loopback():
    assert [is_loopback(name) for name in ("", "0.0.0.0", "::", "::1")] == [False, False, False, True]


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        (None, True),
        ("http://localhost:8000", True),
        ("https://a.test", True),
        ("http://localhost:3000", False),
        ("http://a.test", False),
        ("https://a.test.b.test", False),
        ("null", False),
        ("", False),
    ],
)
def test_only_the_servers_own_pages_and_the_listed_origins_are_allowed(origin, allowed):
    assert origin_allowed(origin, "localhost:8000", ["https://a.test"]) is allowed


def test_only_the_token_itself_is_accepted():
    given = ["Bearer sésame", "bearer  sésame", "Bearer sésam", "Basic sésame", "sésame", "Bearer ", None]
    assert [same_token(bearer(header), "sésame") for header in given] == [True, True] + [False] * 5
    assert not same_token("", "")
