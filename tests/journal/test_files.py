import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowcore import (
    EffectError,
    FlowcoreError,
    Journal,
    JournalError,
    Patch,
    Recording,
    diff,
    each,
    fork,
    loop,
    node,
    parallel,
    replay,
    resume,
    run,
    subflow,
)
from flowcore.effects import AskHuman
from tests.stories import Charge, Desk, Story, asks, flaky, says

PASSAGE = "Üñí \u2028 a passage that recurs. " * 20
FLOW = (
    parallel(asks("a", text=PASSAGE), asks("b").retry(delay=0), subflow(asks("pay", Charge)))
    >> loop(each(lambda s: [1, 2], lambda s, item: Patch(log=("item",)), key=str), until=lambda s: True)
    >> node(lambda s: Patch(text=(yield from AskHuman("?"))), name="q").timeout(1e6)
)


@pytest.fixture(scope="module")
def recording():
    desk = Desk(b=[flaky()], pay=[EffectError("declined")])
    failed = run(FLOW, Story(), desk.handlers, raises=False)
    paused = resume(FLOW, failed.journal, failed.id, desk.handlers)
    return resume(FLOW, failed.journal, failed.id, answers={paused.pending[0].id: "yes"}).recording


@pytest.fixture(scope="module")
def text(recording, tmp_path_factory):
    recording.save(path := tmp_path_factory.mktemp("saved") / "new folder" / "run.jsonl")
    return path.read_text(encoding="utf-8")


def test_a_file_has_a_line_an_entry_and_each_passage_once(recording, text):
    lines = [json.loads(line) for line in text.split("\n")[:-1]]
    assert lines[0] == {"format": "flowcore recording", "version": 2}
    assert sum("type" in line for line in lines) == len(recording.entries)
    assert text.count(PASSAGE) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\n\n"])
def test_a_file_loads_however_an_editor_saved_it(recording, text, tmp_path, encoding, line_end):
    (tmp_path / "r").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert Recording.load(tmp_path / "r") == recording


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "not a flowcore recording"),
        (lambda text: "[" * 100_000, "not a flowcore recording"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "has format 99.* Upgrade flowcore"),
        (lambda text: text[: len(text) // 2], "damaged at line .* cut short"),
        (lambda text: "\n".join(text.split("\n")[:5]), "cut short, or lines are missing"),
        (lambda text: text + "[" * 100_000, "nested too deep"),
        (lambda text: text.replace('{"shared": "', '{"shared": "x'), "shared content is missing"),
        (lambda text: text.replace('"type": "visit"', '"type": "os.system"'), "is no entry"),
        (lambda text: text.replace('"after": ["a"', '"after": ["nowhere"'), "which is missing"),
        (lambda text: text.replace('"void": [', '"void": [999, '), "not before it"),
        (lambda text: text.replace('"keys": ["1", ', '"keys": ['), "malformed"),
    ],
)
@pytest.mark.usefixtures("collector_off")
def test_a_damaged_or_newer_file_gets_a_clear_error_and_is_left_alone(text, tmp_path, damage, message):
    (path := tmp_path / "r").write_text(damage(text), encoding="utf-8")
    with pytest.raises(JournalError, match=message):
        Recording.load(path)
    assert path.read_text(encoding="utf-8") == damage(text)


def test_what_is_no_recording_or_no_place_for_one_is_refused(recording, tmp_path):
    run(says("a"), Story(), journal=tmp_path / "runs.db")
    (tmp_path / "binary").write_bytes(b"\xff\xd8\xff")
    for name, message in [("runs.db", r"Journal\(path\)"), ("binary", "not a flowcore"), ("gone", "cannot be read")]:
        with pytest.raises(JournalError, match=message):
            Recording.load(tmp_path / name)
    with pytest.raises(JournalError, match="cannot be saved"):
        recording.save(tmp_path / "binary" / "below")
    with pytest.raises(JournalError, match="Did you mean 'q'"):
        recording.state_after("qq")


def places(data):
    for key, part in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(part, dict | list):
            yield from places(part)


@settings(max_examples=400)
@given(
    st.randoms(use_true_random=True),
    st.sampled_from([None, 0, -1, 1.5, True, "", "a", "b/Echo#0", [], [1], {}, {"$": "x"}]),
)
def test_whatever_is_changed_in_a_file_only_a_clear_error_comes_out(recording, text, tmp_path_factory, rng, junk):
    lines = [json.loads(line) for line in text.split("\n")[:-1]]
    holder, key = rng.choice(list(places(lines)))
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = junk
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_text("\n".join(map(json.dumps, lines)))
    try:
        loaded = Recording.load(path)
    except JournalError as error:
        assert str(path) in str(error)
        return
    assert str(diff(loaded, recording)) and [loaded.state_after(visit.address) for visit in loaded.visits]
    for use in (replay, fork):
        try:
            assert use(FLOW, loaded).status in ("done", "paused", "interrupted")
        except FlowcoreError as error:
            assert str(error)


def test_the_last_state_of_an_interrupted_run_leaves_out_what_was_undone_or_inside_a_subflow():
    flow = (says("undone") >> asks("b")).recover(lambda s, e: Patch(log=("kept",))) >> subflow(
        says("inner") >> asks("c")
    )
    entries = run(flow, Story(), Desk(b=[flaky()]).handlers).recording.entries
    assert Recording(entries[:-2]).last_state["log"] == ["kept"]
    assert Recording(entries[:-1]).last_state["log"] == ["kept", "inner", "c"]


def test_a_journals_recording_is_the_runs_own(recording):
    journal = Journal()
    done = run(FLOW, Story(), Desk().handlers, journal=journal)
    assert journal.recording(done.id) == done.recording != recording
