"""A tool's signature: what a model is told of a typed function, and how JSON becomes its arguments."""

import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import attrs

from flowcore.core import CodecError, FlowError, did_you_mean
from flowcore.core.values import MISSING, admit, decode, describe, encode, fields_of, form_of, json_schema, name_of

T = TypeVar("T")

_BOUNDS: dict[str, tuple[Any, Callable[[Any, Any], Any], str]] = {
    "minimum": (int | float, operator.ge, "be at least {}"),
    "maximum": (int | float, operator.le, "be at most {}"),
    "exclusiveMinimum": (int | float, operator.gt, "be over {}"),
    "exclusiveMaximum": (int | float, operator.lt, "be under {}"),
    "minLength": (str, lambda text, least: len(text) >= least, "have a length of at least {}"),
    "maxLength": (str, lambda text, most: len(text) <= most, "have a length of at most {}"),
    "minItems": (list, lambda items, least: len(items) >= least, "have a length of at least {}"),
    "maxItems": (list, lambda items, most: len(items) <= most, "have a length of at most {}"),
    "pattern": (str, lambda text, pattern: re.search(pattern, text), "match {}"),
}


@attrs.frozen
class _Injection:
    def __repr__(self) -> str:
        return "INJECTED"


INJECTED: Any = _Injection()
"""As the default of an `Injected` parameter, this tells a type checker that callers leave it out."""

Injected: TypeAlias = Annotated[T, INJECTED]
"""A parameter that the model and the journal never see. `toolbox(deps=...)` fills it."""


@attrs.frozen
class Parameter:
    """One parameter of a function. The type of an injected one is the `T` of its `Injected[T]`."""

    type: Any
    default: Any
    injected: bool

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty or self.default is INJECTED


