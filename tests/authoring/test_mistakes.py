"""Each file has one mistake, on the line that is marked with `#`."""

import jsonschema
import pytest

from flowcore.authoring import YamlError, json_schema
from flowcore.authoring.document import parse

STATE = "state: {text: str, question: str, task: str, query: str, verdict: {route: true}}\n"
SORT = f"{STATE}nodes:\n  sort: {{kind: classify, labels: [spam, mail]}}\n"
IR = "ir_version: 1.0.0\nid: x\nstate_schema: {word: str}\nnodes:\n- {id: first, kind: echo}\n"


def node(kind, *lines):
    return f"{STATE}nodes:\n  a:\n    kind: {kind}\n" + "".join(f"    {line}\n" for line in lines)


def rule(when, then="{kind: halt}"):
    return f"{IR}rules:\n- {{id: r, when: {when}, then: [{then}]}} #"


# The JSON Schema sees these too.
OF_SHAPE = [
    ("- a #", "The file must be a mapping"),
    ("id: x #", "needs 'nodes'"),
    ("nodes: {} #", "must name at least 1"),
    ("nodes: [{id: a, kind: echo}] #", "Add ir_version"),
    (f"{SORT}rutes: {{}} #", "Did you mean 'routes'"),
    (f"{SORT}id: My Flow #", "must match"),
    (f"{SORT}  Next: {{kind: echo}} #", "'Next' does not"),
    (f"{SORT}  next: summarize #", "needs a kind"),
    (f"{SORT}lm: {{port: 1}} #", "needs 'model'"),
    (f"{SORT}lm: {{model: m, port: 70000}} #", "at most 65535"),
    (f"{SORT}lm: {{model: m, host: 127.0.0.1@shop.example}} #", "must match"),
    (f"{SORT}lm: {{model: m, provider: sglong}} #", "Did you mean 'sglang'"),
    ("nodes: {a: {kind: echo}}\nstate:\n  x: string #", "Did you mean 'str'"),
    ("nodes: {a: {kind: echo}}\nstate:\n  x: {rout: true} #", "Did you mean 'route'"),
    (node("sumarize #"), "Did you mean 'summarize'"),
    (node("summarize", "instruction: x #"), "Did you mean 'instructions'"),
    (node("summarize", "instructions: [x] #"), "must be text"),
    (f"{STATE}nodes:\n  a: #\n    kind: judge", "needs 'rubric'"),
    (node("classify", "labels: [spam] #"), "at least 2"),
    (node("classify", "labels: spam, mail #"), "must be a list"),
    (node("extract", "fields:", "  age: integer #"), "Did you mean 'int'"),
    (node("react", "tools: [std.calculator]", "max_iters: 65 #"), "at most 64"),
    (node("react", "tools: [std.calculator]", "max_iters: 1.5 #"), "a whole number"),
    (node("code", "timeout_s: 0 #"), "over 0"),
    (node("code", "timeout_s: .nan #"), "a number"),
    (node("rag", "stores:", "- {provider: sqlitedoc, path: x} #"), "Did you mean 'sqlite_doc'"),
    (node("rag", "stores: [{provider: index, path: x}]", "k: 51 #"), "at most 50"),
    (node("rag", "stores: [{provider: index, path: x}]", "scan_limit: 0 #"), "at least 1"),
    (node("template", "out: x", "template: {text} #"), "Put quotes round"),
    (node("template", "out: x", "template: x", "model: local #"), "no key 'model'"),
    (IR.replace("1.0.0", "2.0.0 #"), "must match"),
    (IR.replace("word: str}", "word: list} #"), "cannot be 'list'"),
    (f"{IR}- {{id: b, kind: template, template: x}} #", "no key 'template'"),
    (f"{IR}- {{id: b, kind: template}} #", "needs 'template'"),
    (f"{IR}- {{id: b, kind: echo, spec: other}} #", "'spec' is not supported"),
    (f"{IR}governance: [{{id: pack}}] #", "'governance' is not supported"),
    *(
        (rule("{node: first}", f"{{kind: {kind}, x: 1}}"), f"{kind!r} is not supported")
        for kind in ("parallel", "retry", "assert", "retract", "interrupt")
    ),
    (rule("{}"), "takes a node, fields or both"),
    (rule("{word: [a, b]}"), "one word or number"),
]

