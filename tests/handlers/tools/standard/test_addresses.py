"""These tests classify text. They connect to nothing."""

from pathlib import Path

import pytest

from flowcore.handlers.tools import Settings
from flowcore.handlers.tools.standard.addresses import is_allowed, is_public

PRIVATE = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192
    168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 fe80::1%1 fd00:ec2::254 fec0::1 ff0e::1
    ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_local_and_special_addresses_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"])
def test_addresses_on_the_internet_are_public(address):
    assert is_public(address)


@pytest.mark.parametrize(
    ("grant", "host", "address", "allowed"),
    [
        ("net:wiki.example", "wiki.example", "10.0.0.5", True),
        ("net:wiki.example:80", "wiki.example", "10.0.0.5", True),
        ("net:wiki.example:81", "wiki.example", "10.0.0.5", False),
        ("net:10.0.*", "wiki.example", "10.0.0.5", True),
        ("net:10.0.*", "10.0.evil.example", "127.0.0.1", False),
        ("net:*", "::1", "::1", True),
        ("tools:std:*", "localhost", "127.0.0.1", False),
        ("", "site.example", "8.8.8.8", True),
    ],
)
def test_a_grant_opens_only_what_it_names(grant, host, address, allowed):
    assert is_allowed(Settings(frozenset([grant]), Path(), {}, 1024), host, address, 80) is allowed
