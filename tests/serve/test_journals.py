"""The same chat, wherever its runs live."""

import pytest

from flowcore import Engine, Journal
from flowcore.runtime.temporal import Temporal
from tests import postgres, temporal
from tests.serve import shop
from tests.serve.bodies import ag_ui, ai_sdk, resuming, text_in, ticket_in
from tests.serve.servers import serving
from tests.serve.shop import noted

pytestmark = pytest.mark.services


@pytest.fixture(params=["postgres", "temporal"])
def client(request, folder):
    where = postgres.shared_server().new_database() if request.param == "postgres" else folder / "runs.db"
    with Journal(where) as journal:
        if request.param == "postgres":
            engine = Engine(journal)
        else:
            engine = Temporal(temporal.shared_server().address, journal=journal)
        with serving(shop.flow, shop.handlers, journal=journal, engine=engine, state_type=shop.State) as client:
            yield client


def left_on_screen(events):
    """On Temporal, text may come before the copy has the tool's result. It is then taken back, and sent again."""
    snapshots = [place for place, event in enumerate(events) if event["type"] == "MESSAGES_SNAPSHOT"]
    return text_in(events[snapshots[-1] :])


def test_a_chat_is_approved_edited_and_interrupted(client, folder):
    ticket = ticket_in(client.events(*ag_ui("refund")))
    assert [left_on_screen(client.events(*resuming(ticket))) for _ in range(2)] == ['It said: {"refunded": 500}'] * 2
    client.events(*ag_ui("two", id="2"))
    assert text_in(client.events(*ag_ui("dos", id="2"))) == "You said: refund / dos"
    with client.stream("POST", "/api/chat", json=ai_sdk("slowly")[1]) as response:
        next(line for line in response.iter_lines() if "Once upon" in line)
    assert text_in(client.events(*ai_sdk("hi"))) == "You said: refund / dos / slowly / hi"
    assert (client.said("t")[-4:-1], noted(folder)) == (["slowly", "Once upon ", "hi"], ["refund 500"])
