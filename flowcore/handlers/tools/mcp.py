"""`mcp_tools`: the tools of an MCP server."""

import os
import shlex
from base64 import b64decode
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from flowcore.core import EffectError, FlowError, MissingExtra, did_you_mean
from flowcore.effects.chat import File, Image
from flowcore.effects.foreign import SchemaSignature
from flowcore.effects.tools import Tool
from flowcore.handlers.tools.secrets import scrub

if TYPE_CHECKING:
    from mcp import Client, types

    from flowcore.handlers.tools.mcp_connection import Connection

_MOST_PAGES = 100


def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    only: Collection[str] | None = None,
    prefix: str = "",
    approve: bool | Collection[str] = False,
    safe_to_repeat: bool | Collection[str] = False,
    capability: str | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
) -> "McpTools":
    """Connect to `server`, which is a URL or a command to start, and give its tools.

    `only`, `approve` and `safe_to_repeat` name tools as the server does; True means all of them. A command gets
    `env`, and a URL `headers`. `timeout` is in seconds, for connecting and for each call.
    """
    try:
        from flowcore.handlers.tools.mcp_connection import Connection
    except ImportError:
        raise MissingExtra("mcp_tools", "mcp") from None
    connection = Connection(_address(server), dict(env or {}), dict(headers or {}), timeout)
    try:
        listed = {found.name: found for found in connection.submit(_list_tools, safe=True).result()}
        kept, asking, safe = (_chosen(c, listed) for c in (True if only is None else only, approve, safe_to_repeat))
        tools = [
            Tool(
                partial(_call_tool, connection, name, name in safe),
                prefix + name,
                SchemaSignature(listed[name].description or "", listed[name].input_schema),
                description=listed[name].description,
                safe_to_repeat=name in safe,
                approve=name in asking,
                capability=capability,
            )
            for name in kept
        ]
    except BaseException:
        connection.close()
        raise
    return McpTools(tools, connection.close)


class McpTools:
    """A server's tools: iterate over them, or pick one by name. `close()`, `with` or Python's exit disconnects."""

    def __init__(self, tools: Sequence[Tool], close: Callable[[], object]) -> None:
        self._tools = {found.name: found for found in tools}
        self._close = close

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __getitem__(self, name: str) -> Tool:
        return self._tools[_chosen([name], self._tools)[0]]

    def close(self) -> None:
        """Disconnect, and stop the server if it was started here."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"McpTools({', '.join(self._tools)})"


def _address(server: str | Sequence[str | os.PathLike[str]]) -> str | list[str]:
    if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
        return server
    try:
        if command := shlex.split(server) if isinstance(server, str) else [os.fspath(part) for part in server]:
            return command
    except (TypeError, ValueError):
        pass
    raise FlowError("mcp_tools takes an http(s) URL, or a command such as ['python', 'server.py'].")


def _chosen(choice: bool | Collection[str], known: Collection[str]) -> list[str]:
    if isinstance(choice, bool):
        return list(known) if choice else []
    names = [choice] if isinstance(choice, str) else sorted(choice)
    for name in names:
        if name not in known:
            raise FlowError(f"The MCP server has no tool {name!r}. {did_you_mean(name, known)}")
    return names


async def _list_tools(client: "Client") -> "list[types.Tool]":
    found, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        found += page.tools
        if not (cursor := page.next_cursor):
            return found
    raise ValueError(f"its list of tools has more than {_MOST_PAGES} pages")


async def _call_tool(connection: "Connection", name: str, safe: bool, /, **arguments: Any) -> Any:
    import anyio

    future = connection.submit(lambda client: client.call_tool(name, arguments), safe=safe)
    try:
        result = await anyio.to_thread.run_sync(future.result, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    except CancelledError:
        raise EffectError(f"The MCP server was closed while {name} ran.", kind="connection", transient=True) from None
    finally:
        future.cancel()
    text = "\n".join(map(_text, result.content))
    if result.is_error:
        raise EffectError(scrub(text, connection.hidden_in_errors) or f"{name} failed.", kind="tool_error")
    if result.structured_content is None:
        parts = [_attachment(block) or _text(block) for block in result.content]
    else:
        parts = [result.structured_content, *filter(None, map(_attachment, result.content))]
    if not any(isinstance(part, Image | File) for part in parts):
        return scrub(text if result.structured_content is None else parts[0], connection.hidden_in_results)
    return scrub(parts, connection.hidden_in_results)


def _attachment(block: Any) -> Image | File | None:
    """A block that is a picture or a PDF, which are what models take."""
    content = getattr(block, "resource", block)
    data, media = getattr(content, "data", None) or getattr(content, "blob", None), getattr(content, "mime_type", "")
    with suppress(ValueError):  # It is no base64.
        if data and media in ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"):
            return (Image if media.startswith("image/") else File)(b64decode(data), media)
    return None


def _text(block: Any) -> str:
    """Binary content is named."""
    content = getattr(block, "resource", block)
    if hasattr(content, "text"):
        return str(content.text)
    return f"[{block.type}: {getattr(content, 'uri', None) or content.mime_type}]"
