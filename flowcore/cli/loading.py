"""Finding what the command line names: a flow, a state class, handlers."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

from flowcore.cli import terminal
from flowcore.cli.exits import UsageError, explain
from flowcore.core import FlowcoreError, Graph, Handlers, Node, did_you_mean
from flowcore.journal import Recording

FLOW_FORMS = "file.yaml, file.py:name, module:name or a registered name"


@attrs.frozen
class Loaded:
    """A flow, and the class of its state if that is known. `authored` is what `flowcore.authoring.load` gave."""

    flow: Node[Any, Any]
    state_type: type | None = None
    authored: Any = None

    @property
    def state_class(self) -> type:
        """The class of a new run's state: the one that was named, or else the widest that a node is annotated with."""
        if (cls := self.state_type or self.flow.compiled.widest_state) is None:
            raise UsageError(
                "Nothing says what class the flow's state is. Annotate a node, as in `def step(s: State)`, "
                "or add --state file.py:State."
            )
        return cls


def load_flow(spec: str, state: str | None = None, allow_import: bool = False) -> Loaded:
    """The flow that FLOW names. `state` names the class of its state, where its nodes do not."""
    if spec.lower().endswith((".yaml", ".yml")):
        authored = importlib.import_module("flowcore.authoring").load(spec, allow_import=allow_import)
        return Loaded(authored.flow, authored.State, authored)
    found = _resolve(spec, "flow") if ":" in spec or spec.lower().endswith(".py") else _registered(spec)
    if isinstance(found, Graph):
        found = found.compile()
    if not isinstance(found, Node):
        raise UsageError(f"{spec} is a {type(found).__name__}, not a flow. Name a @node, or nodes joined with >>.")
    state_type = None if state is None else _resolve(state, "State")
    if not isinstance(state_type, type | None):
        raise UsageError(f"{state} is a {type(state_type).__name__}. --state takes the state's class.")
    return Loaded(found, state_type)


def flow_of(recording: Recording, spec: str | None, state: str | None = None, allow_import: bool = False) -> Loaded:
    """The flow that `spec` names, or else the registered one that made `recording`. Nothing else is imported for it."""
    from flowcore.nodes.registry import registered_flow

    if spec is not None:
        return load_flow(spec, state, allow_import)
    shape = recording.started.flow
    authored = recording.started.state_type == "flowcore.authoring:State"  # its id may be a registered name too
    flow = registered_flow(str(shape.get("name"))) if shape.get("type") == "group" and not authored else None
    if flow is None:
        meta = recording.started.meta
        was = terminal.as_options({key: meta[key] for key in ("flow", "state") if isinstance(meta.get(key), str)})
        raise UsageError(
            f"Run {recording.run_id} is not of a registered flow, so say where its code is: "
            + (f"{was}, if it has not moved." if was else "--flow file.py:name.")
        )
    return Loaded(flow)


def load_handlers(spec: str) -> Handlers[Any]:
    """The handlers that `spec` names, or that the function which it names gives."""
    found = _resolve(spec, "handlers")
    if callable(found) and not isinstance(found, Node):
        with _users_code(spec):
            found = found()
    if not isinstance(found, Handlers):
        raise UsageError(
            f"{spec} is a {type(found).__name__}. --handlers takes Handlers, or a function that returns them."
        )
    return found


def load_function(spec: str, option: str) -> Any:
    """The function that `spec` names. A file alone stands for its function that is named as the option is."""
    if not callable(found := _resolve(spec, option)):
        raise UsageError(f"{spec} is a {type(found).__name__}. --{option} takes a function.")
    return found


def load_module(where: str) -> ModuleType:
    """The module of this name, or of this .py file."""
    return _import_file(Path(where).expanduser()) if where.lower().endswith(".py") else _import_module(where)


def _registered(name: str) -> Node[Any, Any]:
    from flowcore.nodes.registry import flows, registered_flow

    flow = registered_flow(name)
    if flow is None:
        raise UsageError(
            f"No flow is registered as {name!r}. {did_you_mean(name, flows.names())} FLOW is {FLOW_FORMS}."
        )
    return flow


def _resolve(spec: str, usual_name: str) -> Any:
    """What `file.py:name` or `module:name` stands for."""
    where, _, name = (spec, "", "") if spec.lower().endswith(".py") or ":" not in spec else spec.rpartition(":")
    module = load_module(where)
    name = name or usual_name
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        sort = {"flow": (Node, Graph), "handlers": (Handlers,)}.get(usual_name, (type,))
        names = [key for key, value in vars(module).items() if isinstance(value, sort)]
        raise UsageError(f"{where} has no {name!r}. {did_you_mean(name, names)}") from None


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is neither a module nor a .py file. Write file.py:name or module:name.")
    _search_first(os.getcwd())
    with _users_code(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise UsageError(f"There is no module {name!r}. Install it, or give its file: file.py:name.") from None


def _import_file(given: Path) -> ModuleType:
    """Import a file once, and under the name that its neighbours import it by, so that its classes are theirs."""
    if not given.is_file():
        raise UsageError(f"There is no file {str(given)!r}. Check the path.")
    path = given.resolve()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    _search_first(str(root))
    with _users_code(str(given)):
        name = ".".join(parts) if _leads_to(".".join(parts), path) else str(path)
        return sys.modules.get(name) or _execute(name, path)


def _leads_to(name: str, path: Path) -> bool:
    """It does not if the file is named like a module that is loaded already, as `email.py` is."""
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() == path


def _execute(name: str, path: Path) -> ModuleType:
    """From the source, as a script is: cached bytecode misses an edit that keeps the size and the second."""
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()


@contextmanager
def _users_code(name: str) -> Iterator[None]:
    """What it prints is no result of the command, and what it raises is bad input."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except UsageError:
        raise
    except SystemExit:
        raise UsageError(f'{name} exits as it is loaded. Put its script under `if __name__ == "__main__":`.') from None
    except Exception as error:
        problem = f"{type(error).__name__}: " * isinstance(error, FlowcoreError) + explain(error)
        raise UsageError(f"{name} cannot be loaded. {problem}") from error
