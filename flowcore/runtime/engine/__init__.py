"""Runs that go on with nobody holding them, on a journal alone. Read `client` first, then `worker`, then `hosting`."""

from flowcore.runtime.engine.client import Engine

__all__ = ["Engine"]
