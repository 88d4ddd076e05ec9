"""Flows on Temporal: one more driver of the machine, with the run a workflow and each effect an activity."""

from importlib.util import find_spec

from flowcore.core import MissingExtra

if find_spec("temporalio") is None:
    raise MissingExtra("Running on Temporal", "temporal")

from flowcore.runtime.temporal.client import Temporal

__all__ = ["Temporal"]
