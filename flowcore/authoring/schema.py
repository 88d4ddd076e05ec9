"""The JSON Schema of both forms, for editors."""

from typing import Any

from flowcore.authoring import grammar
from flowcore.core.values import json_schema as schema_of
from flowcore.nodes import registry

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_EMPTY: dict[str, Any] = {"enum": [None, [], {}], "description": "Not supported, so it must be empty."}


def json_schema() -> dict[str, Any]:
    """A draft-07 schema. It knows keys, types and ranges; only `load` can see that a name leads nowhere."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A flowcore flow",
        "type": "object",
        "if": {"required": ["ir_version"]},
        "then": _ir(),
        "else": _authoring(),
    }


def _authoring() -> dict[str, Any]:
    schema, text = schema_of(grammar.AuthoringForm), {"type": "string"}
    keys = schema["properties"]
    keys["id"].pop("default")
    keys["state"]["additionalProperties"] = {"anyOf": [schema_of(grammar.StateType), schema_of(grammar.StateField)]}
    keys["routes"]["additionalProperties"] = {"anyOf": [text, {"type": "object", "additionalProperties": text}]}
    inline = {name: _with(schema_of(kind.config), kind={"const": name}) for name, kind in grammar.KINDS.items()}
    keys["nodes"]["propertyNames"] = schema_of(grammar.Id)
    keys["nodes"]["additionalProperties"] = _by_kind({"type": "object", "required": ["kind"], "properties": {}}, inline)
    return schema


def _ir() -> dict[str, Any]:
    schema = _with(schema_of(grammar.IrForm), **dict.fromkeys(grammar.UNSUPPORTED_KEYS, _EMPTY))
    keys = schema["properties"]
    configs = {name: schema_of(kind.config) for name, kind in grammar.KINDS.items()}
    nested = {
        name: {"properties": {"config": config}, "required": ["config"] if config["required"] else []}
        for name, config in configs.items()
    }
    keys["nodes"]["items"] = _by_kind(_with(keys["nodes"]["items"], spec=_EMPTY), nested)
    mapping = {"type": "object", "minProperties": 1, "additionalProperties": _SCALAR}
    keys["rules"]["items"]["properties"]["when"] = {"anyOf": [mapping, {"type": "string"}]}
    return schema


def _by_kind(node: dict[str, Any], cases: dict[str, Any]) -> dict[str, Any]:
    tests = [
        {"if": {"properties": {"kind": {"const": name}}, "required": ["kind"]}, "then": case}
        for name, case in cases.items()
    ]
    return _with(node, kind={"enum": sorted({*cases, *registry.kinds.names()})}) | {"allOf": tests}


def _with(schema: dict[str, Any], **keys: Any) -> dict[str, Any]:
    return schema | {"properties": schema["properties"] | keys}
