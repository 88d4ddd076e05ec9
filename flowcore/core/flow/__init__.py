"""Flows: nodes, the ways of combining them, and control inside one. A flow compiles to work for fibers."""

from flowcore.core.flow.budgets import over_budget, within
from flowcore.core.flow.combinators import branch, each, loop, parallel
from flowcore.core.flow.control import as_effect, attempt, gather, race, retry, timeout
from flowcore.core.flow.graph import Graph
from flowcore.core.flow.nodes import Compiled, Node, build_as, check_node, node
from flowcore.core.flow.regions import Block, blocks_around
from flowcore.core.flow.subflows import subflow
from flowcore.core.flow.traversal import END, START
from flowcore.core.flow.visit import Site, commit, recorded_patch, writes_now

__all__ = [
    "END",
    "START",
    "Block",
    "Compiled",
    "Graph",
    "Node",
    "Site",
    "as_effect",
    "attempt",
    "blocks_around",
    "branch",
    "build_as",
    "check_node",
    "commit",
    "each",
    "gather",
    "loop",
    "node",
    "over_budget",
    "parallel",
    "race",
    "recorded_patch",
    "retry",
    "subflow",
    "timeout",
    "within",
    "writes_now",
]
