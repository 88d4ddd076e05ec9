"""What a handler's exception says of its effect: whether trying again may help, and whether it may have happened."""

import sys
from functools import cache

from flowcore.core import EffectError, text_of

_TRANSIENT = ("Timeout", "Connection", "Transport", "Network", "ProtocolError")
_REFUSALS = (ValueError, TypeError, KeyError, LookupError, PermissionError)
_NEVER_REFUSALS = (OSError, EOFError, BaseExceptionGroup)
_DEEPEST_CAUSE = 5


def as_effect_error(error: BaseException, *, unsafe: bool) -> EffectError:
    """What a node is told of any exception but an `EffectError`.

    Only an `EffectError` can vouch that an unsafe effect did not happen. After any other exception it is in doubt,
    unless the handler plainly refused it. Even then flowcore does not start it again by itself.
    """
    name, text, refused = type(error).__name__, text_of(error), unsafe and _is_refusal(error)
    told = EffectError(
        f"{name}: {text}" if text else name,
        kind=name,
        transient=not refused and _is_transient(error, 0),
        in_doubt=unsafe and not refused,
    )
    told.unconfirmed, told.__cause__ = refused, error
    return told


def _is_transient(error: BaseException, depth: int) -> bool:
    """Clients have classes of their own for a timeout or a broken connection, and name them so."""
    if any(word in cls.__name__ for cls in type(error).__mro__ for word in _TRANSIENT):
        return True
    inner = [*(error.exceptions if isinstance(error, BaseExceptionGroup) else ()), error.__cause__]
    return depth < _DEEPEST_CAUSE and any(isinstance(e, Exception) and _is_transient(e, depth + 1) for e in inner)


def _is_refusal(error: BaseException) -> bool:
    # A run that is started in an `except` block gives that block's exception as context to all that is raised in it.
    if error.__cause__ is not None or not (error.__context__ is None or error.__context__ is sys.exception()):
        return False
    if type(error) in _REFUSALS:
        return True
    bases = [cls for cls in type(error).__mro__ if issubclass(cls, BaseException) and cls.__module__ != "builtins"]
    return bool(bases) and all(map(_is_the_applications, bases)) and not isinstance(error, _NEVER_REFUSALS)


def _is_the_applications(cls: type) -> bool:
    """An application may be installed as its libraries are, but then it is the package that uses flowcore."""
    package = cls.__module__.partition(".")[0]
    if package == "flowcore" or package in sys.stdlib_module_names or cls.__module__ not in sys.modules:
        return False
    file = vars(sys.modules[cls.__module__]).get("__file__") or ""
    if "site-packages" not in file and "dist-packages" not in file and package not in _installed():
        return True
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    return any(_is_flowcores(value) for module in modules for value in list(getattr(module, "__dict__", {}).values()))


@cache
def _installed() -> frozenset[str]:
    from importlib.metadata import packages_distributions

    return frozenset(packages_distributions())


def _is_flowcores(value: object) -> bool:
    cls = value if issubclass(type(value), type) else type(value)
    return value is sys.modules["flowcore"] or str(getattr(cls, "__module__", "")).startswith("flowcore.")
