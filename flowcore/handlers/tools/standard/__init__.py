"""Where each standard tool is implemented. A module loads when one of its tools is first called."""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from flowcore.effects.std import STANDARD_TOOLS
from flowcore.effects.tools import Tool
from flowcore.handlers.tools.settings import Settings

_MODULES = {
    "calculator": "calculator",
    "web_search": "lookup",
    "wikipedia": "lookup",
    "arxiv": "lookup",
    "fetch_page": "web",
    "http_request": "web",
    "file_read": "files",
    "file_write": "files",
    "file_list": "files",
    "sql_query": "sql",
    "python_exec": "programs",
    "shell": "programs",
}


def implementation(tool: Tool, settings: Settings) -> Callable[..., Any]:
    """The function that does `tool`'s work. A standard tool's takes the settings, then all that the tool declares."""
    if STANDARD_TOOLS.get(tool.name) is not tool:
        return tool.fn
    name = tool.fn.__name__
    declared = inspect.signature(tool.fn).parameters.values()
    defaults = {p.name: p.default for p in declared if p.default is not p.empty}
    return partial(getattr(import_module(f"{__package__}.{_MODULES[name]}"), name), settings, **defaults)
