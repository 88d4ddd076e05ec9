from pathlib import Path

import pytest

from examples import travel_desk
from examples.travel_desk import Database, State, flow, main
from flowcore import EffectError, Patch, replay, resume, run
from flowcore.effects import Allow, Chat, Reply
from flowcore.testing import check_flow, fake
from tests.examples.killing import after_each_entry, killed
from tests.nodes.agents.talks import calls, model, offered, user

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


def clerk(request):
    """A model that books the cheapest flight to Oslo, or cancels it, and then repeats the last result."""
    last = request.messages[-1]
    wish = next(said.text for said in reversed(request.messages) if said.role == "user")
    if "book_flight" not in offered(request):
        return calls("transfer_to_flights")
    if last.role == "user" or "is now with" in last.text:
        return calls("cancel", offer=2) if "Cancel" in wish else calls("search", kind="flight", city="oslo")
    return calls("book_flight", offer=2) if "Monday 18:45" in last.text else last.text


def booked(database="travel.db"):
    rows = Database(Path(database)).rows("SELECT traveller, offer FROM bookings WHERE cancelled_by IS NULL")
    return [(row["traveller"], row["offer"]) for row in rows]


def test_a_specialist_books_after_approval_and_keeps_the_conversation(capsys):
    assert (main(["Fly me to Oslo."], model(clerk), "ann"), booked()) == (3, [])
    assert (main(["yes"], model(clerk), "ann"), booked()) == (0, [("ann", 2)])
    seen = []
    assert main(["Cancel it."], model(clerk, seen=seen), "ann") == 3
    assert "You see to flights." in seen[0].system
    assert (main(["no", "Keep it."], model(clerk), "ann"), booked()) == (0, [("ann", 2)])
    assert capsys.readouterr().out.splitlines()[:3] == [
        "Waiting for yes or no: book_flight {'offer': 2}",
        "flights: The flight 2 is booked.",
        "Waiting for yes or no: cancel {'offer': 2}",
    ]


def test_a_traveller_can_cancel_only_their_own_booking():
    for words, name in [("Oslo.", "ann"), ("yes", "ann"), ("Cancel it.", "bob"), ("yes", "bob")]:
        main([words], model(clerk), name)
    assert booked() == [("ann", 2)]
    for words in ["Cancel it.", "yes"]:
        main([words], model(clerk), "ann")
    assert booked() == []


def test_the_conversation_goes_on_after_a_turn_that_failed(capsys):
    with pytest.raises(EffectError, match="declined"):
        main(["Something rude."], fake(Chat, Reply(finish_reason="content_filter")))
    assert main(["Hello."], fake(Chat, "Good morning.")) == 0
    assert capsys.readouterr().out == "reception: Good morning.\n"


def test_it_keeps_the_laws_of_every_flow():
    check_flow(flow, State(user("Fly me to Oslo.")), bad_calls=True, examples=15)


def to_the_end(journal, run_id, handlers):
    done = resume(flow, journal, run_id, handlers)
    while done.pending:
        assert done.pending[0].call.name == "book_flight"
        done = resume(flow, journal, run_id, handlers, answers={done.pending[0].id: Allow({"offer": 1})})
    return done


def test_a_kill_at_any_point_ends_in_the_same_conversation_and_one_booking():
    handlers = model(clerk) | travel_desk.handlers()
    run(flow, Patch(State, messages=user("Oslo.")), handlers, journal="runs.db", run_id="r", meta={"user": "ann"})
    whole = to_the_end("runs.db", "r", handlers)
    for left, journal in after_each_entry(whole.recording):
        seen = []
        # The database has the booking already, as it would if the kill came just after that write.
        done = to_the_end(journal, "r", model(clerk, seen=seen) | travel_desk.handlers())
        assert (done.state, booked()) == (whole.state, [("ann", 1)])
        assert len(seen) + sum(effect.kind == "Chat" for effect in left.effects) == 4
        assert replay(flow, done.recording, state_type=State).state == whole.state


def test_a_process_that_is_killed_just_after_its_booking_does_not_book_again(capsys):
    main(["Fly me to Oslo."], model(clerk))
    killed("""
from examples.travel_desk import Database, main
from flowcore.effects import Chat
from flowcore.testing import fake
rows = Database.rows
Database.rows = lambda self, sql, *values: (rows(self, sql, *values), sql.startswith("INSERT") and die())[0]
main(["yes"], fake(Chat))
""")
    assert booked() == [("guest", 2)]
    assert (main([], model(clerk)), booked()) == (0, [("guest", 2)])
    assert capsys.readouterr().out.endswith("flights: The flight 2 is booked.\n")


def test_with_nothing_to_do_it_says_how_to_use_it(capsys):
    assert main([], fake(Chat)) == 2
    assert "travel_desk.py yes" in capsys.readouterr().out
