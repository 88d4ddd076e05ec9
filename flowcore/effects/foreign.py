"""Tools that were written for something else, of which flowcore knows only a JSON Schema."""

import inspect
from base64 import b64decode
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import attrs

from flowcore.core import CodecError, FlowError, current_call, edition
from flowcore.core.values import describe, form_of, in_format_1, input_schema, plain, untagged
from flowcore.effects.chat import File, Image
from flowcore.effects.signature import Arguments, Parameter


@attrs.frozen(slots=False, eq=False)
class SchemaSignature:
    """A tool's signature where all that is known is a JSON Schema. If it `fills_in`, the function gets its defaults."""

    description: str
    schema: Mapping[str, Any]
    fills_in: bool = False
    injected: Mapping[str, Parameter] = attrs.field(factory=dict)
    returns: Any = Any

    @property
    def former(self) -> tuple[str, Mapping[str, Any]]:
        return self.description, self.schema

    def to_json(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Arguments, Arguments | None]:
        if args:
            raise CodecError("It takes its arguments by name.")
        self._check(arguments := plain(kwargs, defaults=False))
        if edition() > 1:
            return arguments, None
        tagged = in_format_1(describe({name: describe(value) for name, value in kwargs.items()}))
        return tagged, tagged

    def from_json(self, arguments: Arguments, stored: Arguments | None = None) -> dict[str, Any]:
        data: dict[str, Any] = untagged(untagged(arguments)) if stored else plain(arguments)
        self._check(data if edition() > 1 else describe(arguments))
        return dict(self.in_full(data)) if self.fills_in else data

    def in_full(self, arguments: Arguments, stored: Arguments | None = None) -> Arguments:
        return _with_defaults(arguments, self.schema, self.schema)  # type: ignore[no-any-return]

    def _check(self, data: Any) -> None:
        try:
            faults = list(islice(self._validator.iter_errors(data), 10))
        except Exception:  # The schema is broken or refers elsewhere, which leaves the check to the tool.
            return
        if faults:
            raise CodecError(" ".join(f"At {fault.json_path}: {fault.message:.300}." for fault in faults))

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        # With no registry of its own, a validator fetches whatever URL a `$ref` names.
        return validators.validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())


def _with_defaults(data: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """JSON `data` with the defaults that its JSON Schema names. `root` is the schema that has the `$defs`."""
    if not isinstance(schema, Mapping):
        return data
    arms = [arm for arm in schema.get("anyOf", ()) if arm != {"type": "null"}]
    schema = arms[0] if len(arms) == 1 and isinstance(arms[0], Mapping) else schema
    schema = root.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"), schema)
    if isinstance(data, list):
        return [_with_defaults(item, schema.get("items"), root) for item in data]
    if not isinstance(data, Mapping) or not isinstance(parts := schema.get("properties"), Mapping):
        return data
    defaults = {key: part["default"] for key, part in parts.items() if isinstance(part, Mapping) and "default" in part}
    return plain(defaults) | {key: _with_defaults(value, parts.get(key), root) for key, value in data.items()}


def checked_schema(name: str, parameters: Any) -> dict[str, Any]:
    """A copy of the JSON Schema that a user gave for a tool's arguments."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        schema = {"type": "object", **plain(parameters)}
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except (CodecError, SchemaError, TypeError) as error:
        problem = getattr(error, "message", error)
        raise FlowError(
            f"The parameters of tool {name!r} are no JSON Schema: {problem}. Give one, as a dict."
        ) from None
    if schema["type"] != "object":
        raise FlowError(f'A model passes arguments by name, so the schema of tool {name!r} needs "type": "object".')
    return schema


def giving_json(fn: Callable[..., Any], read: Callable[[Any], Any] = lambda result: result) -> Callable[..., Any]:
    """`fn`, with its result as JSON data, since no type is declared to read it back as. Images and files stay."""

    def as_json(result: Any) -> Any:
        try:
            return plain(result := read(result), by_class=dict.fromkeys((Image, File), lambda part: part))
        except CodecError:  # The toolbox says that it ran, and what is wrong with its result.
            return result

    async def awaited(pending: Any) -> Any:
        return as_json(await pending)

    def call(**arguments: Any) -> Any:
        result = fn(**arguments)
        return awaited(result) if inspect.isawaitable(result) else as_json(result)

    async def call_async(**arguments: Any) -> Any:
        return await awaited(fn(**arguments))

    return call_async if inspect.iscoroutinefunction(fn) else call


def is_langchain_tool(given: object) -> bool:
    has_schema = any(hasattr(type(given), name) or name in dir(given) for name in ("args_schema", "args"))
    return has_schema and all(hasattr(given, name) for name in ("name", "description", "invoke"))


def from_langchain(given: Any) -> tuple[Callable[..., Any], SchemaSignature]:
    """The function and the signature of a LangChain tool. What LangChain would inject, a toolbox's `deps` fill."""
    schema, fields = _langchain_schema(given), getattr(getattr(given, "args_schema", None), "model_fields", {})
    offered = getattr(getattr(given, "tool_call_schema", None), "model_fields", fields)
    hidden = {name: field for name, field in fields.items() if name not in offered}
    ids = [name for name, field in hidden.items() if "InjectedToolCallId" in repr(field.metadata)]
    injected = {
        name: Parameter(field.annotation, inspect.Parameter.empty if field.is_required() else None, injected=True)
        for name, field in hidden.items()
        if name not in ids
    }

    def message(arguments: dict[str, Any]) -> dict[str, Any]:
        """A whole call makes LangChain turn the result into text, so bare arguments are sent if they will do."""
        if ids or arguments.get("type") == "tool_call":
            return {"type": "tool_call", "name": given.name, "id": current_call().address, "args": arguments}
        return arguments

    async def call_async(**arguments: Any) -> Any:
        return await given.ainvoke(message(arguments))

    is_plain = not hasattr(given, "ainvoke") or getattr(given, "coroutine", True) is None
    fn = (lambda **arguments: given.invoke(message(arguments))) if is_plain else call_async
    fills_in = isinstance(getattr(given, "args_schema", None), Mapping)
    return giving_json(fn, _from_content), SchemaSignature(given.description, schema, fills_in, injected)


def _langchain_schema(given: Any) -> dict[str, Any]:
    source: Any = getattr(given, "tool_call_schema", None) or getattr(given, "args_schema", None) or {}
    if not isinstance(source, Mapping):
        source = input_schema(source) if form_of(source).kind == "model" else source.schema()
    if getattr(given, "args_schema", None) is None and given.args.keys() != source.get("properties", {}).keys():
        source = {"properties": given.args, "required": [k for k, part in given.args.items() if "default" not in part]}
    schema = {key: part for key, part in source.items() if key not in ("title", "description")}
    return checked_schema(given.name, schema)


def _from_content(result: Any) -> Any:
    """A LangChain tool's result, in which its blocks of content become text, images and files."""
    if hasattr(result, "tool_call_id"):
        result = result.content
    parts = list(map(_from_block, result)) if isinstance(result, list) else []
    return parts if any(isinstance(part, Image | File) for part in parts) else result


def _from_block(block: Any) -> Any:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "file" as kind, "mime_type": str(media), **rest} if rest.keys() & {"base64", "data"}:
            return (Image if kind == "image" else File)(b64decode(str(rest.get("base64") or rest["data"])), media)
        case {"type": "image", "url": str(url)} | {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            media, is_inline, data = url.removeprefix("data:").partition(";base64,")
            return Image(b64decode(data), media) if is_inline else Image(url=url)
    return block
