"""pydantic's types, which pydantic itself describes, validates and dumps. It is imported only once one is met.

A dump does not hold all of a model, and validating it again may change it. So each model is read back when it is
written, and what did not come back is stored beside the dump.
"""

import json
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin

from flowcore.core.values.caching import per_type
from flowcore.core.values.declared import MISSING, fields_of, form_of, name_of
from flowcore.core.values.readonly import class_of, freeze
from flowcore.core.values.records import FIELDS_SET, Check, Kept, alike, attributes, copies, keep, public_attributes
from flowcore.core.values.scalars import Mismatch, same

Path: TypeAlias = tuple[str | int, ...]
"""The way to an attribute of a nested model. A number is a position in a list, a tuple or a dict."""


@per_type
def adapter_for(tp: Any) -> Any:
    """The `TypeAdapter` of a type that is written in pydantic's terms. It is None if pydantic does not know a part."""
    if not _is_pydantics(tp):
        return None
    import pydantic

    try:
        return pydantic.TypeAdapter(tp, module=getattr(tp, "__module__", None))
    except pydantic.PydanticUserError:
        return None


def _is_pydantics(tp: Any) -> bool:
    form = form_of(tp)
    notes = get_args(tp)[1:] if get_origin(tp) is Annotated else ()
    return (
        form.kind in ("model", "adapted")
        or hasattr(form.cls, "__pydantic_validator__")
        or any(type(note).__module__.startswith("pydantic.") for note in notes)
        or (form.kind == "union" and any(map(_is_pydantics, form.args)))
    )


def is_model(value: Any) -> bool:
    return hasattr(type(value), "__pydantic_fields_set__")


def _adapter(tp: Any) -> Any:
    if (adapter := adapter_for(tp)) is None:
        raise Mismatch(f"pydantic cannot read {name_of(tp)}. Use only types that it knows inside it")
    return adapter


def validate(tp: Any, data: Any, problems: int = 5, **options: Any) -> Any:
    """The `tp` that pydantic makes of JSON `data`."""
    try:
        return _adapter(tp).validate_json(json.dumps(data), **options)
    except Exception as error:
        raise mismatch_of(error, problems) from None


def mismatch_of(error: Exception, most: int = 5) -> Mismatch:
    """pydantic's complaints, without the values that it would quote."""
    problems: list[Any] = error.errors() if type(error).__name__ == "ValidationError" else []  # type: ignore[attr-defined]
    found = [Mismatch(p["msg"], "".join(f".{step}" for step in p["loc"])) for p in problems[:most]]
    return found[0] if len(found) == 1 else Mismatch("; ".join(map(str, found)) or str(error))


def load(tp: Any, data: Any) -> Any:
    """The `tp` that a dump stands for."""
    try:
        return validate(tp, data, strict=True, by_name=True)
    except Mismatch:  # After a validator of the raw input, strict mode takes no text for a date and no list for a set.
        return validate(tp, data, by_name=True)


def dump(tp: Any, value: Any, round_trip: bool = True) -> Any:
    """`value` as JSON data, with its sets in a fixed order."""

    def ordered(data: Any, live: Any) -> Any:
        if isinstance(live, set | frozenset) and isinstance(data, list):
            return sorted(data, key=json.dumps)
        if isinstance(data, list) and isinstance(live, list | tuple) and len(data) == len(live):
            return list(map(ordered, data, live))
        if isinstance(data, dict) and isinstance(live, dict) and len(data) == len(live):
            return dict(zip(data, map(ordered, data.values(), live.values()), strict=True))
        return data

    write, options = _adapter(tp).dump_python, {"by_alias": True, "round_trip": round_trip, "warnings": False}
    try:
        data = write(value, mode="json", **options)
        json.dumps(data, allow_nan=False)
    except Exception as error:
        raise Mismatch(f"this {name_of(tp)} cannot be written as JSON: {error}") from None
    with suppress(TypeError):  # A set of models has no dump in Python.
        data = ordered(data, write(value, **options))
    return data


