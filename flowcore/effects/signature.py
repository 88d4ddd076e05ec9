"""A tool's signature: what a model is told of a typed function, and how JSON becomes its arguments."""

import inspect
import re
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import ModuleType, SimpleNamespace
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar, get_args, get_origin

import attrs
from typing_extensions import get_type_hints

from flowcore.core import CodecError, Effect, FlowError, did_you_mean, edition
from flowcore.core.values import (
    MISSING,
    alike,
    decode,
    encode,
    fields_of,
    form_of,
    in_format_1,
    init_only_fields,
    input_schema,
    json_schema,
    name_of,
    parse,
    plain,
    untagged,
)
from flowcore.effects.docstrings import Docstring, read_docstring
from flowcore.effects.former import former_argument

T = TypeVar("T")

Arguments: TypeAlias = Mapping[str, Any]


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
    """One parameter of a function. The type of an injected one is the `T` of its `Injected[T]`.

    If a pydantic `Field` has its default, Python does not know that, and `make_default` gives it.
    """

    type: Any
    default: Any
    injected: bool
    make_default: Callable[[], Any] | None = None

    @property
    def required(self) -> bool:
        return not self.make_default and (self.default is inspect.Parameter.empty or self.default is INJECTED)


class Signature(Protocol):
    """What a tool takes and gives.

    Its arguments are plain JSON. Where that cannot say what a Python caller gave, such as which member of a union,
    the argument is in `stored` too, as a journal would store it.
    """

    @property
    def description(self) -> str: ...

    @property
    def schema(self) -> Mapping[str, Any]:
        """The JSON Schema of the arguments."""

    @property
    def former(self) -> tuple[str, Mapping[str, Any]]:
        """The description and the schema of edition 1."""

    @property
    def returns(self) -> Any: ...

    @property
    def injected(self) -> Mapping[str, Parameter]: ...

    def to_json(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Arguments, Arguments | None]:
        """A Python call's arguments, and those that are stored. Edition 1 stored all. Raises `CodecError`."""

    def from_json(self, arguments: Arguments, stored: Arguments | None = None) -> dict[str, Any]:
        """The keyword arguments for the function. Raises `CodecError`, with all that is wrong."""

    def in_full(self, arguments: Arguments, stored: Arguments | None = None) -> Arguments:
        """Valid `arguments` as the function will get them, with its defaults, as JSON data. None is `Injected`."""


