"""Scripted models and sources that keep what they were asked."""

from flowcore import Handlers
from flowcore.effects import Chat, Extract, Hit, Message, Search
from flowcore.handlers.search import matches
from flowcore.steps.rag_chat import Reading, Suggestions
from flowcore.testing import fake

WARRANTY = Hit("k#2", "The warranty lasts three years.", 2.0, "Kettle", "kettle.pdf", "document", {"page": 2})
DESCALING = Hit("k#3", "Descale it with white vinegar.", 1.0, "Kettle", "kettle.pdf", "document", {"page": 3})


def talk(*texts):
    return tuple(Message(("user", "assistant")[at % 2], text) for at, text in enumerate(texts))


def text_of(request):
    return "\n".join(message.text for message in request.messages)


class World:
    """Reads each message as a question unless `reading` says otherwise, and finds those of `hits` that fit a filter."""

    def __init__(self, hits=(WARRANTY, DESCALING), answer="Three years [1].", suggestions=(), **reading):
        self.hits, self.answer, self.suggestions, self.reading, self.requests = hits, answer, suggestions, reading, []

    @property
    def handlers(self) -> Handlers:
        return fake(Search, self._search) | fake(Chat, self._chat) | fake(Extract, self._extract)

    def asked(self, kind):
        return [request for request in self.requests if isinstance(request, kind)]

    def _search(self, request):
        self.requests.append(request)
        return tuple(hit for hit in self.hits if matches(hit, request.where))[: request.k]

    def _chat(self, request):
        self.requests.append(request)
        return self.answer

    def _extract(self, request):
        self.requests.append(request)
        if request.schema is Suggestions:
            return Suggestions(tuple(self.suggestions))
        message = request.prompt[-1].text.rpartition("Last message: ")[2]
        return Reading(**{"message": message[:300], "search": (), "kind": "question", **self.reading})
