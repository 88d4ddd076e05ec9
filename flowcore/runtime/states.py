"""Finding the class of a run's state. A recording names it, but nothing that a recording names is ever imported."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, get_origin

from flowcore.core import CodecError, Divergence, FlowError, Patch
from flowcore.core.flow import Compiled
from flowcore.core.values import StateType, can_be_state, fields_of, form_of, ops_of, state_classes
from flowcore.journal import Recording


def first_state(flow: Compiled, given: Any) -> tuple[StateType, Any]:
    """The state that a run starts from, given as one or as the patch that builds one."""
    schema = flow.schemas.get(type(given))
    if schema is None and isinstance(given, Patch):
        schema = named_schema(flow, given, None)
        return schema, schema.build(schema.check(given, "The run's patch")[0], "The run's patch")
    if isinstance(given, type):
        raise FlowError(f"A run takes a state, not its class. Write {given.__name__}(...).")
    schema = schema or flow.schema(type(given))
    return schema, schema.admit(given)


def named_schema(flow: Compiled, patch: Patch[Any], earlier: Callable[[], Recording] | None) -> StateType:
    """The state type that a patch names, or else the flow, or else an `earlier` run."""
    named = [get_origin(op.value) or op.value for op in ops_of(patch) if op.verb == "for"]
    classes = [cls for cls in (*named, *flow.states) if isinstance(cls, type)]
    if classes:
        return flow.schema(max(classes, key=lambda cls: len(cls.__mro__)))
    if earlier is None:
        raise FlowError("Nothing says what class the state is. Name it in the patch: Patch(State, field=value).")
    return recorded_schema(flow, earlier(), None)


def recorded_schema(flow: Compiled, recording: Recording, given: type | None) -> StateType:
    if given is not None:
        return flow.schema(given)
    name, fields = recording.started.state_type, recording.started.reducers.keys()
    fitting = [cls for cls in _candidates(flow, recording) if all(issubclass(cls, base) for base in flow.states)]
    for same in (
        lambda cls: f"{cls.__module__}:{cls.__qualname__}" == name,
        # A script is `__main__` in one process only.
        lambda cls: cls.__qualname__ == name.partition(":")[2] and (flow.states or fields <= _fields(cls)),
        lambda cls: cls in flow.states,  # It has been renamed.
    ):
        for cls in filter(same, fitting):
            return flow.schema(cls)
    raise FlowError(
        f"Run {recording.run_id!r} has a state of the class {name!r}, and the flow's nodes are not annotated with one. "
        "Import its module first, or pass state_type=."
    )


def _fields(cls: type) -> set[str]:
    return {name for field in fields_of(form_of(cls)) for name in (field.alias, field.name)}


def _candidates(flow: Compiled, recording: Recording) -> Iterator[type]:
    if recording.state_class is not None:
        yield recording.state_class
    yield from reversed(flow.schemas)
    declared = list(flow.states)
    for cls in declared:
        yield cls
        declared += cls.__subclasses__()
    yield from state_classes()
    module, _, name = recording.started.state_type.partition(":")
    for where in (module, *flow.modules):
        found = getattr(sys.modules.get(where), "__dict__", {}).get(name)
        if isinstance(found, type) and can_be_state(form_of(found)):
            yield found


def read_state(schema: StateType, data: Any, run_id: str) -> Any:
    try:
        return schema.decode(data)
    except CodecError as error:
        raise Divergence(f"The state of run {run_id!r} no longer fits {schema.name}: {error}.") from None
