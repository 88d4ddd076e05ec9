import os
from pathlib import Path

import attrs
import pytest

from flowcore import Effect, Journal, JournalError, Patch, loop, node, run
from flowcore.effects import Chat
from flowcore.testing import fake, replay_all
from tests.postgres import postgres_url  # noqa: F401

ECHO = fake(Chat, lambda request: request.prompt)


@attrs.frozen
class Note:
    number: int
    text: str = ""


def notes(prompt=lambda s: "Say", write=lambda s, text: text):
    @node
    def say(s: Note) -> Effect[Patch[Note]]:
        return Patch(text=write(s, (yield from Chat(f"{prompt(s)} {s.number}")).text))

    return (say >> node(lambda s: Patch(), name="rest")).named("notes")


def filled(flow, count, location="runs.db"):
    journal = Journal(location)
    for number in range(count):
        run(flow, Note(number), ECHO, journal=journal, run_id=f"r{number}", meta={"odd": number % 2}, raises=False)
    return journal


EDITED = notes(
    prompt=lambda s: "Tell" if s.number % 10 < 3 else "Say",
    write=lambda s, text: {}[s.number] if s.number in (13, 14) else text + "!" * (s.number % 10 == 9),
)


@pytest.mark.parametrize(("location", "processes"), [("runs.db", 1), ("runs.db", 2), (None, 2)])
def test_runs_are_grouped_by_where_and_how_they_part(location, processes):
    found = replay_all(EDITED, filled(notes(), 60, location), processes=processes)
    raised = "the recording has a patch of node 'say', which the code no longer reaches. It raised KeyError"
    assert [(group.where, group.how, len(group.runs)) for group in found.groups] == [
        ("say/Chat#*", "the Chat request differs (prompt)", 18),
        ("say", "a patch of node 'say' differs (patch.text)", 6),
        ("say", raised, 2),
    ]
    assert (found.groups[2].runs, len(found.same)) == (("r13", "r14"), 34)
    assert str(found).count('now:      "Tell') == 1 and "34 of 60 runs replay" in str(found)


def test_the_work_is_shared_among_other_processes():
    def prompt(s):
        Path(f"{os.getpid()}.pid").touch()
        return "Say"

    seen = []
    found = replay_all(notes(prompt), filled(notes(), 50), processes=2, progress=lambda *counts: seen.append(counts))
    assert (len(found.same), found.groups, seen[-1]) == (50, (), (50, 50))
    assert list(Path().glob("*.pid")) and not Path(f"{os.getpid()}.pid").exists()


def test_one_edit_is_one_group_whichever_round_meets_it():
    def counting(mark):
        body = notes(lambda s: "Say" + mark * (len(s.text) == s.number), lambda s, _: s.text + ".")
        return loop(body.retry(2), until=lambda s: len(s.text) > 3)

    [group] = replay_all(counting("!"), filled(counting(""), 3)).groups
    assert (group.where, len(group.runs)) == ("round:*/say/Chat#*", 3)


def test_a_run_that_failed_and_fails_again_is_the_same_and_one_that_is_fixed_is_not():
    broken = notes(write=lambda s, text: 1 / 0)
    filled(broken, 2).close()
    assert replay_all(broken, "runs.db").same == ("r0", "r1")
    assert replay_all(notes(), "runs.db").groups[0].runs == ("r0", "r1")


def test_the_filters_are_the_journals_and_other_flows_are_left_out():
    journal = filled(notes(), 6)
    run(notes().named("other"), Note(0), ECHO, journal=journal, run_id="x", meta={"odd": 1})
    found = replay_all(notes(), journal, meta={"odd": 1}, last=3)
    assert (found.same, found.other_flows) == (("r3", "r5"), ("x",))
    with pytest.raises(JournalError, match="are another flow's, so nothing was replayed"):
        replay_all(notes(), journal, last=1)


def test_a_mistyped_journal_is_not_one_in_which_all_is_well():
    with pytest.raises(JournalError, match="No run was found in rusn.db"):
        replay_all(notes(), "rusn.db")
    assert list(Path().iterdir()) == []


def test_inputs_that_no_longer_fit_are_one_group():
    journal, numbered = (
        filled(notes(), 3),
        attrs.make_class("Note", {"number": attrs.field(type=list[int])}, frozen=True),
    )
    [group] = replay_all(node(lambda s: Patch(), name="say").named("notes"), journal, state_type=numbered).groups
    assert (group.where, len(group.runs)) == ("the start", 3) and "no longer fits" in group.example


def test_a_damaged_run_is_reported_and_the_rest_are_replayed():
    journal = filled(notes(), 3)
    with journal.database.writing() as db:
        db.execute("UPDATE batches SET text = 'x' WHERE key = (SELECT max(key) FROM batches)")
    found = replay_all(notes(), journal)
    assert (found.same, found.groups[0].runs, found.groups[0].how) == (
        ("r0", "r1"),
        ("r2",),
        "the recording cannot be read",
    )


@pytest.mark.services
def test_the_processes_share_a_journal_in_postgres(postgres_url):  # noqa: F811
    with filled(notes(), 60, postgres_url) as journal:
        found = replay_all(EDITED, journal, processes=2)
        assert ([len(group.runs) for group in found.groups], len(journal.runs())) == ([18, 6, 2], 60)
