"""Batches and shared content in PostgreSQL, in a number of round trips that does not grow with the content.

Many runs count the same blobs. So the changes to the counts are planned from a reading that locks nothing, and made in
one sorted call that goes with the commit.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flowcore.journal.database import Bulk
from flowcore.journal.postgres.server import Transaction
from flowcore.journal.sharing import Blob

# In a string the quotes would be escaped, and a user's own {"$": ...} is packed in another form.
_REFERENCE = r'\{"\$":"([A-Za-z0-9_-]{24})"\}'
_names_in = re.compile(_REFERENCE).findall

_REACHED = """
WITH RECURSIVE reached (name) AS (
    SELECT unnest(?::text[]) COLLATE "C"
    UNION
    SELECT (regexp_matches((SELECT text FROM blobs WHERE blobs.name = reached.name), ?, 'g'))[1] COLLATE "C"
    FROM reached
)
SELECT name, uses, text FROM blobs WHERE name = ANY (ARRAY(SELECT name FROM reached))
"""
_FIRST_GUESS = 64


class Tables(Transaction, Bulk):
    """A transaction on the journal's tables."""

    writes = False
    asked = False  # It has been asked whether some run has a live owner.
    owned: set[int] | None = None  # These are all that have one, once a second has been asked about.

    def append(self, key: int, text: str, uses: Sequence[Blob]) -> None:
        stored = self._stored(uses)
        changes: Counter[str] = Counter()
        texts, todo = {}, list(uses)
        while todo:
            blob = todo.pop()
            changes[blob.name] += 1
            if blob.name not in stored and blob.name not in texts:
                texts[blob.name] = blob.text
                todo += blob.uses
        self.execute("SELECT append(?, ?)", (key, text))
        self._recount(changes, texts)

    def content(self, texts: Iterable[str]) -> dict[str, str]:
        return {name: text for name, _, text in self._reached(texts)}

    def forget(self, texts: Sequence[str]) -> None:
        blobs = {name: (uses, text) for name, uses, text in self._reached(texts)}
        changes: Counter[str] = Counter()
        gone, todo = {}, list(texts)
        while todo:
            for name in filter(blobs.__contains__, _names_in(todo.pop())):
                changes[name] -= 1
                if blobs[name][0] + changes[name] == 0:
                    gone[name] = ""
                    todo.append(blobs[name][1])
        self._recount(changes, gone)

    def _stored(self, uses: Sequence[Blob]) -> set[str]:
        """The blobs at which a walk down from `uses` can stop. Each question looks further ahead than the last."""
        stored: set[str] = set()
        seen = {blob.name for blob in uses}
        ahead, size = list({blob.name: blob for blob in uses}.values()), _FIRST_GUESS
        while ahead:
            for blob in ahead:
                if len(ahead) < size:
                    ahead += _unseen(blob.uses, seen)
            names = [blob.name for blob in ahead]
            stored.update(
                row[0] for row in self.execute("SELECT name FROM blobs WHERE name = ANY (?)", (names,)).fetchall()
            )
            ahead = [part for blob in ahead if blob.name not in stored for part in _unseen(blob.uses, seen)]
            size *= 8
        return stored

    def _reached(self, texts: Iterable[str]) -> list[Any]:
        names = list({name for text in texts for name in _names_in(text)})
        return self.execute(_REACHED, (names, _REFERENCE)).fetchall() if names else []

    def _recount(self, changes: Mapping[str, int], texts: Mapping[str, str]) -> None:
        if names := sorted(changes):
            plan = (names, [changes[name] for name in names], [texts.get(name) for name in names])
            self.execute("SELECT recount(?::text[], ?::bigint[], ?::text[])", plan)


def _unseen(blobs: Iterable[Blob], seen: set[str]) -> list[Blob]:
    found = {blob.name: blob for blob in blobs if blob.name not in seen}
    seen.update(found)
    return list(found.values())
