import math

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from flowcore.core import EffectError
from flowcore.effects import std
from tests.handlers.tools.calling import failure_of, result_of


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        (" 2 + 3 * 4\n", 14),
        ("-2 ** 2", -4),
        ("7 // 2 + 7 % 2 + 7 / 2", 7.5),
        ("math.sqrt(16) + max(1, 2) + round(2.567, 1)", 8.6),
        ("cos(pi)", -1.0),
        ("2 ** 1000", 2**1000),
        ("factorial(20) + lcm(123456, 7)", math.factorial(20) + 864192),
        ("+".join("1" * 2000), 2000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_it_works_out_arithmetic(expression, result):
    assert result_of(std.calculator(expression)) == {"result": result}


@pytest.mark.parametrize(
    ("expression", "says"),
    [
        ("1 / 0", "division by zero"),
        ("2 ** 1001", "at most 1000"),
        ("(9 ** 999) ** 999", "too large"),
        ("factorial(10 ** 9)", "too large"),
        ("1e308 * 10", "too large"),
        ("(-8) ** 0.5", "not a real number"),
        ("2 ^ 3", "**"),
        ("sqr(4)", "Did you mean 'sqrt'?"),
        ("open('notes.txt')", "'open' is unknown"),
        ("(1).real", "only numbers"),
        ("'a' * 3", "only numbers"),
        ("-" * 4000 + "1", "nested too deeply"),
        ("", "syntax"),
        ("1" * 4097, "at most 4096"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_is_a_clear_error(expression, says):
    error = failure_of(std.calculator(expression))
    assert error.kind == "invalid_arguments"
    assert says in error.message


FUNCTIONS = "sqrt log exp gamma factorial comb perm lcm gcd isqrt round pow max abs floor fmod hypot tan".split()  # noqa: SIM905
formulas = st.recursive(
    st.sampled_from(["0", "-1", "0.5", "1000", "9999", "1e308", "1e-320", "10**1000", "pi", "2j", "True"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "<<"]), inner)
        | st.builds("{}({})".format, st.sampled_from(FUNCTIONS), st.lists(inner, max_size=3).map(", ".join))
    ),
    max_leaves=6,
)


@seed(1)
@settings(max_examples=400, deadline=None, database=None)
@given(formulas | st.text("0123456789+-*/%().,e_jx \n\0\\'#[]:ifor\ud800") | st.text())
def test_any_text_gives_a_finite_number_or_a_clear_error(expression):
    try:
        result = result_of(std.calculator(expression))["result"]
    except EffectError as error:
        assert (error.kind, error.message[:15]) == ("invalid_arguments", "Cannot work out")
    else:
        assert type(result) is int or math.isfinite(result)


@pytest.mark.parametrize("expression", ["a" * 4096, "1if 1else 2", "0xfor 1", r"'\d'"], ids=range(4))
def test_an_error_is_short_and_the_parser_prints_no_warning(expression, recwarn):
    with pytest.raises(EffectError) as caught:
        result_of(std.calculator(expression))
    assert len(caught.value.message) < 500
    assert [str(warning.message) for warning in recwarn] == []