class TypedSignature:
    """The signature of a Python function. Annotations are read at first use, so they may name later classes.

    `names` has what they may name besides the globals of the function's module.
    """

    def __init__(self, fn: Callable[..., Any], name: str, names: dict[str, Any]) -> None:
        self._fn, self._name, self.names = fn, name, names
        self._declared = inspect.signature(fn).parameters
        for parameter in self._declared.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise FlowError(
                    f"Tool {name!r} has the {parameter.kind.description} parameter {parameter.name!r}. "
                    "A model passes arguments by name, so give the function plain, named parameters."
                )

    @property
    def description(self) -> str:
        return self._docs.description

    @cached_property
    def returns(self) -> Any:
        hint = self._hint("return")
        if not inspect.isgeneratorfunction(self._fn):
            return hint
        results = {Effect: get_args(hint)[:1], Generator: get_args(hint)[2:]}.get(get_origin(hint) or hint, (hint,))
        return results[0] if results else Any

    @cached_property
    def injected(self) -> Mapping[str, Parameter]:
        return {name: p for name, p in self._parameters.items() if p.injected}

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        return self._schema(self._public, input_schema)

    @cached_property
    def former(self) -> tuple[str, Mapping[str, Any]]:
        return self._docs.opening, self._schema(self._bare, json_schema)

    @cached_property
    def _bare(self) -> dict[str, Parameter]:
        """The public parameters as edition 1 knew them, which read nothing out of a pydantic `Field`."""
        return {name: Parameter(self._hint(name), self._declared[name].default, False) for name in self._public}

    def _schema(self, parameters: Mapping[str, Parameter], schema_of: Callable[[Any], Any]) -> Mapping[str, Any]:
        properties = {}
        definitions: dict[str, Any] = {}
        for name, parameter in parameters.items():
            properties[name] = described = schema_of(parameter.type)
            definitions |= described.pop("$defs", {})
            if text := self._docs.parameters.get(name):
                described["description"] = text
            if type(parameter.default) in (str, int, float, bool):
                described["default"] = parameter.default
        required = [name for name, parameter in parameters.items() if parameter.required]
        whole = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        return {**whole, "$defs": definitions} if definitions else whole

    def to_json(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Arguments, Arguments | None]:
        slots = [name for name in self._public if self._declared[name].kind is not inspect.Parameter.KEYWORD_ONLY]
        if len(args) > len(slots):
            raise CodecError(f"It takes {len(slots)} positional arguments, not {len(args)}.")
        given = dict(zip(slots, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise CodecError(f"{min(twice)!r} is given twice.")
        given |= kwargs
        data = self._convert(given, lambda name, tp: encode(tp, given[name]))
        if edition() < 2:
            return (data := {name: in_format_1(part) for name, part in data.items()}), data
        stored = {name: part for name, part in data.items() if not _parses_as(self._public[name], part, given[name])}
        return {name: _shown(part) for name, part in data.items()}, stored or None

    def from_json(self, arguments: Arguments, stored: Arguments | None = None) -> dict[str, Any]:
        def read(name: str, tp: Any) -> Any:
            if edition() < 2:
                return former_argument(tp, arguments[name])
            # Middleware may have changed the argument since it was stored.
            if stored and name in stored and arguments[name] in (stored[name], _shown(stored[name])):
                return decode(tp, stored[name], bounds=True)
            return parse(tp, arguments[name])

        given = self._convert(arguments, read)
        made = {name: p.make_default() for name, p in self._public.items() if p.make_default and name not in given}
        return made | given

    def in_full(self, arguments: Arguments, stored: Arguments | None = None) -> Arguments:
        defaults = {name: p.default for name, p in self._public.items() if p.default is not inspect.Parameter.empty}
        given = {name: value for name, value in self.from_json(arguments, stored).items() if name in arguments}
        return _in_full(defaults | given, arguments)  # type: ignore[no-any-return]

    def _convert(self, given: Mapping[str, Any], convert: Callable[[str, Any], Any]) -> dict[str, Any]:
        public, converted, faults = self._public if edition() > 1 else self._bare, {}, []
        for name in given:
            if name not in public:
                faults.append(f"There is no argument {name!r:.80}. {did_you_mean(str(name)[:80], public)}")
                continue
            try:
                converted[name] = convert(name, public[name].type)
            except CodecError as error:
                faults.append(f"Argument {name!r}: {str(error).rstrip('.')}.")
        faults += [f"Argument {name!r} is missing." for name, p in public.items() if p.required and name not in given]
        if faults:
            raise CodecError(" ".join(faults[:10]))
        return converted

    def _hint(self, name: str) -> Any:
        written, module = _annotations(self._fn).get(name, Any), getattr(inspect.unwrap(self._fn), "__globals__", {})
        try:
            holder: Any = SimpleNamespace(__annotations__={name: written})
            return get_type_hints(holder, module, self.names, include_extras=True)[name]
        except NameError as error:
            if re.search(r"\bInjected\[|INJECTED", f"{written!r} {self._declared.get(name)}"):
                return Annotated[Any, INJECTED]  # Its class may be imported for type checkers only.
            raise FlowError(
                f"Tool {self._name!r} has an annotation that cannot be read: {error}. "
                "Define or import that name at the top level of the tool's module."
            ) from None

    @cached_property
    def _parameters(self) -> dict[str, Parameter]:
        found = {name: _parameter(self._hint(name), p.default) for name, p in self._declared.items()}
        if owner := owner_name(self._fn):
            found[next(iter(found))] = Parameter(self.names.get(owner, Any), INJECTED, injected=True)
        return found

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
    def _docs(self) -> Docstring:
        return read_docstring(inspect.getdoc(self._fn) or "")


def _annotations(fn: Callable[..., Any]) -> dict[str, Any]:
    return getattr(fn, "__annotations__", {})


def owner_name(fn: Callable[..., Any]) -> str | None:
    """The name of the class of which `fn` is a method, unless it is bound already."""
    *outer, _ = fn.__qualname__.split(".")
    takes_self = next(iter(inspect.signature(fn).parameters), "") in ("self", "cls")
    return outer[-1] if takes_self and outer and outer[-1] != "<locals>" else None


def local_names(fn: Callable[..., Any]) -> dict[str, Any]:
    """What the annotations of `fn` name among the locals of the functions and classes that are now defining it."""
    wanted = set(re.findall(r"\w+", repr(list(_annotations(fn).values()))))
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame:
        if fn.__qualname__.startswith(f"{frame.f_code.co_qualname}."):
            own = {name: value for name, value in frame.f_locals.items() if name in wanted}
            found = {name: value for name, value in own.items() if _names_a_type(value)} | found
        frame = frame.f_back
    return found


def _names_a_type(value: object) -> bool:
    return isinstance(value, type | ModuleType) or type(value).__module__ in ("types", "typing", "typing_extensions")


def _is_field(value: object) -> bool:
    return any(kind.__name__ == "FieldInfo" for kind in type(value).__mro__)


def _parameter(hint: Any, default: Any) -> Parameter:
    # `Injected[T] | None` must stay hidden too, and so must a parameter that has only the default.
    for arm in (hint, *get_args(hint)):
        if get_origin(arm) is Annotated and any(mark is INJECTED for mark in arm.__metadata__):
            return Parameter(arm.__origin__, default, injected=True)
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated and default is inspect.Parameter.empty else ()
    if inner := next((note for note in notes if _is_field(note) and not note.is_required()), None):
        others = [note for note in notes if note is not inner]
        hint, default = Annotated[hint.__origin__, *others] if others else hint.__origin__, inner
    if not _is_field(default):
        return Parameter(hint, default, injected=default is INJECTED)
    from pydantic import Field

    told = ("title", "description", "examples", "json_schema_extra", "discriminator")
    described = Field(**{name: getattr(default, name) for name in told if getattr(default, name) is not None})
    fixed = inspect.Parameter.empty if default.is_required() or default.default_factory else default.default
    make = None if default.is_required() else partial(default.get_default, call_default_factory=True)
    return Parameter(Annotated[hint, *default.metadata, described], fixed, False, make)


def _shown(data: Any) -> Any:
    """A stored argument as the plain JSON that a model would have written for it."""
    return untagged(data, attributes=False)


def _parses_as(parameter: Parameter, data: Any, value: Any) -> bool:
    """Whether the plain form of `data` is enough to give the function `value`."""
    if _shown(data) != data:
        return False
    with suppress(CodecError):
        return alike(value, data) or alike(decode(parameter.type, data), parse(parameter.type, data))
    return False


def _in_full(value: Any, given: Any) -> Any:
    """`value`, which was read from `given`, as JSON data. What a factory made is left out: the next may differ."""
    form, given_parts = form_of(type(value)), given if isinstance(given, Mapping) else {}
    if getattr(value, "__pydantic_root_model__", False):
        return _in_full(value.root, given)
    if form.kind in ("record", "model"):
        named = [(field.name if field.name in given_parts else field.alias, field) for field in fields_of(form)]
        said = getattr(value, "model_fields_set", ())
        value = {
            key: getattr(value, f.name)
            for key, f in named
            if key in given_parts or f.name in said or f.required or f.default is not MISSING
        } | (getattr(value, "model_extra", None) or {})
        value |= {f.name: given_parts[f.name] for f in init_only_fields(form) if f.name in given_parts}
    if isinstance(value, Mapping) and all(type(key) is str for key in value):
        parts = {key: _in_full(part, given_parts.get(key, MISSING)) for key, part in value.items()}
        return {key: part for key, part in parts.items() if part is not MISSING}
    if isinstance(value, list | tuple) and isinstance(given, list | tuple) and len(value) == len(given):
        return list(map(_in_full, value, given))
    with suppress(CodecError):
        return plain(value)
    return given
