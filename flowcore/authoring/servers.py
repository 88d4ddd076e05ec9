"""The models that a file names, and the operator's say over where text and keys go."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

import attrs

from flowcore.authoring.document import Item
from flowcore.authoring.grammar import Asking, Lm
from flowcore.core import EffectError, Handlers, Next
from flowcore.handlers import llm
from flowcore.handlers.models.endpoint import PROVIDERS, endpoint_of

_PLAIN_URL = re.compile(
    r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]+)?(/((?![?#])[!-~])*)?", re.IGNORECASE | re.ASCII
)


@attrs.frozen
class Model:
    """`url` is a server that the file names, and `key` the variable whose value it, or the provider, would be sent."""

    at: Item = attrs.field(eq=False)
    spec: str
    url: str | None = None
    key: str | None = None

    def __attrs_post_init__(self) -> None:
        with self.at.blamed():
            endpoint_of("openai/any", self.url, self.key, None)  # so that no pasted secret reaches a request
        # URL parsers differ over odd characters, and the host that is granted must be the one that is called.
        if self.url and not _PLAIN_URL.fullmatch(self.url):
            raise self.at.mistake("The server's address must be like http://localhost:8080/v1, in ASCII.")

    @property
    def grant(self) -> str | None:
        """What the operator must allow before this model is called."""
        if not (host := urlsplit(self._destination).hostname):
            return None
        return f"key:{self.key}@{host}" if self.key else None if _is_loopback(host) else f"net:{host}"

    @property
    def _destination(self) -> str:
        """Where the file sends something by its own choice. A provider may have its own key, and no other."""
        provider = PROVIDERS.get(_provider(self.spec) or "")
        foreign = provider.url if provider and self.key and self.key not in provider.key_variables else ""
        return self.url or foreign

    def check(self) -> None:
        """Refuse a provider that flowcore does not know. Loading cannot: the operator may name another model."""
        if self.url is None:
            with self.at.blamed():
                endpoint_of(self.spec, None, self.key, None)

    def handlers(self, allow: Iterable[str]) -> Handlers[Any]:
        if (grant := self.grant) and not any(fnmatchcase(grant, given) for given in allow):
            what = f"the key in {self.key}" if self.key else "the flow's text"
            raise self.at.mistake(
                f"This would send {what} to {self._destination}. If you trust that, allow it with --allow {grant} "
                f"or handlers(allow={{{grant!r}}}). Or name another model with --model."
            )
        with self.at.blamed():
            return self._llm() if self.url is None else self._llm().wrap(self._say_if_absent)

    def _llm(self) -> Handlers[Any]:
        if self.url is None or self.key or _provider(self.spec) == "ollama":
            return llm(self.spec, base_url=self.url, api_key_env=self.key)
        name = self.spec.partition("/")[2] if _provider(self.spec) == "openai" else self.spec
        if _provider(name) is None:
            return llm(name, base_url=self.url)
        # `llm` would take a name such as google/gemma for a provider's model, and send that provider's key.
        from openai import OpenAI

        return llm(f"openai/{name}", client=OpenAI(base_url=self.url, api_key="none"))

    async def _say_if_absent(self, request: Any, call_next: Next) -> Any:
        try:
            return await call_next(request)
        except EffectError as error:
            if error.kind != "connection" or error.partial:
                raise
            problem = (
                f"No model server answers at {self.url}, and flowcore starts none. "
                f"Start it, or name another model with --model. ({error.message})"
            )
            raise EffectError(str(self.at.mistake(problem)), kind=error.kind, transient=True) from None


def file_model(lm: Lm, at: Item) -> Model:
    host = f"[{lm.host.strip('[]')}]" if ":" in lm.host else lm.host
    return Model(at, f"openai/{lm.model}", f"http://{host}:{lm.port}/v1")


def node_model(config: Asking, item: Item, usual: Model | None) -> tuple[str, Model] | None:
    """A node's own model, if it has one, and the name by which its requests ask for that."""
    if not (config.model or config.api_base or config.api_key_env):
        return None
    at = item["api_key_env" if config.api_key_env else "api_base" if config.api_base else "model"]
    if config.model and (usual is None or _provider(config.model)):
        spec, url = config.model, config.api_base
    elif usual is None:
        raise at.mistake("This needs a model. Add `model` beside it, or `lm` to the file.")
    else:
        spec, url = config.model or usual.spec, config.api_base or usual.url
    parts = {"": config.model, "at ": config.api_base, "with ": config.api_key_env}
    name = " ".join(word + part for word, part in parts.items() if part)
    return name, Model(at, spec, url, config.api_key_env)


def _provider(spec: str) -> str | None:
    prefix = spec.strip().partition("/")[0].lower()
    return prefix if prefix in PROVIDERS else None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
