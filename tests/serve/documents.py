"""`rag_chat`, with two passages and a model that draws on both."""

from flowcore.effects import Chat, Extract, Hit, Search
from flowcore.nodes import rag_chat
from flowcore.steps.rag_chat import Reading
from flowcore.testing import fake

ANSWER = "The tower bridge lifts at noon [1]. The swing bridge turns at dusk [2]."
HITS = (
    Hit("a", "The tower bridge lifts at noon.", 2.0, "Tower", "https://example.com/tower"),
    Hit("b", "The swing bridge turns at dusk.", 1.0, "Swing", "/srv/private/swing.md"),
)


def _extracted(request):
    return Reading("When do the bridges open?", (), "question") if request.schema is Reading else request.schema(())


flow = rag_chat.named("bridges")
handlers = fake(Extract, _extracted) | fake(Search, lambda _: HITS) | fake(Chat, lambda _: ANSWER)
