"""`std.calculator`: arithmetic, read from the syntax tree and never passed to `eval`."""

import ast
import math
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from flowcore.core import EffectError, did_you_mean
from flowcore.effects.std import Calculation
from flowcore.handlers.tools.settings import Settings

_MOST_EXPONENT = 1000
_MOST_BITS = 4095  # about 1,230 digits: the most that is recorded as a JSON number
_NO_ARITHMETIC = re.compile(r"\\|\b\d[\w.]{0,30}?(and|else|for|i[fns]|not|or)")
_ONLY_ARITHMETIC = "only numbers, arithmetic and math functions are allowed"


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > _MOST_EXPONENT:
        raise ValueError(f"an exponent may be at most {_MOST_EXPONENT}")
    if isinstance(base, int) and (base.bit_length() - 1) * exponent > _MOST_BITS:
        raise OverflowError
    return base**exponent


def _counting(fn: Callable[..., int]) -> Callable[..., int]:
    def bounded(*numbers: int) -> int:
        if max(numbers, default=0) > 10_000:
            raise OverflowError
        return fn(*numbers)

    return bounded


def _round(number: float, digits: int | None = None) -> float:
    if digits is not None and abs(digits) > _MOST_EXPONENT:
        raise ValueError(f"round takes at most {_MOST_EXPONENT} digits")
    return round(number, digits)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_FROM_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh degrees erf exp fabs floor fmod gamma gcd hypot isqrt
    log log10 log2 radians sin sinh sqrt tan tanh trunc
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    **{name: _counting(getattr(math, name)) for name in ("comb", "factorial", "perm")},
    "lcm": lambda *numbers: reduce(lambda a, b: _real(math.lcm(a, b)), numbers, 1),
    "abs": abs,
    "max": max,
    "min": min,
    "pow": _power,
    "round": _round,
}


def calculator(settings: Settings, expression: str) -> Calculation:
    try:
        # On these, Python's parser would print a warning of its own to the terminal.
        if _NO_ARITHMETIC.search(expression):
            raise ValueError(_ONLY_ARITHMETIC)
        return {"result": _evaluate(ast.parse(expression.strip(), mode="eval").body)}
    except SyntaxError as error:
        fault = error.msg
    except OverflowError:
        fault = "the result is too large"
    except (RecursionError, MemoryError):
        fault = "it is nested too deeply"
    except (ArithmeticError, TypeError, ValueError) as error:
        fault = str(error)
    raise EffectError(f"Cannot work out {expression!r:.200}: {fault}", kind="invalid_arguments")


def _evaluate(tree: ast.expr) -> Any:
    # A long sum leans left, so that side is walked with a loop.
    steps = []
    while isinstance(tree, ast.BinOp) and type(tree.op) in _OPERATORS:
        steps.append((_OPERATORS[type(tree.op)], tree.right))
        tree = tree.left
    value = _real(_operand(tree))
    for apply, right in reversed(steps):
        value = _real(apply(value, _evaluate(right)))
    return value


def _operand(tree: ast.expr) -> Any:
    match tree:
        case ast.Constant(value) if type(value) in (int, float):
            return value
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(operand))
        case ast.Name(name) | ast.Attribute(ast.Name("math"), name):
            return _named(name, _CONSTANTS)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), arguments, []):
            return _named(name, _FUNCTIONS)(*map(_evaluate, arguments))
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("write a power with **, not ^")
    raise ValueError(_ONLY_ARITHMETIC)


def _named(name: str, known: dict[str, Any]) -> Any:
    if name not in known:
        raise ValueError(f"{name!r:.80} is unknown. {did_you_mean(name[:80], known)}")
    return known[name]


def _real(value: Any) -> Any:
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    if value.bit_length() > _MOST_BITS if isinstance(value, int) else not math.isfinite(value):
        raise OverflowError
    return value