class Parts(NamedTuple):
    """A value of pydantic's, taken apart to be stored.

    `twin` is a copy of it, which was made by loading `data`, or else from `fields` if that did not work, and then
    setting `repairs`.
    """

    data: Any
    fields: dict[str, Kept] | None
    repairs: dict[Path, Kept]
    twin: Any


def take_apart(tp: Any, value: Any, check: Check) -> Parts:
    data, fields, lost = {}, None, None
    with suppress(Mismatch):
        data = dump(tp, value)
        lost = _lost(value, twin := load(tp, data), ())
    if lost is None and form_of(tp).kind == "model":
        fields = {name: _kept(value, name, part, check) for name, part in dumped_fields(value).items()}
        lost = _lost(value, twin := construct(tp, {name: kept.value for name, kept in fields.items()}), ())
    elif lost is None and (twin := load(tp, dump(tp, value))) == value:
        lost = []
    if lost is None:
        name = class_of(value).__name__
        fix = "A secret belongs with a handler" if name.startswith("Secret") else f"Give a valid {name_of(tp)}"
        raise Mismatch(f"this {name} would not come back from JSON as it is. {fix}")
    repairs = {}
    for path, owner, part, instead in lost:
        try:
            repairs[path] = _kept(owner, str(path[-1]), part, check)
        except Mismatch:
            if not _merely_normalised(part, instead):
                raise
    for path, kept in ({(name,): kept for name, kept in (fields or {}).items()} | repairs).items():
        is_field = not any(step == FIELDS_SET or str(step).startswith("_") for step in path)
        if is_field and is_masked(tp, value, path[0], kept.value):
            raise Mismatch(
                f"{type(owner_at(value, path[:-1])).__name__}.{path[-1]} would not come back from JSON as it is: "
                "a serializer hides it, so it may be a secret. Give a secret to a handler, or let the field be dumped"
            )
    return Parts(data, fields, repairs, freeze(repair(twin, [(path, kept.value) for path, kept in repairs.items()])))


def is_masked(tp: Any, value: Any, field: str | int, part: Any) -> bool:
    """Whether `part`, which is in that `field` of `value`, has text, bytes or an integer that the dumps hide."""
    secrets = {leaf for leaf in leaves(part) if type(leaf) in (str, bytes, int) and leaf}
    only = {field} if is_model(value) and not value.__pydantic_root_model__ else None
    for mode in ("python", "json") if secrets else ():
        try:
            unknown = same if mode == "python" else lambda thing: [str(leaf) for leaf in leaves(thing)]
            data = _adapter(tp).dump_python(value, mode=mode, include=only, warnings=False, fallback=unknown)
        except Exception:  # This mode shows nothing of it, and so hides nothing either.
            continue
        shown = set(map(str, leaves(data)))
        missing = {str(leaf) for leaf in secrets if mode == "python" or not isinstance(leaf, bytes)} - shown
        if missing and not all(map("\n".join(shown).__contains__, missing)):
            return True
    return False


def leaves(value: Any, whole: Container[type] = ()) -> Iterator[Any]:
    """The single values in `value`, and those of a class in `whole`. Of a record or a model, only its fields count."""
    todo, seen = [value], {}
    while todo:
        if id(value := todo.pop()) in seen:
            continue
        seen[id(value)], form = value, form_of(type(value))
        if type(value) in whole:
            yield value
        elif form.kind == "model":
            todo += dumped_fields(value).values()
        elif form.kind == "record":
            todo += [getattr(value, field.name, None) for field in fields_of(form) if field.recorded]
        elif isinstance(value, dict):
            todo += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset | deque):
            todo += value
        else:
            yield value


def _lost(value: Any, twin: Any, path: Path, within: tuple[int, ...] = ()) -> list[tuple[Path, Any, Any, Any]] | None:
    """Each attribute of a model in `value` that `twin` has otherwise: its path, its owner, and both its values.

    This gives None if the two differ in a way that setting attributes would not mend.
    """
    if value is twin or id(value) in within:
        return []
    cls = class_of(value)
    if cls is not class_of(twin) or not (cls in (list, tuple, dict) or is_model(value)):
        return [] if alike(value, twin) else None
    ours, theirs = _parts(value), _parts(twin)
    if theirs.keys() - ours.keys() or (cls is dict and not alike(list(value), list(twin))):
        return None
    found: list[tuple[Path, Any, Any, Any]] = []
    for step, part in ours.items():
        inner = _lost(part, theirs.get(step, MISSING), (*path, step), (*within, id(value)))
        if inner is None and isinstance(step, int):
            return None
        found += [((*path, step), value, part, theirs.get(step, MISSING))] if inner is None else inner
    return found