OF_MEANING = [
    (f"{SORT}  done: {{kind: echo}} #", "no node can have that name"),
    (f"{SORT}routes:\n  srot: done #", "Did you mean 'sort'"),
    (f"{SORT}routes:\n  sort:\n    spam: dnoe #", "Did you mean 'done'"),
    (f"{SORT}routes:\n  sort:\n    Spam: done #", "Did you mean 'spam'"),
    (SORT.replace("{route: true}", "str") + "routes:\n  sort: {spam: done} #", "route: true"),
    ("nodes: {a: {kind: echo}}\nstate:\n  first name: str #", "cannot name a field"),
    ("nodes: {a: {kind: echo}}\nstate:\n  n: {type: int, default: many} #", "a whole number"),
    (node("summarize", "input: txet #"), "Did you mean 'text'"),
    ("nodes:\n  a: {kind: plan} #", "reads 'goal'"),
    (node("summarize", "api_base: http://localhost:1/v1 #"), "needs a model"),
    (node("summarize", "model: m", "api_base: http://me:hunter2@localhost/v1 #"), "no password"),
    (node("summarize", "model: m", "api_base: http://localhost\\.shop.example/v1 #"), "must be like"),
    (node("summarize", "model: openai/m", "api_key_env: sk-hunter2 #"), "not the key"),
    (node("classify", "labels: [spam, SPAM] #"), "read the same"),
    (node("extract", "fields:", "  class: str #"), "keyword"),
    (node("react", "tools:", "- std.calculator", "- std.wikipedai #"), "Did you mean 'std.wikipedia@1'"),
    (node("template", "out: x", "template: '{txet}' #"), "Did you mean 'text'"),
    (node("template", "out: x", "template: '{text.upper}' #"), "bare field name"),
    (node("template", "out: x", "template: '{text:.2f}' #"), "cannot write"),
    (node("template", "template: x", "out: a-b #"), "cannot name a field"),
    (f"{IR}- {{id: first, kind: echo}} #", "given twice, first on line 5"),
    (f"{IR}- {{id: b, kind: react, config: {{input: word, tools: [std.calculator]}}}} #", "'std.calculator@1'"),
    (f"{IR}state_class: a:B #", "not both"),
    (f"{IR}rules:\n- {{id: r, when: (initial-fact)}}\n- {{id: r, when: (initial-fact)}} #", "given twice"),
    (rule("{node: frist}"), "Did you mean 'first'"),
    (rule("{wrod: x}"), "Did you mean 'word'"),
    (rule("{node: first}", "{kind: goto, target: frist}"), "Did you mean 'first'"),
    (rule("{node: first}", "{kind: goto}"), "target: NODE"),
    (rule("'(node-id (id first)) (test (> 1 2))'"), "Of CLIPS, only"),
    (rule("'(word (value \"x\"))'"), "Of CLIPS, only"),
]

VALIDATOR = jsonschema.Draft7Validator(json_schema())


@pytest.mark.parametrize(("text", "problem"), OF_SHAPE + OF_MEANING, ids=lambda given: given[-30:])
def test_a_mistake_gets_its_file_its_line_and_the_fix(loaded, text, problem):
    with pytest.raises(YamlError) as caught:
        loaded(text)
    line = text.count("\n", 0, text.index("#")) + 1
    assert str(caught.value).startswith(f"flow.yaml, line {line}: ")
    assert problem in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_the_schema_sees_every_mistake_of_shape_and_no_other():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert [text for text, _ in OF_SHAPE if VALIDATOR.is_valid(parse(text, "f").data())] == []
    assert [text for text, _ in OF_MEANING if not VALIDATOR.is_valid(parse(text, "f").data())] == []
