"""Where a model lives and which key opens it, from what the user wrote."""

import copy
import os
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import attrs

from flowcore.core import EffectError, FlowError, did_you_mean


@attrs.frozen
class Provider:
    """`wire` names the SDK, and the module in `providers`, that speaks the provider's format."""

    wire: str
    url: str = ""
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()


PROVIDERS = {
    "openai": Provider("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "anthropic": Provider("anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)),
    "google": Provider(
        "google",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ),
    "ollama": Provider("openai", "http://localhost:11434", "OLLAMA_HOST"),
    "local": Provider("local"),
}
OPENAI_STYLE = Provider("openai")
PYDANTIC_AI = Provider("pydantic_ai")

_NESTED_OPTIONS = ("extra_body", "extra_headers", "extra_query", "http_options")


@attrs.frozen
class Endpoint:
    """A model and the way to it. The environment is read at each call, and no key is kept."""

    name: str
    provider: Provider
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    client: Any = attrs.field(default=None, repr=False)
    api: str | None = None
    options: Mapping[str, Any] = attrs.field(factory=dict, repr=False)

    def configured(self, api: str | None, options: Mapping[str, Any] | None) -> "Endpoint":
        if api not in (None, "responses", "chat"):
            raise FlowError(f'api is "responses" or "chat", not {api!r}.')
        if api and self.provider.wire != "openai":
            raise FlowError(f"api chooses between OpenAI's formats, and {self.name} speaks neither. Leave it out.")
        if not _is_by_name(options) or not all(_is_by_name((options or {}).get(name)) for name in _NESTED_OPTIONS):
            raise FlowError("options takes the provider's own fields by name, as in options={'top_p': 0.9}.")
        return attrs.evolve(self, api=api, options=copy.deepcopy(dict(options or {})))

    @property
    def at_openai(self) -> bool:
        """Whether the user has left the address to be OpenAI's own."""
        elsewhere = self.base_url or self.client is not None or os.environ.get(self.provider.url_variable, "").strip()
        return self.provider is PROVIDERS["openai"] and not elsewhere

    @property
    def format(self) -> str:
        if self.provider.wire != "openai":
            return self.provider.wire
        return self.api or ("responses" if self.at_openai else "chat")

    @property
    def possible_keys(self) -> list[str]:
        """The words of the headers and the query in `options`, any of which may be a key."""
        given = self.options.get("extra_headers") or (self.options.get("http_options") or {}).get("headers") or {}
        values = (*given.values(), *(self.options.get("extra_query") or {}).values())
        return [word for value in values for word in str(value).split()]

    @property
    def is_ollama(self) -> bool:
        return self.provider is PROVIDERS["ollama"]

    @property
    def key_variables(self) -> tuple[str, ...]:
        return (self.api_key_env,) if self.api_key_env else self.provider.key_variables

    def url(self) -> str:
        variable = self.provider.url_variable
        url = self.base_url or os.environ.get(variable, "").strip() or self.provider.url
        if self.is_ollama and "://" not in url:  # OLLAMA_HOST is usually a bare host, with or without its port
            url = f"http://{url}" if url.rpartition(":")[2].isdecimal() else f"http://{url}:11434"
        if problem := _url_problem(url):
            raise EffectError(f"{variable} {problem}", kind="bad_request")
        url = url.rstrip("/")
        return f"{url}/v1" if self.is_ollama and not urlsplit(url).path else url

    def key(self) -> str:
        """The API key. It may be empty only for a server of the user's choice, with no `api_key_env` named."""
        for variable in self.key_variables:
            if key := os.environ.get(variable, "").strip():
                if not (key.isascii() and key.isprintable()):
                    raise EffectError(f"{variable} holds characters that no API key has. Set it again.", kind="auth")
                return key
        if self.api_key_env or (self.key_variables and self.url() == self.provider.url):
            variables = " or ".join(self.key_variables)
            raise EffectError(
                f"{self.name} needs an API key. Set the environment variable {variables},"
                " or use the model 'local', which needs none.",
                kind="auth",
            )
        return ""


def endpoint_of(spec: str | None, base_url: str | None, api_key_env: str | None, client: Any) -> Endpoint:
    """What `provider/model` and its options name. A mistake that needs no server to be seen is refused here."""
    if client is not None and (base_url or api_key_env):
        raise FlowError("A client has its own address and key. Give client=, or base_url= and api_key_env=, not both.")
    if (library := sys.modules.get("pydantic_ai.models")) and isinstance(client, library.Model):
        return Endpoint(spec or f"{client.system}/{client.model_name}", PYDANTIC_AI, client.model_name, client=client)
    if not isinstance(spec, str) or not spec.strip():
        raise FlowError(f"A model is named as 'provider/model', such as 'openai/gpt-6-luna' or 'local', not {spec!r}.")
    spec = spec.strip()
    prefix, slash, model = spec.partition("/")
    provider = PROVIDERS.get(prefix.lower())
    if provider is PROVIDERS["local"]:
        if base_url or api_key_env or client is not None:
            raise FlowError(
                f"{spec!r} runs in this process, so it takes no base URL, key or client."
                " To use a server, name the model that it serves, as in 'openai/<model>'."
            )
        return Endpoint(spec, provider, model)
    if provider is None and (base_url or client is not None):
        provider, model = OPENAI_STYLE, spec
    if provider is None:
        problem = (
            f"There is no model provider {prefix!r}." if slash else f"{spec!r} is not 'provider/model' or 'local'."
        )
        raise FlowError(
            f"{problem} {did_you_mean(prefix, PROVIDERS)} For any other OpenAI-style server, give its base URL."
        )
    if not model:
        raise FlowError(f"{spec!r} names no model. Write '{prefix}/<model>'.")
    if base_url and (problem := _url_problem(base_url)):
        raise FlowError(f"The base URL {problem}")
    if api_key_env and not _is_variable_name(api_key_env):
        raise FlowError("api_key_env takes the name of an environment variable, such as 'MY_API_KEY', not the key.")
    return Endpoint(spec, provider, model, base_url, api_key_env, client)


def _is_by_name(fields: object) -> bool:
    return fields is None or (isinstance(fields, Mapping) and all(isinstance(name, str) for name in fields))


def _is_variable_name(text: str) -> bool:
    """Errors show the name, so a key that is pasted here by mistake must not pass for one."""
    looks_random = len(text) >= 24 and text != text.upper() and any(map(str.isdigit, text))
    return text.isidentifier() and (text in os.environ or not looks_random)


def _url_problem(url: str) -> str:
    """What is wrong with `url`, without quoting it: it may hold a secret."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (ValueError, AttributeError):
        usable = False
    if not usable:
        return "must be an http:// or https:// address, such as http://localhost:8080/v1."
    if "@" in parts.netloc or parts.query:
        return "must hold no password or query, since URLs are logged. Name a key with api_key_env, or give a client."
    return ""