def _merely_normalised(value: Any, twin: Any) -> bool:
    """Whether the two are equal single values, as a `StrEnum` and its text are, or containers of such."""
    if isinstance(value, list | tuple | dict):
        return value == twin and all(map(_merely_normalised, _parts(value).values(), _parts(twin).values()))
    return alike(value, twin) if form_of(type(value)).kind in ("record", "model") else (value == twin) is True


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple | dict):
        return dict(enumerate(value.values() if isinstance(value, dict) else value))
    return attributes(value)


def dumped_fields(model: Any) -> dict[str, Any]:
    return {name: part for name, part in public_attributes(model).items() if not _is_excluded(model, name)}


def _is_excluded(model: Any, name: str) -> bool:
    return bool(getattr(type(model).model_fields.get(name), "exclude", False))


def _kept(owner: Any, name: str, part: Any, check: Check) -> Kept:
    try:
        if _is_excluded(owner, name):
            raise Mismatch("it has exclude=True, so it may be a secret. Leave it at its default, or let it be dumped")
        return keep(declared_type(type(owner), name), part, check)
    except Mismatch as error:
        raise Mismatch(f"{type(owner).__name__}.{name} would not come back from JSON as it is: {error}") from None


def declared_type(cls: Any, name: str) -> Any:
    fields = fields_of(form_of(cls), init=not name.startswith("_"))
    return next((field.type for field in fields if field.name == name), Any)


def construct(cls: Any, fields: dict[str, Any]) -> Any:
    """A model with these fields, which are not validated."""
    try:
        return cls.model_construct(**copies(fields))
    except Exception as error:
        raise Mismatch(f"{cls.__name__} cannot be made again from its fields: {error}") from None


def owner_at(value: Any, path: Iterable[str | int]) -> Any:
    for step in path:
        if isinstance(step, str):
            value = getattr(value, step)
        else:
            value = list(value.values())[step] if isinstance(value, dict) else value[step]
    return value


def repair(value: Any, repairs: Iterable[tuple[Path, Any]]) -> Any:
    """`value`, which nothing else refers to, with these attributes set past its validators."""
    for (*path, name), part in repairs:
        owner = owner_at(value, path)
        if name == FIELDS_SET:
            object.__setattr__(owner, "__pydantic_fields_set__", set(part))
        elif name in type(owner).__private_attributes__:
            owner.__pydantic_private__.update(copies({str(name): part}))
        elif name in type(owner).model_fields or owner.model_extra is None:
            vars(owner)[name] = part
        else:
            owner.model_extra[name] = part
    return value


def schema_by(adapter: Any) -> dict[str, Any] | None:
    """pydantic's JSON Schema for an adapter's type, if it has one, in the keywords that every provider takes."""
    import pydantic

    try:
        return dict(adapter.json_schema(schema_generator=_generator()))
    except pydantic.PydanticUserError:
        return None


@cache
def _generator() -> Callable[..., Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def sort(self, value: Any, parent_key: str | None = None) -> Any:
            return value

        def literal_schema(self, schema: Any) -> Any:
            made = super().literal_schema(schema)
            return {"enum": [made.pop("const")], **made} if "const" in made else made

        def tagged_union_schema(self, schema: Any) -> Any:
            return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

        def model_schema(self, schema: Any) -> Any:
            made = super().model_schema(schema)
            for name, field in schema["cls"].model_fields.items():
                for note in field.metadata:
                    if isinstance(note, str) and (key := field.alias or name) in made.get("properties", ()):
                        made["properties"][key].setdefault("description", note)
            return made

    return Generator
