"""`toolbox`: the handler that checks a tool call, and then runs it."""

import inspect
import os
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_origin

from flowcore.core import Builtin, CodecError, EffectError, FlowError, Handlers, current_call, did_you_mean, text_of
from flowcore.core.values import decode, encode, parse, untagged
from flowcore.effects.chat import not_a_tool
from flowcore.effects.failures import as_effect_error
from flowcore.effects.foreign import is_langchain_tool
from flowcore.effects.signature import Parameter
from flowcore.effects.std import STANDARD_TOOLS, standard_tool, versioned
from flowcore.effects.tools import CallTool, Tool, is_same_tool, stored_arguments, unapproved, unfit_result
from flowcore.handlers.tools.secrets import scrub, spellings, strings_in
from flowcore.handlers.tools.settings import ENDPOINTS, Settings
from flowcore.handlers.tools.standard import implementation


def toolbox(
    *tools: Tool | str | Iterable[Tool | str],
    allow: Iterable[str] = (),
    deps: object = None,
    root: str | os.PathLike[str] = ".",
    endpoints: Mapping[str, str] | None = None,
    memory_mb: int = 1024,
) -> Handlers[Builtin | CallTool[Any]]:
    """Answer `CallTool` with `tools`, and with the standard tools, which need not be listed.

    `allow` grants capabilities, and may glob. `deps` fills `Injected` parameters: a mapping by name or by type,
    or one object. The rest is for the standard tools: the folder that they stay under, where the search tools ask,
    and the memory that each process they start may take.
    """
    settings = Settings(_set(allow), Path(root).resolve(), dict(endpoints or {}), memory_mb)
    _check_settings(settings)
    table = _by_name(tools)
    for listed in table.values():
        _injections(listed, deps, settings)

    async def call_tool(request: CallTool[Any]) -> Any:
        found = _find(table, request.name)
        if found.is_effect:
            problem = f"{found.name} yields, so it runs inside the run. Call the tool itself, and build no CallTool."
            raise EffectError(problem, kind="unknown_tool")
        arguments = found.check(request.arguments, stored := stored_arguments(request))
        needs = (
            found.capability(found.signature.in_full(request.arguments, stored))
            if callable(found.capability)
            else found.capability
        )
        if needs and not settings.grants(needs):
            raise settings.denial(f"{found.name} did not run: it", needs)
        if found.approve and not request.approved:
            raise unapproved(found)
        injected = _injections(found, deps, settings)
        try:
            run = partial(implementation(found, settings), **arguments, **injected)
            # A plain function then gets one of the threads that the runtime keeps for handlers.
            alone = Handlers().on(CallTool, lambda _: run(), inline=inspect.iscoroutinefunction(run))
            result = await current_call().invoke(alone, request)
            return _reply(found, request, result, injected)
        except Exception as error:
            scrubbed = _scrubbed(error, deps, unsafe=not request.is_safe())
            if scrubbed is None:
                raise
        raise scrubbed  # out here, it has no context to carry the secret

    return Handlers().on(CallTool, call_tool)


def _set(given: Iterable[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


def _check_settings(settings: Settings) -> None:
    if not settings.root.is_dir():
        raise FlowError(f"The tools' root, {settings.root}, is not a folder. Create it, or give another root=.")
    if not isinstance(settings.memory_mb, int) or settings.memory_mb < 16:
        raise FlowError(f"memory_mb must be a whole number, 16 or more, not {settings.memory_mb!r}.")
    for name in settings.endpoints.keys() - ENDPOINTS.keys():
        raise FlowError(f"No standard tool has the endpoint {name!r}. {did_you_mean(name, ENDPOINTS)}")


def _flat(given: Iterable[object]) -> Iterator[Tool]:
    for item in given:
        if isinstance(item, Tool):
            yield item
        elif isinstance(item, str):
            yield standard_tool(item)
        elif isinstance(item, Iterable) and not is_langchain_tool(item):
            yield from _flat(item)
        else:
            raise not_a_tool(item)


def _by_name(given: Iterable[object]) -> dict[str, Tool]:
    table: dict[str, Tool] = {}
    for listed in _flat(given):
        if not is_same_tool(table.setdefault(versioned(listed.name), listed), listed):
            raise FlowError(
                f"Two tools are named {listed.name!r}. Rename one, with @tool(name=...) or mcp_tools(prefix=...)."
            )
    return table


def _find(table: Mapping[str, Tool], name: str) -> Tool:
    if found := table.get(versioned(name)):
        return found
    if versioned(name) in STANDARD_TOOLS:
        return standard_tool(name)
    hint = did_you_mean(name, [*(listed.name for listed in table.values()), *STANDARD_TOOLS])
    raise EffectError(f"The toolbox has no tool {name!r}. List every tool in one toolbox. {hint}", kind="unknown_tool")


def _injections(found: Tool, deps: object, settings: Settings) -> dict[str, Any]:
    filled = {}
    for name, parameter in found.signature.injected.items():
        if values := [settings] if parameter.type is Settings else _candidates(name, parameter, deps):
            filled[name] = values[0]
        elif parameter.required:
            raise FlowError(f"Tool {found.name!r} needs {name!r} injected. Give it: toolbox(deps={{{name!r}: ...}}).")
    return filled


def _candidates(name: str, parameter: Parameter, deps: object) -> list[object]:
    """What `deps` offers for a parameter, best first."""
    itself = []
    with suppress(TypeError):  # not every annotation works with isinstance
        itself = [deps] if isinstance(deps, get_origin(parameter.type) or parameter.type) else []
    if isinstance(deps, Mapping):
        return [deps[key] for key in (name, parameter.type) if key in deps] + itself
    return itself or ([getattr(deps, name)] if hasattr(deps, name) else [])


def _reply(found: Tool, request: CallTool[Any], result: object, injected: Mapping[str, Any]) -> Any:
    """`result` as the type that the request asks for, which is plain JSON data for one built by hand."""
    hidden = spellings(text for text, secret in strings_in(injected) if secret)
    try:
        data = encode(found.signature.returns, result)
        data = scrub(data, hidden) if hidden else data
        if request.returns == found.signature.returns:
            return decode(request.returns, data)
        return parse(request.returns, untagged(data))
    except CodecError as error:
        raise unfit_result(found, error, in_doubt=not request.is_safe()) from None


def _scrubbed(error: Exception, deps: object, unsafe: bool) -> EffectError | None:
    """`error` without the strings in `deps`, or None if neither it nor its causes show any."""
    hidden = spellings(text for text, _ in strings_in(deps))
    failure = error if isinstance(error, EffectError) else as_effect_error(error, unsafe=unsafe)
    shown = "".join(traceback.format_exception(error, limit=0)) + failure.partial
    if scrub(shown, hidden) == shown:
        return None
    scrubbed = EffectError(
        scrub(failure.message if failure is error else text_of(error), hidden),
        kind=failure.kind,
        transient=failure.transient,
        in_doubt=failure.in_doubt if failure.doubt_stated else None,
        retry_after=failure.retry_after,
        usage=failure.usage,
        partial=scrub(failure.partial, hidden),
    )
    scrubbed.unconfirmed = failure.unconfirmed
    return scrubbed
