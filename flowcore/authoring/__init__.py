"""Flows in YAML. `load(path)` gives an ordinary flow, the class of its state, and its handlers."""

from flowcore.authoring.document import YamlError
from flowcore.authoring.loading import Authored, graph_invoke, graph_invoker, load
from flowcore.authoring.schema import json_schema

__all__ = ["Authored", "YamlError", "graph_invoke", "graph_invoker", "json_schema", "load"]
