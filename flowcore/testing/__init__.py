"""Testing flows with no model, no mocks and no network."""

from flowcore.testing.fakes import fake

__all__ = ["fake"]
