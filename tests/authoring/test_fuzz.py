"""Any file loads as a flow that runs, or is refused with a line. FUZZ_ROUNDS makes the search longer."""

import copy
import os
import random
import re
from pathlib import Path

import pytest
import yaml

from flowcore import EffectError, LimitExceeded, Limits, run
from flowcore.authoring import YamlError, load
from flowcore.effects import CallTool, Chat, Extract, Search
from flowcore.testing import fake

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
RICH = """
ir_version: 1.0.0
id: rich
lm: {model: m, host: localhost, port: 1, args: [a]}
state_schema: {text: str, n: int, flag: bool, raw: bytes}
nodes:
- {id: a, kind: template, config: {template: "{n:03d} {text!r} {flag}", out: text}}
- {id: b, kind: summarize, config: &own {model: openai/m, api_base: "http://localhost:1/v1", api_key_env: NAME}}
- {id: c, kind: extract, config: {<<: *own, fields: {n: float, tags: list}}}
rules:
- {id: r, when: '?x <- (node-id (id a)) (text (value "a \\" b"))', then: [{kind: goto, target: c}]}
- {id: s, when: (initial-fact), then: [{kind: goto, target: a}], node_id: a}
- {id: t, when: {flag: true, n: 3}, then: [{kind: halt, reason: why}]}
"""
TYPED = """
state: {a: {type: list, default: [1, {b: c}]}, b: {type: dict, default: {c: 1.5}}, c: {type: float, default: 2}}
nodes: {t: {kind: template, template: "{a} {b} {c:.1f}", out: d}, e: {kind: echo}}
routes: {t: e, e: done}
"""
SEEDS = [RICH, TYPED, *(path.read_text() for path in sorted(Path(__file__).parents[2].glob("examples/*.yaml")))]
WORDS = sorted({word for seed in SEEDS for word in re.findall(r"[\w.@-]+", re.sub(r"#.*", "", seed))})
PIECES = [*"[]{}:,&*!|>'\"%@`#?-\\()\t\n\0\x85\u2028\ufeff", "<<: ", "\n  ", "---\n", "!!int ", "\\ud800", "&a ", "*a "]
ODD = [
    *(None, True, 0, -1, 10**400, 1e308, float("nan"), [], {}, [[]], [None], {"": ""}, {"kind": None}, {"$dict": 1}),
    *(
        "",
        " ",
        "\0",
        "\n",
        "é",
        "ﬁ",
        "x" * 300,
        "self",
        "__class__",
        "mro",
        "None",
        "old",
        "new",
        "cls",
        "done",
        "1e999",
    ),
    *("{", "{0}", "{text:{text}}", "{n:c}", "{text:٩٩٩٩٩٩٩٩٩٩٩}", "http://[", "http://a:b", "::", "(", "__end__"),
]


def places(data):
    for key in list(data if isinstance(data, dict) else range(len(data))):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def reshaped(dice, text):
    data = yaml.safe_load(text)
    for _ in range(dice.randint(1, 2)):
        found = list(places(data))
        (holder, key), (other, other_key) = dice.choice(found), dice.choice(found)
        value = copy.deepcopy(dice.choice([dice.choice(ODD), dice.choice(WORDS), other[other_key]]))
        if dice.random() < 0.6:
            holder[key] = value
        elif isinstance(holder, dict) and not isinstance(value, dict | list):
            holder[value] = holder.pop(key)
        else:
            del holder[key]
    return yaml.safe_dump(data, sort_keys=False).encode()


def mistyped(dice, text):
    text = re.sub(r"#.*\n", "", text)
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(text))
        text = text[:at] + dice.choice(["", *PIECES, dice.choice(WORDS)]) + text[at + dice.choice([0, 0, 1, 5]) :]
    return text.encode(dice.choice(["utf-8", "utf-16", "utf-16-be"]))[: dice.choice([None, None, None, at])]


def renamed(dice, text):
    """One word changes everywhere, so that the file stays consistent and an odd name gets far."""
    word, new = dice.choice(re.findall(r"\w+", re.sub(r"#.*", "", text))), str(dice.choice(ODD))
    return re.sub(rf"\b{word}\b", lambda _: new, text).encode()


def unavailable(request):
    raise EffectError("This test has none.")


@pytest.mark.parametrize("mutated", [reshaped, mistyped, renamed])
def test_only_a_flow_or_a_clear_error_comes_out(mutated):
    dice, ran = random.Random(6), 0
    handlers = (
        fake(Chat, lambda _: "x") | fake(Extract, unavailable) | fake(Search, unavailable) | fake(CallTool, unavailable)
    )
    for _ in range(ROUNDS):
        Path("flow.yaml").write_bytes(data := mutated(dice, dice.choice(SEEDS)))
        try:
            file = load("flow.yaml")
        except YamlError as error:
            assert error.line >= 1 and len(error.problem) < 2500 and error.problem.isprintable(), data
            continue
        done = run(file.flow, file.State(), handlers, limits=Limits(rounds=3), raises=False)
        assert isinstance(done.error, EffectError | LimitExceeded | None), data
        ran += 1
    assert ROUNDS / 50 < ran < ROUNDS
