"""Flows over HTTP, in the protocols of chat clients. This needs the extra `serve`."""

from importlib.util import find_spec

from flowcore.core import MissingExtra

if not all(map(find_spec, ("ag_ui", "starlette", "uvicorn"))):
    raise MissingExtra("Serving over HTTP", "serve")

from flowcore.serve.application import app

__all__ = ["app"]