class Signature(Protocol):
    """What a tool takes and gives."""

    @property
    def description(self) -> str: ...

    @property
    def schema(self) -> Mapping[str, Any]:
        """The JSON Schema of the arguments."""

    @property
    def returns(self) -> Any: ...

    @property
    def injected(self) -> Mapping[str, Parameter]: ...

    def to_json(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """A Python call's arguments as JSON data. Raises `CodecError`."""

    def from_json(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments for the function. Raises `CodecError`, with all that is wrong."""

    def in_full(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Valid `arguments` as the function will get them, with its defaults, as JSON data. None is `Injected`."""


class TypedSignature:
    """The signature of a Python function. Annotations are read at first use, so they may name later classes."""

    def __init__(self, fn: Callable[..., Any], name: str) -> None:
        self._fn, self._name = fn, name
        self._declared = inspect.signature(fn).parameters
        for parameter in self._declared.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise FlowError(
                    f"Tool {name!r} has the {parameter.kind.description} parameter {parameter.name!r}. "
                    "A model passes arguments by name, so give the function plain, named parameters."
                )

    @property
    def description(self) -> str:
        return self._docs[0]

    @cached_property
    def returns(self) -> Any:
        return self._hints.get("return", Any)

    @cached_property
    def injected(self) -> Mapping[str, Parameter]:
        return {name: p for name, p in self._parameters.items() if p.injected}

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        properties = {}
        definitions: dict[str, Any] = {}
        for name, parameter in self._public.items():
            properties[name] = described = json_schema(parameter.type)
            definitions |= described.pop("$defs", {})
            if text := self._docs[1].get(name):
                described["description"] = text
            if type(parameter.default) in (str, int, float, bool):
                described["default"] = parameter.default
        required = [name for name, parameter in self._public.items() if parameter.required]
        whole = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        return {**whole, "$defs": definitions} if definitions else whole

    def to_json(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        slots = [name for name in self._public if self._declared[name].kind is not inspect.Parameter.KEYWORD_ONLY]
        if len(args) > len(slots):
            raise CodecError(f"It takes {len(slots)} positional arguments, not {len(args)}.")
        given = dict(zip(slots, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise CodecError(f"{min(twice)!r} is given twice.")
        return self._convert({**given, **kwargs}, encode)

    def from_json(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return self._convert(arguments, _read)

    def in_full(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        defaults = {name: parameter.default for name, parameter in self._public.items() if not parameter.required}
        return _in_full({**defaults, **self.from_json(arguments)}, arguments)  # type: ignore[no-any-return]

    def _convert(self, given: Mapping[str, Any], convert: Callable[[Any, Any], Any]) -> dict[str, Any]:
        public, converted, faults = self._public, {}, []
        for name, value in given.items():
            if name not in public:
                faults.append(f"There is no argument {name!r:.80}. {did_you_mean(str(name)[:80], public)}")
                continue
            try:
                converted[name] = convert(public[name].type, value)
            except CodecError as error:
                faults.append(f"Argument {name!r}: {str(error).rstrip('.')}.")
        faults += [f"Argument {name!r} is missing." for name, p in public.items() if p.required and name not in given]
        if faults:
            raise CodecError(" ".join(faults[:10]))
        return converted

    @cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return get_type_hints(self._fn, include_extras=True)
        except NameError as error:
            raise FlowError(
                f"Tool {self._name!r} has an annotation that cannot be read: {error}. "
                "Define or import that name at the top level of the tool's module."
            ) from None

    @cached_property
    def _parameters(self) -> dict[str, Parameter]:
        return {name: _parameter(self._hints.get(name, Any), p.default) for name, p in self._declared.items()}

    @cached_property
    def _public(self) -> dict[str, Parameter]:
        public = {name: parameter for name, parameter in self._parameters.items() if not parameter.injected}
        for name, parameter in public.items():
            if form_of(parameter.type).kind in ("unknown", "type"):
                raise FlowError(
                    f"Tool {self._name!r} takes {name!r} as {name_of(parameter.type)}, which JSON cannot carry. "
                    "If a model is not meant to fill it, declare it as Injected[...]."
                )
        return public

    @cached_property
    def _docs(self) -> tuple[str, dict[str, str]]:
        from docstring_parser import parse

        parsed = parse(inspect.getdoc(self._fn) or "")
        parameters = {p.arg_name: " ".join((p.description or "").split()) for p in parsed.params}
        return (parsed.description or "").strip(), parameters


def _parameter(hint: Any, default: Any) -> Parameter:
    # `Injected[T] | None` must stay hidden too, and so must a parameter that has only the default.
    for arm in (hint, *get_args(hint)):
        if get_origin(arm) is Annotated and any(mark is INJECTED for mark in arm.__metadata__):
            return Parameter(arm.__origin__, default, injected=True)
    return Parameter(hint, default, injected=default is INJECTED)


def _in_full(value: Any, given: Any) -> Any:
    """`value`, which was read from `given`, as JSON data. What a factory made is left out: the next may differ."""
    form, given_parts = form_of(type(value)), given if isinstance(given, Mapping) else {}
    if form.kind in ("record", "model"):
        named = [(field.name if field.name in given_parts else field.alias, field) for field in fields_of(form)]
        value = {key: getattr(value, f.name) for key, f in named if key in given_parts or f.default is not MISSING}
    if isinstance(value, Mapping) and all(type(key) is str for key in value):
        parts = {key: _in_full(part, given_parts.get(key, MISSING)) for key, part in value.items()}
        return {key: part for key, part in parts.items() if part is not MISSING}
    if isinstance(value, list | tuple) and isinstance(given, list | tuple) and len(value) == len(given):
        return list(map(_in_full, value, given))
    with suppress(CodecError):
        return describe(value)
    return given


def _read(tp: Any, data: Any) -> Any:
    value = decode(tp, admit(Any, data))
    if fault := next(_breaches(json_schema(tp), data), None):
        raise CodecError(fault)
    return value


def _breaches(schema: Any, data: Any) -> Iterator[str]:
    """The bounds in `schema` that `data` breaks. The codec checks types alone."""
    if not isinstance(schema, dict):
        return
    for keyword, (kinds, holds, wording) in _BOUNDS.items():
        if keyword in schema and isinstance(data, kinds) and not holds(data, schema[keyword]):
            yield f"it must {wording.format(schema[keyword])}"
    if isinstance(data, list):
        for item in data:
            yield from _breaches(schema.get("items"), item)
    elif isinstance(data, dict):
        for key, item in data.items():
            yield from _breaches(schema.get("properties", {}).get(key, schema.get("additionalProperties")), item)
    arms = [next(_breaches(arm, data), "") for arm in schema.get("anyOf", ()) if arm != {"type": "null"}]
    if all(arms):
        yield from arms


def with_defaults(data: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """JSON `data` with the defaults that its JSON Schema names. `root` is the schema that has the `$defs`."""
    if not isinstance(schema, Mapping):
        return data
    arms = [arm for arm in schema.get("anyOf", ()) if arm != {"type": "null"}]
    schema = arms[0] if len(arms) == 1 and isinstance(arms[0], Mapping) else schema
    schema = root.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"), schema)
    if isinstance(data, list):
        return [with_defaults(item, schema.get("items"), root) for item in data]
    if not isinstance(data, Mapping) or not isinstance(parts := schema.get("properties"), Mapping):
        return data
    defaults = {key: part["default"] for key, part in parts.items() if isinstance(part, Mapping) and "default" in part}
    return defaults | {key: with_defaults(value, parts.get(key), root) for key, value in data.items()}
